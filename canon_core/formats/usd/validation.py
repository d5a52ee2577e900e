"""Validates USDZ archives and crate (binary USD) headers before USD allocates the sizes that they declare."""

import io
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from canon_core.errors import AssetError
from canon_core.formats import limits

CRATE_MAGIC = b"PXR-USDC"
_SECTION_STRUCT = struct.Struct("<16sQQ")  # name, byte offset, byte count
# The number of 8-byte counts at the start of each section, from crate version 0.4 on.
_COUNT_FIELDS_BY_SECTION = {b"TOKENS": 3, b"FIELDS": 2, b"FIELDSETS": 2, b"PATHS": 3, b"SPECS": 2}
_MAX_SECTION_COUNT = 64  # USD writes six
_MAX_ENTRIES_PER_BYTE = 1024  # an entry takes at least two bits, and LZ4 compresses by at most 255


def check_container(path: Path) -> None:
    """Raise `AssetError` if the table of contents of a crate file, or of a package's root layer, is invalid."""
    if path.suffix.lower() != ".usdz":
        with path.open("rb") as file:
            _check_crate(file)
        return
    with open_package(path) as package, package.open(package.infolist()[0]) as file:
        _check_crate(file)


@contextmanager
def open_package(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a USDZ archive, after checking its uncompressed size."""
    try:
        with zipfile.ZipFile(path) as package:
            limits.BYTE_LIMIT.check_count(sum(member.file_size for member in package.infolist()))
            yield package
    except (zipfile.BadZipFile, RuntimeError) as error:  # RuntimeError: encryption, or an unknown compression
        raise AssetError(f"the file is truncated, or not a USDZ archive: {error}") from None


def _check_crate(file: IO[bytes]) -> None:
    header, file_size = file.read(24), file.seek(0, io.SEEK_END)
    if not header.startswith(CRATE_MAGIC):
        return

    def read_uint64(offset: int) -> int:
        file.seek(min(offset, file_size))
        return int.from_bytes(file.read(8).ljust(8, b"\xff"), "little")

    def is_valid_section(name: bytes, offset: int, length: int) -> bool:
        field_count = _COUNT_FIELDS_BY_SECTION.get(name.rstrip(b"\0"), 1) if header[8:10] >= b"\0\4" else 1
        entry_counts = (read_uint64(offset + 8 * index) for index in range(field_count))
        return offset + length <= file_size and max(entry_counts) <= _MAX_ENTRIES_PER_BYTE * length

    section_count = read_uint64(read_uint64(16))
    table = file.read(_SECTION_STRUCT.size * min(section_count, _MAX_SECTION_COUNT))
    is_complete = len(table) == section_count * _SECTION_STRUCT.size
    if not (is_complete and all(is_valid_section(*section) for section in _SECTION_STRUCT.iter_unpack(table))):
        raise AssetError(f"the file is truncated or damaged: its table of contents exceeds its {file_size:,} bytes")
