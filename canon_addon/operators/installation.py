"""The operator that copies the command for an Existing Python."""

from typing import Any

import bpy
from bpy.types import Context

from ..engine_client import location


class CANON_OT_copy_install_command(bpy.types.Operator):
    """Copy the terminal command that installs Canon with PyTorch. It needs uv, and downloads 0.5 to 3.3 GB"""

    bl_idname = "canon.copy_install_command"
    bl_label = "Copy Command"
    bl_options = {"INTERNAL"}

    def execute(self, context: Context) -> set[Any]:
        context.window_manager.clipboard = location.build_install_command()
        self.report({"INFO"}, "The command is on the clipboard")
        return {"FINISHED"}


CLASSES = (CANON_OT_copy_install_command,)
