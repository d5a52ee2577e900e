"""Parses and encodes binary FBX 7."""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.fbx.records import ARRAY_DTYPES, FbxRecord

MAGIC = b"Kaydara FBX Binary  \x00\x1a\x00"
_HEADER_BYTES = len(MAGIC) + 4
_SCALAR_STRUCTS = {code: struct.Struct(f"<{layout}") for code, layout in zip("ZBCYIFDL", "bBBhifdq", strict=True)}
_ARRAY_HEADER = struct.Struct("<III")  # item count, compression flag, byte count
_FOOTER_ID_BYTES, _FOOTER_END_BYTES = 16, 140  # before and after the padding that aligns the footer


class BinaryReader:
    """A sequential parser: exhaust `read_records`, then call `read_footer`."""

    def __init__(self, data: bytes) -> None:
        (self.version,) = struct.unpack_from("<I", data, len(MAGIC))
        self._data, self._header, self._offset = memoryview(data), _get_record_header(self.version), _HEADER_BYTES

    def read_records(self, depth: int = 0, block_end: int | None = None) -> Iterator[FbxRecord]:
        """Yield the records up to a null record, or up to the byte offset `block_end`."""
        limits.DEPTH_LIMIT.check_count(depth)
        while self._offset != block_end:
            end, value_count, value_bytes, name_length = self._header.unpack(self._read_bytes(self._header.size))
            if not (end or name_length):
                return
            name, start = bytes(self._read_bytes(name_length)), self._offset
            end = end or start + value_bytes  # the FBX SDK can leave the end offset of a childless record at zero
            if not start + value_bytes <= end <= (block_end or len(self._data)) or value_count > value_bytes:
                raise self._make_size_error()
            pairs = [self._read_value() for _ in range(value_count)]
            if self._offset != start + value_bytes:
                raise self._make_size_error()
            children = list(self.read_records(depth + 1, end)) if self._offset < end else None
            if self._offset != end:
                raise self._make_size_error()
            type_codes, values = "".join(code for code, _ in pairs), [value for _, value in pairs]
            yield FbxRecord(name, type_codes, values, children, self._data[start : start + value_bytes])

    def read_footer(self) -> bytes:
        """Return the bytes after the last record."""
        return bytes(self._data[self._offset :])

    def _read_bytes(self, size: int) -> memoryview:
        if self._offset + size > len(self._data):
            raise self._make_size_error()
        self._offset += size
        return self._data[self._offset - size : self._offset]

    def _read_value(self) -> tuple[str, Any]:
        code = chr(self._read_bytes(1)[0])
        if code in "SR":
            content = self._read_bytes(int.from_bytes(self._read_bytes(4), "little"))
            return code, bytes(content) if code == "S" else content
        if code in _SCALAR_STRUCTS:
            return code, _SCALAR_STRUCTS[code].unpack(self._read_bytes(_SCALAR_STRUCTS[code].size))[0]
        if code not in ARRAY_DTYPES:
            raise AssetError(f"the file is damaged: unknown type code {code!r} at byte {self._offset - 1:,}")
        count, is_compressed, size = _ARRAY_HEADER.unpack(self._read_bytes(_ARRAY_HEADER.size))
        limits.BYTE_LIMIT.check_count(count * np.dtype(ARRAY_DTYPES[code]).itemsize)
        return code, partial(_decode_array, self._read_bytes(size), code, count, is_compressed)

    def _make_size_error(self) -> AssetError:
        return AssetError(f"the file is truncated or damaged: the record at byte {self._offset:,} has an invalid size")


def encode_records(records: list[FbxRecord], version: int, footer: bytes) -> list[bytes | memoryview]:
    """Return a complete file in chunks, reusing the original bytes of unmodified values."""
    header = _get_record_header(version)
    chunks: list[bytes | memoryview] = [MAGIC + struct.pack("<I", version)]

    def append_block(siblings: list[FbxRecord], offset: int) -> int:
        for record in siblings:
            values, index = record.raw_values, len(chunks)
            if values is None:
                values = b"".join(map(_encode_value, record.type_codes, record.values))
            chunks.extend((b"", values))
            offset += header.size + len(record.name) + len(values)
            offset = offset if record.children is None else append_block(record.children, offset)
            chunks[index] = header.pack(offset, len(record.type_codes), len(values), len(record.name)) + record.name
        chunks.append(bytes(header.size))
        return offset + header.size

    end = append_block(records, _HEADER_BYTES)
    if len(footer) >= _FOOTER_ID_BYTES + _FOOTER_END_BYTES:
        padding = 4 + 16 - (end + _FOOTER_ID_BYTES + 4) % 16
        footer = footer[:_FOOTER_ID_BYTES] + bytes(padding) + footer[-_FOOTER_END_BYTES:]
    return [*chunks, footer]


def _get_record_header(version: int) -> struct.Struct:
    """Return the layout of a record's end offset, value count, value byte count and name length."""
    return struct.Struct("<QQQB" if version >= 7500 else "<IIIB")


def _decode_array(data: memoryview, code: str, count: int, is_compressed: int) -> Array:
    dtype = np.dtype(ARRAY_DTYPES[code])
    content = zlib.decompressobj().decompress(data, count * dtype.itemsize + 1) if is_compressed else bytes(data)
    if len(content) != count * dtype.itemsize:
        raise AssetError(f"the file is damaged: an array does not have the {count:,} items that it declares")
    return np.frombuffer(content, dtype)


def _encode_value(code: str, value: Any) -> bytes:
    if code in "SR":
        return code.encode() + struct.pack("<I", len(value)) + value
    if code in _SCALAR_STRUCTS:
        return code.encode() + _SCALAR_STRUCTS[code].pack(value)
    items = np.asarray(value(), ARRAY_DTYPES[code])
    compressed = zlib.compress(items.tobytes(), 1)
    return code.encode() + _ARRAY_HEADER.pack(len(items), 1, len(compressed)) + compressed
