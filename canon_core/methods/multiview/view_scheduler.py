"""Render more views only while the posterior is uncertain."""

from collections.abc import Callable

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.rotations import SAME_POSE_RADIANS, compute_frame_angle
from canon_core.geometry.symmetry import is_invariant_under
from canon_core.methods.multiview.candidates import FrameCandidates
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.multiview.posterior import PosePosterior
from canon_core.methods.multiview.scoring import score_hypotheses
from canon_core.methods.multiview.view_scores import (
    EXTENDED_VIEW_COUNT,
    FULL_VIEW_COUNT,
    INITIAL_VIEW_COUNT,
    ViewFeatures,
)
from canon_core.methods.pose_prior import PosePrior
from canon_core.perception.encoder import ViewEncoder

EARLY_EXIT_PROBABILITY = 0.9  # on held-out training models, no early exit at this probability was wrong
MIN_COMPETITOR_PROBABILITY = 0.15  # the total that other poses need for a symmetry test to be worth 12 more views


def compute_posterior(
    asset: LoadedAsset,
    candidates: FrameCandidates,
    head: PoseHead,
    encoder: ViewEncoder,
    *,
    scorer: Callable[[FrameCandidates, ViewFeatures], Array] = score_hypotheses,
    prior: PosePrior | None = None,
    ignore_heading: bool = False,
) -> PosePosterior:
    """Score the 24 rotations of each frame in `candidates` from 4, 12 or 24 views, and add `prior`.

    Twelve views are rendered in the best frame if four are inconclusive, and 24 only to detect a symmetry.
    `scorer` returns the logits (F, 24).
    """

    def score_views(views: ViewFeatures, view_count: int) -> PosePosterior:
        views = views.with_view_count(view_count, asset, encoder)
        frames, logits = candidates.frames, scorer(candidates, views)
        if prior is None:
            return PosePosterior(frames, views, logits, ignore_heading=ignore_heading)
        log_prior = prior.compute_log_prior(frames, views.compute_prior_cues(prior.axes, frames, logits))
        return PosePosterior(frames, views, logits, log_prior, ignore_heading)

    posterior = score_views(ViewFeatures(head, candidates.initial_rotation), INITIAL_VIEW_COUNT)
    if posterior.supported_probability >= EARLY_EXIT_PROBABILITY:
        return posterior
    views = posterior.view_features
    if compute_frame_angle(posterior.best_rotation, views.rotation) > SAME_POSE_RADIANS:
        views = ViewFeatures(head, posterior.best_rotation)
    posterior = score_views(views, EXTENDED_VIEW_COUNT)
    if posterior.supported_probability < EARLY_EXIT_PROBABILITY and _has_symmetric_competitor(asset, posterior):
        return score_views(posterior.view_features, FULL_VIEW_COUNT)
    return posterior


def _has_symmetric_competitor(asset: LoadedAsset, posterior: PosePosterior) -> bool:
    """Return whether the second-best pose has the same geometry as the best, so that only color can separate them."""
    probabilities = posterior.probabilities_without_prior * (1 - posterior.equivalence_matrix[posterior.best_index])
    rotation = posterior.best_rotation.T @ posterior.rotations[probabilities.argmax()]
    return bool(probabilities.sum() > MIN_COMPETITOR_PROBABILITY and is_invariant_under(asset.mesh, rotation[None])[0])
