"""Convert scored hypotheses to a `Pose`: the best rotation, and alternatives that look different from it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    SAME_POSE_RADIANS,
    compute_frame_angle,
    compute_rotation_angle,
)
from canon_core.geometry.snap import snap_rotation
from canon_core.geometry.symmetry import classify_symmetry, is_invariant_under
from canon_core.methods.pose_prior import ON_AXES_RADIANS
from canon_core.options import Options
from canon_core.pose import Alternative, Pose

MAX_ALTERNATIVE_COUNT = 3
MIN_DISTINCT_LOGIT_GAP = 4.0  # from this gap, two geometrically identical poses are taken to differ in color
IDENTITY = np.eye(3)


def select_pose(asset: LoadedAsset, rotations: Array, logits: Array, options: Options, axes: Array = IDENTITY) -> Pose:
    """Return the best of the `axes_from_shape` `rotations` (H, 3, 3) by `logits` (H,), snapped in the frame `axes`.

    The confidence is the total probability of the hypotheses that are equivalent to the best one.
    """
    is_near = compute_rotation_angle(rotations[:, None], rotations) < SAME_POSE_RADIANS
    groups = group_equivalent_hypotheses(asset, rotations, np.argsort(-logits, kind="stable"), logits, is_near)
    scored_rotations = [(rotations[group[0]], float(softmax(logits)[group].sum())) for group in groups]
    (rotation, confidence), *alternatives = sorted(scored_rotations, key=lambda pair: -pair[1])
    rotation, is_exact = snap_to_target_axes(asset, rotation, axes, trust_pose=options.trust_pose)
    return replace(build_pose(asset, rotation, confidence, alternatives, options, axes), snapped=is_exact)


def snap_to_target_axes(asset: LoadedAsset, rotation: Array, axes: Array, *, trust_pose: bool) -> tuple[Array, bool]:
    """Snap `rotation` (3, 3) to the asset's planes. Return the result, and whether planes determine it exactly.

    With `trust_pose`, a result within `SAME_POSE_RADIANS` of the input frame `axes` becomes that frame if no planes
    contradict it, or if the asset is rigged: a rest pose may be tilted on purpose.
    """
    snapped = snap_rotation(asset.mesh, rotation, asset.support_planes, asset.direction_samples)
    aligned_rotations = OCTAHEDRAL_ROTATIONS @ axes
    angles = compute_rotation_angle(aligned_rotations, snapped.rotation)
    nearest, angle = aligned_rotations[angles.argmin()], angles.min()
    if angle < ON_AXES_RADIANS or compute_frame_angle(rotation, axes) < 1e-9:
        return nearest, bool(snapped.is_exact and angle < ON_AXES_RADIANS)
    if trust_pose and angle < SAME_POSE_RADIANS and (asset.is_rigged or not snapped.is_exact):
        return nearest, False
    return snapped.rotation, snapped.is_exact


def group_equivalent_hypotheses(
    asset: LoadedAsset, rotations: Array, order: Array, logits: Array, equivalence_matrix: Array
) -> list[Array]:
    """Group the hypothesis indices in `order` by appearance, and return the leading groups, each in that order.

    Two hypotheses are equivalent if `equivalence_matrix` (H, H) is true for them, or if they have the same geometry
    and their `logits` (H,) differ by less than `MIN_DISTINCT_LOGIT_GAP`.
    """
    groups: list[Array] = []
    while len(order) and len(groups) <= MAX_ALTERNATIVE_COUNT:
        first = order[0]
        is_equivalent = equivalence_matrix[first, order] | (order == first)
        is_tied = ~is_equivalent & (np.abs(logits[order] - logits[first]) < MIN_DISTINCT_LOGIT_GAP)
        is_equivalent[is_tied] = is_invariant_under(asset.mesh, rotations[first].T @ rotations[order[is_tied]])
        groups.append(order[is_equivalent])
        order = order[~is_equivalent]
    return groups


def build_pose(
    asset: LoadedAsset,
    rotation: Array,
    confidence: float,
    scored_alternatives: Sequence[tuple[Array, float]],
    options: Options,
    axes: Array,
) -> Pose:
    """Build a world-space `Pose` from a final `axes_from_shape` rotation and (rotation, probability) alternatives."""

    def convert_to_world(axes_from_shape: Array) -> Array:
        world_rotation = axes.T @ axes_from_shape + 0.0  # adding 0.0 removes negative zeros
        return np.eye(3) if compute_rotation_angle(world_rotation, IDENTITY) < 1e-9 else world_rotation

    alternatives = sorted(scored_alternatives, key=lambda pair: -pair[1])[:MAX_ALTERNATIVE_COUNT]
    return Pose(
        convert_to_world(rotation),
        asset.pivot,
        confidence,
        "ok" if confidence >= options.threshold else "review",
        tuple(Alternative(convert_to_world(other), probability) for other, probability in alternatives),
        classify_symmetry(asset.mesh, rotation),
        method=options.method,
        notes=asset.notes,
    )
