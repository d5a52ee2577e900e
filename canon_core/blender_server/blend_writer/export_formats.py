"""Saves the open scene with Blender's exporters, and lists what a format cannot hold."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import bpy

from canon_core.common.catalog import sanitize_file_stem

# Each feature is lost in the formats that it lists.
_FORMATS_BY_LOST_FEATURE = {
    "animation": ("obj",),
    "skeletons": ("obj",),
    "shape keys": ("obj",),
    "cameras and lights": ("obj",),
    "the object hierarchy": ("obj",),
    "more than one UV map": ("obj",),
    "procedural textures": ("glb", "fbx", "usd", "obj"),
    "constraints": ("glb", "fbx", "usd", "obj"),
    "the colors of a point cloud": ("fbx",),
    "volumes, hair and Grease Pencil": ("glb", "fbx", "obj"),
}
_NON_PROCEDURAL_NODE_TYPES = ("TEX_IMAGE", "TEX_COORD")


def save_scene(path: Path) -> list[str]:
    """Save the scene in the format of the suffix of `path`, and return notes. Sidecar files go beside it."""
    format_name = path.suffix[1:]
    notes = [
        f"{format_name.upper()} cannot hold {feature}"
        for feature in dict.fromkeys(_iter_scene_features())
        if format_name in _FORMATS_BY_LOST_FEATURE[feature]
    ]
    if format_name in ("obj", "usd"):
        _save_images(path.with_name(f"{path.stem}_textures"))
    _EXPORTERS[format_name](str(path))
    if not path.is_file():
        raise ValueError(f"Blender's {format_name.upper()} exporter wrote no file")
    return notes


def remove_unavailable_images(allowed_directories: list[str] | None) -> list[str]:
    """Remove images that are missing or outside `allowed_directories`, which must not be embedded. Return notes."""
    notes = []
    for image in [image for image in _list_file_images() if not image.packed_file]:
        path = _get_image_path(image)
        is_allowed = allowed_directories is None or any(
            path.resolve().is_relative_to(Path(directory).resolve()) for directory in allowed_directories
        )
        if not (is_allowed and (path.is_file() or image.source == "TILED")):
            notes.append(f"the texture {path.name!r} is missing or outside the input directory, and was not exported")
            bpy.data.images.remove(image)
    return notes


def has_animation() -> bool:
    """Return whether an object or a shape key has an action."""
    animation_data = (block.animation_data for block in (*bpy.context.scene.objects, *bpy.data.shape_keys))
    return any(data and (data.action or data.nla_tracks) for data in animation_data)


def _iter_scene_features() -> Iterator[str]:
    if has_animation():
        yield "animation"
    for obj in bpy.context.scene.objects:
        mesh: Any = obj.data if obj.type == "MESH" else None
        materials: list[Any] = [slot.material for slot in obj.material_slots if slot.material]
        node_types = {node.type for material in materials if material.node_tree for node in material.node_tree.nodes}
        has_feature = {
            "skeletons": obj.type == "ARMATURE",
            "shape keys": mesh and mesh.shape_keys,
            "cameras and lights": obj.type in ("CAMERA", "LIGHT"),
            "the object hierarchy": obj.parent and obj.parent.type == "MESH",
            "more than one UV map": mesh and len(mesh.uv_layers) > 1,
            "procedural textures": any(
                name.startswith("TEX_") and name not in _NON_PROCEDURAL_NODE_TYPES for name in node_types
            ),
            "constraints": obj.constraints,
            "the colors of a point cloud": mesh and mesh.color_attributes and not mesh.polygons,
            "volumes, hair and Grease Pencil": obj.type in ("VOLUME", "CURVES", "GPENCIL", "GREASEPENCIL"),
        }
        yield from (feature for feature, is_present in has_feature.items() if is_present)


def _list_file_images() -> list[Any]:
    return [image for image in bpy.data.images if image.source in ("FILE", "TILED") and image.users]


def _get_image_path(image: Any) -> Path:
    return Path(bpy.path.abspath(image.filepath, library=image.library))


def _save_images(directory: Path) -> None:
    """Write each image's bytes to `directory`, and link the image to that file."""
    for index, image in enumerate(image for image in _list_file_images() if image.source == "FILE"):
        source = _get_image_path(image)
        suffix = source.suffix or {"JPEG": ".jpg"}.get(image.file_format, f".{image.file_format.lower()}")
        target = directory / sanitize_file_stem(f"{index}_{source.stem or image.name}{suffix}")
        directory.mkdir(exist_ok=True)
        target.write_bytes(image.packed_file.data if image.packed_file else source.read_bytes())
        image.filepath_raw = str(target)
        if image.packed_file:
            image.unpack(method="REMOVE")
            image.filepath_raw = str(target)


def _export_glb(path: str) -> None:
    meshes: list[Any] = [obj.data for obj in bpy.context.scene.objects if obj.type == "MESH"]
    bpy.ops.export_scene.gltf(
        filepath=path,
        export_format="GLB",
        export_apply=True,
        export_cameras=True,
        export_lights=True,
        export_extras=False,
        use_active_scene=True,
        use_mesh_vertices=any(not mesh.polygons for mesh in meshes),
    )


def _export_fbx(path: str) -> None:
    objects = bpy.context.scene.objects
    # Without `bake_space_transform`, each root is rotated by 90°. With it, Blender displaces rigs and nested children.
    is_simple = not has_animation() and not any(
        obj.type == "ARMATURE" or (obj.parent and obj.parent.parent) for obj in objects
    )
    bpy.ops.export_scene.fbx(
        filepath=path,
        apply_scale_options="FBX_SCALE_ALL",
        bake_space_transform=is_simple,
        add_leaf_bones=False,
        bake_anim=has_animation(),
        path_mode="COPY",
        embed_textures=True,
    )


def _export_usd(path: str) -> None:
    if not bpy.app.build_options.usd:
        raise ValueError("this build of Blender has no USD exporter: use one from blender.org, or the bpy wheel")
    operator: Any = bpy.ops.wm.usd_export
    has_texture_modes = "export_textures_mode" in operator.get_rna_type().properties  # Blender 4.2 has none
    textures = {"export_textures_mode": "KEEP"} if has_texture_modes else {"export_textures": False}
    operator(
        filepath=path, export_animation=has_animation(), relative_paths=True, convert_world_material=False, **textures
    )


def _export_obj(path: str) -> None:
    for data_block in (*bpy.data.objects, *bpy.data.materials):
        if not (data_block.library or data_block.name.isprintable()):  # a line break would start an OBJ statement
            data_block.name = sanitize_file_stem(data_block.name)
    bpy.ops.wm.obj_export(
        filepath=path, export_colors=True, export_materials=bool(bpy.data.materials), path_mode="RELATIVE"
    )


def _save_blend(path: str) -> None:
    bpy.context.preferences.filepaths.file_preview_type = "NONE"
    if any(obj.library or (obj.data and obj.data.library) for obj in bpy.data.objects):
        bpy.ops.object.make_local(type="ALL")
    for image in _list_file_images():
        if not image.packed_file:
            image.pack()
        if image.source == "FILE":
            image.filepath_raw = f"//textures/{_get_image_path(image).name or sanitize_file_stem(image.name)}"
    bpy.ops.wm.save_as_mainfile(filepath=path, copy=True, relative_remap=False, compress=True)


_EXPORTERS: dict[str, Callable[[str], None]] = {
    "glb": _export_glb,
    "fbx": _export_fbx,
    "usd": _export_usd,
    "obj": _export_obj,
    "blend": _save_blend,
}
