"""Extracts evaluated geometry, colors and materials from the scene."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import bpy
import numpy as np

from canon_core.blender_server import materials
from canon_core.blender_server.instance_sampling import select_instances
from canon_core.common.color import GAMMA
from canon_core.common.limits import MAX_SCENE_FACE_COUNT
from canon_core.common.splat_attributes import read_visible_splats
from canon_core.common.types import Array


@dataclass(frozen=True, eq=False)
class ExtractedMesh:
    """One object or instance, in world space: vertices (V, 3) and triangles (F, 3)."""

    vertices: Array
    faces: Array
    colors: Array | None = None
    """Linear RGBA at each face corner (3F, 4), or at each vertex (V, 4) if there are no faces."""
    uvs: Array | None = None
    """(3F, 2)."""
    material_indices: Array | None = None
    """(F,) indices into `materials`."""
    materials: tuple[bpy.types.Material | None, ...] = (None,)
    names: tuple[str, ...] = ()
    """The object's name, then those of its ancestors, then that of its file."""
    owner: bpy.types.Object | None = None
    is_hidden: bool = False
    is_rigged: bool = False
    is_splat: bool = False


def build_mesh_from_arrays(vertices: Array, faces: Array, colors: Array | None) -> ExtractedMesh:
    """Wrap `vertices` (V, 3), `faces` (F, 3) and linear RGBA vertex `colors` (V, 4)."""
    return ExtractedMesh(vertices, faces, colors[faces.ravel()] if colors is not None and len(faces) else colors)


def extract_scene_meshes(objects: set[bpy.types.Object], file_name: str) -> list[ExtractedMesh]:
    """Return the non-empty geometry of `objects` and of the instances that they generate, or of a sample of those."""
    meshes, matrices, local_meshes, element_count = [], [], {}, 0
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        evaluated = instance.object
        owner = (instance.parent if instance.is_instance else evaluated).original
        if owner not in objects or evaluated.type not in ("MESH", "POINTCLOUD"):
            continue  # curves, text and metaballs also appear as mesh instances
        slot_materials = tuple(slot.material and slot.material.original for slot in evaluated.material_slots) or (None,)
        key = evaluated.data.as_pointer()
        if key not in local_meshes:
            read_data = _read_mesh if evaluated.type == "MESH" else _read_point_cloud
            local_meshes[key] = _read_splats(evaluated.data) or read_data(evaluated.data)
        mesh, matrix = local_meshes[key], np.array(instance.matrix_world)
        element_count += len(mesh.faces) or len(mesh.vertices)
        if element_count > MAX_SCENE_FACE_COUNT:
            raise ValueError(
                f"the face or point count, with instances, is at least {element_count:,}, "
                f"which exceeds the limit of {MAX_SCENE_FACE_COUNT:,}"
            )
        source = evaluated.original
        matrices.append(matrix)
        meshes.append(
            replace(
                mesh,
                materials=mesh.materials if mesh.is_splat else slot_materials,
                names=(*dict.fromkeys([source.name, *_list_ancestor_names(owner)]), file_name),
                owner=None if instance.is_instance or mesh.is_splat else owner,
                is_hidden=owner.hide_render or source.hide_render or all(map(materials.is_invisible, slot_materials)),
                is_rigged=any(modifier.type == "ARMATURE" for modifier in source.modifiers)
                or owner.parent_type == "BONE",
            )
        )
    return _transform_to_world([pair for pair in zip(meshes, matrices, strict=True) if len(pair[0].vertices)])


def merge_meshes(meshes: list[ExtractedMesh]) -> dict[str, Any]:
    """Concatenate `meshes` into `vertices` (V, 3) and `faces` (F, 3), with one row in `meshes` for each."""
    if not meshes:
        raise ValueError("the asset has no geometry")
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)], dtype=np.int32)
    return {
        "vertices": np.concatenate([mesh.vertices for mesh in meshes], dtype=np.float64),
        "faces": np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]),
        "meshes": [
            {
                "names": mesh.names,
                "vertex_count": len(mesh.vertices),
                "face_count": len(mesh.faces),
                "is_hidden": mesh.is_hidden,
                "is_rigged": mesh.is_rigged,
            }
            for mesh in meshes
        ],
    }


def read_vertex_groups(meshes: list[ExtractedMesh]) -> dict[str, Any]:
    """Return the `names` of the vertex groups, and their `weights` (V,) over the merged vertices."""
    groups: dict[str, Array] = {}
    vertex_count, offset = sum(len(mesh.vertices) for mesh in meshes), 0
    for mesh in meshes:
        if mesh.owner is not None and mesh.owner.vertex_groups:
            names = [group.name for group in mesh.owner.vertex_groups]
            weights = [groups.setdefault(name, np.zeros(vertex_count, np.float32)) for name in names]
            for vertex in mesh.owner.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices:
                for member in (member for member in vertex.groups if member.group < len(weights)):
                    weights[member.group][offset + vertex.index] = member.weight
        offset += len(mesh.vertices)
    return {"names": list(groups), "weights": list(groups.values())}


