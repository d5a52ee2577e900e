"""Use the add-on in a real window with a simulated mouse and keyboard. `tests/addon/test_window.py` runs this."""

import os
import signal
import sys
import time
from pathlib import Path

import bpy
import numpy as np
from mathutils import Euler, Vector

from tests.addon.in_blender import gui_options
from tests.addon.in_blender.gui_options import get_chair
from tests.support import addon, addon_window

MAX_ERROR_DEGREES = 3
THUMBNAIL_CENTER_PIXELS = 30  # below its top edge, and farther than the height of an ordinary button
MODEL_DIRECTORY_NAME = "models--facebook--dinov2-small"


def has_test_rotation():
    return addon.compute_rotation_degrees(get_chair().matrix_world.to_3x3() @ addon.TEST_ROTATION.transposed()) < 0.01


def build_scene():
    addon.add_rotated_model(name="As imported", location=(-0.75, -0.1, 0.9))
    addon.add_rotated_model(location=(0.35, 0.2, 0))
    space = addon_window.get_viewport().spaces.active
    space.overlay.show_cursor = space.show_region_toolbar = space.show_region_tool_header = False
    view = space.region_3d
    view.view_location, view.view_distance = (0.15, 0.2, 0.45), 3.3
    view.view_rotation = Euler((1.25, 0, 0.5)).to_quaternion()
    addon_window.push_undo_step()
    yield from addon_window.wait_for_redraw()


def check_click_and_undo(button):
    yield from addon_window.click_mouse(button)
    assert addon_window.is_busy() and has_test_rotation()
    assert (yield from addon_window.wait_for_result()).level != "ERROR"
    assert addon.measure_error_degrees(get_chair()) < MAX_ERROR_DEGREES
    assert addon.import_addon_module("thumbnails").get_icon_id(
        addon.read_pose_result(get_chair()).choices[0].thumbnail_key
    )
    yield from addon_window.move_mouse(*addon_window.get_viewport_center())
    yield from addon_window.save_screenshot("addon")
    yield from addon_window.press_key("Z", ctrl=True)
    assert has_test_rotation() and not get_chair().canon_record


def check_thumbnail_click_chooses_pose(button):
    yield from addon_window.click_mouse(button)
    yield from addon_window.wait_for_result()
    with addon_window.override_context():
        bpy.ops.canon.turn(axis="X")
    yield from addon_window.wait_for_panel_layout()
    x, thumbnail_top = yield from addon_window.find_button("canon.choose(index=0)")
    yield from addon_window.click_mouse((x, thumbnail_top - THUMBNAIL_CENTER_PIXELS))
    assert addon.measure_error_degrees(get_chair()) < MAX_ERROR_DEGREES
    with addon_window.override_context():
        bpy.ops.canon.restore()
    addon_window.push_undo_step()


def check_pose_panel_is_above_options():
    yield from addon_window.wait_for_panel_layout()
    pose_button = yield from addon_window.find_button("side='DOWN'")
    option_checkbox = yield from addon_window.find_property("canon.floor")
    assert pose_button[1] > option_checkbox[1]


def check_operator_search():
    yield from addon_window.press_key("F3")
    yield from addon_window.type_text("canonicalize")
    yield from addon_window.press_key("RET")
    assert addon_window.is_busy()
    yield from addon_window.wait_for_result()
    assert addon.measure_error_degrees(get_chair()) < MAX_ERROR_DEGREES


def redo_operator(**options):
    for name, value in options.items():
        setattr(bpy.context.window_manager.operators[-1].properties, name, value)
    with addon_window.override_context():
        bpy.ops.ed.undo_redo("EXEC_DEFAULT", True)


def check_redo_panel():
    redo_operator(floor=True, use_size=True, size=2)
    points = addon.read_world_vertices(get_chair())
    assert abs(points[:, 2].min()) < 1e-5 and abs(np.ptp(points, axis=0).max() - 2) < 1e-5
    yield from addon_window.wait_for_redraw()
    assert not addon_window.is_busy()
    redo_operator(keep_up=True, use_size=False)
    yield from addon_window.wait_until(addon_window.is_busy, timeout_seconds=10)
    yield from addon_window.wait_for_result()
    assert (get_chair().matrix_world.to_3x3().row[2] - addon.TEST_ROTATION.row[2]).length < 1e-4
    assert abs(addon.read_world_vertices(get_chair())[:, 2].min()) < 1e-5
    yield from addon_window.press_key("Z", ctrl=True)
    assert has_test_rotation() and not get_chair().canon_record


