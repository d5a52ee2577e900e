"""Copy a PLY file without some of its vertices, and read the attributes that a format conversion keeps."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.mesh_data import concatenate_ranges
from canon_core.formats.ply.body import RowBatch, iter_row_batches
from canon_core.formats.ply.header import PlyElement, PlyHeader, read_header

_UV_PROPERTIES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"))
_FACE_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")
_VERTEX_REFERENCING_ELEMENTS = ("tristrips", "edge", "range_grid")


def read_shading_attributes(path: Path, header: PlyHeader, corner_indices: Array) -> tuple[Array | None, Array | None]:
    """Return the vertex normals (V, 3) and the UVs (C, 2) of the C `corner_indices`. A missing attribute is None."""
    vertex = header.vertex_element
    uv_names = next((names for names in _UV_PROPERTIES if vertex.has_scalars(*names)), None)
    normals, vertex_uvs, corner_uvs = [], [], [np.empty(0)]
    for rows in iter_row_batches(path, header):
        if rows.element is vertex and vertex.has_scalars("nx", "ny", "nz"):
            normals.append(rows.get_columns("nx", "ny", "nz"))
        if rows.element is vertex and uv_names:
            vertex_uvs.append(rows.get_columns(*uv_names))
        if rows.element.name == "face" and "texcoord" in rows.element.properties:
            corner_uvs.append(rows.read_lists("texcoord")[1])
    uvs = np.concatenate(corner_uvs)
    if len(uvs) != 2 * len(corner_indices):
        uvs = np.concatenate(vertex_uvs)[corner_indices] if vertex_uvs else np.empty(0)
    return np.nan_to_num(np.concatenate(normals)) if normals else None, uvs.reshape(-1, 2) if uvs.size else None


def write_without_vertices(source: Path, target: Path, select_removed: Callable[[Array], Array]) -> None:
    """Copy `source` without the vertices (V, 3) that `select_removed` masks, and without their faces."""
    header = read_header(source)
    for element in header.elements:
        if element.name in _VERTEX_REFERENCING_ELEMENTS and element.row_count:
            raise AssetError(f"rows cannot be removed from a PLY file with the element {element.name}: add --format")
    batches = (rows for rows in iter_row_batches(source, header) if rows.element is header.vertex_element)
    vertex_mask = ~select_removed(np.concatenate([rows.get_columns("x", "y", "z") for rows in batches]))
    new_indices, vertex_count = np.cumsum(vertex_mask) - 1, 0
    blocks, row_counts = [], Counter[str]()
    for rows in iter_row_batches(source, header):
        mask = np.ones(len(rows.offsets), bool)
        if rows.element is header.vertex_element:
            mask = vertex_mask[vertex_count : vertex_count + len(mask)]
            vertex_count += len(mask)
        elif rows.element.name == "face":
            mask = _remap_faces(rows, vertex_mask, new_indices)
        row_counts[rows.element.name] += int(mask.sum())
        blocks.append(_serialize_rows(rows, mask, header.is_text))
    raw_header = header.raw
    for name in ("vertex", "face"):
        pattern = rb"([\r\n][ \t]*element[ \t]+%b[ \t]+)\d+" % name.encode()
        raw_header = re.sub(pattern, rb"\g<1>%d" % row_counts[name], raw_header)
    with target.open("wb") as file:
        file.writelines([raw_header, *blocks])


def _remap_faces(rows: RowBatch, vertex_mask: Array, new_indices: Array) -> Array:
    """Write `new_indices` (V,) into the faces, and return a mask of those with all their vertices in `vertex_mask`."""
    name = next(name for name in _FACE_INDEX_PROPERTIES if name in rows.element.properties)
    (lengths, values), column = rows.read_lists(name), rows.element.properties[name]
    assert column.length_dtype is not None
    indices = values.astype(np.int64)
    starts = rows.offsets[:, list(rows.element.properties).index(name)] + rows.cells.get_width(column.length_dtype)
    offsets = np.repeat(starts, lengths) + concatenate_ranges(lengths) * rows.cells.get_width(column.dtype)
    rows.cells.write_values(offsets, column.dtype, new_indices[indices].clip(0))
    return np.bincount(np.repeat(np.arange(len(lengths)), lengths), ~vertex_mask[indices], len(lengths)) == 0


def _serialize_rows(rows: RowBatch, mask: Array, is_text: bool) -> bytes:
    starts, end = rows.offsets[:, 0], _find_end_offset(rows, rows.element)
    lengths = np.diff(starts, append=end)
    if not is_text:
        cells = np.frombuffer(rows.cells.to_bytes(), np.uint8)[starts[0] : end]
        return cells[np.repeat(mask, lengths)].tobytes()
    tokens = bytes(rows.cells.to_bytes()).split()
    spans = zip(starts[mask].tolist(), lengths[mask].tolist(), strict=True)
    return b"".join(b" ".join(tokens[start : start + length]) + b"\n" for start, length in spans)


def _find_end_offset(rows: RowBatch, element: PlyElement) -> int:
    column, offset = list(element.properties.values())[-1], int(rows.offsets[-1, -1])
    if column.length_dtype is None:
        return offset + rows.cells.get_width(column.dtype)
    item_count = rows.cells.read_list_length(offset, column.length_dtype)
    return offset + rows.cells.get_width(column.length_dtype) + item_count * rows.cells.get_width(column.dtype)
