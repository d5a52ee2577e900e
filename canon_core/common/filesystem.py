"""File operations whose standard library versions behave differently on Windows."""

import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# On Windows, a file cannot be replaced while a reader, a virus scanner or the search indexer has it open.
REPLACE_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.1, 0.3, 0.5, 1.0) if sys.platform == "win32" else ()


@contextmanager
def open_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield a temporary directory in `parent`, for files that are then moved to their final path.

    It inherits the access rights of `parent`. On Windows, files from a `TemporaryDirectory` keep an owner-only ACL.
    """
    directory = parent / f".canon-{uuid.uuid4().hex[:12]}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def replace_file(source: Path, target: Path) -> None:
    """Move `source` onto `target` atomically. On Windows, retry for two seconds while either is open elsewhere."""
    for delay_seconds in REPLACE_RETRY_DELAYS_SECONDS:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(delay_seconds)
    source.replace(target)
