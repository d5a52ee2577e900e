"""Level an asset by its layout. The views choose only the heading of an object on ground."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.layout.estimation import Layout
from canon_core.geometry.layout.network import LAYOUT_CLASSES
from canon_core.geometry.layout.samples import find_wall_axes
from canon_core.geometry.rotations import UP_AXIS, compute_rotation_angle, rotation_from_directions
from canon_core.geometry.snap import MIN_ALIGNMENT_WEIGHT, snap_to_directions
from canon_core.methods.constraints import enforce_constraint
from canon_core.methods.selection import MAX_ALTERNATIVE_COUNT
from canon_core.options import Options
from canon_core.pose import Alternative, Pose

ObjectSolver = Callable[[LoadedAsset, Options], Pose]

LEVEL_RADIANS = np.radians(0.3)  # a smaller correction is within the error of a fitted plane
SAME_UP_RADIANS = np.radians(20)
LEVEL_INPUT_ODDS, LEVEL_INPUT_RADIANS = 10.0, np.radians(2)  # the prior for a candidate on the input's vertical axis
MODELED_INPUT_ODDS = 20.0  # a further factor, and the prior for a single object, if faces lie on the input axes
MIN_WALL_FRACTION = 0.03  # of the surface, beyond what a round shape would align with the wall axes
MIN_FACADE_FRACTION = 0.25  # a scene has no front, so facing it as a facade costs little
SCENE_NOTE = "the asset is a scene, so it is leveled and has no front"
UNCERTAIN_LAYOUT_NOTE = "the asset may be a scan whose ground indicates another up direction"


def solve_with_layout(asset: LoadedAsset, options: Options, solve_object: ObjectSolver, target_up: Array) -> Pose:
    """Return the pose of `asset` by its layout, or by `solve_object` if it is a single object.

    `target_up` (3,) is the result's up direction: +Z, or that of a tilted reference.
    """
    layout = asset.layout
    if layout is None:
        return solve_object(asset, options)
    if layout.class_name == "object":
        return _limit_confidence(solve_object(asset, options), layout, options, target_up)
    is_modeled = options.trust_pose and _is_modeled_on_input_axes(asset)
    may_be_object = MODELED_INPUT_ODDS * layout.object_probability > 1 - layout.object_probability
    if is_modeled and may_be_object and layout.class_name != "object_on_ground":
        return solve_object(asset, options)
    is_target_level = np.array_equal(target_up, UP_AXIS)
    if layout.class_name == "object_on_ground" and (options.constraint == "keep-up" or not is_target_level):
        return replace(solve_object(asset, options), kind="object_on_ground")

    (index, probability), *others = _rank_up_directions(layout, options, is_modeled)
    up = layout.refine_up(index)
    if options.constraint == "keep-up" or (is_modeled and _has_level_faces(asset, up)):
        up = UP_AXIS
    if layout.class_name == "object_on_ground":
        pose = _solve_heading(asset, options, solve_object, up)
    else:
        pose = _square_scene(asset, layout, options, up, index)
    confidence = pose.confidence * (1.0 if options.constraint == "keep-up" else probability)
    alternatives = [replace(other, confidence=other.confidence * probability) for other in pose.alternatives]
    if options.constraint != "keep-up":
        alternatives += [
            Alternative(_square_walls(layout, layout.refine_up(other)), other_probability)
            for other, other_probability in others[:MAX_ALTERNATIVE_COUNT]
        ]
    alternatives = sorted(alternatives, key=lambda other: -other.confidence)[:MAX_ALTERNATIVE_COUNT]
    status = pose.status if confidence >= options.threshold else "review"
    pose = replace(pose, confidence=confidence, status=status, alternatives=tuple(alternatives))
    if options.constraint == "up-only":
        pose = enforce_constraint(pose, options.constraint)
    return (
        pose if is_target_level else _compose_rotations(rotation_from_directions(UP_AXIS, target_up), pose, np.eye(3))
    )


def _is_modeled_on_input_axes(asset: LoadedAsset) -> bool:
    if asset.is_point_cloud:
        return False
    return asset.direction_samples.compute_alignment_weight(np.eye(3)) > MIN_ALIGNMENT_WEIGHT


def _has_level_faces(asset: LoadedAsset, up: Array) -> bool:
    """Return whether `up` (3,) is near +Z but the faces follow +Z more, as with a house that was modeled on a slope."""
    level_weight, ground_weight = asset.direction_samples.compute_axis_weights(np.stack([UP_AXIS, up]))
    return bool(up @ UP_AXIS > np.cos(SAME_UP_RADIANS) and level_weight >= ground_weight)


def _rank_up_directions(layout: Layout, options: Options, is_modeled: bool) -> list[tuple[int, float]]:
    """Return (index, probability) pairs, best first. The input pose can change the order, but raises no probability."""
    probabilities = layout.probabilities.sum(1)
    weights = probabilities.copy()
    if options.trust_pose:
        # Scanners and splat trainers disagree on the sign of the vertical axis. Modeling applications do not.
        cosines, min_cosine = layout.directions @ UP_AXIS, np.cos(LEVEL_INPUT_RADIANS)
        weights[np.abs(cosines) > min_cosine] *= LEVEL_INPUT_ODDS
        weights[cosines > min_cosine] *= MODELED_INPUT_ODDS if is_modeled else 1
    probabilities = np.minimum(probabilities, weights / (weights.sum() + 1 - probabilities.sum()))
    return [(int(index), float(probabilities[index])) for index in np.argsort(-weights, kind="stable")]


def _solve_heading(asset: LoadedAsset, options: Options, solve_object: ObjectSolver, up: Array) -> Pose:
    """Level the object, without its ground, and solve the rotation about the vertical."""
    # The input heading is evidence only if the input is level.
    trust_pose = options.trust_pose and bool(up @ UP_AXIS > np.cos(LEVEL_RADIANS))
    leveling = np.eye(3) if trust_pose else rotation_from_directions(up, UP_AXIS)
    if options.constraint == "up-only":
        return Pose(leveling, asset.pivot, 1.0, "ok", notes=asset.notes, kind="object_on_ground")
    pose = solve_object(asset.with_rotation(leveling), replace(options, constraint="keep-up", trust_pose=trust_pose))
    return replace(_compose_rotations(np.eye(3), pose, leveling), pivot=asset.pivot, kind="object_on_ground")


def _square_scene(asset: LoadedAsset, layout: Layout, options: Options, up: Array, index: int) -> Pose:
    """Level a scene and align its walls with the axes. A facade also faces the front."""
    rotation, is_exact = _square_walls(layout, up), False
    if not asset.is_point_cloud:
        snapped = snap_to_directions(asset.direction_samples, rotation)
        if snapped.is_exact and snapped.rotation[2] @ up > np.cos(LEVEL_RADIANS / 10):
            rotation, is_exact = snapped.rotation, True
    pose = Pose(rotation, asset.pivot, 1.0, "ok", snapped=is_exact, notes=(*asset.notes, SCENE_NOTE), kind="scene")
    fractions = layout.probabilities[index] / layout.probabilities[index].sum()
    if fractions[LAYOUT_CLASSES.index("facade")] > MIN_FACADE_FRACTION and options.constraint != "up-only":
        fronts, probabilities = layout.predict_fronts(up)
        best, *others = (
            Alternative(np.stack([np.cross(up, fronts[rank]), -fronts[rank], up]), float(probabilities[rank]))
            for rank in np.argsort(-probabilities)
        )
        pose = replace(pose, rotation=best.rotation, snapped=False)
        if layout.class_name == "facade":
            pose = replace(
                pose, confidence=best.confidence, alternatives=tuple(others), notes=asset.notes, kind="object"
            )
    is_unchanged = compute_rotation_angle(pose.rotation, np.eye(3)) < (1e-6 if is_exact else LEVEL_RADIANS)
    return replace(pose, rotation=np.eye(3)) if is_unchanged and options.trust_pose else pose


def _square_walls(layout: Layout, up: Array) -> Array:
    """Return the smallest rotation (3, 3) that levels `up` (3,) and aligns the walls, if any, with the axes."""
    leveling, normals = rotation_from_directions(up, UP_AXIS), layout.samples.normals
    axes = find_wall_axes(normals, up)
    x_cosines, y_cosines = axes @ normals.T
    if ((x_cosines + 1j * y_cosines) ** 4).real.mean() < MIN_WALL_FRACTION:
        return leveling
    axes = np.concatenate([axes, -axes])
    x_axis = axes[(axes @ leveling[0]).argmax()]
    return np.stack([x_axis, np.cross(up, x_axis), up])


def _limit_confidence(pose: Pose, layout: Layout, options: Options, target_up: Array) -> Pose:
    """Limit the confidence of a single object's `pose` by the probability of a layout with another up direction."""
    disagrees = layout.directions @ (target_up @ pose.rotation) < np.cos(SAME_UP_RADIANS)
    limit = 1 - float(layout.probabilities[disagrees].sum())
    if options.constraint == "keep-up" or limit >= min(pose.confidence, options.threshold):
        return pose
    return replace(pose, confidence=limit).with_review_notes(UNCERTAIN_LAYOUT_NOTE)


def _compose_rotations(after: Array, pose: Pose, before: Array) -> Pose:
    """Return `pose` with each of its rotations between `before` (3, 3) and `after` (3, 3)."""
    alternatives = tuple(replace(other, rotation=after @ other.rotation @ before) for other in pose.alternatives)
    return replace(pose, rotation=after @ pose.rotation @ before, alternatives=alternatives)
