"""The operators that suggest part names and show an asset's part segmentation."""

import os
from typing import Any
from urllib.parse import urlsplit

import bpy
from bpy.props import EnumProperty
from bpy.types import Context
from mathutils import Matrix

from .. import engine_requests, engine_session, overlay, properties, widgets
from ..errors import OperationError
from ..progress import ProgressUpdate, Steps
from ..scene import apply_pose, assets, part_groups
from . import base
from .base import JobResult
from .canonicalize import SelectionJob

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class CANON_OT_suggest_parts(base.SceneJob):
    """Suggest the parts that determine this category's pose. For a category that is not built in, \
only its name is sent to the language model set in the preferences"""

    bl_idname = "canon.suggest_parts"
    bl_label = "Suggest Parts"
    bl_options = {"UNDO"}

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or (None if context.scene.canon.category.strip() else "Type a category")

    def run_steps(self, context: Context) -> Steps[JobResult]:
        category, engine = context.scene.canon.category.strip(), engine_session.get_connection()
        names = yield from engine.send_request(
            "get_built_in_part_names", ProgressUpdate("Looking up parts", 0.3), category=category
        )
        if not names:
            check_language_model_access(category, {**os.environ, **engine.launch_config.environment})
            model = engine_session.get_preferences().language_model.strip() or None
            names = yield from engine.send_request(
                "request_part_names", ProgressUpdate("Asking for parts", 0.6), category=category, model=model
            )
        parts = bpy.context.scene.canon.parts
        parts.clear()
        for name in names:
            parts.add().name = name
        return JobResult("")


class CANON_OT_edit_parts(bpy.types.Operator):
    """Add a part to the list, or remove the highlighted one"""

    bl_idname = "canon.edit_parts"
    bl_label = "Edit Parts"
    bl_options = {"UNDO", "INTERNAL"}

    action: EnumProperty(items=[("ADD", "Add", ""), ("REMOVE", "Remove", "")])

    def execute(self, context: Context) -> set[Any]:
        options = context.scene.canon
        if self.action == "ADD":
            options.parts.add().name = "part"
            options.active_part = len(options.parts) - 1
        elif 0 <= options.active_part < len(options.parts):
            options.parts.remove(options.active_part)
            options.active_part = min(options.active_part, len(options.parts) - 1)
        return {"FINISHED"}


class CANON_OT_show_parts(SelectionJob):
    """Color the detected parts of the selected asset, and draw their Gaussians. The file is not modified"""

    bl_idname = "canon.show_parts"
    bl_label = "Show Parts"

    def run_steps(self, context: Context) -> Steps[JobResult]:
        import numpy as np

        selected = assets.collect_assets(context.selected_objects, context.scene.canon.as_one)
        if len(selected) != 1:
            raise OperationError("Select one asset")
        request = properties.build_solve_request(context.scene.canon, context.scene, use_parts=True)
        engine = engine_session.get_connection()
        handle, world = selected[0].create_handle(), selected[0].roots[0].matrix_world
        root_from_snapshot = world.inverted_safe() @ Matrix.Translation(world.translation)
        path = engine.temporary_directory / "parts.npz"
        with (
            engine_requests.open_snapshot(engine, selected[0]) as asset,
            engine_requests.open_reference_snapshot(engine, request) as reference,
        ):
            yield from engine.warm_up()
            progress = ProgressUpdate(f"Finding the parts of {handle.name}", 0.5)
            legend = yield from engine.send_request(
                "build_parts_overlay",
                progress,
                asset=asset,
                options=request.to_engine_options(),
                reference=reference,
                path=str(path),
            )
        with np.load(path, allow_pickle=False) as arrays:
            overlay.set_overlay(overlay.PartsOverlay(handle, root_from_snapshot, dict(arrays), legend))
        found_count = sum(part["is_detected"] for part in legend)
        return JobResult(
            f"Found {found_count} of {widgets.format_count(len(legend), 'part')}", "INFO" if found_count else "WARNING"
        )


class CANON_OT_hide_parts(bpy.types.Operator):
    """Stop drawing the parts"""

    bl_idname = "canon.hide_parts"
    bl_label = "Hide Parts"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return overlay.active_overlay is not None

    def execute(self, context: Context) -> set[Any]:
        overlay.set_overlay(None)
        return {"FINISHED"}


class CANON_OT_add_part_groups(bpy.types.Operator):
    """Add a vertex group for each of the parts that are shown"""

    bl_idname = "canon.add_part_groups"
    bl_label = "Parts to Vertex Groups"
    bl_options = {"UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Press Show Parts first")
        return overlay.active_overlay is not None and overlay.active_overlay.handle.name in context.scene.objects

    def execute(self, context: Context) -> set[Any]:
        parts: Any = overlay.active_overlay
        apply_pose.leave_edit_mode()
        try:
            asset = parts.handle.resolve_members(assets.index_objects_by_uid())
            group_count = part_groups.add_part_groups(
                asset,
                asset.roots[0].matrix_world @ parts.root_from_arrays,
                parts.arrays["points"],
                parts.arrays["labels"],
                [part["name"] for part in parts.legend],
            )
        except OperationError as error:
            return base.report_result(self, JobResult(str(error), "ERROR"))
        return base.report_result(self, JobResult(f"Added {widgets.format_count(group_count, 'vertex group')}"))


def check_language_model_access(category: str, environment: dict[str, str]) -> None:
    """Raise unless `environment` configures a language model that Blender's online access permits."""
    server, prefix = environment.get("OPENAI_BASE_URL"), f'Canon has no part names for "{category}". Type them, or'
    if not server and not environment.get("OPENAI_API_KEY"):
        raise OperationError(f"{prefix} set a language model in the add-on's preferences")
    if not bpy.app.online_access and urlsplit(server or "").hostname not in LOOPBACK_HOSTS:
        raise OperationError(f"{prefix} allow online access so that it can ask the language model")


CLASSES = (
    CANON_OT_suggest_parts,
    CANON_OT_edit_parts,
    CANON_OT_show_parts,
    CANON_OT_hide_parts,
    CANON_OT_add_part_groups,
)
