"""Progress bars and result messages of jobs, in panels and in the status bar."""

from typing import Any

import bpy
from bpy.types import Context

from .. import widgets
from ..operators.base import CANON_OT_cancel, last_results, running_jobs


def draw_progress(layout: Any, task_group: str) -> Any:
    """Draw the progress bar and the cancel button of the running job of `task_group`, and return their row."""
    progress = running_jobs[task_group].progress
    row = layout.row(align=True)
    row.progress(factor=progress.fraction, text=progress.text, translate=False)
    row.operator(CANON_OT_cancel.bl_idname, text="", icon="X").lane = task_group
    return row


def draw_last_result(layout: Any, task_group: str) -> None:
    """Draw the result of the last job of `task_group`, if there is one."""
    if result := last_results.get(task_group):
        icon = "ERROR" if result.level in ("ERROR", "WARNING") else "INFO"
        widgets.draw_paragraph(layout, result.text, icon, alert=result.level == "ERROR")


def _draw_status(header: Any, context: Context) -> None:
    for task_group, job in running_jobs.items():
        draw_progress(header.layout, task_group).ui_units_x = 16
        if job.timer is not None:
            header.layout.label(text="Esc cancels")


def register() -> None:
    """Add the progress bars to the status bar."""
    bpy.types.STATUSBAR_HT_header.prepend(_draw_status)


def unregister() -> None:
    """Remove the progress bars from the status bar."""
    bpy.types.STATUSBAR_HT_header.remove(_draw_status)
