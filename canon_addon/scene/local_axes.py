"""Correct the local axes of mesh data without moving the objects that use the data."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import bpy
from bpy.types import Object
from mathutils import Matrix

from ..errors import OperationError
from .apply_pose import leave_edit_mode
from .assets import SceneAsset
from .rotations import ROUNDING_TOLERANCE, compute_max_difference, extract_orientation, round_rotation
from .transaction import AssetChange, apply_changes


def deduplicate_by_mesh(assets: Sequence[SceneAsset]) -> list[SceneAsset]:
    """Return `assets` without those whose meshes all occur in earlier ones."""
    unique_assets = []
    visited_meshes: set[Any] = set()
    for asset in assets:
        if meshes := {member.data for member in _list_meshes(asset)} - visited_meshes:
            unique_assets.append(asset)
            visited_meshes |= meshes
    return unique_assets


def fix_local_axes(rotations: dict[SceneAsset, Matrix]) -> tuple[int, dict[SceneAsset, OperationError]]:
    """Give each mesh canonical local axes. `rotations` has each asset's canonical-from-world rotation (3, 3).

    Return the number of changed meshes, and the errors of the assets that were left unchanged.
    """
    from .evaluated_geometry import collect_instances

    leave_edit_mode()
    users = defaultdict(list)
    for member in bpy.data.objects:
        users[member.data].append(member)
    changes, mesh_counts = {}, {}
    for asset, canonical_from_world in rotations.items():
        new_axes: dict[Object, Matrix] = {}
        for member in _list_meshes(asset):
            old_from_new = _compute_old_from_new(member.matrix_world, canonical_from_world)
            mesh_users = users.pop(member.data, [])  # the first asset that uses a mesh determines its axes
            if compute_max_difference(old_from_new, Matrix()) > ROUNDING_TOLERANCE:
                new_axes |= dict.fromkeys(mesh_users, old_from_new)
        if new_axes:
            changes[asset] = AssetChange(SceneAsset(asset.roots, tuple(new_axes)), Matrix(), new_axes)
            mesh_counts[asset] = len({member.data for member in new_axes})
    instances = collect_instances(member for change in changes.values() for member in change.asset.members)
    change_errors = apply_changes(list(changes.values()), instances)
    errors = {asset: change_errors[change.asset] for asset, change in changes.items() if change.asset in change_errors}
    return sum(count for asset, count in mesh_counts.items() if asset not in errors), errors


def _list_meshes(asset: SceneAsset) -> list[Any]:
    return [member for member in asset.members if member.type in ("MESH", "POINTCLOUD")]


def _compute_old_from_new(world: Matrix, canonical_from_world: Matrix) -> Matrix:
    """Return the change of axes (4, 4). A negative scale is read as a left-right mirror, keeping up and front."""
    world_from_old, canonical_from_new = extract_orientation(world), Matrix.Identity(3)
    if world.is_negative:
        world_from_old.col[2].negate()
        canonical_from_new[0][0] = -1
    return round_rotation((canonical_from_world @ world_from_old).transposed() @ canonical_from_new).to_4x4()
