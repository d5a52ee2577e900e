"""The pose rule for assets that a user has placed in a scene: upright assets keep their heading."""

from dataclasses import replace

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.rotations import UP_AXIS, normalize_vectors, rotation_from_directions
from canon_core.pose import Alternative, Pose

MAX_UPRIGHT_TILT_DEGREES = 20.0  # the plausible disagreement about the up direction of an animal or a scan
MAX_LEVEL_TILT_DEGREES = 0.5  # a smaller tilt is not visible
MIN_PLACED_POSE_PROBABILITY = 0.05  # the prior already favors a level input, so a lower value means that it has fallen


def keep_placed_heading(pose: Pose, world_from_root: Array, threshold: float) -> Pose | None:
    """Return `pose` reduced to a leveling rotation or the identity, or None if the asset needs the full rotation.

    `world_from_root` (4, 4) is the matrix of the asset's root object, and `threshold` the confidence for status "ok".
    """
    if pose.reference is not None:  # a reference defines the heading too
        return None
    upright_probability = sum(
        candidate.confidence
        for candidate in (Alternative(pose.rotation, pose.confidence), *pose.alternatives)
        if _compute_tilt_degrees(candidate.rotation) <= MAX_UPRIGHT_TILT_DEGREES
    )
    tilt_degrees, is_confident = _compute_tilt_degrees(pose.rotation), pose.status == "ok"
    if tilt_degrees > MAX_UPRIGHT_TILT_DEGREES:
        is_plausible = upright_probability >= MIN_PLACED_POSE_PROBABILITY and _is_axis_aligned(pose.rotation[:, 2])
        if is_confident or not is_plausible:
            return None
        return replace(pose, rotation=np.eye(3), confidence=upright_probability)  # it may rest on a side on purpose
    needs_leveling = tilt_degrees > MAX_LEVEL_TILT_DEGREES and (
        not _is_root_level(world_from_root) or (pose.snapped and is_confident)
    )
    return replace(
        pose,
        rotation=rotation_from_directions(pose.rotation[2], UP_AXIS) if needs_leveling else np.eye(3),
        confidence=min(upright_probability, 1.0),
        status="ok" if is_confident or upright_probability >= threshold else "review",
    )


def _compute_tilt_degrees(rotation: Array) -> float:
    return float(np.degrees(np.arccos(np.clip(rotation[2, 2], -1, 1))))


def _is_axis_aligned(direction: Array) -> bool:
    return bool(np.abs(direction).max() >= np.cos(np.radians(MAX_LEVEL_TILT_DEGREES)))


def _is_root_level(world_from_root: Array) -> bool:
    """Return whether one of the root's orthonormalized axes is vertical."""
    x_axis = normalize_vectors(world_from_root[:3, 0])
    z_axis = normalize_vectors(np.cross(x_axis, world_from_root[:3, 1]))
    return _is_axis_aligned(np.array([x_axis, np.cross(z_axis, x_axis), z_axis])[:, 2])
