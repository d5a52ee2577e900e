"""Change one object's transform. Each change pushes its inverse onto a `rollback` stack.

An object's world matrix is `parent @ matrix_parent_inverse @ matrix_basis`. The basis is made of the channels that the
user edits and animates, so it cannot have shear. The parent inverse can be any matrix, and is never animated.
"""

from contextlib import ExitStack
from typing import Any

import bpy
from bpy.types import Object
from mathutils import Matrix, Vector

from ..common.fcurves import is_transform_animated
from . import object_state
from .rotations import ROUNDING_TOLERANCE, compute_max_difference, round_rotation

CHANNELS = ("rotation_mode", "location", "rotation_euler", "rotation_quaternion", "rotation_axis_angle", "scale")
MAX_SHEAR_COSINE = 1e-4  # the cosine between two axes up to which they count as perpendicular


def get_channels(target: Object) -> dict[str, Any]:
    """Return the `CHANNELS` of `target` as JSON values."""
    values = {name: getattr(target, name) for name in CHANNELS}
    return {name: value if isinstance(value, str) else tuple(value) for name, value in values.items()}


def set_channels(target: Object, values: dict[str, Any]) -> None:
    """Assign `values` from `get_channels` to `target`."""
    for name in CHANNELS:
        setattr(target, name, values[name])


def transform_object(target: Object, transform: Matrix, rollback: ExitStack) -> None:
    """Apply a world-space `transform` (4, 4) to `target`."""
    if target.parent is not None:
        world_from_basis = (
            target.parent.matrix_world @ target.matrix_parent_inverse
            if target.parent_type == "OBJECT" and target.parent.type != "CURVE"  # a curve's children may follow it
            else target.matrix_world @ target.matrix_basis.inverted()
        )
        transform = world_from_basis.inverted() @ transform @ world_from_basis
    set_basis(target, transform @ target.matrix_basis, rollback)


def set_basis(target: Object, basis: Matrix, rollback: ExitStack) -> None:
    """Set the effective basis (4, 4): in the channels if possible, else in the parent inverse, adding a parent."""
    if not is_transform_animated(target) and _is_shear_free(basis):
        rollback.callback(set_channels, target, get_channels(target))
        _assign_basis_channels(target, basis)
        return
    change = basis @ target.matrix_basis.inverted()
    _save_parent_inverse(target, rollback)
    if target.parent is None:
        _add_parent_empty(target, basis.translation, rollback)
    target.matrix_parent_inverse = target.matrix_parent_inverse @ change


def compensate_child(child: Object, old_from_new: Matrix, rollback: ExitStack) -> None:
    """Keep `child` in its world transform when the local axes of its parent change by `old_from_new` (4, 4)."""
    _save_parent_inverse(child, rollback)
    child.matrix_parent_inverse = old_from_new.inverted() @ child.matrix_parent_inverse


def absorb_parent_inverse(child: Object) -> None:
    """Move the parent inverse of `child` into its channels, unless it is animated or sheared."""
    local = child.matrix_parent_inverse @ child.matrix_basis
    if child.parent is not None and not is_transform_animated(child) and _is_shear_free(local):
        child.matrix_parent_inverse = Matrix()
        _assign_basis_channels(child, local)


def normalize_identity_channels(target: Object) -> None:
    """Reset the rotation and scale channels if they cancel out, such as two negative scales and a half turn."""
    if compute_max_difference(target.matrix_basis.to_3x3(), Matrix.Identity(3)) < MAX_SHEAR_COSINE:
        target.matrix_basis = Matrix.Translation(target.matrix_basis.translation)


def remove_parent_empty(target: Object) -> None:
    """Detach `target` from the Empty that `set_basis` added, if any, and delete the Empty once it is childless."""
    parent_empty = target.parent
    if parent_empty is not None and object_state.is_parent_empty(parent_empty):
        target.parent = None
        if not parent_empty.children:
            bpy.data.objects.remove(parent_empty)


def link_to_same_collections(new_object: Object, target: Object) -> None:
    """Link `new_object` to the editable collections of `target`, or else to the scene collection."""
    editable = [
        collection for collection in target.users_collection if not (collection.library or collection.override_library)
    ]
    for collection in editable or [bpy.context.scene.collection]:
        collection.objects.link(new_object)


def _save_parent_inverse(target: Object, rollback: ExitStack) -> None:
    rollback.callback(setattr, target, "matrix_parent_inverse", target.matrix_parent_inverse.copy())


def _add_parent_empty(target: Object, position: Vector, rollback: ExitStack) -> None:
    parent_empty: Any = bpy.data.objects.new(f"{target.name} Upright", None)
    rollback.callback(bpy.data.objects.remove, parent_empty)
    parent_empty.canon_carrier = True
    parent_empty.location = position
    parent_empty.empty_display_size = max(target.dimensions[:]) / 4 or 1
    link_to_same_collections(parent_empty, target)
    target.parent = parent_empty
    rollback.callback(setattr, target, "parent", None)
    target.matrix_parent_inverse = Matrix.Translation(-position)


def _is_shear_free(basis: Matrix) -> bool:
    axes = basis.to_3x3().normalized()
    return compute_max_difference(axes.transposed() @ axes, Matrix.Identity(3)) < MAX_SHEAR_COSINE


def _assign_basis_channels(target: Object, basis: Matrix) -> None:
    """Set the channels from `basis`. Unlike `matrix_basis`, preserve negative scales and unchanged channels exactly."""
    location, old_basis = target.location.copy(), target.matrix_basis.copy()
    scale = target.scale.copy()
    for index in range(3):
        scale_factor = basis.col[index].length / old_basis.col[index].length
        scale[index] *= scale_factor if abs(scale_factor - 1) > ROUNDING_TOLERANCE else 1
    if basis.is_negative != old_basis.is_negative:
        scale.x = -scale.x
    signs = Matrix.Diagonal([1 if value > 0 else -1 for value in (scale * target.delta_scale)[:]])
    unscaled_basis = round_rotation(basis.to_3x3().normalized() @ signs).to_4x4()
    unscaled_basis.translation = basis.translation
    target.matrix_basis = unscaled_basis
    target.scale = scale
    if (basis.translation - old_basis.translation).length <= ROUNDING_TOLERANCE / 4 * old_basis.translation.length:
        target.location = location
