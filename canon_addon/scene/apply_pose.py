"""Rotate assets about their pivots, apply the placement options, and restore original poses."""

import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import bpy
from bpy.types import Object
from mathutils import Matrix, Vector

from ..common.fcurves import is_transform_animated
from ..errors import OperationError
from . import object_state, preconditions, transforms
from .assets import SceneAsset, has_geometry
from .object_state import ObjectRecord, OriginalTransform, PlacementOptions, PoseResult
from .rotations import ROUNDING_TOLERANCE, compute_max_difference, matrix_to_rows
from .transaction import AssetChange, apply_changes

if TYPE_CHECKING:
    from .evaluated_geometry import MeshInstances


@dataclass(frozen=True, eq=False)
class PoseUpdate:
    """A rotation (3, 3) in world space for one asset, and the state to record on the asset."""

    asset: SceneAsset
    rotation: Matrix
    pose_result: PoseResult
    placement: PlacementOptions
    scale: float = 1.0
    """A uniform scale about the pivot."""
    height: float | None = None
    """The target height of the bounding box, as an alternative to `placement.size`."""


@dataclass(eq=False)
class UpdateReport:
    """The outcome of `apply_pose_updates` for the assets that did not get their whole update."""

    errors: dict[SceneAsset, OperationError] = field(default_factory=dict)
    """The assets that were left unchanged."""
    skipped: dict[SceneAsset, str] = field(default_factory=dict)
    """The assets that were rotated without some placement options, and a message with their names and the cause."""


def apply_pose_updates(updates: Sequence[PoseUpdate]) -> UpdateReport:
    """Apply `updates` and write each asset's record. Placement options that an asset cannot take are skipped."""
    leave_edit_mode()
    report = UpdateReport(preconditions.find_instancing_conflicts([update.asset for update in updates]))
    requested = {update.asset: update.placement for update in updates}
    pending = [update for update in updates if update.asset not in report.errors]
    while pending:
        errors, retries = _try_updates(pending), []
        for update in (update for update in pending if update.asset in errors):
            asset = update.asset
            if placement := _reduce_placement(update.placement):
                retries.append(replace(update, placement=placement))
                report.skipped[asset] = f"{_name_skipped_options(requested[asset], placement)}: {errors[asset]}"
            else:
                report.errors[asset] = errors[asset]
                report.skipped.pop(asset, None)
        pending = retries
    return report


def _reduce_placement(placement: PlacementOptions) -> PlacementOptions | None:
    """Return `placement` without its next option that modifies object data, or None if it has none."""
    if placement.bake and not placement.keep_scale:
        return replace(placement, keep_scale=True)
    if placement.bake:
        return replace(placement, bake=False, keep_scale=False)
    return replace(placement, origin_to_base=False) if placement.origin_to_base else None


def _name_skipped_options(requested: PlacementOptions, applied: PlacementOptions) -> str:
    is_skipped = {
        "Apply Rotation & Scale": requested.bake and not applied.bake,
        "Apply Scale": applied.keep_scale,
        "Origin to Base": requested.origin_to_base and not applied.origin_to_base,
    }
    return " and ".join(name for name, value in is_skipped.items() if value)


def _try_updates(updates: Sequence[PoseUpdate]) -> dict[SceneAsset, OperationError]:
    """Apply each update atomically. Return the errors of the assets that were left unchanged."""
    from .evaluated_geometry import collect_instances

    instances = collect_instances(member for update in updates for member in update.asset.members)
    previous_records = {root: object_state.read_record(root) for update in updates for root in update.asset.roots}
    errors, changes = {}, []
    for update in updates:
        try:
            changes.append(_plan_change(update, instances))
            _write_records(update)  # first, so that a change of local axes rebases the new record
        except OperationError as error:
            errors[update.asset] = error
    change_errors = apply_changes(changes, instances)
    for root in (root for asset in change_errors for root in asset.roots):
        object_state.write_record(root, previous_records[root])
    return errors | change_errors


def restore_original_pose(target: Object) -> None:
    """Restore the transform that `target` had before Canon first moved it, and delete its record."""
    record = object_state.read_record(target)
    if record is None:
        raise OperationError("the pose record cannot be read: it is corrupt or from a later version of Canon")
    preconditions.check_movable(target)
    original, old_from_new = record.original, Matrix(record.original.old_from_new)
    transforms.remove_parent_empty(target)
    unused_rollback = ExitStack()  # nothing below raises an OperationError
    if (target.parent.name if target.parent else None) != original.parent:
        bpy.context.view_layer.update()
        transforms.transform_object(
            target, Matrix(original.world) @ old_from_new @ target.matrix_world.inverted(), unused_rollback
        )
    else:
        target.matrix_parent_inverse = Matrix(original.parent_inverse)
        if not is_transform_animated(target):
            transforms.set_channels(target, original.channels)
        if old_from_new != Matrix():
            transforms.set_basis(target, target.matrix_basis @ old_from_new, unused_rollback)
    object_state.write_record(target, None)


