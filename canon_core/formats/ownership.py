"""Record which files Canon wrote and from which source, and decide whether an existing file may be replaced."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from canon_core.common.filesystem import replace_file
from canon_core.errors import AssetError
from canon_core.formats.fingerprints import FileFingerprint, compute_digest, fingerprint_file

STATE_DIRECTORY = ".canon"
RECORDS_DIRECTORY = Path(STATE_DIRECTORY, "outputs")
SHARED_MARKER = Path(STATE_DIRECTORY, "shared")  # the output directory contained files before Canon first used it
RECORD_VERSION = 1


class OutputConflictError(AssetError):
    """An output path is occupied by a file that Canon may not replace."""


@dataclass(frozen=True)
class WritePolicy:
    """Which existing files a command may replace. With `overwrite`, any but its inputs."""

    overwrite: bool = False
    input_paths: tuple[Path, ...] = ()
    """Resolved input files and directories."""

    @classmethod
    def for_directory(
        cls, output_directory: Path, input_paths: Iterable[Path | None], overwrite: bool
    ) -> "WritePolicy":
        """Create a policy with only the inputs that overlap `output_directory`, because every task carries it."""
        directory = output_directory.resolve()
        resolved = dict.fromkeys(path.resolve() for path in input_paths if path is not None)
        overlapping = (path for path in resolved if path.is_relative_to(directory) or directory.is_relative_to(path))
        return cls(overwrite, tuple(overlapping))


DEFAULT_POLICY = WritePolicy()


@dataclass(frozen=True)
class OutputSource:
    """What an output is derived from."""

    identifier: str
    """The absolute path of the source file, or a label if there is no single source file."""
    fingerprint: FileFingerprint = FileFingerprint()  # noqa: RUF009 - a NamedTuple is immutable

    @classmethod
    def from_file(cls, path: Path) -> "OutputSource":
        """Identify the source file `path` by its location and its current content."""
        return cls(str(path.parent.resolve() / path.name), fingerprint_file(path))

    def is_same_source(self, recorded: "OutputSource") -> bool:
        """Return whether `recorded` has the same path, or is this file before it was moved."""
        if recorded.identifier == self.identifier:
            return True
        has_same_content = bool(self.fingerprint.digest) and self.fingerprint.digest == recorded.fingerprint.digest
        return has_same_content and not os.path.lexists(recorded.identifier)


@dataclass(frozen=True)
class Claim:
    """A record that Canon wrote the content with `digest` for `source`."""

    source: OutputSource
    digest: str

    @property
    def is_copy(self) -> bool:
        """Whether the output is identical to its source."""
        return self.digest == self.source.fingerprint.digest


@dataclass(frozen=True)
class _OwnershipRecord:
    claims: tuple[Claim, ...]
    version: int = RECORD_VERSION


class OwnershipStore:
    """The claims on a directory's files. Each file has its own record, so that workers need no shared database."""

    def __init__(self, output_directory: Path, records_directory: Path | None = None) -> None:
        """With `records_directory`, the records are stored there and keyed by absolute path."""
        self.output_directory = output_directory.resolve()
        self.records_directory = records_directory or self.output_directory / RECORDS_DIRECTORY
        self._key_prefix = f"{self.output_directory}/" if records_directory else ""

    def read_claims(self, name: str) -> tuple[Claim, ...]:
        """Return the claims on `name`. A missing or corrupt record has none, which protects the file."""
        try:
            return msgspec.convert(json.loads(self._get_record_path(name).read_bytes()), _OwnershipRecord).claims
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            return ()

    def write_claims(self, name: str, claims: Iterable[Claim]) -> None:
        """Replace the record of `name` atomically."""
        path = self._get_record_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".tmp")
        record = msgspec.to_builtins(_OwnershipRecord(tuple(dict.fromkeys(claims))))
        temporary_path.write_text(json.dumps(record), encoding="ascii")  # json accepts paths that are not Unicode
        replace_file(temporary_path, path)

    def find_valid_claims(self, name: str) -> list[Claim]:
        """Return the claims on the current content of `name`. A foreign or modified file has none."""
        path = self.output_directory / name
        if not (claims := self.read_claims(name)) or path.is_symlink():
            return []
        current_digest = fingerprint_file(path).digest
        return [claim for claim in claims if claim.digest == current_digest]

    def check_replaceable(self, name: str, claim: Claim, policy: WritePolicy) -> None:
        """Raise OutputConflictError unless the content of `claim` may be written to `name`."""
        path = self.output_directory / name
        if not os.path.lexists(path):
            if blocker := next((parent for parent in path.parents if parent.is_file()), None):
                raise OutputConflictError(f"{path} cannot be written, because {blocker} is not a directory")
            return
        if not (path.is_file() or path.is_symlink()):
            raise OutputConflictError(f"{path} exists and is not a regular file")
        was_written = bool(self.read_claims(name))
        resolved = path.parent.resolve() / path.name
        if resolved in policy.input_paths or not (was_written or set(policy.input_paths).isdisjoint(resolved.parents)):
            raise OutputConflictError(f"{path} is an input, which is never replaced: choose another --out")
        if policy.overwrite:
            return
        if not (valid_claims := self.find_valid_claims(name)):
            cause = "was modified after Canon wrote it" if was_written else "exists and was not written by Canon"
        elif other := _find_other_source(valid_claims, claim):
            cause = f"was written for another source, {other.identifier}"
        else:
            return
        raise OutputConflictError(f"{path} {cause}: move it, choose another --out, or pass --overwrite")

    def add_claim(self, name: str, claim: Claim) -> None:
        """Record `claim` before `name` is replaced. Valid claims are retained, in case the process is killed."""
        retained = (
            other
            for other in self.find_valid_claims(name)
            if other.digest != claim.digest or not claim.source.is_same_source(other.source)
        )
        self.write_claims(name, [*retained, claim])

    def _get_record_path(self, name: str) -> Path:
        key = compute_digest(self._key_prefix + name)
        return self.records_directory / key[0] / key


def _find_other_source(valid_claims: list[Claim], claim: Claim) -> OutputSource | None:
    """Return another source that still needs the current content, unless it has itself changed to the new one."""
    others = (other.source for other in valid_claims if not claim.source.is_same_source(other.source))
    return next((source for source in others if fingerprint_file(source.identifier).digest != claim.digest), None)
