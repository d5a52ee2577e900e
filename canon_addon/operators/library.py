"""The operators that edit the reference library, which is shared with `canon reference`."""

from bpy.props import StringProperty
from bpy.types import Context

from .. import engine_requests, engine_session
from ..errors import OperationError
from ..progress import ProgressUpdate, Steps
from ..scene import assets
from . import base
from .base import JobResult
from .canonicalize import SelectionJob

cached_reference_names: list[str] | None = None
"""The engine's last listing. It is cached because drawing a panel must not start the engine."""


class CANON_OT_add_reference(SelectionJob):
    """Add the selected asset, in its current pose, to the saved references"""

    bl_idname = "canon.add_reference"
    bl_label = "Add as Reference"

    name: StringProperty(name="Name", description="If empty, the object's name", options={"SKIP_SAVE"})

    def run_steps(self, context: Context) -> Steps[JobResult]:
        selected = assets.collect_recorded_assets(context.selected_objects)
        if context.scene.canon.as_one:
            selected = assets.collect_assets(context.selected_objects, as_one=True)
        if len(selected) != 1:
            raise OperationError("Select one asset")
        name, engine = self.name or selected[0].name, engine_session.get_connection()
        is_library_enabled = context.scene.canon.library
        with engine_requests.open_snapshot(engine, selected[0]) as snapshot:
            yield from engine.warm_up()
            yield from engine.send_request(
                "add_reference", ProgressUpdate(f"Adding {name}", 0.5), asset=snapshot, name=name
            )
        yield from _refresh_reference_names()
        return JobResult(
            f'Saved the reference "{name}"' + ("" if is_library_enabled else ". Enable Saved References to apply it")
        )


class CANON_OT_remove_reference(base.SceneJob):
    """Remove this saved reference"""

    bl_idname = "canon.remove_reference"
    bl_label = "Remove Reference"
    bl_options = {"INTERNAL"}

    name: StringProperty(name="Name")

    def run_steps(self, context: Context) -> Steps[JobResult]:
        yield from engine_session.get_connection().send_request(
            "remove_reference", ProgressUpdate(f"Removing {self.name}", 0.5), name=self.name
        )
        yield from _refresh_reference_names()
        return JobResult(f'Removed the reference "{self.name}"')


class CANON_OT_list_references(base.SceneJob):
    """List the saved references"""

    bl_idname = "canon.list_references"
    bl_label = "List References"
    bl_options = {"INTERNAL"}

    def run_steps(self, context: Context) -> Steps[JobResult]:
        yield from _refresh_reference_names()
        return JobResult("")


def _refresh_reference_names() -> Steps[None]:
    global cached_reference_names
    cached_reference_names = yield from engine_session.get_connection().send_request(
        "list_references", ProgressUpdate("Reading the saved references", 0.9)
    )


CLASSES = (CANON_OT_add_reference, CANON_OT_remove_reference, CANON_OT_list_references)
