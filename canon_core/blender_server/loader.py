"""Loads the members of an asset into an empty scene."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import bpy
import numpy as np

from canon_core.blender_server import importers, mesh_extraction, render_scene, rig_clips
from canon_core.blender_server.mesh_extraction import ExtractedMesh


def clear_scene() -> None:
    """Remove the data of earlier assets. The render scene is kept, because it is slow to rebuild."""
    data_types = (
        "objects", "meshes", "materials", "images", "textures", "node_groups", "collections", "armatures", "actions",
        "cameras", "lights", "curves", "hair_curves", "metaballs", "lattices", "pointclouds", "volumes", "fonts",
        "particles", "cache_files", "texts", "libraries",
    )  # fmt: skip
    bpy.data.batch_remove(
        [block for name in data_types for block in getattr(bpy.data, name) if not render_scene.is_render_data(block)]
    )


def load_members(members: list[dict[str, Any]]) -> list[ExtractedMesh]:
    """Load each member: a file to import, the fields of a `canon_core.sources.Snapshot`, or mesh arrays."""
    meshes = [mesh_extraction.build_mesh_from_arrays(**member) for member in members if "vertices" in member]
    for member in (member for member in members if "path" in member):
        meshes += _load_snapshot(**member) if "objects" in member else _load_file(**member)
    return meshes


def _load_file(path: str, name: str) -> list[ExtractedMesh]:
    existing_objects = set(bpy.context.scene.objects)
    importers.import_file(Path(path))
    _set_rest_poses()
    objects = set(bpy.context.scene.objects) - existing_objects
    extract_meshes = partial(mesh_extraction.extract_scene_meshes, objects, name)
    return rig_clips.extract_upright_meshes(*rig_clips.list_rig_clips(objects), extract_meshes)


def _load_snapshot(path: str, objects: list[str], frame: int, anchors: list[tuple[str, Any]]) -> list[ExtractedMesh]:
    """Evaluate `objects` at `frame` with rigs in rest pose, moving each anchor object to its world matrix (4, 4)."""
    scene = bpy.context.scene
    previous_frame, appended = scene.frame_current, _append_objects(path, [*objects, *(name for name, _ in anchors)])
    dependencies = {item.find_armature() for item in appended.values()} - {None}
    armature, clips = rig_clips.list_rig_clips({*appended.values(), *dependencies})
    _clear_animation()
    _set_rest_poses()
    scene.frame_set(frame)
    try:
        extract_meshes = partial(mesh_extraction.extract_scene_meshes, {appended[name] for name in objects}, "")
        meshes = rig_clips.extract_upright_meshes(armature, clips, extract_meshes)
        depsgraph = bpy.context.evaluated_depsgraph_get()
        corrections = {
            appended[name].name: matrix @ np.linalg.pinv(appended[name].evaluated_get(depsgraph).matrix_world)
            for name, matrix in anchors
        }
    finally:
        scene.frame_current = previous_frame
    return [_transform_mesh(mesh, corrections) for mesh in meshes]


def _append_objects(path: str, names: list[str]) -> dict[str, Any]:
    """Append objects, and return them by their names in the file. Blender renames those whose names are in use."""
    names, scenes = list(dict.fromkeys(names)), set(bpy.data.scenes)
    library: Any = bpy.data.libraries.load(path, link=False)
    with library as (available, imported):
        missing = set(names) - set(available.objects)
        if missing:
            raise ValueError(f"the snapshot has no object named {min(missing)!r}")
        imported.objects = list(names)
    bpy.data.batch_remove(set(bpy.data.scenes) - scenes)  # appended as a dependency of a driver
    for scene_object in imported.objects:
        bpy.context.scene.collection.objects.link(scene_object)
    return dict(zip(names, imported.objects, strict=True))


def _set_rest_poses() -> None:
    """Put all armatures in rest pose, so that the current frame does not affect the orientation."""
    for armature in bpy.data.armatures:
        armature.pose_position = "REST"


def _clear_animation() -> None:
    """Keep the stored property values: keyframes would overwrite unkeyed edits, and drivers may need scripts."""
    for block in (*bpy.data.objects, *bpy.data.shape_keys, *bpy.data.armatures):
        if not (block.library or block.override_library):  # linked data is reloaded from its library
            block.animation_data_clear()
    importers.mute_scripted_drivers()


def _transform_mesh(mesh: ExtractedMesh, corrections: dict[str, Any]) -> ExtractedMesh:
    correction = next((corrections[name] for name in reversed(mesh.names) if name in corrections), np.eye(4))
    return replace(mesh, vertices=mesh.vertices @ correction[:3, :3].T + correction[:3, 3])
