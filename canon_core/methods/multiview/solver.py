"""The default method: propose frames from geometry, score their rotations from views, and select a pose."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.geometry.clutter import has_multiple_objects
from canon_core.methods.multiview.candidates import (
    FrameCandidates,
    add_input_frame,
    create_prior,
    estimate_intrinsic_axes,
    propose_candidates,
)
from canon_core.methods.multiview.category import predict_category
from canon_core.methods.multiview.decision import decide_pose
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.multiview.reference_features import get_reference_features
from canon_core.methods.multiview.scoring import score_hypotheses
from canon_core.methods.multiview.view_scheduler import compute_posterior
from canon_core.methods.multiview.view_scores import ViewFeatures
from canon_core.methods.selection import build_pose
from canon_core.options import Options
from canon_core.perception.encoder import ViewEncoder
from canon_core.pose import Pose

MULTIPLE_OBJECTS_NOTE = "the asset has many separate objects, so it is at most leveled; --each solves them separately"


def solve_multiview(
    asset: LoadedAsset,
    options: Options,
    encoder: ViewEncoder,
    head: PoseHead,
    reference: Reference | None = None,
    extra_scorer: Callable[[Array], Array] | None = None,
) -> Pose:
    """Return the canonical pose of `asset`, or the pose that matches `reference`.

    `extra_scorer` maps world-space rotations (H, 3, 3) to logits (H,), which are added to the posterior.
    """

    def score_candidates(candidates: FrameCandidates, views: ViewFeatures) -> Array:
        if reference is None:
            return score_hypotheses(candidates, views)
        features = get_reference_features(reference, head, encoder, with_views=views.is_extended)
        return score_hypotheses(candidates, views, features)

    is_multi_object = has_multiple_objects(asset.mesh)
    reference_frame = get_reference_features(reference, head, encoder).frame if reference else None
    candidates = propose_candidates(asset, head, keep_up=options.constraint == "keep-up")
    prior = create_prior(asset, candidates, options, reference_frame)
    if options.trust_pose:
        candidates = add_input_frame(asset, candidates, prior.axes, head)
    ignore_heading = is_multi_object or options.constraint == "up-only"
    posterior = compute_posterior(
        asset, candidates, head, encoder, scorer=score_candidates, prior=prior, ignore_heading=ignore_heading
    )
    if extra_scorer is not None:
        extra_logits = extra_scorer(prior.axes.T @ posterior.rotations).reshape(-1, 24)
        posterior = replace(posterior, logits=posterior.logits + extra_logits)
    pose = decide_pose(asset, posterior, prior, head.calibration_weights[int(reference is not None)], options)
    pose = replace(pose, head=head.name, reference=reference.name if reference else None)
    if is_multi_object:
        return pose.with_review_notes(MULTIPLE_OBJECTS_NOTE)
    category, category_confidence = predict_category(posterior.view_features.view_embeddings, encoder)
    return replace(pose, category=category, category_confidence=category_confidence)


def solve_axis_alignment(asset: LoadedAsset, options: Options, head: PoseHead) -> Pose:
    """Return the smallest rotation that aligns the asset's intrinsic axes with the world's. No view is rendered."""
    rotation, probability, is_exact = estimate_intrinsic_axes(asset, head)
    pose = build_pose(asset, rotation, probability if is_exact else probability / 2, [], options, np.eye(3))
    return replace(pose, snapped=is_exact, head=head.name)
