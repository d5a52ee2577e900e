"""Layout and text helpers shared by panels and operators."""

import textwrap
from typing import Any

import bpy

CHARACTER_WIDTH_PIXELS = 6.2  # the mean for Blender's UI font at a scale of 1
MARGIN_PIXELS = 70  # the width of a region's tabs, its padding and one icon


def draw_paragraph(layout: Any, text: str, icon: str = "NONE", alert: bool = False) -> None:
    """Draw `text` as labels, wrapped to the width of the region."""
    width = bpy.context.region.width / bpy.context.preferences.system.ui_scale - MARGIN_PIXELS
    column = layout.column(align=True)
    column.scale_y, column.alert = 0.8, alert
    for index, line in enumerate(textwrap.wrap(text, max(int(width / CHARACTER_WIDTH_PIXELS), 16))):
        column.label(text=line, icon="BLANK1" if index and icon != "NONE" else icon, translate=False)


def add_property_column(layout: Any) -> Any:
    """Add a column with labels on the left and values on the right."""
    column = layout.column()
    column.use_property_split, column.use_property_decorate = True, False
    return column


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Format `count` with the singular or the plural of `noun`."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"


def format_percent(probability: float) -> str:
    """Format `probability` as a percentage that is never rounded to 0% or 100%."""
    return "< 1%" if probability < 0.01 else "> 99%" if probability > 0.99 else f"{probability:.0%}"


def get_main_region(area: Any) -> Any:
    """Return the WINDOW region of `area`."""
    return next(region for region in area.regions if region.type == "WINDOW")


def redraw_panels() -> None:
    """Redraw the sidebars, the preferences and the status bar, but no viewport."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            for region in area.regions:
                if area.type == "PREFERENCES" or (area.type, region.type) == ("VIEW_3D", "UI"):
                    region.tag_redraw()
        if not bpy.app.background:
            with bpy.context.temp_override(window=window):
                window.workspace.status_text_set_internal(None)  # the status bar has no area to tag
