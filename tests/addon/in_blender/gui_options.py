"""Checks that each sidebar option applies to the next click. `gui_scenario.py` runs them."""

import bpy
import numpy as np
from mathutils import Euler, Matrix

from tests.support import addon, addon_window

REFERENCE_ROTATION = Matrix.Rotation(np.pi / 2, 3, "Z")
INITIAL_ROTATION = Euler((np.pi / 2, 0, 0.5)).to_matrix()
HEADING = Matrix.Rotation(2.2, 3, "Z")


def get_chair():
    return bpy.data.objects["Chair"]


def get_bounds():
    points = addon.read_world_vertices(get_chair())
    return np.array([points.min(axis=0), points.max(axis=0)])


def has_rotation(member, rotation):
    return addon.compute_rotation_degrees(member.matrix_world.to_3x3().normalized() @ rotation.transposed()) < 3


EFFECTS = {
    "floor": lambda: abs(get_bounds()[0, 2]) < 1e-4,
    "centre": lambda: np.abs(get_bounds().sum(axis=0)[:2]).max() < 1e-4,
    "use_size": lambda: abs(np.ptp(get_bounds(), axis=0).max() - bpy.context.scene.canon.size) < 1e-4,
    "origin_to_base": lambda: abs(get_chair().location.z - get_bounds()[0, 2]) < 1e-4,
    "bake": lambda: has_rotation(get_chair(), Matrix.Identity(3)),
    "keep_up": lambda: abs(get_chair().matrix_world.row[2].xyz.z - 1) < 1e-4,
    "library": lambda: any("saved reference" in note for note in addon.read_pose_result(get_chair()).notes),
    "as_one": lambda: bool(addon.import_addon_module("scene.object_state").read_record(get_chair()).group),
    "keep_headings": lambda: has_rotation(bpy.data.objects["Other"], HEADING),
}
"""For each checkbox, a predicate that holds only after a click with that checkbox on."""


def click_canonicalize(button, has_second_asset=False):
    """Rebuild the selection, click, and return the result. The chair's origin is off center and below its base."""
    bpy.data.batch_remove([member for member in bpy.data.objects if member.name != "Reference"])
    data = addon.load_mesh()
    data.transform(INITIAL_ROTATION.to_4x4() @ Matrix.Translation((0.1, 0.1, 0.2)))
    selected = [addon.add_object("Chair", data, location=(1, 2, 3))]
    if has_second_asset:
        selected.append(addon.add_rotated_model(rotation=HEADING, location=(3, 0, 0), name="Other"))
    addon.select_objects(*selected)
    yield from addon_window.click_mouse(button)
    return (yield from addon_window.wait_for_result())


def toggle_checkbox(button, name):
    options = bpy.context.scene.canon
    default = getattr(options, name)
    for value in (not default, default):
        setattr(options, name, value)
        result = yield from click_canonicalize(button, has_second_asset=name in ("as_one", "keep_headings"))
        assert result.level != "ERROR", result.text
        assert EFFECTS[name]() == value, f"{name}={value} was ignored"


def check_reference_and_method_apply(button):
    options = bpy.context.scene.canon
    options.method = "PAPER"
    assert "needs a reference" in (yield from click_canonicalize(button)).text
    yield from addon_window.press_key("ESC")
    options.method = "AUTO"
    reference = addon.add_rotated_model(rotation=REFERENCE_ROTATION, location=(-2, 0, 0), name="Reference")
    for value, rotation in ((reference, REFERENCE_ROTATION), (None, Matrix.Identity(3))):
        options.reference = value
        yield from click_canonicalize(button)
        assert has_rotation(get_chair(), rotation @ INITIAL_ROTATION.transposed()), f"reference={value} was ignored"


def check_checkboxes_apply_to_each_click(button):
    for is_checked in (False, True, False):
        if bpy.context.scene.canon.floor != is_checked:
            bpy.data.batch_remove(bpy.data.objects)  # hides the Pose panel, whose height depends on the result
            yield from addon_window.wait_for_panel_layout()
            yield from addon_window.click_mouse((yield from addon_window.find_property("canon.floor")))
        assert bpy.context.scene.canon.floor == is_checked
        yield from click_canonicalize(button)
        assert EFFECTS["floor"]() == is_checked, f"floor={is_checked} was ignored"
        if is_checked:
            yield from addon_window.save_screenshot("sidebar_options")
    bpy.context.scene.canon.size = 2.5
    for name in EFFECTS:
        if name != "floor":
            yield from toggle_checkbox(button, name)
