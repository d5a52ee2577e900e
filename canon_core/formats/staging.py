"""Write to an output directory: all files or none, only inside the directory, and subject to ownership checks."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from canon_core.common.filesystem import open_staging_directory, replace_file
from canon_core.errors import AssetError, CanonError, UsageError
from canon_core.formats.fingerprints import fingerprint_file, has_same_metadata
from canon_core.formats.ownership import (
    DEFAULT_POLICY,
    SHARED_MARKER,
    STATE_DIRECTORY,
    Claim,
    OutputSource,
    OwnershipStore,
    WritePolicy,
)

STAGING_DIRECTORY = Path(STATE_DIRECTORY, "staging")  # a rename is atomic only within one file system
LOCK_POLL_SECONDS = 0.002  # a commit holds its lock for a few renames
LOCK_TIMEOUT_SECONDS = 2.0  # long enough for the gallery to finish one change
DISK_FULL_ADVICE = "Nothing is damaged. Free some space and run the same command again to resume."


class DiskFullError(CanonError):
    """The disk is full, so no further asset can be written."""


class StagingArea:
    """Files that are written to a temporary directory, and then moved into the output directory together."""

    def __init__(self, store: OwnershipStore, temporary_directory: Path, policy: WritePolicy) -> None:
        self._store, self._policy = store, policy
        self._output_directory = store.output_directory
        self._temporary_directory = temporary_directory
        self._staged_paths: dict[str, Path] = {}
        self._sources: dict[str, OutputSource] = {}
        self._source_paths: list[Path] = []

    @property
    def names(self) -> list[str]:
        """The staged files, relative to the output directory."""
        return list(self._staged_paths)

    def stage_file(self, name: str, source: Path | OutputSource) -> Path:
        """Return the temporary path at which to write the output `name`, which is derived from `source`."""
        self._add_source(name, source)
        new_path = self._temporary_directory / f"{len(self._staged_paths)}{Path(name).suffix}"
        return self._staged_paths.setdefault(name, new_path)

    def get_staged_path(self, name: str) -> Path:
        """Return the temporary path that `stage_file` gave for `name`."""
        return self._staged_paths[name]

    def copy_file(self, source: Path, name: str) -> bool:
        """Stage a copy of `source` with its times, unless `name` has that content. Return whether it was staged."""
        target = self._output_directory / name
        if target.is_file():
            if self._is_current_copy(source, name):
                self._source_paths.append(source.resolve())
                return False
            if fingerprint_file(source).digest == fingerprint_file(target).digest != "":
                self._add_source(name, source)
                return False
        staged_path = shutil.copyfile(source, self.stage_file(name, source))
        status = source.stat()
        os.utime(staged_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        return True

    def commit_files(self) -> None:
        """Move the staged files into place. If any may not be replaced, raise `OutputConflictError` and move none."""
        staged_digests = {name: fingerprint_file(path).digest for name, path in self._staged_paths.items()}
        claims = {
            name: Claim(source, staged_digests.get(name, source.fingerprint.digest))
            for name, source in self._sources.items()
        }
        if not claims:
            return
        policy = replace(self._policy, input_paths=(*self._policy.input_paths, *self._source_paths))
        self._find_changed_names(claims, policy)  # fills the digest cache, so that no file is hashed under the lock
        with FileLock(self._store.records_directory / "lock").acquire(poll_interval=LOCK_POLL_SECONDS):
            changed_names = self._find_changed_names(claims, policy)
            for name, claim in claims.items():
                # A foreign file with identical content stays foreign.
                if name in changed_names or self._store.find_valid_claims(name):
                    self._store.add_claim(name, claim)
            for name in changed_names:
                (self._output_directory / name).parent.mkdir(parents=True, exist_ok=True)
            for name, staged_path in self._staged_paths.items():
                if name in changed_names:
                    replace_file(staged_path, self._output_directory / name)

    def _add_source(self, name: str, source: Path | OutputSource) -> None:
        if not (self._output_directory / name).parent.resolve().is_relative_to(self._output_directory):
            raise AssetError(f"{name} would be written outside the output directory")
        if isinstance(source, Path):
            self._source_paths.append(source.resolve())
            source = OutputSource.from_file(source)
        self._sources[name] = source

    def _is_current_copy(self, source: Path, name: str) -> bool:
        """Decide from metadata alone, so that a resumed run does not read every copied file."""
        return _get_size_and_mtime(self._output_directory / name) == _get_size_and_mtime(source) and any(
            claim.is_copy
            and claim.source.identifier == str(source)
            and has_same_metadata(source, claim.source.fingerprint)
            for claim in self._store.read_claims(name)[-1:]
        )

    def _find_changed_names(self, claims: dict[str, Claim], policy: WritePolicy) -> set[str]:
        directory = self._output_directory
        names = [
            name for name in self._staged_paths if fingerprint_file(directory / name).digest != claims[name].digest
        ]
        for name in names:
            self._store.check_replaceable(name, claims[name], policy)
        return set(names)


@contextmanager
def open_staging_area(output_directory: Path, policy: WritePolicy = DEFAULT_POLICY) -> Iterator[StagingArea]:
    """Yield a staging area, and commit it if the block succeeds. Otherwise `output_directory` is unchanged."""
    (output_directory / STAGING_DIRECTORY).mkdir(parents=True, exist_ok=True)
    with open_staging_directory(output_directory / STAGING_DIRECTORY) as temporary_directory:
        staging_area = StagingArea(OwnershipStore(output_directory), temporary_directory, policy)
        yield staging_area
        staging_area.commit_files()


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Exclude other commands from `output_directory`. The operating system releases the lock of a killed process."""
    state_directory = output_directory / STATE_DIRECTORY
    lock = FileLock(state_directory / "lock", timeout=LOCK_TIMEOUT_SECONDS)
    try:
        with translate_disk_full_errors():
            is_shared = output_directory.is_dir() and not state_directory.exists() and any(output_directory.iterdir())
            lock.acquire()
    except Timeout:
        raise UsageError(f"another run is using {output_directory}") from None
    except OSError as error:
        raise UsageError(f"cannot write to {output_directory}: {error.strerror}") from None
    try:
        if is_shared:
            with translate_disk_full_errors():
                (output_directory / SHARED_MARKER).touch()
        yield
    finally:
        lock.release()


def is_reserved_name(name: str) -> bool:
    """Return whether the relative path `name` belongs to Canon's own state or report."""
    return name.partition("/")[0].lower() in (STATE_DIRECTORY, "report.jsonl")


def is_disk_full(error: OSError) -> bool:
    """Return whether `error` reports a full disk or an exceeded quota."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def translate_disk_full_errors() -> Iterator[None]:
    """Convert the file system's and SQLite's errors for a full disk to `DiskFullError`, which ends the run."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        location = f": {error.filename}" if error.filename else ""
        raise DiskFullError(f"the disk is full ({error.strerror}{location}). {DISK_FULL_ADVICE}") from None
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
            raise
        raise DiskFullError(f"the disk is full. {DISK_FULL_ADVICE}") from None


def check_free_space(target: Path, size_bytes: int) -> None:
    """Raise `ENOSPC` if a full disk explains why a library failed, without an error number, to write `target`."""
    if shutil.disk_usage(target.parent).free < 2 * size_bytes:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))


def _get_size_and_mtime(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
