"""Parse a PLY header. Its bytes are retained, so that comments in any encoding are preserved."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.errors import AssetError
from canon_core.formats import limits

_MAX_HEADER_BYTES = 2**20  # real headers have a few thousand
_HEADER_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*ply\s.*?[\r\n][ \t]*end_header[ \t]*(?=[\r\n]|\Z)", re.DOTALL)
_LINE_TERMINATOR = re.compile(rb"\r*\n|\r?")  # text mode on Windows writes CR LF as CR CR LF
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_DTYPE_BY_NAME = {
    "char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4",
    "int8": "i1", "uint8": "u1", "int16": "i2", "uint16": "u2", "int32": "i4", "uint32": "u4", "int64": "i8",
    "uint64": "u8", "float32": "f4", "float64": "f8", "double": "f8",
}  # fmt: skip


@dataclass(frozen=True)
class PlyProperty:
    """A scalar of `dtype`, or with `length_dtype` a list of them."""

    dtype: np.dtype
    length_dtype: np.dtype | None = None


@dataclass(frozen=True)
class PlyElement:
    """A table, such as `vertex` or `face`, with its properties in file order."""

    name: str
    row_count: int
    properties: dict[str, PlyProperty]

    def has_scalars(self, *names: str) -> bool:
        """Return whether all `names` are scalar properties."""
        return all(name in self.properties and self.properties[name].length_dtype is None for name in names)


@dataclass(frozen=True)
class PlyHeader:
    """The `raw` bytes before the first row, and the elements that they declare."""

    raw: bytes
    is_text: bool
    elements: tuple[PlyElement, ...]

    @property
    def vertex_element(self) -> PlyElement:
        """The element with the positions. Raises `AssetError` if there is none."""
        vertex = next((element for element in self.elements if element.name == "vertex"), None)
        if vertex is not None and vertex.has_scalars("packed_position"):
            raise AssetError("the file is a compressed splat, whose rows cannot be edited singly: decompress it")
        if vertex is None or not vertex.has_scalars("x", "y", "z"):
            raise AssetError("the file has no geometry: no vertex element with x, y and z")
        return vertex


def read_header(path: Path) -> PlyHeader:
    """Read and validate the header of `path`."""
    with path.open("rb") as file:
        first_bytes = file.read(_MAX_HEADER_BYTES)
    match = _HEADER_PATTERN.match(first_bytes)
    if not match:
        raise AssetError("the file is truncated, or not a PLY file: there is no header from `ply` to `end_header`")
    lines = [line.decode("latin-1").split() for line in match[0].splitlines()]
    encoding = next((words[1] for words in lines if words[:1] == ["format"]), "")
    if encoding not in _BYTE_ORDERS:
        raise AssetError(f"the PLY header has an unknown format, {encoding!r}")
    # Line terminators may be mixed. Only in a header without any LF is an LF after the last CR a byte of the body.
    terminator = _LINE_TERMINATOR.match(first_bytes, match.end()) if b"\n" in match[0] else None
    body_offset = terminator.end() if terminator else match.end() + 1
    return PlyHeader(first_bytes[:body_offset], encoding == "ascii", _parse_elements(lines, _BYTE_ORDERS[encoding]))


def _parse_elements(lines: list[list[str]], byte_order: str) -> tuple[PlyElement, ...]:
    def parse_dtype(name: str) -> np.dtype:
        if name not in _DTYPE_BY_NAME:
            raise AssetError(f"the PLY header has an unknown type, {name!r}")
        return np.dtype(byte_order + _DTYPE_BY_NAME[name])

    elements: list[PlyElement] = []
    for words in lines:
        match words:
            case ["element", name, count] if count.isdigit():
                limits.ROW_LIMIT.check_count(int(count))
                elements.append(PlyElement(name, int(count), {}))
            case ["property", "list", length_type, item_type, name] if elements and name not in elements[-1].properties:
                elements[-1].properties[name] = PlyProperty(parse_dtype(item_type), parse_dtype(length_type))
            case ["property", type_name, name] if elements and name not in elements[-1].properties:
                elements[-1].properties[name] = PlyProperty(parse_dtype(type_name))
            case ["element" | "property", *_]:
                raise AssetError(f"the PLY header has an invalid line: {' '.join(words)[:80]!r}")
    return tuple(elements)
