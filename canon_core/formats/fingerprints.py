"""Detect whether a file has changed: from its metadata if that is the same, and otherwise from its content."""

import functools
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

DIGEST_LENGTH = 32  # hexadecimal digits: 128 bits


class FileFingerprint(NamedTuple):
    """The state of a file. The defaults describe a missing file, so that its creation counts as a change."""

    size: int = -1
    mtime_ns: int = 0
    ctime_ns: int = 0
    """The inode change time, which detects a replacement that keeps the size and the modification time."""
    digest: str = ""


def fingerprint_file(path: Path | str) -> FileFingerprint:
    """Return the current fingerprint of `path`. An unreadable file counts as missing."""
    try:
        return _hash_file(os.fspath(path), _read_metadata(path))
    except OSError:
        return FileFingerprint()


def refresh_fingerprints(
    directory: Path, fingerprints: dict[str, FileFingerprint]
) -> dict[str, FileFingerprint] | None:
    """Return the current fingerprints of the named files in `directory`, or None if any content has changed.

    A file is read only if its size is the same and its times are not.
    """
    refreshed = {}
    for name, recorded in fingerprints.items():
        path = f"{directory}{os.sep}{name}"
        metadata = _read_metadata(path)
        if metadata[0] != recorded.size:
            return None
        refreshed[name] = recorded if metadata == recorded[:3] else fingerprint_file(path)
        if refreshed[name].digest != recorded.digest:
            return None
    return refreshed


def has_same_metadata(path: Path, recorded: FileFingerprint) -> bool:
    """Return whether the size and times of `path` equal those of `recorded`, without reading the file."""
    return _read_metadata(path) == recorded[:3]


def get_file_size(path: Path) -> int:
    """Return the size of `path` in bytes, or 0 if it is missing."""
    return max(0, _read_metadata(path)[0])


def compute_digest(*texts: str) -> str:
    """Return a hexadecimal digest of the sequence `texts`."""
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:DIGEST_LENGTH]


def _read_metadata(path: Path | str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116 - a resumed run calls this for every file, and a Path costs more than stat
    except OSError:
        return FileFingerprint()[:3]
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@functools.lru_cache(maxsize=1024)  # thousands of assets may share one large texture
def _hash_file(path: str, metadata: tuple[int, int, int]) -> FileFingerprint:
    if not Path(path).is_file():
        return FileFingerprint(*metadata)
    with Path(path).open("rb") as file:
        return FileFingerprint(*metadata, hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH])
