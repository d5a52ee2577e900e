"""Choose the reported rotation, its confidence and its alternatives from the posterior."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.rotations import (
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    rotation_from_axis_angle,
    rotation_from_directions,
)
from canon_core.geometry.snap import MAX_SNAP_RADIANS, MIN_ALIGNMENT_WEIGHT
from canon_core.geometry.symmetry import CINF_SYMMETRY_INDEX, classify_symmetry
from canon_core.methods.multiview.posterior import PosePosterior
from canon_core.methods.pose_prior import ON_AXES_RADIANS, PosePrior
from canon_core.methods.selection import build_pose, group_equivalent_hypotheses, snap_to_target_axes
from canon_core.options import Options
from canon_core.pose import Pose

ALTERNATIVE_SEARCH_COUNT = 20  # the number of leading hypotheses that are searched for alternatives
MODELED_AXIS_WEIGHT = 10 * MIN_ALIGNMENT_WEIGHT  # with this weight on each axis, planes outrank the views' tilt
KEPT_POSE_NOTE = "the views favor another pose, but the asset may be correct already, so its input pose is kept"


def decide_pose(
    asset: LoadedAsset, posterior: PosePosterior, prior: PosePrior, calibration_weights: Array, options: Options
) -> Pose:
    """Refine and snap the best hypothesis, and calibrate its confidence with `calibration_weights`."""
    axes, trust_pose = prior.axes, options.trust_pose
    rotation = _correct_tilt(asset, posterior, axes)
    # The posterior has already weighed the input frame against the others, but knows nothing of rigs.
    rotation, is_exact = snap_to_target_axes(asset, rotation, axes, trust_pose=trust_pose and asset.is_rigged)
    confidence = float(expit(posterior.compute_confidence_terms(is_exact) @ calibration_weights))
    alternatives = _select_alternatives(asset, posterior, rotation, prior, trust_pose=trust_pose)
    if posterior.ignore_heading or (trust_pose and _is_upright_without_front(asset, posterior, rotation, prior)):
        rotation = _compute_leveling_rotation(rotation, prior)

    favored_index = posterior.probabilities_without_prior.argmax()
    is_favored_by_views = posterior.equivalence_matrix[posterior.best_index, favored_index] > 0.5
    is_kept_by_prior = np.array_equal(rotation, axes) and not is_favored_by_views and confidence < options.threshold
    max_probability = 1 if is_kept_by_prior else confidence
    alternatives = [(other, min((1 - confidence) * fraction, max_probability)) for other, fraction in alternatives]
    if prior.keep_up:
        rotation = _project_to_heading(rotation, axes)
        alternatives = [(_project_to_heading(other, axes), probability) for other, probability in alternatives]
    pose = replace(build_pose(asset, rotation, confidence, alternatives, options, axes), snapped=is_exact)
    return pose.with_review_notes(KEPT_POSE_NOTE) if is_kept_by_prior else pose


def _correct_tilt(asset: LoadedAsset, posterior: PosePosterior, axes: Array) -> Array:
    """Return the best hypothesis, or the views' continuous estimate if snapping cannot reach it from there.

    The input frame `axes`, and a frame in which the asset was plainly modeled, are returned unchanged.
    """
    rotation = posterior.best_rotation
    is_modeled_frame = asset.direction_samples.compute_axis_weights(rotation).min() > MODELED_AXIS_WEIGHT
    if is_modeled_frame or compute_frame_angle(rotation, axes) < ON_AXES_RADIANS:
        return rotation
    refined = posterior.view_features.refine_rotation(rotation)
    return refined if compute_rotation_angle(refined, rotation) > MAX_SNAP_RADIANS else rotation


def _is_upright_without_front(asset: LoadedAsset, posterior: PosePosterior, rotation: Array, prior: PosePrior) -> bool:
    """Return whether the input is roughly upright and rotationally symmetric, so that every heading is correct."""
    up = prior.up
    if up @ rotation @ prior.axes.T @ up < np.cos(np.pi / 4) or abs(up @ UP_AXIS) < 0.5:
        return False
    min_probability = 0.2 if classify_symmetry(asset.mesh, rotation) == "cinf" else 0.5
    return bool(posterior.view_features.symmetry_probabilities[CINF_SYMMETRY_INDEX] > min_probability)


def _compute_leveling_rotation(rotation: Array, prior: PosePrior) -> Array:
    """Return the rotation nearest to the input pose that has the same up direction as `rotation`."""
    leveled = rotation_from_directions(prior.axes @ rotation.T @ prior.up, prior.up) @ prior.axes
    return prior.axes if compute_rotation_angle(leveled, prior.axes) < ON_AXES_RADIANS else leveled


def _project_to_heading(rotation: Array, axes: Array) -> Array:
    """Return the `axes_from_shape` rotation nearest to `rotation` that rotates only about the world's Z axis."""
    change = axes.T @ rotation
    if np.array_equal(change[2], UP_AXIS):
        return rotation
    heading = np.arctan2(change[1, 0] - change[0, 1], change[0, 0] + change[1, 1])
    return axes @ rotation_from_axis_angle(UP_AXIS, heading)


def _select_alternatives(
    asset: LoadedAsset, posterior: PosePosterior, rotation: Array, prior: PosePrior, *, trust_pose: bool
) -> list[tuple[Array, float]]:
    """Return the most probable distinct other poses, each with its fraction of the residual probability."""
    logits, rotations = (posterior.logits + posterior.log_prior).ravel(), posterior.rotations
    best_index, order = posterior.best_index, np.argsort(-logits, kind="stable")
    order = np.append(best_index, order[(order != best_index) & np.isfinite(logits[order])])
    best_group, *groups = group_equivalent_hypotheses(
        asset, rotations, order[:ALTERNATIVE_SEARCH_COUNT], posterior.logits.ravel(), posterior.equivalence_matrix > 0.5
    )
    residual_logit = logsumexp(np.delete(logits, best_group)) if groups else 0

    def snap_hypothesis(index: int) -> Array:
        if posterior.ignore_heading:
            return _compute_leveling_rotation(rotations[index], prior)
        if index // 24 == best_index // 24:  # the same frame reuses the snapped planes
            return (rotations[index] @ posterior.best_rotation.T).round() @ rotation
        return snap_to_target_axes(asset, rotations[index], prior.axes, trust_pose=trust_pose)[0]

    return [(snap_hypothesis(group[0]), float(np.exp(logits[group] - residual_logit).sum())) for group in groups]
