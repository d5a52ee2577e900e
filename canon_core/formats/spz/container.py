"""Read and write the byte streams of an SPZ file: one gzip stream in versions 2 and 3, and Zstandard streams in 4."""

import gzip
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import zstandard

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits

MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")  # magic, version, splat count, degree, fractional bits, flags, stream count
_FRACTIONAL_BITS_OFFSET = 13
_VERSION_4_HEADER_BYTES = 32
_TABLE_ENTRY = struct.Struct("<QQ")  # the compressed and the uncompressed size of a stream
_EXTENSIONS_FLAG, _LOD_FLAG = 0x02, 0x80
_LOD_ROW_BYTES = 6  # a child count and a child index, which no transform changes
_ORBIT_CAMERA_EXTENSION = 0xADBE0002  # limits of a viewer's camera; other extensions can hold axes and coordinates
_MAX_DEGREE = 4
_MAX_FRACTIONAL_BITS = 30
_MAX_COMPRESSION_RATIO = 1032  # that of deflate; real files reach 3
_MAX_EXTENSION_BYTES = 2**20
_GZIP_LEVEL = 6
_TRUNCATED_MESSAGE = "the file is truncated or damaged: there are fewer splats than its header declares"


@dataclass(eq=False)
class SpzContent:
    """The decompressed file. `streams` maps each attribute to its bytes (splats, width), in file order.

    `header` and `trailer` are the bytes before and after the streams, without the stream table of version 4.
    """

    header: bytes
    version: int
    degree: int
    fractional_bits: int
    streams: dict[str, Array]
    trailer: bytes = b""


def read_content(path: Path) -> SpzContent:
    """Read and validate the file."""
    with path.open("rb") as file:
        signature = file.read(len(MAGIC))
    if signature == MAGIC:
        return _read_zstandard_content(path.read_bytes())
    if not signature.startswith(b"\x1f\x8b"):
        raise AssetError("the file is not an SPZ file: it starts with neither a gzip header nor NGSP")
    try:
        return _read_gzip_content(path)
    except EOFError:
        raise AssetError(_TRUNCATED_MESSAGE) from None


def write_content(content: SpzContent, path: Path) -> None:
    """Write `content` in its own version."""
    header = bytearray(content.header)
    header[_FRACTIONAL_BITS_OFFSET] = content.fractional_bits
    streams = [stream.ravel().data for stream in content.streams.values() if stream.size]
    with path.open("wb") as file:
        if content.version < 4:
            with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as compressed_file:
                compressed_file.writelines([header, *streams, content.trailer])
            return
        frames = [zstandard.ZstdCompressor().compress(stream) for stream in streams]
        table = [_TABLE_ENTRY.pack(len(frame), len(stream)) for frame, stream in zip(frames, streams, strict=True)]
        file.writelines([header, *table, *frames, content.trailer])


def _parse_header(header: bytes, versions: tuple[int, ...], file_size: int) -> tuple[SpzContent, int]:
    """Return the content with unfilled streams, and the flags."""
    magic, version, count, degree, fractional_bits, flags, _ = _HEADER.unpack_from(header)
    if magic != MAGIC:
        raise AssetError("the file is not an SPZ file: its decompressed data does not start with NGSP")
    if version not in versions:
        raise AssetError(f"the file has SPZ version {version}; Canon reads 2 and 3 with gzip, and 4 without")
    if degree > _MAX_DEGREE or fractional_bits > _MAX_FRACTIONAL_BITS:
        raise AssetError(f"the SPZ header is damaged: harmonic degree {degree}, {fractional_bits} fractional bits")
    if not count:
        raise AssetError("the file has no geometry")
    limits.ROW_LIMIT.check_count(count)
    widths = {"positions": 9, "alphas": 1, "colors": 3, "scales": 3, "rotations": 3 if version == 2 else 4}
    widths["harmonics"] = 3 * ((degree + 1) ** 2 - 1)
    byte_count = count * sum(widths.values())
    if byte_count > _MAX_COMPRESSION_RATIO * file_size:
        raise AssetError(_TRUNCATED_MESSAGE)
    limits.BYTE_LIMIT.check_count(byte_count)
    streams = {name: np.empty((count, width), np.uint8) for name, width in widths.items()}
    return SpzContent(header, version, degree, fractional_bits, streams), flags


def _read_gzip_content(path: Path) -> SpzContent:
    with gzip.open(path) as file:
        content, flags = _parse_header(file.read(_HEADER.size), (2, 3), path.stat().st_size)
        for stream in content.streams.values():
            if file.readinto(stream.ravel().data) != stream.size:
                raise AssetError(_TRUNCATED_MESSAGE)
        lod_data = file.read(_LOD_ROW_BYTES * len(content.streams["alphas"]) if flags & _LOD_FLAG else 0)
        extensions = file.read(_MAX_EXTENSION_BYTES + 1)  # reaching the end verifies the checksum
    _check_extensions(extensions)
    content.trailer = lod_data + extensions
    return content


def _read_zstandard_content(data: bytes) -> SpzContent:
    (table_offset,) = struct.unpack_from("<I", data, _HEADER.size)
    content, flags = _parse_header(data[: max(table_offset, _HEADER.size)], (4,), len(data))
    streams = [stream for stream in content.streams.values() if stream.size]
    if table_offset < _VERSION_4_HEADER_BYTES or data[_HEADER.size - 1] != len(streams):
        raise AssetError(f"the SPZ header is damaged: expected a table of {len(streams)} streams after it")
    if flags & _EXTENSIONS_FLAG:
        _check_extensions(data[_VERSION_4_HEADER_BYTES:table_offset])
    offset = table_offset + _TABLE_ENTRY.size * len(streams)
    for index, stream in enumerate(streams):
        frame_size, stream_size = _TABLE_ENTRY.unpack_from(data, table_offset + _TABLE_ENTRY.size * index)
        if stream_size != stream.size or offset + frame_size > len(data):
            raise AssetError(_TRUNCATED_MESSAGE)
        try:
            reader = zstandard.ZstdDecompressor().stream_reader(data[offset : offset + frame_size])
            if reader.readinto(stream.ravel().data) != stream.size or reader.read(1):
                raise AssetError(_TRUNCATED_MESSAGE)
        except zstandard.ZstdError as error:
            raise AssetError(f"the file is damaged: {error}") from None
        offset += frame_size
    content.trailer = data[offset:]
    return content


def _check_extensions(records: bytes) -> None:
    if len(records) > _MAX_EXTENSION_BYTES:
        raise AssetError(f"the SPZ extensions exceed the limit of {_MAX_EXTENSION_BYTES:,} bytes")
    offset = 0
    while offset < len(records):
        extension_type, payload_size = struct.unpack_from("<II", records, offset)
        if extension_type != _ORBIT_CAMERA_EXTENSION:
            raise AssetError(f"the SPZ extension {extension_type:#010x} may depend on the pose: save without it")
        offset += 8 + payload_size