def _transform_to_world(pairs: list[tuple[ExtractedMesh, Array]]) -> list[ExtractedMesh]:
    """Apply each matrix (4, 4) to its mesh. Of the meshes that share their vertices, only a sample may be returned."""
    use_counts = Counter(id(mesh.vertices) for mesh, _ in pairs)
    shared = np.flatnonzero([use_counts[id(mesh.vertices)] > 1 for mesh, _ in pairs])
    boxes: dict[int, tuple[Array, Array]] = {}
    centers, radii, element_counts = np.empty((len(shared), 3)), np.empty(len(shared)), np.empty(len(shared), int)
    for row, (mesh, matrix) in enumerate(pairs[index] for index in shared):
        if id(mesh.vertices) not in boxes:
            low, high = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
            boxes[id(mesh.vertices)] = np.r_[(low + high) / 2, 1], np.r_[(high - low) / 2, 0]
        center, half_diagonal = boxes[id(mesh.vertices)]
        centers[row], radii[row] = matrix[:3] @ center, np.linalg.norm(matrix * half_diagonal)
        element_counts[row] = len(mesh.faces) or len(mesh.vertices)
    omitted = set(np.delete(shared, select_instances(centers, radii, element_counts)).tolist())
    return [
        replace(mesh, vertices=mesh.vertices @ matrix[:3, :3].T + matrix[:3, 3])
        for index, (mesh, matrix) in enumerate(pairs)
        if index not in omitted
    ]


def _list_ancestor_names(scene_object: bpy.types.Object | None) -> list[str]:
    names = []
    while scene_object is not None:
        names.append(scene_object.name)
        scene_object = scene_object.parent
    return names


def _read_values(collection: Any, field: str, width: int, dtype: Any = np.float32) -> Array:
    values = np.empty((len(collection), width), dtype)
    collection.foreach_get(field, values.ravel())
    return values


def _read_splats(data: Any) -> ExtractedMesh | None:
    """Return the visible Gaussian splats of `data` as colored points, or None if it has none."""
    splats = read_visible_splats(data)
    if splats is None:
        return None
    points, colors = _read_point_cloud(data), np.pad(splats.colors**GAMMA, ((0, 0), (0, 1)), constant_values=1)
    return replace(points, vertices=points.vertices[splats.indices], colors=colors, is_splat=True)


def _read_point_cloud(cloud: Any) -> ExtractedMesh:
    return ExtractedMesh(_read_values(cloud.attributes["position"].data, "vector", 3), np.empty((0, 3), np.int32))


def _read_mesh(mesh: Any) -> ExtractedMesh:
    if not len(mesh.vertices):
        return ExtractedMesh(np.empty((0, 3)), np.empty((0, 3), np.int32))
    vertices = _read_values(mesh.attributes["position"].data, "vector", 3)
    colors, is_per_vertex = None, False
    if mesh.color_attributes:
        attribute = mesh.color_attributes[max(mesh.color_attributes.render_color_index, 0)]
        colors, is_per_vertex = _read_values(attribute.data, "color", 4), attribute.domain == "POINT"
    if not len(mesh.polygons):
        return ExtractedMesh(vertices, np.empty((0, 3), np.int32), colors if is_per_vertex else None)
    if len(mesh.loops) == 3 * len(mesh.polygons):  # already triangulated, and `loop_triangles` is slow
        corners, polygons = np.arange(len(mesh.loops)), np.arange(len(mesh.polygons))
    else:
        corners = _read_values(mesh.loop_triangles, "loops", 3, np.int32).ravel()
        polygons = _read_values(mesh.loop_triangle_polygons, "value", 1, np.int32).ravel()
    faces = _read_values(mesh.attributes[".corner_vert"].data, "value", 1, np.int32)[corners].reshape(-1, 3)
    uv_layer = next((uv_layer for uv_layer in mesh.uv_layers if uv_layer.active_render), None)
    slots = mesh.attributes.get("material_index")
    return ExtractedMesh(
        vertices,
        faces,
        colors=None if colors is None else colors[faces.ravel() if is_per_vertex else corners],
        uvs=None if uv_layer is None else _read_values(uv_layer.uv, "vector", 2)[corners],
        material_indices=None if slots is None else _read_values(slots.data, "value", 1, np.int32)[polygons, 0],
    )
