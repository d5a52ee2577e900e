"""The operators that publish finished assets: Export Selected and Mark as Asset. Neither changes a pose."""

import uuid
from itertools import count
from typing import Any

import bpy
from bpy.props import BoolProperty
from bpy.types import Context

from .. import engine_requests, engine_session, properties
from ..common.catalog import sanitize_file_stem
from ..common.presets import SETTINGS_BY_PRESET
from ..errors import OperationError
from ..progress import ProgressUpdate, Steps
from ..scene import apply_pose, asset_marks, assets
from ..scene.assets import AssetHandle, SceneAsset
from ..widgets import format_count
from . import base, summaries
from .base import JobResult
from .canonicalize import SelectionJob

OVERWRITE_LABEL = "Export and Overwrite"
_PROCESS_ID = uuid.uuid4().hex  # so that a "Cube" of one unsaved file does not replace the export of another


class CANON_OT_export_selected(SelectionJob):
    """Write each selected asset, in its current pose, to its own file. The scene is not modified"""

    bl_idname = "canon.export_selected"
    bl_label = "Export Selected"

    overwrite: BoolProperty(
        name="Overwrite",
        description="Also replace files that Canon did not write or that were modified",
        options={"SKIP_SAVE"},
    )

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or (None if context.scene.canon.export_folder else "Choose a directory")

    def run_steps(self, context: Context) -> Steps[JobResult]:
        options, handles = context.scene.canon, _collect_handles(context)
        directory, preset = properties.resolve_path(options.export_folder), options.export_preset.lower()
        file_format = properties.get_format(options.export_format) or SETTINGS_BY_PRESET[preset].preferred_format
        stems, engine = _assign_file_stems([handle.name for handle in handles]), engine_session.get_connection()
        arguments = {"preset": preset, "file_format": file_format, "overwrite": self.overwrite}
        file_id = bpy.data.filepath or f"unsaved scene {_PROCESS_ID}/{context.scene.session_uid}"

        def export_asset(asset: SceneAsset, progress: ProgressUpdate) -> Steps[list[str]]:
            with engine_requests.open_snapshot(engine, asset, all_members=True) as snapshot:
                return (
                    yield from engine.send_request(
                        "export_asset",
                        progress,
                        asset=snapshot,
                        path=str(directory / f"{stems[asset.name]}.{file_format}"),
                        source_id=f"{file_id}: {asset.name}",
                        **arguments,
                    )
                )

        responses = yield from engine_requests.request_per_asset(handles, "Exporting", export_asset)
        errors = {
            handle: OperationError(str(response).replace("--overwrite", OVERWRITE_LABEL))
            for handle, response in responses.items()
            if isinstance(response, OperationError)
        }
        notes = dict.fromkeys(note for value in responses.values() if isinstance(value, list) for note in value)
        exported_count = len(responses) - len(errors)
        sentences = [f"Exported {format_count(exported_count, 'file')} to {directory}"] if exported_count else []
        sentences += [note[:1].upper() + note[1:] for note in list(notes)[: summaries.MAX_LISTED_ERRORS]]
        return summaries.summarize_results(". ".join(sentences), errors, error_label="was not exported")


class CANON_OT_mark_assets(SelectionJob):
    """Mark the selected assets for the Asset Browser, with a preview, a catalog for their category, and tags"""

    bl_idname = "canon.mark_assets"
    bl_label = "Mark as Asset"
    bl_options = {"UNDO"}

    def run_steps(self, context: Context) -> Steps[JobResult]:
        handles, engine = _collect_handles(context), engine_session.get_connection()

        def describe_asset(asset: SceneAsset, progress: ProgressUpdate) -> Steps[dict[str, Any]]:
            with engine_requests.open_snapshot(engine, asset) as snapshot:
                return (yield from engine.send_request("describe_asset", progress, asset=snapshot))

        yield from engine.warm_up()
        responses = yield from engine_requests.request_per_asset(handles, "Classifying", describe_asset)
        apply_pose.leave_edit_mode()
        resolved, errors = engine_requests.resolve_handles(responses)
        if bpy.data.filepath:
            asset_marks.add_catalogs(response["category"] for response in resolved.values())
        for asset, response in resolved.items():
            try:
                asset_marks.mark_asset(asset, response["category"], response["preview"])
            except OperationError as error:
                errors[asset] = error
        marked_count = len(responses) - len(errors)
        message = f"Marked {format_count(marked_count, 'asset')}" if marked_count else ""
        if marked_count and not bpy.data.filepath:
            message += ". Catalogs are stored beside the .blend file: save it, and press Mark as Asset again"
        return summaries.summarize_results(message, errors, warn=not bpy.data.filepath)


def has_overwrite_conflicts() -> bool:
    """Return whether the last job was an export that left existing files unchanged."""
    result = base.last_results.get(CANON_OT_export_selected.task_group)
    return result is not None and OVERWRITE_LABEL in result.text


def _collect_handles(context: Context) -> list[AssetHandle]:
    if context.scene.canon.as_one:
        selected = assets.collect_assets(context.selected_objects, as_one=True)
    else:
        selected = assets.collect_recorded_assets(context.selected_objects)
    if not selected:
        raise OperationError("The selection has no geometry")
    return [asset.create_handle() for asset in selected]


def _assign_file_stems(names: list[str]) -> dict[str, str]:
    """Map each of `names` to a valid file stem that is unique, also on a file system that ignores case."""
    stems, used_stems = {}, set()
    for name in sorted(names):
        stem = sanitize_file_stem(name)
        candidates = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        stems[name] = next(candidate for candidate in candidates if candidate.casefold() not in used_stems)
        used_stems.add(stems[name].casefold())
    return stems


CLASSES = (CANON_OT_export_selected, CANON_OT_mark_assets)
