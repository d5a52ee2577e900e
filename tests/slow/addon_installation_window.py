"""The part of `test_addon_installation.py` that runs in a window. Lines that start with "= " are its results."""

import time

import bpy

from tests.support import addon, addon_window


def run_scenario():
    assert not bpy.app.online_access
    start_time = time.monotonic()
    yield from addon_window.open_sidebar()  # installs the zip
    print(f"= Installed after {time.monotonic() - start_time:.1f} s")
    chair = addon.add_rotated_model(location=(0, 0, 0.5))
    view = addon_window.get_viewport().spaces.active.region_3d
    view.view_location, view.view_distance = chair.location, 3
    yield from addon_window.wait_for_redraw()
    button = yield from addon_window.find_button("object.canonicalize")
    yield from addon_window.save_screenshot("installed")
    yield from addon_window.click_mouse(button)
    result = yield from addon_window.wait_for_result()
    print(f"= Result after {time.monotonic() - start_time:.1f} s: {result.text}")
    yield from addon_window.save_screenshot("canonicalized")
    assert addon.measure_error_degrees(chair) < 1
    bpy.ops.wm.save_userpref()


addon_window.run_script(run_scenario())
