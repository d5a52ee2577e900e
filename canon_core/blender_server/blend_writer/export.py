"""Converts an asset to another format, or to a .blend file for the Asset Browser."""

from pathlib import Path
from typing import Any

import bmesh
import bpy
import numpy as np

from canon_core.blender_server.blend_writer import export_formats
from canon_core.blender_server.blend_writer.export_import import import_source
from canon_core.blender_server.blend_writer.transform import (
    RootTransforms,
    bake_transforms,
    get_bake_error,
    transform_roots,
)
from canon_core.common.types import Array


def export_source(
    source: dict[str, Any],
    target: str,
    *,
    allowed_directories: list[str] | None,
    bake_mode: str = "no",
    transform: list[list[float]] | None = None,
    removal_mask: Array | None = None,
    asset_metadata: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Import `source`, save it as `target`, and return `notes` and the `blender_version`.

    `removal_mask` selects rows of `read_vertex_positions` to delete. `asset_metadata` is for `_mark_asset`.
    """
    import_source(source)
    notes = export_formats.remove_unavailable_images(allowed_directories)
    if removal_mask is not None:
        _delete_vertices(removal_mask)
    if transform is not None:
        notes += transform_roots(RootTransforms(transform), include_instance_sources=False)
    if bake_mode != "no":
        notes += _bake_scene(bake_mode)
    if asset_metadata is not None:
        _mark_asset(**asset_metadata)
    bpy.context.view_layer.update()
    return {"notes": notes + export_formats.save_scene(Path(target)), "blender_version": bpy.app.version[:2]}


def read_vertex_positions(source: dict[str, Any]) -> dict[str, Any]:
    """Return the `positions` (V, 3) of all mesh vertices of `source`, in world space and without modifiers."""
    import_source(source)
    blocks = [np.empty((0, 3))]
    for obj in _list_mesh_objects():
        positions, matrix = np.empty((len(obj.data.vertices), 3), np.float32), np.array(obj.matrix_world)
        obj.data.vertices.foreach_get("co", positions.ravel())
        blocks.append(positions @ matrix[:3, :3].T + matrix[:3, 3])
    return {"positions": np.concatenate(blocks)}


def _list_mesh_objects() -> list[Any]:
    return sorted((obj for obj in bpy.context.view_layer.objects if obj.type == "MESH"), key=lambda obj: obj.name)


def _delete_vertices(removal_mask: Array) -> None:
    objects = _list_mesh_objects()
    counts = [len(obj.data.vertices) for obj in objects]
    for obj, mask in zip(objects, np.split(removal_mask, np.cumsum(counts)), strict=False):
        if len(mask) and mask.all() and not obj.children:
            bpy.data.objects.remove(obj)
        elif mask.any():
            obj.data = obj.data.copy() if obj.data.users > 1 else obj.data
            editable = bmesh.new()
            editable.from_mesh(obj.data)
            selected = [vertex for vertex, is_removed in zip(editable.verts, mask.tolist(), strict=True) if is_removed]
            bmesh.ops.delete(editable, geom=selected, context="VERTS")
            editable.to_mesh(obj.data)
            editable.free()


def _bake_scene(bake_mode: str) -> list[str]:
    """Bake the transforms. Unlike in a lossless edit, a static scene's instances and modifiers become meshes."""
    if not (export_formats.has_animation() or any(obj.type == "ARMATURE" for obj in bpy.context.scene.objects)):
        _realize_meshes()
    if error := get_bake_error():
        return [f"not baked, because {error}: the transform is stored in the objects"]
    bake_transforms(bake_mode)
    return []


def _realize_meshes() -> None:
    view_layer = bpy.context.view_layer
    if any(obj.instance_type != "NONE" for obj in view_layer.objects):
        bpy.ops.object.select_all(action="SELECT")
        bpy.ops.object.duplicates_make_real(use_base_parent=True, use_hierarchy=True)
    view_layer.update()
    depsgraph, objects = bpy.context.evaluated_depsgraph_get(), _list_mesh_objects()
    # Geometry nodes can output instances, which a mesh cannot hold.
    evaluated_meshes = {
        obj: bpy.data.meshes.new_from_object(
            obj.evaluated_get(depsgraph), preserve_all_data_layers=True, depsgraph=depsgraph
        )
        for obj in objects
        if obj.modifiers and not obj.data.shape_keys and all(modifier.type != "NODES" for modifier in obj.modifiers)
    }
    for obj in (obj for obj in objects if not obj.library):
        if obj in evaluated_meshes:
            obj.modifiers.clear()
            obj.data = evaluated_meshes[obj]
        elif obj.data.users > 1 or obj.data.library:
            obj.data = obj.data.copy()


def _mark_asset(name: str, catalog_id: str, tags: list[str], description: str, preview: Array) -> None:
    """Mark the only object, or a collection of all objects, as the file's asset. `preview` is (H, W, 4) bytes."""
    for data_block in bpy.data.user_map():
        if data_block.asset_data and not data_block.library:
            data_block.asset_clear()
    objects = [obj for obj in bpy.context.view_layer.objects if obj.children or obj.type not in ("CAMERA", "LIGHT")]
    asset: Any = objects[0] if len(objects) == 1 and not objects[0].library else bpy.data.collections.new(name)
    if isinstance(asset, bpy.types.Collection):
        bpy.context.scene.collection.children.link(asset)
        for obj in objects:
            asset.objects.link(obj)
    marked: Any = asset
    marked.name = name
    marked.asset_mark()
    marked.asset_data.catalog_id, marked.asset_data.description = catalog_id, description
    for tag in tags:
        marked.asset_data.tags.new(tag)
    image = marked.preview_ensure()
    image.image_size = preview.shape[1::-1]
    image.image_pixels_float.foreach_set((preview[::-1] / 255).astype(np.float32).ravel())
