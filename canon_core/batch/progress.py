"""Reports the progress of a run as a terminal bar, as log lines, or as JSON lines."""

import json
import sys
import time
from typing import Literal

from canon_core.batch.summary import RunSummary, format_duration
from canon_core.pipeline.report import REPORT_FILE_NAME, ReportRecord

ProgressStyle = Literal["auto", "json", "none"]

EVENT_VERSION = 1  # of the JSON lines
LOG_INTERVAL_SECONDS = 10.0
MIN_ESTIMATE_SECONDS = 1.0  # workers start together, so their first results arrive in a burst


class ProgressReporter:
    """Prints only the final summary. Subclasses also report progress."""

    def __init__(self) -> None:
        self._first_sample: tuple[float, int] | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def report_start(self, summary: RunSummary) -> None:
        """Report that planning has finished."""

    def report_asset(self, summary: RunSummary, record: ReportRecord) -> None:
        """Report one result, which `summary` already includes."""

    def report_end(self, summary: RunSummary) -> None:
        """Print the summary."""
        encoding = sys.stdout.encoding  # a redirected Windows console cannot encode every file name
        print(summary.format_text().encode(encoding, "backslashreplace").decode(encoding))

    def estimate_remaining_seconds(self, summary: RunSummary) -> float | None:
        """Extrapolate from the throughput since the first result, which excludes startup."""
        self._first_sample = start_time, start_count = self._first_sample or (time.monotonic(), summary.done_count)
        elapsed_seconds = time.monotonic() - start_time
        if elapsed_seconds < MIN_ESTIMATE_SECONDS or summary.done_count == start_count:
            return None
        return (summary.total_count - summary.done_count) * elapsed_seconds / (summary.done_count - start_count)

    def format_status(self, summary: RunSummary) -> str:
        """Return a line with the counts and the estimated remaining time."""
        remaining_seconds = self.estimate_remaining_seconds(summary)
        counts = f"{summary.status_counts['review']:,} to review, {summary.status_counts['failed']:,} failed"
        estimate = f", {format_duration(remaining_seconds)} left" if remaining_seconds else ""
        return f"{summary.done_count:,} of {summary.total_count:,}, {counts}{estimate}"


class BarReporter(ProgressReporter):
    """Draws a progress bar on standard error."""

    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        columns = progress.SpinnerColumn(), progress.BarColumn(), progress.TextColumn("{task.description}")
        self._bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True)
        self._task = self._bar.add_task("Looking for assets", total=None)

    def __enter__(self) -> None:
        self._bar.start()

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def report_start(self, summary: RunSummary) -> None:
        self._bar.update(self._task, description="Starting", total=summary.total_count, completed=summary.done_count)

    def report_asset(self, summary: RunSummary, record: ReportRecord) -> None:
        self._bar.update(self._task, description=self.format_status(summary), completed=summary.done_count)


class LogReporter(ProgressReporter):
    """Prints a line on standard error every `LOG_INTERVAL_SECONDS`."""

    _last_log_time = 0.0

    def report_start(self, summary: RunSummary) -> None:
        self._last_log_time = time.monotonic()

    def report_asset(self, summary: RunSummary, record: ReportRecord) -> None:
        status = self.format_status(summary)
        if time.monotonic() - self._last_log_time >= LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            print(status, file=sys.stderr)


class JsonLinesReporter(ProgressReporter):
    """Prints one JSON event per line on standard output."""

    def __init__(self) -> None:
        super().__init__()
        self._stream = sys.stdout  # saved because a cluster run redirects sys.stdout

    def report_start(self, summary: RunSummary) -> None:
        self._emit_event("start", total=summary.total_count, done=summary.done_count)

    def report_asset(self, summary: RunSummary, record: ReportRecord) -> None:
        self._emit_event(
            "asset",
            done=summary.done_count,
            total=summary.total_count,
            seconds_left=self.estimate_remaining_seconds(summary),
            input=record.input,
            status=record.status,
            error=record.error,
        )

    def report_end(self, summary: RunSummary) -> None:
        self._emit_event(
            "end",
            total=summary.total_count,
            ok=summary.status_counts["ok"],
            review=summary.status_counts["review"],
            failed=summary.status_counts["failed"],
            skipped=summary.skipped_count,
            left_out=len(summary.omitted_files),
            copy_conflicts=len(summary.copy_conflicts),
            seconds=summary.elapsed_seconds,
            report=str(summary.job.output_directory / REPORT_FILE_NAME),
            text=summary.format_text(),
        )

    def _emit_event(self, event: str, **fields: object) -> None:
        print(json.dumps({"version": EVENT_VERSION, "event": event, **fields}), file=self._stream, flush=True)


def create_progress_reporter(style: ProgressStyle) -> ProgressReporter:
    """Return the reporter for `--progress`. `auto` draws a bar if standard error is a terminal."""
    if style == "auto":
        return BarReporter() if sys.stderr.isatty() else LogReporter()
    return JsonLinesReporter() if style == "json" else ProgressReporter()
