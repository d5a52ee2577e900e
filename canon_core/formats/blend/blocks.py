"""Reads the version and the external file paths of a .blend file, without Blender."""

import gzip
import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import zstandard

from canon_core.errors import AssetError
from canon_core.formats import limits

LIBRARY_CODE = b"LI"
# Libraries, images, sounds, fonts, movie clips, caches and volumes.
_PATH_BLOCK_CODES = (LIBRARY_CODE, b"IM", b"SO", b"VF", b"MC", b"CF", b"VO")
_SEQUENCE_SOURCE = 2  # the `source` field of an image sequence
_HEADER_PATTERN = re.compile(rb"BLENDER(?:([_-])([vV])(\d{3})|17-01v(\d{4}))")  # the second form is from Blender 5.0 on
_MAX_BLOCK_BYTES = 2**24  # of a block that is parsed; the largest, the struct table, has about 130,000
_TRUNCATED_MESSAGE = "the file is truncated: the ENDB block is missing"


@dataclass(frozen=True)
class ExternalFile:
    """A path as the .blend file stores it, with the code of the data block that refers to it."""

    block_code: bytes
    path: bytes
    is_sequence: bool


@dataclass(frozen=True)
class BlendMetadata:
    """The (major, minor) version of Blender that saved a file, and the files that it uses and has not packed."""

    version: tuple[int, int]
    is_compressed: bool
    external_files: tuple[ExternalFile, ...]


def read_metadata(path: Path) -> BlendMetadata:
    """Parse a plain, Zstandard or gzip .blend file. Raise `AssetError` if it is incomplete."""
    with _open_decompressed(path) as (file, is_compressed):
        header = file.read(12)
        match = _HEADER_PATTERN.fullmatch(header + file.read(5) if header.startswith(b"BLENDER17") else header)
        if not match:
            raise AssetError("the file is not a .blend file: the BLENDER header is missing")
        byte_order, pointer_size = ">" if match[2] == b"V" else "<", 4 if match[1] == b"_" else 8
        blocks = list(_iter_blocks(file, byte_order, pointer_size, has_large_headers=bool(match[4])))
    structs = _StructTable(next((data for code, _, data in blocks if code == b"DNA1"), b""), byte_order, pointer_size)
    external_files = (
        _parse_external_file(code, structs.split_fields(struct_index, data), byte_order)
        for code, struct_index, data in blocks
        if code in _PATH_BLOCK_CODES
    )
    return BlendMetadata(divmod(int(match[3] or match[4]), 100), is_compressed, tuple(filter(None, external_files)))


@contextmanager
def _open_decompressed(path: Path) -> Iterator[tuple[IO[bytes], bool]]:
    with path.open("rb") as file:
        magic = file.peek(4)
        try:
            if magic.startswith(b"\x28\xb5\x2f\xfd"):
                yield io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)), True
            else:
                is_gzip = magic.startswith(b"\x1f\x8b")  # before Blender 3.0
                yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if is_gzip else file, is_gzip
        except (zstandard.ZstdError, gzip.BadGzipFile, EOFError) as error:
            raise AssetError(f"the file is truncated or damaged: {error}") from None


def _iter_blocks(
    file: IO[bytes], byte_order: str, pointer_size: int, has_large_headers: bool
) -> Iterator[tuple[bytes, int, bytes]]:
    """Yield the code, struct index and data of the struct table and of each block that can hold a path."""
    header, total_bytes = struct.Struct("<4si8xq8x" if has_large_headers else f"{byte_order}4si{pointer_size}xi4x"), 0
    while not (raw_header := file.read(header.size)).startswith(b"ENDB"):
        if len(raw_header) < header.size:
            raise AssetError(_TRUNCATED_MESSAGE)
        code, *fields = header.unpack(raw_header)
        code, (struct_index, size) = code.rstrip(b"\0"), fields if has_large_headers else fields[::-1]
        if size < 0 or not code:
            raise AssetError(f"the file is damaged: a block has the code {code!r} and the size {size}")
        limits.BYTE_LIMIT.check_count(total_bytes := total_bytes + header.size + size)
        if code in (*_PATH_BLOCK_CODES, b"DNA1") and size < _MAX_BLOCK_BYTES:
            yield code, struct_index, file.read(size)
        elif file.seekable():
            file.seek(size, io.SEEK_CUR)
        elif not all(file.read(min(_MAX_BLOCK_BYTES, size - offset)) for offset in range(0, size, _MAX_BLOCK_BYTES)):
            raise AssetError(_TRUNCATED_MESSAGE)


class _StructTable:
    """The layouts of Blender's C structs, which each file stores in its DNA1 block."""

    def __init__(self, data: bytes, byte_order: str, pointer_size: int) -> None:
        self._data, self._byte_order, self._pointer_size, self._offset = data, byte_order, pointer_size, 4
        self._field_names = self._read_strings()
        self._type_sizes = self._read_numbers("H", len(self._read_strings()), is_section_start=True)
        (struct_count,) = self._read_numbers("I", 1, is_section_start=True)
        self._structs = [self._read_numbers("H", 2 * self._read_numbers("H", 2)[1]) for _ in range(struct_count)]

    def split_fields(self, struct_index: int, data: bytes) -> dict[bytes, bytes]:
        fields, offset, members = {}, 0, self._structs[struct_index]
        for type_index, name_index in zip(members[::2], members[1::2], strict=True):
            name = self._field_names[name_index]  # a C declarator, such as `*next` or `name[1024]`
            item_size = self._pointer_size if b"*" in name else self._type_sizes[type_index]
            size = item_size * math.prod(map(int, re.findall(rb"\[(\d+)", name)))
            fields[name.lstrip(b"*").partition(b"[")[0]], offset = data[offset : offset + size], offset + size
        return fields

    def _read_numbers(self, type_code: str, count: int, is_section_start: bool = False) -> tuple[int, ...]:
        self._offset += (-self._offset % 4 + 4) * is_section_start  # a section is aligned, and has a four-byte tag
        layout = struct.Struct(f"{self._byte_order}{count}{type_code}")
        self._offset += layout.size
        return layout.unpack_from(self._data, self._offset - layout.size)

    def _read_strings(self) -> list[bytes]:
        (count,) = self._read_numbers("I", 1, is_section_start=True)
        *strings, remainder = self._data[self._offset :].split(b"\0", count)
        self._offset = len(self._data) - len(remainder)
        return strings


def _parse_external_file(code: bytes, fields: dict[bytes, bytes], byte_order: str) -> ExternalFile | None:
    path = fields.get(b"name", fields.get(b"filepath", b"")).partition(b"\0")[0]
    is_packed = any(fields.get(b"packedfile", b"") + fields.get(b"packedfiles", b""))
    if not path or is_packed or path == b"<builtin>":
        return None
    is_sequence = code == b"IM" and fields.get(b"source") == struct.pack(f"{byte_order}h", _SEQUENCE_SOURCE)
    return ExternalFile(code, path, is_sequence)
