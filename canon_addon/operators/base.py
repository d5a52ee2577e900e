"""Base classes of the operators that run in the background. A subclass implements `run_steps`.

Called from a script, such an operator blocks. Invoked from the UI, it shows its progress and can be canceled.
`run_steps` must modify the scene only after its last yield, and must not hold Blender data across a yield.
"""

import traceback
from dataclasses import dataclass, field
from typing import Any, ClassVar

import bpy
from bpy.props import StringProperty
from bpy.types import Context, Event

from .. import engine_session, widgets
from ..errors import OperationError
from ..progress import ProgressUpdate, Steps, run_to_completion

MODAL_POLL_SECONDS = 0.02  # short compared with a solve
DETACHED_POLL_SECONDS = 0.2  # for jobs that take minutes


@dataclass(frozen=True)
class JobResult:
    """The final message of a job."""

    text: str
    level: str = "INFO"
    """A Blender report type, or `CANCELLED`. `ERROR` and `CANCELLED` mean that nothing changed."""


@dataclass
class RunningJob:
    """The state of a job between two steps."""

    steps: Steps[JobResult]
    progress: ProgressUpdate = field(default=ProgressUpdate("Starting"))
    is_canceled: bool = False
    timer: Any = None
    """The window's timer that wakes a modal operator. A detached job has none."""


running_jobs: dict[str, RunningJob] = {}
"""The running job of each task group. A group runs one job at a time."""
last_results: dict[str, JobResult] = {}
"""The result of each task group's last job."""


class JobOperator(bpy.types.Operator):
    """An operator whose work is the generator `run_steps`."""

    task_group: ClassVar[str]

    def run_steps(self, context: Context) -> Steps[JobResult]:
        """Do the work, yielding progress, and return the result."""
        raise NotImplementedError

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        """Return the reason why the operator is disabled, or None."""
        return "Canon is busy" if cls.task_group in running_jobs else None

    @classmethod
    def poll(cls, context: Context) -> bool:
        if poll_error := cls.get_poll_error(context):
            cls.poll_message_set(poll_error)
        return not poll_error

    def execute(self, context: Context) -> set[Any]:
        try:
            last_results[self.task_group] = run_to_completion(self.run_steps(context))
        except OperationError as error:
            last_results[self.task_group] = JobResult(str(error), "ERROR")
        return report_result(self, last_results[self.task_group])


class SceneJob(JobOperator):
    """A job on scene objects. It is modal, so that Esc cancels it and it produces one undo step."""

    task_group = "engine"

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or engine_session.get_poll_error()

    def invoke(self, context: Context, event: Event) -> set[Any]:
        _start_job(self.task_group, self.run_steps(context))
        if result := _advance_job(self.task_group):  # the first step reads the selection, before the user can change it
            return report_result(self, result)
        running_jobs[self.task_group].timer = context.window_manager.event_timer_add(
            MODAL_POLL_SECONDS, window=context.window
        )
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[Any]:
        is_transforming = any(
            operator.bl_idname.startswith("TRANSFORM_OT") for operator in context.window.modal_operators
        )
        if (event.type, event.value) == ("ESC", "PRESS"):
            running_jobs[self.task_group].is_canceled = True
        elif event.type != "TIMER" or is_transforming:
            return {"PASS_THROUGH"}
        result = _advance_job(self.task_group)
        return report_result(self, result) if result else {"PASS_THROUGH"}

    def cancel(self, context: Context) -> None:
        """Stop the job, because Blender is loading another file or closing the window."""
        _stop_job(self.task_group)


class DetachedJob(JobOperator):
    """A long job that does not modify the scene.

    It runs on an application timer, because a modal operator would block auto-save and end with its window. The
    generator must not use the operator instance, which Blender frees after `invoke`.
    """

    def invoke(self, context: Context, event: Event) -> set[Any]:
        try:
            _start_job(self.task_group, self.run_steps(context))
        except OperationError as error:
            return report_result(self, JobResult(str(error), "ERROR"))
        if not bpy.app.timers.is_registered(_poll_detached_jobs):
            bpy.app.timers.register(_poll_detached_jobs, persistent=True)
        return {"FINISHED"}


class CANON_OT_cancel(bpy.types.Operator):
    """Cancel this job"""

    bl_idname = "canon.cancel"
    bl_label = "Cancel"
    bl_options = {"INTERNAL"}

    lane: StringProperty(name="Task Group")

    def execute(self, context: Context) -> set[Any]:
        if job := running_jobs.get(self.lane):
            job.is_canceled = True
        return {"FINISHED"}


def report_result(operator: Any, result: JobResult) -> set[Any]:
    """Report `result` through `operator`, and return the operator's status."""
    if result.text:
        operator.report({"INFO" if result.level == "CANCELLED" else result.level}, result.text)
    return {"CANCELLED" if result.level in ("ERROR", "CANCELLED") else "FINISHED"}


def _start_job(task_group: str, steps: Steps[JobResult]) -> None:
    last_results.pop(task_group, None)
    running_jobs[task_group] = RunningJob(steps)
    widgets.redraw_panels()


def _stop_job(task_group: str) -> None:
    if job := running_jobs.pop(task_group, None):
        job.steps.close()
        if job.timer is not None:
            bpy.context.window_manager.event_timer_remove(job.timer)


def _advance_job(task_group: str) -> JobResult | None:
    """Run one step of the job of `task_group`. Return the result if the job ended."""
    job = running_jobs[task_group]
    try:
        if not job.is_canceled:
            previous_progress, job.progress = job.progress, next(job.steps)
            if job.progress != previous_progress:
                widgets.redraw_panels()
            return None
        result = JobResult("Canceled", "CANCELLED")
    except StopIteration as stop:
        result = stop.value
    except OperationError as error:
        result = JobResult(str(error), "ERROR")
    except Exception as error:  # noqa: BLE001 - a bug must not leave the task group busy
        traceback.print_exc()
        result = JobResult(f"Internal error in Canon ({error!r}). The system console has the details", "ERROR")
    _stop_job(task_group)
    last_results[task_group] = result
    widgets.redraw_panels()
    return result


def _poll_detached_jobs() -> float | None:
    for task_group in [task_group for task_group, job in running_jobs.items() if job.timer is None]:
        _advance_job(task_group)
    return DETACHED_POLL_SECONDS if any(job.timer is None for job in running_jobs.values()) else None


def stop_all_jobs() -> None:
    """Cancel all running jobs, and clear their results."""
    for task_group in list(running_jobs):
        _stop_job(task_group)
    last_results.clear()
    if bpy.app.timers.is_registered(_poll_detached_jobs):
        bpy.app.timers.unregister(_poll_detached_jobs)


CLASSES = (CANON_OT_cancel,)
