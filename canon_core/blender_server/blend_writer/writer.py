"""Transforms .blend files, which only Blender can write, and verifies each result against the evaluated input."""

from collections.abc import Callable
from typing import Any

import bpy

from canon_core.blender_server.blend_writer import export, verification
from canon_core.blender_server.blend_writer.export_import import open_blend_file
from canon_core.blender_server.blend_writer.transform import (
    RootTransforms,
    bake_transforms,
    find_root,
    get_bake_error,
    transform_roots,
)

MatrixLists = list[list[float]]


def run_blend_job(job: str, **arguments: Any) -> dict[str, Any]:
    """Run `job` with `arguments`, and then reset Blender to an empty scene."""
    jobs: dict[str, Callable[..., dict[str, Any]]] = {
        "list_objects": _list_top_objects,
        "transform": lambda **arguments: {"notes": _write_transformed(**arguments)},
        "export": export.export_source,
        "read_vertex_positions": export.read_vertex_positions,
    }
    try:
        return jobs[job](**arguments)
    finally:
        bpy.ops.wm.read_factory_settings(use_empty=True)
        bpy.context.preferences.edit.use_global_undo = False


def _list_top_objects(source: str) -> dict[str, Any]:
    """Return the top-level objects with visible geometry, and the groups of their indices that an armature links."""
    open_blend_file(source)
    visible_names = {name for name, _ in verification.sample_scene_points(include_cameras=False)[0]}
    objects = [obj for obj in bpy.context.view_layer.objects if not obj.library]
    rigs = [
        (find_root(obj), find_root(modifier.object))
        for obj in objects
        for modifier in obj.modifiers
        if isinstance(modifier, bpy.types.ArmatureModifier) and modifier.object
    ]
    visible_names |= {root.name for rig in rigs for root in rig}
    roots = [obj for obj in objects if obj.parent is None and obj.name in visible_names]
    return {
        "roots": [
            {
                "name": root.name,
                "origin": root.matrix_world.translation[:],
                "members": [member.name for member in (root, *root.children_recursive)],
            }
            for root in roots
        ],
        "linked_groups": [[roots.index(root) for root in rig if root in roots] for rig in rigs],
    }


def _write_transformed(
    source: str,
    target: str,
    transform: MatrixLists | dict[str, MatrixLists],
    bake_mode: str,
    version: list[int],
    compress: bool,
) -> list[str]:
    """Save `source` to `target` with `transform`, and return notes. Nothing is saved if nothing changes."""
    running_version = "{}.{}".format(*bpy.app.version)
    if tuple(version) > bpy.app.version[:2]:
        raise ValueError(
            f"the file was saved by Blender {version[0]}.{version[1]}, and Blender {running_version} would lose data: "
            "use a newer --blender"
        )
    transforms = RootTransforms(transform)
    open_blend_file(source)
    expected = verification.compute_expected_points(transforms)
    # Geometry nodes can read an instanced object in its local space or in world space, so both are tried.
    for include_instance_sources in (False, True):
        open_blend_file(source)
        bake_error = get_bake_error() if bake_mode != "no" else None
        notes = [f"not baked, because {bake_error}: the transform is stored in the objects"] if bake_error else []
        notes += transform_roots(transforms, include_instance_sources)
        is_baked = bake_mode != "no" and not bake_error and bake_transforms(bake_mode)
        if transforms.is_identity and not is_baked:
            return notes
        bpy.ops.wm.save_as_mainfile(filepath=target, copy=True, relative_remap=False, compress=compress)
        # Relative paths and simulation caches do not resolve from `target`, so such a scene is verified in memory.
        if not (bpy.utils.blend_paths(packed=True) or verification.has_simulation()):
            open_blend_file(target)
        mismatch = verification.find_first_mismatch(expected)  # after saving, as this plays the animation
        if mismatch is None:
            is_upgraded = tuple(version) < bpy.app.version[:2]
            return [*notes, f"the output is a Blender {running_version} file"] if is_upgraded else notes
    raise ValueError(
        f"{mismatch!r} would not follow the transform: its constraint, driver, modifier or instance uses world axes"
    )
