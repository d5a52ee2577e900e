"""Read vertex groups and Empties from one asset and write them to another, for Transfer to Selected.

Positions are relative to the asset's first root, as in its snapshot. Import this module lazily: it imports numpy.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from bpy.types import Object
from mathutils import Matrix, Vector
from numpy.typing import NDArray

from ..errors import OperationError
from ..progress import ProgressUpdate, Steps
from . import object_state, preconditions, transforms
from .asset_roots import iterate_ancestors
from .assets import AssetHandle, SceneAsset, has_geometry, index_objects_by_uid

SOURCE_NAME_PROPERTY = "canon_copy_of"  # identifies the Empties that an earlier transfer created
VERTICES_PER_STEP = 10_000  # reading their weights blocks the UI for about 30 ms


@dataclass(frozen=True, eq=False)
class TransferData:
    """The source's attributes. `arrays` is the input of `canon_core.service.matching.transfer_attributes`."""

    group_names: list[str]
    empty_uids: list[int]
    arrays: dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class TransferTarget:
    """The vertex count of each mesh of a target asset by uid, and the concatenated vertices (P, 3)."""

    vertex_counts: dict[int, int]
    points: NDArray[Any]


def read_transfer_data(handle: AssetHandle) -> Steps[TransferData]:
    """Read the source's evaluated meshes, so that both halves of a Mirror modifier have their groups."""
    asset = handle.resolve_asset(index_objects_by_uid())
    empties, origin = _list_marker_empties(asset), asset.roots[0].matrix_world.translation.copy()
    arrays = {"empties": np.array([member.matrix_world.translation - origin for member in empties]).reshape(-1, 3)}
    empty_uids, meshes = [member.session_uid for member in empties], _list_visible_meshes(asset)
    group_names = list(dict.fromkeys(group.name for member in meshes for group in member.vertex_groups))
    vertices, faces, weights = [np.empty((0, 3))], [np.empty((0, 3), int)], [np.empty((0, 3))]
    for uid in [member.session_uid for member in meshes if group_names]:
        start, data = sum(map(len, vertices)), _get_evaluated_object(handle, uid).data
        vertices.append(_read_vertices(_get_evaluated_object(handle, uid), origin))
        corners = np.empty(3 * len(data.loop_triangles), np.int32)
        data.loop_triangles.foreach_get("vertices", corners)
        faces.append(corners.reshape(-1, 3) + start)
        for chunk_start in range(0, len(vertices[-1]), VERTICES_PER_STEP):
            evaluated = _get_evaluated_object(handle, uid)
            group_indices = {
                group.index: group_names.index(group.name)
                for group in evaluated.vertex_groups
                if group.name in group_names
            }
            if len(evaluated.data.vertices) != len(vertices[-1]):
                raise OperationError(f'"{evaluated.name}" was edited during the operation')
            rows = [
                (index, group_indices[element.group], element.weight)
                for index, vertex in enumerate(
                    evaluated.data.vertices[chunk_start : chunk_start + VERTICES_PER_STEP], start + chunk_start
                )
                for element in vertex.groups
                if element.group in group_indices
            ]
            weights.append(np.array(rows).reshape(-1, 3))
            yield ProgressUpdate(f"Reading the weights of {handle.name}")
    arrays |= {"vertices": np.vstack(vertices), "faces": np.vstack(faces), "weights": np.vstack(weights)}
    if group_names and not len(arrays["faces"]):
        raise OperationError(f'"{handle.name}" has no faces to take weights from')
    return TransferData(group_names, empty_uids, arrays)


def prepare_transfer_target(asset: SceneAsset, transfer_data: TransferData) -> TransferTarget:
    """Check that `asset` can receive `transfer_data`, and read its deformed vertices."""
    meshes = _list_visible_meshes(asset) if transfer_data.group_names else []
    _check_editable(asset, meshes)
    if not meshes and not transfer_data.empty_uids:
        raise OperationError("the asset has no mesh that can receive vertex groups")
    points = [_read_deformed_vertices(member, asset.roots[0].matrix_world.translation) for member in meshes]
    vertex_counts = {member.session_uid: len(vertices) for member, vertices in zip(meshes, points, strict=True)}
    return TransferTarget(vertex_counts, np.vstack([np.empty((0, 3)), *points]))


