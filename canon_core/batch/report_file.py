"""Reads `report.jsonl`, and writes it under the same ownership rule as every other output."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from canon_core.batch.serialization import decode_json
from canon_core.errors import UsageError
from canon_core.formats.fingerprints import fingerprint_file
from canon_core.formats.ownership import (
    DEFAULT_POLICY,
    STATE_DIRECTORY,
    Claim,
    OutputConflictError,
    OutputSource,
    OwnershipStore,
    WritePolicy,
)
from canon_core.formats.staging import open_staging_area
from canon_core.pipeline.report import REPORT_FILE_NAME, REPORT_VERSION, ReportRecord

REPORT_SOURCE = OutputSource("the report")  # all inputs of an output directory share one report
_PARSE_ERRORS = (ValueError, TypeError, RecursionError, msgspec.ValidationError)


class ReportFile:
    """The report of an output directory. A conflict raises UsageError, because it affects the whole command."""

    def __init__(self, output_directory: Path, policy: WritePolicy = DEFAULT_POLICY) -> None:
        self.path = output_directory / REPORT_FILE_NAME
        self._policy = policy
        self._store = OwnershipStore(output_directory)
        self._append_marker = output_directory / STATE_DIRECTORY / "report-appended"

    def is_owned(self) -> bool:
        """Return whether Canon wrote the report and it is unmodified."""
        return bool(self._store.find_valid_claims(REPORT_FILE_NAME))

    def is_unrecorded_report(self) -> bool:
        """Return whether the file starts like a report but has no ownership record, as after `.canon` is deleted."""
        if self._policy.overwrite or self._store.read_claims(REPORT_FILE_NAME) or not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            try:
                decode_json(file.readline(), ReportRecord)
            except _PARSE_ERRORS:
                return False
        return True

    def check_replaceable(self) -> None:
        """Raise UsageError if the existing file may not be replaced."""
        with _convert_conflict():
            self._store.check_replaceable(REPORT_FILE_NAME, Claim(REPORT_SOURCE, digest="unknown"), self._policy)

    def write_lines(self, lines: Iterable[bytes]) -> None:
        """Replace the report atomically with newline-terminated `lines`."""
        with (
            _convert_conflict(),
            open_staging_area(self.path.parent, self._policy) as files,
            files.stage_file(REPORT_FILE_NAME, REPORT_SOURCE).open("wb", buffering=1 << 20) as file,
        ):
            file.writelines(lines)
        self._append_marker.unlink(missing_ok=True)

    def append_lines(self, lines: Iterable[str]) -> None:
        """Append `lines` during a run. A full disk leaves no partial line."""
        self._append_marker.touch()
        size_bytes = self.path.stat().st_size if self.path.exists() else 0
        try:
            with self.path.open("a", encoding="ascii", newline="\n") as file:
                file.writelines(f"{line}\n" for line in lines)
        except OSError:
            os.truncate(self.path, size_bytes)
            raise

    def claim_appended_lines(self, read_stored_lines: Callable[[], Iterable[bytes]]) -> None:
        """Update the ownership record after `append_lines`, by this run or by one that was killed."""
        if self._append_marker.exists():
            self.claim_if_generated(read_stored_lines())
            self._append_marker.unlink()

    def claim_if_generated(self, stored_lines: Iterable[bytes]) -> None:
        """Record ownership if every line of the file is in `stored_lines`. A kill may have truncated the last one."""
        if not self.path.is_file():
            return
        with self.path.open("rb") as file:
            unmatched_hashes, truncated_line = set(), b""
            for line in file:
                if line.endswith(b"\n"):
                    unmatched_hashes.add(hash(line))
                else:
                    truncated_line = line
        for line in stored_lines:
            unmatched_hashes.discard(hash(line))
            if line.startswith(truncated_line):
                truncated_line = b""
        if not unmatched_hashes and not truncated_line:
            self._store.write_claims(REPORT_FILE_NAME, [Claim(REPORT_SOURCE, fingerprint_file(self.path).digest)])


def read_report(path: Path) -> list[ReportRecord]:
    """Return the last record of each asset. The report of an interrupted run can have several."""
    records = {}
    for line_number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = decode_json(line, ReportRecord)
        except _PARSE_ERRORS as error:
            raise UsageError(f"line {line_number} of {path} is not a line of a report: {error}") from None
        if record.version > REPORT_VERSION:
            raise UsageError(f"{path} needs a newer Canon: version {record.version} exceeds {REPORT_VERSION}")
        records[record.input] = record
    return list(records.values())


@contextmanager
def _convert_conflict() -> Iterator[None]:
    try:
        yield
    except OutputConflictError as error:
        raise UsageError(str(error)) from None
