"""The one-shot method: segment parts, propose and refine rotations, and score them against the reference's parts."""

from dataclasses import replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.methods.constraints import enforce_constraint, project_to_constraint
from canon_core.methods.one_shot.gaussian_alignment import compute_gaussian_similarity
from canon_core.methods.one_shot.hypotheses import (
    SCORE_TERM_WEIGHTS,
    LabeledPointCloud,
    Segmentation,
    compute_score_terms,
    propose_hypotheses,
    refine_hypotheses,
    score_frame_fit,
)
from canon_core.methods.one_shot.segmentation import ReferenceParts, segment_parts, select_detection_poses
from canon_core.methods.selection import select_pose
from canon_core.options import Options
from canon_core.pose import Pose

MISSING_PART_MAX_CONFIDENCE = 0.5  # the score weights were fitted on assets in which all parts were detected
PART_SCORE_WEIGHT = 19.0  # half of the weight fitted for the Gaussians alone, as they correlate with the view scores


def solve_one_shot(asset: LoadedAsset, options: Options, reference: ReferenceParts) -> Pose:
    """Return the pose of `asset` that aligns its parts with those of `reference`."""
    segmentation = segment_parts(asset, reference.detector, select_detection_poses(asset, options))
    pose = align_to_reference(asset, segmentation, reference.cloud, options, reference.axes)
    if notes := _describe_missing_parts(segmentation, reference):
        return replace(pose.with_review_notes(*notes), confidence=min(pose.confidence, MISSING_PART_MAX_CONFIDENCE))
    return pose


def align_to_reference(
    asset: LoadedAsset, segmentation: Segmentation, target: LabeledPointCloud, options: Options, axes: Array
) -> Pose:
    """Run the stages that follow segmentation. `target` is the reference in its intrinsic `axes` (3, 3)."""
    hypotheses, frame = propose_hypotheses(segmentation, target), select_intrinsic_frame(asset, options)
    hypotheses = refine_hypotheses(hypotheses, frame, segmentation.points, target.points)
    if options.constraint == "keep-up":  # `up-only` discards the heading, so it is applied only after scoring
        hypotheses = axes @ project_to_constraint(axes.T @ hypotheses, "keep-up")
    logits = compute_score_terms(hypotheses, asset.mesh, asset.hull_vertices, segmentation, target) @ SCORE_TERM_WEIGHTS
    hypotheses = axes @ project_to_constraint(axes.T @ hypotheses, options.constraint)
    return enforce_constraint(select_pose(asset, hypotheses, logits, options, axes), options.constraint)


def score_part_alignment(asset: LoadedAsset, options: Options, reference: ReferenceParts, rotations: Array) -> Array:
    """Score world-space `rotations` (H, 3, 3) by the overlap of part Gaussians, as logits (H,) for another method."""
    segmentation = segment_parts(asset, reference.detector, select_detection_poses(asset, options))
    gaussians = segmentation.pooled_cloud.gaussians.apply_rotation((reference.axes @ rotations)[:, None])
    return PART_SCORE_WEIGHT * compute_gaussian_similarity(gaussians, reference.cloud.gaussians).mean(axis=1)


def select_intrinsic_frame(asset: LoadedAsset, options: Options) -> Array:
    """Return the candidate frame (3, 3) with the best `score_frame_fit`."""
    frames = asset.upright_candidate_frames if options.constraint == "keep-up" else asset.candidate_frames
    return frames[score_frame_fit(asset.mesh, asset.hull_vertices, frames).round(4).argmax()]


def _describe_missing_parts(segmentation: Segmentation, reference: ReferenceParts) -> list[str]:
    names, notes = np.array(reference.detector.parts), []
    for label, cloud in (("the asset", segmentation.pooled_cloud), ("the reference", reference.cloud)):
        is_missing = ~cloud.confidence.any(axis=0)
        if is_missing.all():
            notes.append(f"no part was detected on {label}, so only geometry was used")
        elif is_missing.any():
            notes.append(f"detected in no view of {label}: {', '.join(names[is_missing])}")
    return notes
