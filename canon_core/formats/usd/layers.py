"""Opens a single USD layer, with a normalized text encoding and a limit on the memory that it may allocate."""

import contextlib
import os
import sys
import threading
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import psutil
from pxr import Sdf, Tf, UsdUtils

from canon_core.errors import AssetError
from canon_core.formats.usd import text
from canon_core.formats.usd.validation import check_container

_BASE_MEMORY_BYTES = 2**29 + 2**24 * (os.cpu_count() or 1)  # includes a stack for each of USD's threads
_MEMORY_PER_FILE_BYTE = 128  # the tables of a crate file are compressed
_memory_limit_lock = threading.Lock()  # the limit applies to the whole process


@contextlib.contextmanager
def translate_usd_errors() -> Iterator[None]:
    """Convert exceptions of the USD library to `AssetError`, and keep its warnings off the terminal."""
    warning_collector = UsdUtils.CoalescingDiagnosticDelegate()  # receives them for as long as it exists
    try:
        yield
    except Tf.ErrorException as error:
        try:
            cause = error.args[0].commentary.strip().splitlines()[0] if error.args else "no reason given"
        except UnicodeDecodeError:  # the message quotes the invalid bytes
            cause = "the text is not UTF-8"
        if "bad_alloc" in cause:
            raise AssetError("the file is damaged: opening it exceeds the memory limit for its size") from None
        raise AssetError(f"the file is truncated, or not a valid USD file: {cause}") from None
    finally:
        del warning_collector


def open_layer(path: Path) -> Sdf.Layer:
    """Open a layer from disk, discarding any earlier edit in USD's layer cache.

    If its text encoding had to be normalized, the layer is `dirty`.
    """
    check_container(path)
    identifier = str(path.absolute())
    layer = Sdf.Layer.Find(identifier)
    if normalized_text := _read_normalized_text(path):
        layer = layer or Sdf.Layer.New(Sdf.FileFormat.FindById("usda"), identifier)
        layer.ImportFromString(normalized_text.decode())
        return layer
    with _limit_memory(_BASE_MEMORY_BYTES + _MEMORY_PER_FILE_BYTE * path.stat().st_size):
        if layer:
            layer.Reload(force=True)
        layer = layer or Sdf.Layer.FindOrOpen(identifier)
    if not layer:
        raise AssetError("the file is not a valid USD file")
    return layer


def _read_normalized_text(path: Path) -> bytes | None:
    """Return the normalized content of a text layer, or None if USD can read the file directly."""
    with path.open("rb") as file:
        if not file.peek(8).removeprefix(BOM_UTF8).startswith(b"#usda"):
            return None
        original = file.read()
    normalized = text.normalize_encoding(original)
    return None if normalized == original else normalized


@contextlib.contextmanager
def _limit_memory(additional_bytes: int) -> Iterator[None]:
    """Bound new allocations, on Linux only. USD allocates and fills whatever size a damaged field declares."""
    if sys.platform != "linux":
        yield
        return
    process = psutil.Process()
    with _memory_limit_lock:
        soft, hard = process.rlimit(psutil.RLIMIT_DATA)
        limit = process.memory_info().data + additional_bytes
        process.rlimit(psutil.RLIMIT_DATA, (limit if soft == psutil.RLIM_INFINITY else min(limit, soft), hard))
        try:
            yield
        finally:
            process.rlimit(psutil.RLIMIT_DATA, (soft, hard))