def write_transfer_result(
    asset: SceneAsset, transfer_data: TransferData, target: TransferTarget, result: dict[str, NDArray[Any]]
) -> None:
    """Write the engine's `result` to `asset`. Vertex groups of the same name are replaced unless they are locked."""
    objects: dict[int, Any] = index_objects_by_uid()
    if any(len(objects[uid].data.vertices) != vertex_count for uid, vertex_count in target.vertex_counts.items()):
        raise OperationError("the asset was edited during the operation")
    if not set(transfer_data.empty_uids) <= objects.keys():
        raise OperationError("an Empty was deleted during the operation")
    start, weights = 0, result["weights"]
    for uid, vertex_count in target.vertex_counts.items():
        mesh_weights = weights[(weights[:, 0] >= start) & (weights[:, 0] < start + vertex_count)] - [start, 0, 0]
        for group_index, name in enumerate(transfer_data.group_names):
            _write_vertex_group(objects[uid], name, mesh_weights[mesh_weights[:, 1] == group_index])
        start += vertex_count
    root, existing_copies = (
        asset.roots[0],
        {member.get(SOURCE_NAME_PROPERTY): member for member in _list_marker_empties(asset)},
    )
    for uid, position in zip(transfer_data.empty_uids, result["empties"], strict=True):
        empty = objects[uid]
        world = (Matrix(result["linear"].tolist()) @ empty.matrix_world.to_3x3()).to_4x4()
        world.translation = root.matrix_world.translation + Vector(position)
        copy = existing_copies.get(empty.name) or _copy_empty(empty, root)
        copy.matrix_world = world
        transforms.absorb_parent_inverse(copy)


def _write_vertex_group(target: Any, name: str, rows: NDArray[Any]) -> None:
    group = target.vertex_groups.get(name) or target.vertex_groups.new(name=name)
    if group.lock_weight:
        return
    group.remove(range(len(target.data.vertices)))
    rows = rows[np.argsort(rows[:, 2])]
    values, starts = np.unique(rows[:, 2], return_index=True)
    for value, vertices in zip(values.tolist(), np.split(rows[:, 0].astype(int), starts[1:]), strict=False):
        group.add(vertices.tolist(), value, "REPLACE")


def _copy_empty(empty: Any, parent: Object) -> Any:
    """Copy `empty` under `parent`, without its animation and constraints."""
    copy = empty.copy()
    copy.animation_data_clear()
    copy.constraints.clear()
    copy.parent, copy.parent_type, copy.parent_bone = parent, "OBJECT", ""
    copy.matrix_parent_inverse = parent.matrix_world.inverted()  # cancels any shear of the parent
    copy[SOURCE_NAME_PROPERTY] = empty.name
    object_state.write_record(copy, None)
    transforms.link_to_same_collections(copy, parent)
    return copy


def _check_editable(asset: SceneAsset, meshes: list[Any]) -> None:
    preconditions.check_movable(asset.roots[0])
    for member in meshes:
        preconditions.check_editable(member)
        preconditions.check_data_local(member)


def _list_visible_meshes(asset: SceneAsset) -> list[Any]:
    return [member for member in asset.members if member.type == "MESH" and member.visible_get()]


def _list_marker_empties(asset: SceneAsset) -> list[Any]:
    """Return the Empties that mark a position, which excludes the roots and all ancestors of geometry."""
    excluded = set(asset.roots).union(*map(iterate_ancestors, filter(has_geometry, asset.members)))
    return [member for member in asset.members if member.type == "EMPTY" and member not in excluded]


def _get_evaluated_object(handle: AssetHandle, uid: int) -> Any:
    objects = index_objects_by_uid()
    handle.resolve_asset(objects)
    return objects[uid].evaluated_get(bpy.context.evaluated_depsgraph_get())


def _read_deformed_vertices(target: Any, origin: Vector) -> NDArray[Any]:
    """Return the deformed vertices (V, 3), disabling modifiers from the last until the vertex count is the original."""
    with ExitStack() as restore:
        enabled_modifiers = [modifier for modifier in target.modifiers if modifier.show_viewport]
        while True:
            evaluated = target.evaluated_get(bpy.context.evaluated_depsgraph_get())
            if not enabled_modifiers or len(evaluated.data.vertices) == len(target.data.vertices):
                return _read_vertices(evaluated, origin)
            restore.callback(setattr, enabled_modifiers[-1], "show_viewport", True)
            enabled_modifiers.pop().show_viewport = False


def _read_vertices(evaluated: Any, origin: Vector) -> NDArray[Any]:
    world, points = np.array(evaluated.matrix_world), np.empty(3 * len(evaluated.data.vertices), np.float32)
    evaluated.data.vertices.foreach_get("co", points)
    return points.reshape(-1, 3) @ world[:3, :3].T + (world[:3, 3] - origin)
