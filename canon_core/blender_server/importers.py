"""Imports a file with Blender's importers, without running any script that it contains."""

import importlib
import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import bpy

from canon_core.common.limits import MAX_NESTING_DEPTH, MAX_OBJECT_COUNT


def import_file(path: Path) -> None:
    """Add the objects of the file at `path` to the current scene."""
    importer = _IMPORTERS.get(path.suffix.lower())
    if importer is None:
        raise ValueError(f"Blender has no importer for {path.suffix} files")
    importer(str(path))


def _is_operator_available(operator: Any) -> bool:
    """Return whether this Blender has `operator`. `hasattr` is true for any name under `bpy.ops`."""
    try:
        operator.get_rna_type()
    except KeyError:
        return False
    return True


def _list_operator_options(operator: Any) -> list[str]:
    return operator.get_rna_type().properties.keys()


def _run_importer(operator: Any, path: str, **options: Any) -> None:
    """Call `operator` with those of `options` that this version of Blender supports."""
    supported = _list_operator_options(operator)
    options = {name: value for name, value in options.items() if name in supported}
    if "FINISHED" not in operator(filepath=path, **options):
        raise ValueError("Blender could not import the file")


def _import_gltf(path: str) -> None:
    _run_importer(
        bpy.ops.import_scene.gltf,
        path,
        disable_bone_shape=True,
        import_pack_images=False,
        import_shading="FLAT",  # views are rendered with face normals
        import_select_created_objects=False,
        import_scene_extras=False,
    )


def _import_fbx(path: str) -> None:
    collection = bpy.context.scene.collection
    existing_objects = set(collection.objects)
    if _is_operator_available(bpy.ops.wm.fbx_import):
        _run_importer(bpy.ops.wm.fbx_import, path, use_anim=False, use_custom_normals=False)
    else:
        _run_importer(bpy.ops.import_scene.fbx, path, use_anim=False, use_custom_normals=False, use_image_search=False)
    # The native importer links objects in the order of their addresses, which would change the surface samples.
    for scene_object in sorted(set(collection.objects) - existing_objects, key=lambda item: item.name):
        collection.objects.unlink(scene_object)
        collection.objects.link(scene_object)


def _import_usd(path: str) -> None:
    if not _is_operator_available(bpy.ops.wm.usd_import):
        raise ValueError("this build of Blender has no USD importer: use one from blender.org, or the bpy wheel")
    scale = 1.0
    if "apply_unit_conversion_scale" not in _list_operator_options(bpy.ops.wm.usd_import):  # before 4.4
        from pxr import Usd, UsdGeom

        scale = UsdGeom.GetStageMetersPerUnit(Usd.Stage.Open(path, Usd.Stage.LoadNone))
    _run_importer(
        bpy.ops.wm.usd_import,
        path,
        scale=scale,
        set_frame_range=False,
        import_cameras=False,
        import_lights=False,
        import_volumes=False,
        create_world_material=False,
    )


def _import_blend(path: str) -> None:
    """Append the visible objects of the file's active scene."""
    libraries: Any = bpy.data.libraries  # the stubs do not declare `load` as a context manager
    with libraries.load(path, link=False) as (available, imported):
        imported.scenes = [_find_active_scene(path, available.scenes)] if available.scenes else []
        imported.objects = [] if available.scenes else available.objects  # a library of assets may have no scene
    objects = list(imported.objects)
    for scene in imported.scenes:
        objects = list(dict.fromkeys(_iter_visible_objects(scene.view_layers[0].layer_collection)))
        bpy.data.scenes.remove(scene)
    mute_scripted_drivers()
    check_instance_count(objects)
    for scene_object in objects:
        bpy.context.scene.collection.objects.link(scene_object)


def _find_active_scene(path: str, names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    module = "blend_render_info" if importlib.util.find_spec("blend_render_info") else "_blend_render_info"
    render_scenes = [name for *_, name in importlib.import_module(module).read_blend_rend_chunk(path)]
    return next((name for name in render_scenes if name in names), names[0])


def _iter_visible_objects(layer: Any) -> Iterator[bpy.types.Object]:
    if not layer.exclude:
        yield from layer.collection.objects
    for child in layer.children:
        if not (child.collection.hide_viewport or child.collection.hide_render):
            yield from _iter_visible_objects(child)


def mute_scripted_drivers() -> None:
    """Mute the drivers that need Python. Even with scripts disabled, Blender runs those that it considers safe."""
    for data_block in bpy.data.user_map():
        for owner in (data_block, getattr(data_block, "node_tree", None)):
            for fcurve in getattr(getattr(owner, "animation_data", None), "drivers", ()):
                if fcurve.driver.type == "SCRIPTED" and not fcurve.driver.is_simple_expression:
                    fcurve.mute = True


def check_instance_count(objects: list[bpy.types.Object]) -> None:
    """Raise `ValueError` if nested collection instances exceed the limits, before Blender evaluates them."""
    counts: dict[bpy.types.Collection, int] = {}

    def count_instances(scene_object: bpy.types.Object, depth: int) -> int:
        collection = scene_object.instance_collection if scene_object.instance_type == "COLLECTION" else None
        if collection is None:
            return 1
        if depth > MAX_NESTING_DEPTH // 2:  # each level is a collection and an object
            raise ValueError(
                f"the nesting depth is at least {2 * depth}, which exceeds the limit of {MAX_NESTING_DEPTH}"
            )
        if collection not in counts:
            counts[collection] = sum(count_instances(member, depth + 1) for member in collection.all_objects)
        return 1 + counts[collection]

    if (total := sum(count_instances(scene_object, 0) for scene_object in objects)) > MAX_OBJECT_COUNT:
        raise ValueError(f"the instance count is {total:,}, which exceeds the limit of {MAX_OBJECT_COUNT:,} objects")


_IMPORTERS: dict[str, Callable[[str], None]] = {
    ".blend": _import_blend,
    ".fbx": _import_fbx,
    ".obj": lambda path: _run_importer(bpy.ops.wm.obj_import, path),
    ".ply": lambda path: _run_importer(bpy.ops.wm.ply_import, path),
    ".stl": lambda path: _run_importer(bpy.ops.wm.stl_import, path),
    **dict.fromkeys((".glb", ".gltf"), _import_gltf),
    **dict.fromkeys((".usd", ".usda", ".usdc", ".usdz"), _import_usd),
}
