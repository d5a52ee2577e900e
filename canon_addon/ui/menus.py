"""The entries in the Object menu, which also make the operators searchable with F3."""

from typing import Any

import bpy
from bpy.types import Context


class CANON_MT_object(bpy.types.Menu):
    """The Canon submenu."""

    bl_label = "Canon"

    def draw(self, context: Context) -> None:
        layout = self.layout
        layout.operator_context = "INVOKE_DEFAULT"
        layout.operator("canon.pick_side", text="This Face Down").side = "DOWN"
        layout.operator("canon.pick_side", text="This Side Front").side = "FRONT"
        for group in (
            ("turn", "accept", "restore"),
            ("fix_local_axes", "add_reference"),
            ("export_selected", "mark_assets"),
            ("align_to_active", "transfer_to_selected"),
            ("suggest_parts", "show_parts", "hide_parts", "add_part_groups"),
            (
                "run_folder",
                "make_library",
            ),
        ):
            layout.separator()
            for name in group:
                layout.operator(f"canon.{name}")


def _draw_entries(menu: Any, context: Context) -> None:
    layout = menu.layout
    layout.separator()
    layout.operator_context = "INVOKE_DEFAULT"
    layout.operator("object.canonicalize", icon="ORIENTATION_GLOBAL")
    layout.menu(CANON_MT_object.__name__)


def register() -> None:
    """Add the entries to the Object menu."""
    bpy.types.VIEW3D_MT_object.append(_draw_entries)


def unregister() -> None:
    """Remove the entries from the Object menu."""
    bpy.types.VIEW3D_MT_object.remove(_draw_entries)


CLASSES = (CANON_MT_object,)
