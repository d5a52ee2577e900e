"""The panels Saved References, Export, Parts, Match and Folder."""

from typing import Any

import bpy
from bpy.types import Context

from .. import overlay, widgets
from ..operators import base, batch_run, library, publishing
from ..operators.batch_run import CANON_OT_make_library, CANON_OT_open_gallery, CANON_OT_run_folder
from . import job_status, preferences
from .panels import EnginePanel


class CANON_PT_library(EnginePanel):
    """The list of library references."""

    bl_label = "Saved References"
    bl_parent_id = "CANON_PT_options"

    def draw(self, context: Context) -> None:
        column = self.layout.column(align=True)
        if library.cached_reference_names == []:
            widgets.draw_paragraph(
                column, "There are none. Select an asset in the correct pose, and press Add as Reference."
            )
        for name in library.cached_reference_names or ():
            row = column.row()
            row.label(text=name, icon="BOOKMARKS", translate=False)
            row.operator("canon.remove_reference", text="", icon="X", emboss=False).name = name
        self.layout.operator("canon.list_references", icon="FILE_REFRESH")


class CANON_PT_export(EnginePanel):
    """The buttons that export the selection and mark it for the Asset Browser."""

    bl_label = "Export"

    def draw(self, context: Context) -> None:
        layout: Any = self.layout
        column = widgets.add_property_column(layout)
        for name in ("export_folder", "export_preset", "export_format"):
            column.prop(context.scene.canon, name)
        layout.operator("canon.export_selected", icon="EXPORT")
        if publishing.has_overwrite_conflicts():
            layout.operator("canon.export_selected", text=publishing.OVERWRITE_LABEL, icon="ERROR").overwrite = True
        layout.operator("canon.mark_assets", icon="ASSET_MANAGER")


class CANON_UL_parts(bpy.types.UIList):
    """The editable list of part names."""

    def draw_item(  # type: ignore[override]
        self, context: Context, layout: Any, data: Any, item: Any, icon: Any, active_data: Any, active_property: Any
    ) -> None:
        layout.prop(item, "name", text="", emboss=False)


class CANON_PT_parts(EnginePanel):
    """The part names, and the segmentation overlay with its legend."""

    bl_label = "Parts"

    def draw(self, context: Context) -> None:
        layout, options = self.layout, context.scene.canon
        widgets.add_property_column(layout).prop(options, "category")
        layout.operator("canon.suggest_parts", icon="LIGHT")
        row = layout.row()
        row.template_list("CANON_UL_parts", "", options, "parts", options, "active_part", rows=3)
        column = row.column(align=True)
        for action in ("ADD", "REMOVE"):
            column.operator("canon.edit_parts", text="", icon=action).action = action
        if options.parts:
            widgets.draw_paragraph(layout, "Names need the detector, a download of about 700 MB on first use.", "INFO")
            preferences.draw_install_command(layout)
        row = layout.row(align=True)
        row.operator("canon.show_parts", icon="HIDE_OFF")
        if overlay.active_overlay is not None:
            row.operator("canon.hide_parts", text="", icon="X")
            _draw_legend(layout.grid_flow(columns=2, even_columns=True, align=True), overlay.active_overlay.legend)
            layout.operator("canon.add_part_groups", icon="GROUP_VERTEX")


def _draw_legend(grid: Any, legend: list[dict[str, Any]]) -> None:
    for part in legend:
        row = grid.row()
        row.active = part["is_detected"]
        row.template_node_socket(color=(*part["color"], 1))
        row.label(text=part["name"], translate=False)


class CANON_PT_matching(EnginePanel):
    """The buttons for alignment and attribute transfer."""

    bl_label = "Match"

    def draw(self, context: Context) -> None:
        column = self.layout.column(align=True)
        column.operator("canon.align_to_active", icon="SNAP_ON")
        row = column.row(align=True)
        row.operator("canon.align_to_active", text="Turn Only").move = False
        row.operator("canon.align_to_active", text="With Scale").scale = True
        self.layout.operator("canon.transfer_to_selected", icon="MOD_DATA_TRANSFER")


class CANON_PT_folder(EnginePanel):
    """The batch run, its gallery and its asset library."""

    bl_label = "Folder"

    def draw(self, context: Context) -> None:
        layout: Any = self.layout
        column = widgets.add_property_column(layout)
        for name in ("input_folder", "output_folder", "reference_file", "folder_preset", "folder_format"):
            column.prop(context.scene.canon, name)
        layout.prop(context.scene.canon, "remove_ground")
        _draw_job(layout, context, CANON_OT_run_folder, "PLAY", "Run and Overwrite")
        _draw_job(layout, context, CANON_OT_open_gallery, "URL")
        layout.separator()
        widgets.add_property_column(layout).prop(context.scene.canon, "library_folder")
        _draw_job(layout, context, CANON_OT_make_library, "ASSET_MANAGER", "Make and Overwrite")


def _draw_job(layout: Any, context: Context, job: type[base.JobOperator], icon: str, overwrite_label: str = "") -> None:
    if job.task_group in base.running_jobs:
        job_status.draw_progress(layout, job.task_group)
        return
    layout.operator(job.bl_idname, icon=icon)
    job_status.draw_last_result(layout, job.task_group)
    if overwrite_label and batch_run.has_overwrite_conflicts(context.scene, job.task_group):
        layout.operator(job.bl_idname, text=overwrite_label, icon="ERROR").overwrite = True


CLASSES = (CANON_PT_library, CANON_PT_export, CANON_UL_parts, CANON_PT_parts, CANON_PT_matching, CANON_PT_folder)
