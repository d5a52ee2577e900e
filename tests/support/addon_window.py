"""Drive a real Blender window. A script is a generator; Blender handles events and redraws whenever it yields."""

import os
import subprocess
import sys
import time
import traceback

import bpy
from bpy_extras import view3d_utils

from tests.support import addon

BUTTON_STEP_PIXELS = 14  # less than the height of any button
PANEL_ANIMATION_SECONDS = 0.35  # Blender animates the panels below one that appears or disappears


def run_script(script):
    """Run the script, and quit with status 1 if it fails."""

    def advance_script():
        try:
            return next(script) or 0.01
        except StopIteration:
            bpy.ops.wm.quit_blender()
        except BaseException:  # noqa: BLE001 - Blender would print it and keep running
            traceback.print_exc()
            sys.stdout.flush()
            os._exit(1)

    bpy.context.preferences.view.show_splash = bpy.context.preferences.view.use_save_prompt = False
    bpy.context.preferences.view.show_tooltips = False
    bpy.context.preferences.view.smooth_view = 0
    bpy.app.timers.register(advance_script, first_interval=0.1, persistent=True)


def get_window():
    return bpy.context.window_manager.windows[0]


def get_viewport():
    return next(area for area in get_window().screen.areas if area.type == "VIEW_3D")


def get_region(region_type):
    return next(region for region in get_viewport().regions if region.type == region_type)


def override_context(region_type="WINDOW"):
    return bpy.context.temp_override(window=get_window(), area=get_viewport(), region=get_region(region_type))


def get_viewport_center():
    view = get_region("WINDOW")
    return view.x + view.width // 2, view.y + view.height // 2


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        yield 0.03


def wait_for_redraw():
    """Yield twice: Blender handles events in one loop iteration, and draws their effect in the next."""
    yield
    yield


def wait_for_panel_layout():
    """Redraw the sidebar, and wait until its panels have moved to their new positions."""
    for _ in range(2):
        get_region("UI").tag_redraw()
        yield from wait_for_redraw()
        yield PANEL_ANIMATION_SECONDS


def move_mouse(x, y):
    get_window().event_simulate("MOUSEMOVE", "NOTHING", x=int(x), y=int(y))
    yield


def press_key(key, position=None, **modifiers):
    x, y = position or get_viewport_center()
    yield from move_mouse(x, y)
    for value in ("PRESS", "RELEASE"):
        get_window().event_simulate(key, value, x=int(x), y=int(y), **modifiers)
        yield


def type_text(text):
    x, y = get_viewport_center()
    for letter in text:
        get_window().event_simulate(letter.upper(), "PRESS", unicode=letter, x=x, y=y)
        get_window().event_simulate(letter.upper(), "RELEASE", x=x, y=y)
    yield from wait_for_redraw()


def click_mouse(position):
    yield from press_key("LEFTMOUSE", position)


def find_button(command):
    """Return the position of the sidebar button whose Python command contains `command`, by hovering over each."""
    return _find_widget(bpy.ops.ui.copy_python_command_button, command)


def find_property(name):
    return _find_widget(bpy.ops.ui.copy_data_path_button, name, full_path=True)


def _find_widget(copy_operator, text, **options):
    sidebar = get_region("UI")
    x = sidebar.x + 0.4 * sidebar.width
    for y in range(sidebar.y + sidebar.height - 3 * BUTTON_STEP_PIXELS, sidebar.y, -BUTTON_STEP_PIXELS):
        yield from move_mouse(x, y)
        with override_context("UI"):
            if (
                copy_operator.poll()
                and copy_operator(**options) == {"FINISHED"}
                and text in bpy.context.window_manager.clipboard
            ):
                return x, y
    raise AssertionError(f"the sidebar has nothing for {text}")


def open_sidebar():
    """Install the extension, clear the scene and show the Canon tab."""
    yield from press_key("ESC")
    with override_context():
        addon.install_addon()
    bpy.data.batch_remove(bpy.data.objects)
    bpy.context.preferences.system.viewport_aa = "FXAA"
    if "CANON_SCREENSHOTS" not in os.environ:  # Xvfb renders in software, and solid shading dominates the run time
        space = get_viewport().spaces.active
        space.shading.type, space.overlay.show_overlays, space.show_gizmo = "WIREFRAME", False, False
        bpy.context.preferences.system.viewport_aa = "OFF"
    get_viewport().spaces.active.show_region_ui = True
    yield from wait_for_redraw()
    get_region("UI").active_panel_category = "Canon"
    get_region("UI").tag_redraw()
    yield from wait_for_redraw()


def project_to_screen(point):
    view = get_region("WINDOW")
    x, y = view3d_utils.location_3d_to_region_2d(view, view.data, point)
    return view.x + x, view.y + y


def push_undo_step():
    """Record the scene in the undo history, which changes made by a script do not enter."""
    with override_context():
        bpy.ops.ed.undo_push(message="Build the scene")


def is_busy(task_group="engine"):
    return task_group in addon.import_addon_module("operators.base").running_jobs


def wait_for_result(task_group="engine"):
    yield from wait_until(lambda: not is_busy(task_group))
    yield from wait_for_redraw()
    return addon.import_addon_module("operators.base").last_results[task_group]


def save_screenshot(name):
    """Save the X display to CANON_SCREENSHOTS, if set. Blender's own screenshots are black under Xvfb."""
    if directory := os.environ.get("CANON_SCREENSHOTS"):
        get_viewport().tag_redraw()
        yield 0.5
        yield from wait_for_redraw()
        script = "import sys; from PIL import ImageGrab; ImageGrab.grab().save(sys.argv[1], optimize=True)"
        subprocess.run([os.environ["CANON_TEST_PYTHON"], "-c", script, f"{directory}/{name}.png"], check=True)
