"""The part of `test_addon_installation.py` that runs in a Python with only the bpy wheel."""

import runpy
import sys
import time

import bpy

from tests.support import addon

start_time = time.monotonic()
addon.install_addon()
addon.clear_scene()
chair = addon.add_rotated_model()
bpy.ops.object.canonicalize()
print(f"= bpy {bpy.app.version_string}: result after {time.monotonic() - start_time:.1f} s", flush=True)
assert addon.measure_error_degrees(chair) < 1

bpy.ops.canon.show_parts()
assert addon.import_addon_module("overlay").active_overlay is not None

chair.vertex_groups.new(name="All").add(range(len(chair.data.vertices)), 1, "REPLACE")
target = addon.add_rotated_model(name="Target")
addon.select_objects(chair, target)
bpy.ops.canon.transfer_to_selected()
assert "All" in target.vertex_groups

addon.import_addon_module("engine_session").stop_engine()
script = addon.import_addon_module("engine_client.location").ADDON_DIRECTORY / "blender_scripts" / "batch_canon.py"
assert runpy.run_path(str(script))["main"](sys.argv[1:]) == 0
