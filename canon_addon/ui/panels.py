"""The sidebar's main panels: Canon, Pose and Options."""

from typing import Any

import bpy
from bpy.types import Context
from mathutils import Matrix

from .. import engine_session, properties, thumbnails, widgets
from ..operators import base
from ..scene import object_state, rotations
from ..scene.asset_roots import find_result_root
from ..scene.object_state import PoseResult
from . import job_status, preferences

MIN_THUMBNAIL_PIXELS = 100  # below this width, thumbnails use two columns instead of four
THUMBNAIL_HEIGHT_UNITS = 3.5  # in button heights


class SidebarPanel(bpy.types.Panel):
    """A panel in the viewport sidebar's Canon tab."""

    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "Canon"


class EnginePanel(SidebarPanel):
    """A collapsed panel below the Pose panel, hidden until an engine is available."""

    bl_order = 3
    bl_options = {"DEFAULT_CLOSED"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        return not engine_session.get_poll_error()


class CANON_PT_main(SidebarPanel):
    """The Canonicalize button, or the reason why there is no engine."""

    bl_label = "Canon"

    def draw(self, context: Context) -> None:
        layout = self.layout
        if engine_session.get_poll_error():
            preferences.draw_engine_error(layout)
            return
        row = layout.row()
        row.scale_y = 1.5
        if base.SceneJob.task_group in base.running_jobs:
            job_status.draw_progress(row, base.SceneJob.task_group)
        else:
            row.operator("object.canonicalize", icon="ORIENTATION_GLOBAL")


class CANON_PT_options(EnginePanel):
    """The most used options."""

    bl_label = "Options"
    bl_options = set()

    def draw(self, context: Context) -> None:
        properties.draw_main_options(self.layout, context.scene.canon, context.scene)


class CANON_PT_advanced_options(EnginePanel):
    """The less used options."""

    bl_label = "More Options"
    bl_parent_id = "CANON_PT_options"

    def draw(self, context: Context) -> None:
        properties.draw_advanced_options(self.layout, context.scene.canon)
        self.layout.operator("canon.fix_local_axes", icon="ORIENTATION_LOCAL")


class CANON_PT_result(SidebarPanel):
    """The active asset's pose result, and the corrections."""

    bl_label = "Pose"
    bl_order = 2  # below the review list, which must not move when a click on a row shows this panel

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(context.selected_objects)

    def draw(self, context: Context) -> None:
        layout = self.layout
        root = find_result_root(context.active_object)
        if pose_result := root and object_state.read_pose_result(root):
            _draw_pose_result(layout, pose_result, root.matrix_world)
            _draw_choices(layout, pose_result, root.matrix_world, context)
        _draw_rotation_buttons(layout.column(align=True))
        column = layout.column(align=True)
        column.operator("canon.pick_side", text="This Face Down", icon="TRIA_DOWN_BAR").side = "DOWN"
        column.operator("canon.pick_side", text="This Side Front", icon="AXIS_FRONT").side = "FRONT"
        column = layout.column(align=True)
        column.operator("canon.add_reference", icon="BOOKMARKS")
        column.operator("canon.restore", icon="LOOP_BACK")


def describe_confidence(pose_result: PoseResult) -> str:
    """Return the label for the confidence and the review state of `pose_result`."""
    if pose_result.approved_orientation is not None:
        return "Your choice"
    if pose_result.needs_review:
        return "Not sure" if pose_result.confidence >= 0.5 else "Only a guess"
    return "Very sure" if pose_result.confidence >= 0.97 else "Sure"


def _draw_pose_result(layout: Any, pose_result: PoseResult, world: Matrix) -> None:
    row = layout.row()
    if pose_result.find_suggested_choice(world) is not None:
        row.label(text="Not rotated, but may have fallen", icon="QUESTION")
        row = layout.row(align=True)
        row.operator("canon.accept", text="Use Best Pose")
        row.operator("canon.accept", text="Keep as Is").keep_pose = True
    else:
        row.label(text=describe_confidence(pose_result), icon="QUESTION" if pose_result.needs_review else "CHECKMARK")
        if pose_result.needs_review:
            row.operator("canon.accept", text="Accept")
    for note in pose_result.notes:
        widgets.draw_paragraph(layout, note[:1].upper() + note[1:], "INFO")


def _draw_choices(layout: Any, pose_result: PoseResult, world: Matrix, context: Context) -> None:
    width = context.region.width / context.preferences.system.ui_scale - widgets.MARGIN_PIXELS
    column_count = 4 if width >= 4 * MIN_THUMBNAIL_PIXELS else 2
    grid = layout.grid_flow(row_major=True, columns=column_count, even_columns=True)
    for index, choice in enumerate(pose_result.choices):
        cell = grid.column(align=True)
        is_current = rotations.is_same_pose(choice.orientation, world)
        if icon := thumbnails.get_icon_id(choice.thumbnail_key):
            _draw_thumbnail_button(cell.column(align=True), icon).index = index
        percentage = widgets.format_percent(choice.confidence)
        text = percentage if icon else f"Pose {index + 1}: {percentage}"
        cell.operator("canon.choose", text=text, depress=is_current).index = index


def _draw_thumbnail_button(column: Any, icon: int) -> Any:
    """Draw `icon` over a Choose Pose button, and return its properties. A button cannot scale its own icon."""
    button_layer = column.column(align=True)
    button_layer.ui_units_y = 0.001  # reserves no height, so the next item overlaps the button
    button_layer.scale_y = THUMBNAIL_HEIGHT_UNITS
    button = button_layer.operator("canon.choose", text=" ")
    column.template_icon(icon, scale=THUMBNAIL_HEIGHT_UNITS)
    return button


def _draw_rotation_buttons(column: Any) -> None:
    for axis in "XYZ":
        row = column.row(align=True)
        for text, quarters in ((f"{axis} −90°", -1), (f"{axis} +90°", 1), (f"{axis} 180°", 2)):
            button = row.operator("canon.turn", text=text)
            button.axis, button.quarters = axis, quarters


CLASSES = (CANON_PT_main, CANON_PT_result, CANON_PT_options, CANON_PT_advanced_options)
