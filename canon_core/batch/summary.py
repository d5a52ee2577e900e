"""Accumulates the counts of a run and formats its summary."""

import shlex
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from canon_core.batch.database import to_display_name
from canon_core.batch.tasks import BatchJob
from canon_core.formats.sidecar_files import is_skipped_link_note
from canon_core.pipeline.report import REPORT_FILE_NAME, ReportRecord, ReportStatus

MAX_LISTED_COUNT = 10  # of errors, and of file suffixes; the report has every error


@dataclass
class RunSummary:
    """The counts and errors of a run so far."""

    job: BatchJob
    total_count: int
    skipped_count: int
    """Assets with a valid result from an earlier run."""
    status_counts: Counter[ReportStatus]
    errors: list[str] = field(default_factory=list)
    uncategorized_count: int = 0
    omitted_files: list[str] = field(default_factory=list)
    copied_count: int = 0
    elapsed_seconds: float = 0.0
    copy_conflicts: list[str] = field(default_factory=list)
    """One message for each file that `--copy-rest` did not copy, because its output path is occupied."""
    sidecar_notes: list[str] = field(default_factory=list)
    """One message for each linked file that an output lacks."""

    @property
    def exit_status(self) -> int:
        """1 if an asset failed or a file could not be copied, else 0."""
        return 1 if self.status_counts["failed"] or self.copy_conflicts else 0

    @property
    def done_count(self) -> int:
        """The number of assets with a result, including skipped ones."""
        return self.status_counts.total()

    def add_record(self, record: ReportRecord) -> None:
        """Count one result."""
        self.status_counts[record.status] += 1
        self.sidecar_notes += [f"{record.input}: {note}" for note in record.notes if is_skipped_link_note(note)]
        if record.error and len(self.errors) < MAX_LISTED_COUNT:
            self.errors.append(record.error)

    def format_text(self) -> str:
        """Return the summary for the terminal."""
        job, counts = self.job, self.status_counts
        totals = f"{counts['ok']:,} ok, {counts['review']:,} to review, {counts['failed']:,} failed"
        lines = [f"{_format_count(self.total_count, 'asset')} in {format_duration(self.elapsed_seconds)}: {totals}."]
        if self.skipped_count == self.total_count:
            lines.append("Nothing to do.")
        elif self.skipped_count:
            lines.append(f"{self.skipped_count:,} finished earlier.")
        lines += [f"  failed: {error}" for error in self.errors]
        if counts["failed"] > len(self.errors):
            lines.append(f"  and {counts['failed'] - len(self.errors):,} more, in the report")
        lines += [f"  incomplete: {note}" for note in self.sidecar_notes[:MAX_LISTED_COUNT]]
        if len(self.sidecar_notes) > MAX_LISTED_COUNT:
            lines.append(f"  and {len(self.sidecar_notes) - MAX_LISTED_COUNT:,} more, in the report")
        if self.uncategorized_count:
            assets = _format_count(self.uncategorized_count, "asset")
            lines.append(f"No reference for {assets}: no parent directory or predicted category is named after one.")
        if self.copied_count:
            lines.append(f"Copied {_format_count(self.copied_count, 'other file')} unchanged.")
        lines += [f"  not copied: {conflict}" for conflict in self.copy_conflicts]
        if self.omitted_files:
            advice = "" if job.copy_rest else " --copy-rest copies them."
            files = _format_count(len(self.omitted_files), "file")
            lines.append(f"Left out {files} ({_format_suffix_counts(self.omitted_files)}).{advice}")
        return "\n".join(map(_escape_control_characters, lines + self.format_closing_lines()))

    def format_closing_lines(self) -> list[str]:
        """Return where the results are, and the next step."""
        job = self.job
        lines = ["Dry run: no assets were written."] if job.dry_run else []
        lines.append(f"Report: {job.output_directory / REPORT_FILE_NAME}")
        if self.status_counts["review"]:
            blender = ["--blender", str(job.setup.blender)] if job.setup.blender else []
            lines.append(f"Review: {shlex.join(['canon', 'review', str(job.output_directory), *blender])}")
        return lines


def format_duration(seconds: float) -> str:
    """Return a duration such as `4.2 s` or `1 h 5 min`."""
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_suffix_counts(names: list[str]) -> str:
    suffixes = Counter(PurePosixPath(name).suffix.lower() or "without a suffix" for name in names)
    listed = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common(MAX_LISTED_COUNT)]
    return ", ".join(listed + ["..."] * (len(suffixes) > MAX_LISTED_COUNT))


def _escape_control_characters(line: str) -> str:
    """Escape control characters, which a file name can contain and a terminal would interpret."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in to_display_name(line))
