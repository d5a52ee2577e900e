"""Run the add-on's operators on the stored .blend file, and write the resulting states as JSON.

Usage: python run_operators.py ADDON_PARENT_DIRECTORY BLEND_FILE OUTPUT_FILE
"""

import json
import sys
from pathlib import Path

import bpy

ASSET_NAMES = ("Placed", "Corrected", "GroupFirst", "Animated")


def open_and_select(blend_path, name):
    """Reload the file, and return the object `name` as the only selected one."""
    bpy.ops.wm.open_mainfile(filepath=blend_path, load_ui=False)
    for scene_object in bpy.data.objects:
        scene_object.select_set(scene_object.name == name)
    bpy.context.view_layer.objects.active = bpy.data.objects[name]
    return bpy.data.objects[name]


def get_world_vertices():
    """Return three vertices of each mesh object in world space, which determine its transform."""
    bpy.context.view_layer.update()
    return {
        mesh_object.name: [list(mesh_object.matrix_world @ mesh_object.data.vertices[index].co) for index in (0, 7, 50)]
        for mesh_object in bpy.data.objects
        if mesh_object.type == "MESH"
    }


def record_states(blend_path):
    """Return the state after each operator, by operator and then by asset name."""
    states = {"accept": {}, "choose": {}, "restore": {}}
    for name in ASSET_NAMES:
        root = open_and_select(blend_path, name)
        bpy.ops.canon.accept()
        states["accept"][name] = json.loads(root.canon_record)

        open_and_select(blend_path, name)
        bpy.ops.canon.choose(index=1)
        states["choose"][name] = get_world_vertices()

        root = open_and_select(blend_path, name)
        bpy.ops.canon.restore()
        states["restore"][name] = {
            "vertices": get_world_vertices(),
            "parent": root.parent and root.parent.name,
            "record": root.canon_record,
        }
    return states


if __name__ == "__main__":
    import addon_utils  # importable only after bpy

    addon_parent_directory, blend_path, output_path = sys.argv[1:]
    sys.path.insert(0, addon_parent_directory)
    addon_utils.enable("canon_addon", default_set=True)
    try:
        Path(output_path).write_text(json.dumps(record_states(blend_path)), encoding="utf-8")
    finally:
        addon_utils.disable("canon_addon")
