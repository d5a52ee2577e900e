"""Read and transform text OFF files, with or without normals, colors and texture coordinates. They count as Z-up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits, numeric_text
from canon_core.formats.mesh_data import PolygonMesh, concatenate_blocks
from canon_core.formats.protocol import EditRequest, find_links, get_file_transform, read_world_from_file, split_objects
from canon_core.geometry.affine import transform_normals, transform_points
from canon_core.sources import Mesh

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

_MAX_HEADER_BYTES = 2**20  # including the comments before the counts
_WHITESPACE_PATTERN = rb"(?:\s|#[^\r\n]*+)*+"
_HEADER_PATTERN = re.compile(  # ModelNet's files have no whitespace between the keyword and the counts
    rb"(?:\xef\xbb\xbf)?%b(?:(?:ST)?(C?)(N?)OFF)?%b(\d++)[ \t]+(\d++)[^\r\n]*" % ((_WHITESPACE_PATTERN,) * 2)
)
_TOKEN_PATTERN = re.compile(rb"([^\s#]+)")


@dataclass(frozen=True)
class _OffHeader:
    raw: bytes
    vertex_count: int
    face_count: int
    has_normals: bool
    has_colors: bool

    @property
    def vector_column_count(self) -> int:
        """How many leading columns of a vertex are transformed."""
        return 6 if self.has_normals else 3


def prepare_import(path: Path, temporary_directory: Path) -> Path | Mesh:
    """Validate the file and convert it, because Blender has no OFF importer."""
    return _read_polygons(path).prepare_import(temporary_directory)


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the file with transformed positions and normals, and all other bytes unchanged."""
    _read_polygons(edit.source).check_geometry()
    header, transform = _read_header(edit.source), get_file_transform(edit)
    with edit.target.open("wb") as target:
        target.write(header.raw)
        for lines, vertex_rows, _ in _iter_line_blocks(edit.source, header):
            values = _parse_columns(lines, vertex_rows, header.vector_column_count)
            values[:, :3] = transform_points(transform, values[:, :3])
            if header.has_normals:
                values[:, 3:] = transform_normals(transform, values[:, 3:])
            _replace_columns(lines, vertex_rows, values)
            target.writelines(lines)
    return []


def _read_header(path: Path) -> _OffHeader:
    with path.open("rb") as file:
        match = _HEADER_PATTERN.match(file.read(_MAX_HEADER_BYTES))
    if not match:
        raise AssetError("the file has no header of a three-dimensional OFF file in text form")
    header = _OffHeader(match[0], int(match[3]), int(match[4]), has_normals=bool(match[2]), has_colors=bool(match[1]))
    limits.ROW_LIMIT.check_count(max(header.vertex_count, header.face_count))
    return header


def _iter_line_blocks(path: Path, header: _OffHeader) -> Iterator[tuple[list[bytes], list[int], list[int]]]:
    """Yield blocks of the lines after the header, with the indices of their vertex lines and their face lines."""
    row_count, expected_count = 0, header.vertex_count + header.face_count
    for block in numeric_text.read_line_blocks(path, len(header.raw)):
        lines = block.splitlines(keepends=True)
        rows = [index for index, line in enumerate(lines) if line.lstrip()[:1] not in (b"", b"#")]
        vertex_end, face_end = max(header.vertex_count - row_count, 0), max(expected_count - row_count, 0)
        yield lines, rows[:vertex_end], rows[vertex_end:face_end]
        row_count += len(rows)
    if row_count < expected_count:
        raise AssetError(f"the file is truncated: {row_count:,} vertices and faces, expected {expected_count:,}")


def _split_tokens(line: bytes, count: int) -> list[bytes]:
    tokens = line.partition(b"#")[0].split()[:count]
    if len(tokens) < count:
        raise AssetError(numeric_text.SHORT_LINE_MESSAGE)
    return tokens


def _parse_columns(lines: list[bytes], rows: list[int], column_count: int) -> Array:
    tokens = [token for row in rows for token in _split_tokens(lines[row], column_count)]
    return numeric_text.parse_numbers(tokens).reshape(-1, column_count)


def _replace_columns(lines: list[bytes], rows: list[int], values: Array) -> None:
    """Replace the leading tokens of the `lines` at `rows` with `values` (len(rows), C)."""
    split_lines = [_TOKEN_PATTERN.split(lines[row], values.shape[1]) for row in rows]  # tokens are at odd indices
    for column_index, column in enumerate(values.T):
        index = 2 * column_index + 1
        tokens = numeric_text.format_numbers(column, [fields[index] for fields in split_lines])
        for fields, token in zip(split_lines, tokens, strict=True):
            fields[index] = token
    for row, fields in zip(rows, split_lines, strict=True):
        lines[row] = b"".join(fields)


def _read_polygons(path: Path) -> PolygonMesh:
    header = _read_header(path)
    column_count = header.vector_column_count + 3 * header.has_colors
    tables, sizes, corners = [], [], []
    for lines, vertex_rows, face_rows in _iter_line_blocks(path, header):
        tables.append(_parse_columns(lines, vertex_rows, column_count))
        faces = [_split_tokens(lines[row], 1 + int(lines[row].split()[0]))[1:] for row in face_rows]
        sizes.append(np.array([len(face) for face in faces]))
        corners.append(np.array([int(token) for face in faces for token in face], np.int64))
    table = concatenate_blocks(tables, np.float64, column_count)
    colors = table[:, -3:] / (255 if table[:, -3:].max(initial=0) > 1 else 1) if header.has_colors else None
    return PolygonMesh(table[:, :3], concatenate_blocks(sizes, np.int32), concatenate_blocks(corners, np.int64), colors)