def leave_edit_mode() -> None:
    """Switch to Object Mode: Edit Mode has its own copy of the data, and its undo steps omit object transforms."""
    if bpy.context.mode not in ("OBJECT", "POSE"):
        bpy.ops.object.mode_set(mode="OBJECT")


def _plan_change(update: PoseUpdate, instances_by_object: "dict[Object, list[MeshInstances]]") -> AssetChange:
    from ..common.placement import compute_scale_and_translation
    from .evaluated_geometry import compute_bounds

    asset, placement = update.asset, update.placement
    for root in asset.roots:
        preconditions.check_movable(root)
    instances = [mesh.select_visible() for member in asset.members for mesh in instances_by_object.get(member, ())]
    if not instances:
        raise OperationError("the asset has no visible geometry")
    pivot = _compute_pivot(asset, instances)
    transform = _make_pivot_transform(pivot, update.rotation * update.scale)
    if placement == PlacementOptions() and not update.height:
        return AssetChange(asset, transform)
    bounds = compute_bounds(instances, transform)
    size, extents = placement.size, bounds.high - bounds.low
    if update.height:
        if extents.z <= ROUNDING_TOLERANCE * bounds.diagonal:
            raise OperationError("the asset is flat, so it cannot be scaled to a height")
        size = update.height * max(extents[:]) / extents.z
    scale, offset = compute_scale_and_translation(
        bounds.low[:], bounds.high[:], pivot[:], size=size, center=placement.center, floor=placement.floor
    )
    placed_from_rotated = Matrix.Translation(offset.tolist()) @ Matrix.Scale(scale, 4)
    transform = placed_from_rotated @ transform
    new_axes = _compute_new_axes(asset, transform, placement, placed_from_rotated @ bounds.bottom_center)
    return AssetChange(asset, transform, new_axes)


def _compute_pivot(asset: SceneAsset, instances: "list[MeshInstances]") -> Vector:
    from ..common.placement import compute_pivot
    from .evaluated_geometry import compute_bounds

    origin, *others = (root.matrix_world.translation for root in asset.roots)
    bounds = compute_bounds(instances, Matrix())
    is_shared = all((other - origin).length <= ROUNDING_TOLERANCE * bounds.diagonal for other in others)
    return Vector(compute_pivot(bounds.low[:], bounds.high[:], origin[:] if is_shared else None).tolist())


def _make_pivot_transform(pivot: Vector, linear: Matrix) -> Matrix:
    transform = linear.to_4x4()
    transform.translation = pivot - linear @ pivot
    return transform


def _compute_new_axes(
    asset: SceneAsset, transform: Matrix, placement: PlacementOptions, base_position: Vector
) -> dict[Object, Matrix]:
    """Return old-from-new axes (4, 4) by object. Lights, cameras and childless Empties keep their axes."""
    new_axes, parents = {}, {member.parent for member in asset.members}
    for member in asset.members:
        if not (has_geometry(member) or (member.type in ("EMPTY", "ARMATURE") and member in parents)):
            continue
        world = transform @ member.matrix_world
        if not world.determinant():
            raise OperationError(f'"{member.name}" has a scale of zero')
        new_world = world.copy()
        if placement.bake:
            new_world = _remove_rotation(world) if placement.keep_scale else Matrix.Translation(world.translation)
        if placement.origin_to_base and member in asset.roots:
            new_world.translation = base_position
        if compute_max_difference(new_world, world) > ROUNDING_TOLERANCE * world.median_scale:
            _check_unshared(member)
            new_axes[member] = world.inverted() @ new_world
    return new_axes


def _remove_rotation(world: Matrix) -> Matrix:
    scale = Vector([world.col[axis].length for axis in range(3)])
    scale.x *= -1 if world.is_negative else 1
    return Matrix.LocRotScale(world.translation, None, scale)


def _check_unshared(member: Object) -> None:
    if member.data is not None and (users := member.data.users - member.data.use_fake_user) > 1:
        raise OperationError(f'{users} objects share the data of "{member.name}"')


def _write_records(update: PoseUpdate) -> None:
    group = uuid.uuid4().hex if len(update.asset.roots) > 1 else ""
    for index, root in enumerate(update.asset.roots):
        record = object_state.read_record(root) or ObjectRecord(_capture_original_transform(root))
        pose_result = None if index else update.pose_result
        object_state.write_record(
            root, replace(record, pose_result=pose_result, placement=update.placement, group=group)
        )


def _capture_original_transform(root: Object) -> OriginalTransform:
    parent = root.parent.name if root.parent else None
    return OriginalTransform(
        transforms.get_channels(root),
        parent,
        matrix_to_rows(root.matrix_parent_inverse),
        matrix_to_rows(root.matrix_world),
    )
