"""Draw an asset's part segmentation in the viewport, without modifying its data."""

import importlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import bpy
from mathutils import Matrix

from .scene.assets import AssetHandle

DEPTH_BIAS_FRACTION = 0.002  # of the view distance; prevents z-fighting with the asset's surface
LINE_WIDTH_PIXELS = 2.0


@dataclass(frozen=True, eq=False)
class PartsOverlay:
    """The `arrays` from the engine's `build_parts_overlay`, attached to an asset by `root_from_arrays` (4, 4)."""

    handle: AssetHandle
    root_from_arrays: Matrix
    arrays: dict[str, Any]
    legend: list[dict[str, Any]]

    @cached_property
    def batches(self) -> list[tuple[Any, Any]]:
        """The (shader, batch) pairs of the colored surface and of the Gaussians' rings."""
        import gpu  # usable only while a viewport draws
        from gpu_extras.batch import batch_for_shader

        surface_shader, line_shader = (
            gpu.shader.from_builtin("SMOOTH_COLOR"),
            gpu.shader.from_builtin("POLYLINE_SMOOTH_COLOR"),
        )
        surface = {"pos": self.arrays["vertices"], "color": self.arrays["colors"]}
        rings = {"pos": self.arrays["rings"], "color": self.arrays["ring_colors"]}
        return [
            (surface_shader, batch_for_shader(surface_shader, "TRIS", surface, indices=self.arrays["faces"])),
            (line_shader, batch_for_shader(line_shader, "LINES", rings)),
        ]


active_overlay: PartsOverlay | None = None
_draw_handler: Any = None


def set_overlay(overlay: PartsOverlay | None) -> None:
    """Show `overlay`, or hide the current overlay if it is None."""
    global active_overlay, _draw_handler
    active_overlay = overlay
    if _draw_handler is not None:
        bpy.types.SpaceView3D.draw_handler_remove(_draw_handler, "WINDOW")
    _draw_handler = overlay and bpy.types.SpaceView3D.draw_handler_add(_draw_overlay, (overlay,), "WINDOW", "POST_VIEW")
    for window in bpy.context.window_manager.windows:
        for area in (area for area in window.screen.areas if area.type == "VIEW_3D"):
            area.tag_redraw()


def _draw_overlay(overlay: PartsOverlay) -> None:
    gpu: Any = importlib.import_module("gpu")
    root = bpy.context.scene.objects.get(overlay.handle.name)
    if root is None:
        return
    (surface_shader, surface), (line_shader, rings) = overlay.batches
    view = bpy.context.region_data
    depth_bias = (
        Matrix.Scale(1 - DEPTH_BIAS_FRACTION, 4)
        if view.is_perspective
        else Matrix.Translation((0, 0, DEPTH_BIAS_FRACTION * view.view_distance))
    )
    with gpu.matrix.push_pop():
        gpu.matrix.load_matrix(depth_bias @ view.view_matrix @ root.matrix_world @ overlay.root_from_arrays)
        gpu.state.blend_set("ALPHA")
        gpu.state.depth_test_set("LESS_EQUAL")
        surface.draw(surface_shader)
        gpu.state.depth_test_set("NONE")
        line_shader.uniform_float("viewportSize", gpu.state.viewport_get()[2:])
        line_shader.uniform_float("lineWidth", LINE_WIDTH_PIXELS * bpy.context.preferences.system.pixel_size)
        rings.draw(line_shader)
        gpu.state.blend_set("NONE")


@bpy.app.handlers.persistent
def _hide_overlay(*_: Any) -> None:
    set_overlay(None)


def register() -> None:
    """Hide the overlay whenever a file is loaded."""
    bpy.app.handlers.load_pre.append(_hide_overlay)


def unregister() -> None:
    """Remove the handlers."""
    bpy.app.handlers.load_pre.remove(_hide_overlay)
    set_overlay(None)
