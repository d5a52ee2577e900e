"""Read and transform chunk-compressed splat PLY files, in which each 256 splats are quantized within their bounds."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.common.splat_visibility import get_sample_slice
from canon_core.common.splats import HARMONIC_PREFIX, compute_harmonic_matrix, rotate_quaternions
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import splat_codec
from canon_core.formats.ply.header import PlyHeader
from canon_core.geometry.affine import SimilarityTransform, transform_points
from canon_core.sources import Mesh

CHUNK_ROW_COUNT = 256
_POSITION_NAMES, _SCALE_NAMES, _COLOR_NAMES = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), ("r", "g", "b")
_PACKED_NAMES = ("packed_position", "packed_rotation", "packed_scale", "packed_color")
_VECTOR_WIDTHS, _COLOR_WIDTHS = (11, 10, 11), (8, 8, 8, 8)
_VECTOR_MAXIMA = 2 ** np.array(_VECTOR_WIDTHS) - 1
_ROTATION_WIDTHS = (2, 10, 10, 10)  # the index of the largest of w, x, y, z, and the other three
_ROTATION_ZERO, _ROTATION_STEP = 511.5, math.sqrt(2) / 1023
_HARMONIC_ZERO = 127.5
_DEGREE_BY_HARMONIC_COUNT = {0: 0, 9: 1, 24: 2, 45: 3}


@dataclass(frozen=True, eq=False)
class _CompressedTables:
    """The bytes after the header, and writable views of their elements. `harmonics` are bytes (splats, count)."""

    body: Array
    chunks: Array
    splats: Array
    harmonics: Array


def is_compressed_header(header: PlyHeader) -> bool:
    """Return whether `header` declares packed splats."""
    return any(element.name == "vertex" and element.has_scalars("packed_position") for element in header.elements)


def read_point_cloud(path: Path, header: PlyHeader) -> Mesh:
    """Validate the file, and return its visible splats as a point cloud."""
    tables = _read_tables(path, header)
    sample = get_sample_slice(len(tables.splats))
    splats, chunk_indices = tables.splats[sample], np.arange(len(tables.splats))[sample] // CHUNK_ROW_COUNT
    rgba = splat_codec.unpack_bit_fields(splats["packed_color"], _COLOR_WIDTHS) / 255
    with np.errstate(invalid="ignore", over="ignore"):
        positions = _decode_vectors(splats["packed_position"], tables.chunks, chunk_indices, _POSITION_NAMES)
        scales = np.exp(_decode_vectors(splats["packed_scale"], tables.chunks, chunk_indices, _SCALE_NAMES))
        colors = rgba[:, :3]
        if _has_bounds(tables.chunks, _COLOR_NAMES):  # the first version of the format has none
            colors = _interpolate_bounds(colors, tables.chunks, chunk_indices, _COLOR_NAMES)
    return splat_codec.build_point_cloud(positions, rgba[:, 3], scales, colors)


def write_transformed(source: Path, header: PlyHeader, transform: Array, target: Path) -> list[str]:
    """Write `source` under `transform` (4, 4), with the same chunks and row order. Return notes for the report."""
    tables, similarity = _read_tables(source, header), SimilarityTransform.from_matrix(transform)
    degree, clamped_count = _DEGREE_BY_HARMONIC_COUNT[tables.harmonics.shape[1]], 0
    harmonic_matrix = np.kron(np.eye(3), compute_harmonic_matrix(degree, similarity.rotation))  # RGB is outer
    with np.errstate(invalid="ignore", over="ignore"):  # a non-finite splat gives its chunk non-finite bounds
        for batch in splat_codec.iter_batch_slices(len(tables.splats)):
            splats = tables.splats[batch]
            _transform_positions(splats, tables.chunks[batch.start // CHUNK_ROW_COUNT :], transform)
            splats["packed_rotation"] = _rotate_packed_quaternions(splats["packed_rotation"], similarity.rotation)
            harmonics = (tables.harmonics[batch].astype(np.float64) - _HARMONIC_ZERO) @ harmonic_matrix.T
            tables.harmonics[batch], count = splat_codec.round_to_bytes(harmonics + _HARMONIC_ZERO)
            clamped_count += count
        for name in _list_bound_names(_SCALE_NAMES):
            tables.chunks[name] += math.log(similarity.scale)
    with target.open("wb") as file:
        file.writelines([header.raw, tables.body.data])
    return splat_codec.list_requantization_notes(clamped_count)


def _read_tables(path: Path, header: PlyHeader) -> _CompressedTables:
    if header.is_text or not all(element.has_scalars(*element.properties) for element in header.elements):
        raise AssetError("the file is a compressed splat, which must be binary and have no list properties")
    body, offset, tables = np.fromfile(path, np.uint8, offset=len(header.raw)), 0, {}
    for element in (element for element in header.elements if element.properties):
        dtype = np.dtype([(name, column.dtype) for name, column in element.properties.items()])
        start, offset = offset, offset + element.row_count * dtype.itemsize
        if offset > len(body):
            raise AssetError("the file is truncated: there are fewer rows than its header declares")
        tables[element.name] = body[start:offset].view(dtype)
    if bytes(body[offset:]).strip(b"\r\n\0"):
        raise AssetError(f"the file is damaged: it is {len(body) - offset:,} byte(s) longer than its rows")
    chunks, splats = tables["chunk"], tables["vertex"]
    if not _has_bounds(chunks, _POSITION_NAMES + _SCALE_NAMES) or not _has_fields(splats, _PACKED_NAMES, "u4"):
        raise AssetError(f"a compressed splat needs float bounds and the uint properties {', '.join(_PACKED_NAMES)}")
    if len(chunks) != math.ceil(len(splats) / CHUNK_ROW_COUNT):
        raise AssetError(f"the file has {len(chunks):,} chunks, which do not hold {len(splats):,} splats")
    harmonics = _view_harmonics(tables["sh"], len(splats)) if "sh" in tables else np.empty((len(splats), 0), np.uint8)
    return _CompressedTables(body, chunks, splats, harmonics)


def _view_harmonics(table: Array, splat_count: int) -> Array:
    count = table.dtype.itemsize
    is_ordered = table.dtype.names == tuple(f"{HARMONIC_PREFIX}{index}" for index in range(count))
    if not is_ordered or count not in _DEGREE_BY_HARMONIC_COUNT or len(table) != splat_count:
        raise AssetError("the element sh must have 9, 24 or 45 uchar f_rest properties, and a row for each splat")
    return table.view(np.uint8).reshape(splat_count, count)


def _has_fields(table: Array, names: tuple[str, ...], type_code: str) -> bool:
    return all(name in (table.dtype.names or ()) and table.dtype[name].str[1:] == type_code for name in names)


def _list_bound_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{bound}_{name}" for bound in ("min", "max") for name in names)


def _has_bounds(chunks: Array, names: tuple[str, ...]) -> bool:
    return _has_fields(chunks, _list_bound_names(names), "f4")


def _read_bounds(chunks: Array, chunk_indices: Array, names: tuple[str, ...]) -> tuple[Array, Array]:
    bounds = np.column_stack([chunks[name][chunk_indices] for name in _list_bound_names(names)]).astype(np.float64)
    return bounds[:, :3], bounds[:, 3:]


def _interpolate_bounds(fractions: Array, chunks: Array, chunk_indices: Array, names: tuple[str, ...]) -> Array:
    low, high = _read_bounds(chunks, chunk_indices, names)
    return low + fractions * (high - low)


def _decode_vectors(words: Array, chunks: Array, chunk_indices: Array, names: tuple[str, ...]) -> Array:
    fractions = splat_codec.unpack_bit_fields(words, _VECTOR_WIDTHS) / _VECTOR_MAXIMA
    return _interpolate_bounds(fractions, chunks, chunk_indices, names)


def _transform_positions(splats: Array, chunks: Array, transform: Array) -> None:
    """Transform `splats` in place, and fit the bounds of `chunks`, whose first row is their first chunk."""
    chunk_indices, starts = np.arange(len(splats)) // CHUNK_ROW_COUNT, np.arange(0, len(splats), CHUNK_ROW_COUNT)
    positions = _decode_vectors(splats["packed_position"], chunks, chunk_indices, _POSITION_NAMES)
    positions = transform_points(transform, positions)
    bounds = np.hstack([np.minimum.reduceat(positions, starts), np.maximum.reduceat(positions, starts)])
    for name, column in zip(_list_bound_names(_POSITION_NAMES), bounds.T, strict=True):
        chunks[name][: len(starts)] = column
    low, high = _read_bounds(chunks, chunk_indices, _POSITION_NAMES)  # as rounded to float32
    fractions = np.nan_to_num((positions - low) / np.where(high > low, high - low, np.inf)).clip(0, 1)
    splats["packed_position"] = splat_codec.pack_bit_fields(np.rint(fractions * _VECTOR_MAXIMA), _VECTOR_WIDTHS)


def _rotate_packed_quaternions(words: Array, rotation: Array) -> Array:
    fields = splat_codec.unpack_bit_fields(words, _ROTATION_WIDTHS)
    wxyz = splat_codec.join_smallest_three(fields[:, 0], (fields[:, 1:] - _ROTATION_ZERO) * _ROTATION_STEP)
    wxyz = np.roll(rotate_quaternions(rotation, np.roll(wxyz, -1, axis=1)), 1, axis=1)
    fields[:, 0], components = splat_codec.split_smallest_three(wxyz)
    fields[:, 1:] = np.rint(components / _ROTATION_STEP + _ROTATION_ZERO).clip(0, 1023)
    return splat_codec.pack_bit_fields(fields, _ROTATION_WIDTHS)
