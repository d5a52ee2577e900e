"""Imports a source for export. Unlike an import for rendering, it keeps normals, animation, cameras and lights."""

from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from canon_core.blender_server import importers
from canon_core.blender_server.blend_writer.transform import WRAPPER_NAME
from canon_core.common.fcurves import is_transform_animated
from canon_core.common.types import Array

SHARP_EDGE_RADIANS = np.radians(30)  # Blender's default for Shade Auto Smooth
_COLOR_ATTRIBUTE = "Color"


def import_source(source: dict[str, Any]) -> None:
    """Replace the open file with `source`: mesh arrays, the fields of a `canon_core.sources.Snapshot`, or a file."""
    if "objects" not in source and Path(source.get("path", "")).suffix.lower() == ".blend":
        open_blend_file(source["path"])
        return
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.preferences.edit.use_global_undo = False
    if "vertices" in source:
        _create_mesh_object(**source)
    elif "objects" in source:
        _append_snapshot(**source)
    else:
        _import_file(**source)
    bpy.context.view_layer.update()


def open_blend_file(path: str) -> None:
    """Open `path` in Object Mode, without running its scripts."""
    bpy.context.preferences.filepaths.use_scripts_auto_execute = False
    bpy.context.preferences.filepaths.file_preview_type = "NONE"
    bpy.ops.wm.open_mainfile(filepath=path, load_ui=True, use_scripts=False)
    importers.check_instance_count(list(bpy.context.view_layer.objects))
    if bpy.context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")


def _import_file(path: str, name: str) -> None:
    suffix = Path(path).suffix.lower()
    if suffix in (".glb", ".gltf"):
        bpy.ops.import_scene.gltf(filepath=path, disable_bone_shape=True, import_pack_images=False)
    elif suffix == ".fbx" and bpy.app.version >= (5, 0):
        bpy.ops.wm.fbx_import(filepath=path)
    elif suffix == ".fbx":
        bpy.ops.import_scene.fbx(filepath=path, use_image_search=False)
    else:
        importers.import_file(Path(path))
    for data_block in (*bpy.data.objects, *bpy.data.meshes):
        if data_block.name == Path(path).stem:  # named after a temporary copy
            data_block.name = name


def _append_snapshot(path: str, objects: list[str], frame: int, anchors: list[tuple[str, Any]]) -> None:
    scene = bpy.context.scene
    library: Any = bpy.data.libraries.load(path, link=False)
    with library as (available, imported):
        if missing := set(objects) - set(available.objects):
            raise ValueError(f"the snapshot has no object named {min(missing)!r}")
        imported.objects = list(objects)
    importers.mute_scripted_drivers()
    for scene_object in imported.objects:
        scene.collection.objects.link(scene_object)
    scene.frame_set(frame)
    matrix_by_name, members = dict(anchors), set(imported.objects)
    for name, scene_object in zip(objects, imported.objects, strict=True):
        if scene_object.parent not in members:  # a parent outside the asset is not exported
            world = Matrix(matrix_by_name[name]) if name in matrix_by_name else scene_object.matrix_world.copy()
            _detach_root(scene_object, world)


def _detach_root(root: Any, world: Matrix) -> None:
    """Give `root` the matrix `world`. If its channels are animated or cannot hold a shear, a new parent does."""
    root.parent = None
    if is_transform_animated(root) or not world.to_3x3().is_orthogonal_axis_vectors:
        root.parent = bpy.data.objects.new(WRAPPER_NAME, None)
        bpy.context.scene.collection.objects.link(root.parent)
        root.matrix_parent_inverse = world @ root.matrix_basis.inverted_safe()
    else:
        root.matrix_world = world


def _create_mesh_object(
    name: str,
    vertices: Array,
    face_sizes: Array,
    corner_indices: Array,
    colors: Array | None,
    normals: Array | None = None,
    uvs: Array | None = None,
    texture_path: str | None = None,
) -> None:
    """`colors` (V, 3) are sRGB, `normals` are (V, 3), and `uvs` have one row for each of `corner_indices`."""
    mesh: Any = bpy.data.meshes.new(name)
    mesh.vertices.add(len(vertices))
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.loops.add(len(corner_indices))
    mesh.loops.foreach_set("vertex_index", corner_indices.astype(np.int32))
    mesh.polygons.add(len(face_sizes))
    mesh.polygons.foreach_set("loop_start", (np.cumsum(face_sizes) - face_sizes).astype(np.int32))
    mesh.update(calc_edges=True)
    if uvs is not None:
        mesh.uv_layers.new().uv.foreach_set("vector", uvs.astype(np.float32).ravel())
    if colors is not None:
        attribute = mesh.color_attributes.new(_COLOR_ATTRIBUTE, "BYTE_COLOR", "POINT")
        rgba = np.pad(colors.astype(np.float32), ((0, 0), (0, 1)), constant_values=1)
        attribute.data.foreach_set("color_srgb", rgba.ravel())
        mesh.color_attributes.active_color_index = mesh.color_attributes.render_color_index = 0
    mesh.validate()
    if normals is not None and len(face_sizes):
        mesh.normals_split_custom_set_from_vertices(normals.astype(np.float32))
    else:
        mesh.set_sharp_from_angle(angle=SHARP_EDGE_RADIANS)
    if colors is not None or texture_path is not None:
        mesh.materials.append(_create_material(name, texture_path))
    bpy.context.scene.collection.objects.link(bpy.data.objects.new(name, mesh))


def _create_material(name: str, texture_path: str | None) -> Any:
    """Create a material whose base color is the texture or, without one, the color attribute."""
    material: Any = bpy.data.materials.new(name)
    if bpy.app.version < (5, 0):
        material.use_nodes = True
    nodes = material.node_tree.nodes
    if texture_path is None:
        color_node = nodes.new("ShaderNodeVertexColor")
        color_node.layer_name = _COLOR_ATTRIBUTE
    else:
        color_node = nodes.new("ShaderNodeTexImage")
        color_node.image = bpy.data.images.load(texture_path)
    shader = next(node for node in nodes if node.type == "BSDF_PRINCIPLED")
    material.node_tree.links.new(color_node.outputs["Color"], shader.inputs["Base Color"])
    return material
