"""The operators that run `canon run`, `canon review` and `canon catalog` in a child process."""

import json
from pathlib import Path
from typing import Any

import bpy
from bpy.props import BoolProperty
from bpy.types import Context

from .. import engine_session, properties
from ..engine_client import location
from ..engine_client.child_process import ChildProcess
from ..errors import OperationError
from ..progress import ProgressUpdate, Steps
from ..properties import resolve_path
from ..scene import asset_marks
from . import base
from .base import JobResult

_last_directories: dict[str, list[str]] = {}  # those of each task group's last job


class BatchJobOperator(base.DetachedJob):
    """A detached job that needs the engine's Python."""

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or engine_session.get_poll_error()


class CANON_OT_run_folder(BatchJobOperator):
    """Canonicalize every asset in the input directory, with the options above. Run it again to resume"""

    bl_idname = "canon.run_folder"
    bl_label = "Run Folder"
    task_group = "batch"

    overwrite: BoolProperty(
        name="Overwrite",
        description="Also replace files that Canon did not write or that were modified. Never an input",
        options={"SKIP_SAVE"},
    )

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        options = context.scene.canon
        has_directories = options.input_folder and options.output_folder
        return super().get_poll_error(context) or (
            None if has_directories else "Choose an input and an output directory"
        )

    def run_steps(self, context: Context) -> Steps[JobResult]:
        _last_directories[self.task_group] = _get_directories(context.scene)
        return _run_batch("run", _build_run_arguments(context.scene) + (["--overwrite"] if self.overwrite else []))


class CANON_OT_open_gallery(BatchJobOperator):
    """Review the results in the browser, lowest confidence first"""

    bl_idname = "canon.open_gallery"
    bl_label = "Open Gallery"
    task_group = "gallery"

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or _get_report_error(context.scene)

    def run_steps(self, context: Context) -> Steps[JobResult]:
        return _serve_gallery(resolve_path(context.scene.canon.output_folder))


class CANON_OT_make_library(BatchJobOperator):
    """Make an asset library of the results, with previews and catalogs, and add it to the Asset Browser"""

    bl_idname = "canon.make_library"
    bl_label = "Make Asset Library"
    task_group = "catalog"

    overwrite: BoolProperty(
        name="Overwrite",
        description="Also replace library files that Canon did not write or that were modified",
        options={"SKIP_SAVE"},
    )

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        directory_error = None if context.scene.canon.library_folder else "Choose a library directory"
        return super().get_poll_error(context) or _get_report_error(context.scene) or directory_error

    def run_steps(self, context: Context) -> Steps[JobResult]:
        options = context.scene.canon
        _last_directories[self.task_group] = _get_directories(context.scene)
        return _make_library(resolve_path(options.output_folder), resolve_path(options.library_folder), self.overwrite)


def has_overwrite_conflicts(scene: Any, task_group: str) -> bool:
    """Return whether the last job of `task_group`, on the current directories, needs `--overwrite`."""
    result = base.last_results.get(task_group)
    is_current = _last_directories.get(task_group) == _get_directories(scene)
    return result is not None and "--overwrite" in result.text and is_current


def _get_directories(scene: Any) -> list[str]:
    return [scene.canon.input_folder, scene.canon.output_folder, scene.canon.library_folder]


def _get_report_error(scene: Any) -> str | None:
    try:
        has_report = scene.canon.output_folder and (resolve_path(scene.canon.output_folder) / "report.jsonl").exists()
    except OperationError as error:
        return str(error)
    return None if has_report else "Press Run Folder first"


def _make_library(output_directory: Path, library_directory: Path, overwrite: bool) -> Steps[JobResult]:
    flags = [f"--out={library_directory}", *(["--overwrite"] if overwrite else [])]
    result = yield from _run_batch("catalog", [str(output_directory), *flags])
    asset_marks.register_library(library_directory)
    return result


def _build_run_arguments(scene: Any) -> list[str]:
    options, setup = scene.canon, engine_session.build_launch_config().setup
    request, placement = properties.build_solve_request(options, scene), properties.build_placement(options)
    reference = options.reference_file and resolve_path(options.reference_file)
    size_mode = properties.get_size_mode(options)
    values = {
        "out": resolve_path(options.output_folder),
        "reference": reference,
        "method": request.method,
        "parts": ",".join(request.parts),
        "detector": request.detector,
        "size": size_mode.lower() if size_mode in ("AUTO", "REFERENCE") else placement.size,
        "height": size_mode == "HEIGHT" and options.size,
        "origin": placement.origin_to_base and "base",
        "preset": options.folder_preset != "NONE" and options.folder_preset.lower(),
        "format": properties.get_format(options.folder_format),
        "renderer": setup["renderer"],
        "device": setup["device"],
    }
    switches = {
        "library": request.library and not reference,
        "keep-up": request.keep_up,
        "ignore-input-pose": not request.trust_pose,
        "turn-maps": not request.trust_pose,
        "floor": placement.floor,
        "center": placement.center,
        "bake": placement.bake,
        "remove-ground": options.remove_ground,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value]
    return [
        str(resolve_path(options.input_folder)),
        *flags,
        *(f"--{name}" for name, is_on in switches.items() if is_on),
    ]


def _start_cli(*arguments: str) -> ChildProcess:
    launch_config = engine_session.build_launch_config()
    blender_flags = [f"--blender={launch_config.setup['blender']}"] if launch_config.setup["blender"] else []
    return ChildProcess(
        [*location.build_python_command(launch_config.python, "canon_core"), *arguments, *blender_flags],
        launch_config.environment,
    )


def _run_batch(command: str, arguments: list[str]) -> Steps[JobResult]:
    progress, end_event = ProgressUpdate("Scanning the input directory"), None
    with _start_cli(command, *arguments, "--progress=json") as child:
        for lines in child.poll_output():
            for event in (json.loads(line) for line in lines if line.startswith("{")):
                if event["event"] == "end":
                    end_event = event
                else:
                    progress = _parse_progress(event)
            yield progress
        if end_event is None:
            raise OperationError(child.read_exit_message().removeprefix("canon: "))
    return JobResult(end_event["text"], "WARNING" if end_event["failed"] else "INFO")


def _parse_progress(event: dict[str, Any]) -> ProgressUpdate:
    text = f"Folder: {event['done']} of {event['total']}"
    if seconds := event.get("seconds_left"):
        text += f", {seconds / 60:.0f} min left" if seconds >= 90 else f", {seconds:.0f} s left"
    return ProgressUpdate(text, event["done"] / max(event["total"], 1))


def _serve_gallery(output_directory: Path) -> Steps[JobResult]:
    progress = ProgressUpdate("Opening the gallery")
    with _start_cli("review", str(output_directory), "--no-browser") as child:
        for lines in child.poll_output():
            # Blender opens the browser, so that it does not end together with the server.
            for url in (line.split()[-1] for line in lines if "http://" in line):
                bpy.ops.wm.url_open(url=url)
                progress = ProgressUpdate("The gallery is open", 1.0)
            yield progress
        raise OperationError(child.read_exit_message().removeprefix("canon: "))


CLASSES = (CANON_OT_run_folder, CANON_OT_open_gallery, CANON_OT_make_library)