def check_pick_face_down():
    with addon_window.override_context():
        bpy.ops.mesh.primitive_cube_add(size=0.5, location=(0, -1, 0.5), rotation=(0.2, 0.1, 0.3))
    cube = bpy.data.objects["Cube"]
    yield from addon_window.wait_for_redraw()
    yield from addon_window.click_mouse((yield from addon_window.find_button("side='DOWN'")))
    yield from addon_window.click_mouse(addon_window.project_to_screen(cube.matrix_world @ Vector((0, -0.25, 0))))
    assert (cube.matrix_world.to_3x3() @ Vector((0, -1, 0)) - Vector((0, 0, -1))).length < 1e-5
    bpy.data.objects.remove(cube)


def check_review_row_frames_asset():
    table = addon.add_rotated_model("table0", name="Table", location=(30, 0, 0))
    addon.apply_pose(table, confidence=0.4, needs_review=True)
    table.select_set(False)
    bpy.context.view_layer.objects.active = None
    view = addon_window.get_region("WINDOW").data
    before = view.view_location.copy(), view.view_distance
    yield from addon_window.wait_for_redraw()
    yield from addon_window.click_mouse((yield from addon_window.find_property("canon_reviewed")))
    yield from addon_window.wait_for_redraw()
    assert table.select_get() and (view.view_location - table.location).length < 2
    bpy.data.objects.remove(table)
    view.view_location, view.view_distance = before


def check_missing_model_is_named_offline():
    assert not bpy.app.online_access
    addon.select_objects(get_chair())
    with addon_window.override_context():
        bpy.ops.canon.show_parts("INVOKE_DEFAULT")
    result = yield from addon_window.wait_for_result()
    assert result.level == "ERROR" and "dinov2" in result.text, result.text
    yield from addon_window.press_key("ESC")


def check_parts_overlay_is_drawn():
    hub_cache = Path(os.environ["XDG_CACHE_HOME"], "huggingface", "hub")  # empty during all earlier checks
    hub_cache.mkdir(parents=True, exist_ok=True)
    (hub_cache / MODEL_DIRECTORY_NAME).symlink_to(Path(os.environ["CANON_TEST_MODELS"], MODEL_DIRECTORY_NAME))
    addon.select_objects(get_chair())
    with addon_window.override_context():
        bpy.ops.canon.show_parts("INVOKE_DEFAULT")
    assert (yield from addon_window.wait_for_result()).level == "INFO"
    assert "batches" in vars(addon.import_addon_module("overlay").active_overlay)
    bpy.ops.canon.hide_parts()


def check_deletion_during_solve(button):
    deleted_chair = addon.add_rotated_model(name="Deleted")
    yield from addon_window.wait_for_redraw()
    os.kill(addon.get_engine_pid(), signal.SIGSTOP)  # so that it cannot reply before the deletion
    yield from addon_window.click_mouse(button)
    bpy.data.objects.remove(deleted_chair)
    os.kill(addon.get_engine_pid(), signal.SIGCONT)
    assert (
        yield from addon_window.wait_for_result()
    ).text == '"Deleted" is unchanged: the asset was deleted during the operation'
    yield from addon_window.press_key("ESC")  # closes the pop-up


def check_cancel_and_engine_crash(button):
    addon.select_objects(get_chair())
    before = addon.capture_scene_state()
    yield from addon_window.wait_for_redraw()
    os.kill(addon.get_engine_pid(), signal.SIGSTOP)
    yield from addon_window.click_mouse(button)
    yield from addon_window.press_key("ESC")
    assert (yield from addon_window.wait_for_result()).level == "CANCELLED"
    yield from addon_window.click_mouse(button)
    os.kill(addon.get_engine_pid(), signal.SIGKILL)
    assert "terminated by signal" in (yield from addon_window.wait_for_result()).text
    assert addon.capture_scene_state() == before
    yield from addon_window.press_key("ESC")


def run_scenario():
    yield from addon_window.open_sidebar()
    yield from build_scene()
    button = yield from addon_window.find_button("object.canonicalize")
    for check in (
        check_click_and_undo(button),
        check_thumbnail_click_chooses_pose(button),
        check_pose_panel_is_above_options(),
        check_operator_search(),
        check_redo_panel(),
        check_pick_face_down(),
        check_review_row_frames_asset(),
        check_missing_model_is_named_offline(),
        check_parts_overlay_is_drawn(),
        check_deletion_during_solve(button),
        gui_options.check_checkboxes_apply_to_each_click(button),
        gui_options.check_reference_and_method_apply(button),
        check_cancel_and_engine_crash(button),
    ):
        start = time.monotonic()
        yield from check
        print(f"Passed {check.__name__} in {time.monotonic() - start:.1f} s")
    assert "torch" not in sys.modules
    print("Engine pid at exit:", addon.get_engine_pid())


addon_window.run_script(run_scenario())
