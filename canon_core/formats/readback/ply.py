"""Sample the vertices of a PLY file. Only the declared elements come from the editor's parser, and no offset."""

import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.numeric_text import parse_numbers
from canon_core.formats.ply.compressed import CHUNK_ROW_COUNT, is_compressed_header
from canon_core.formats.ply.header import PlyElement, read_header
from canon_core.formats.protocol import EditRequest, get_file_transform
from canon_core.formats.readback import FILE_SAMPLE_COUNT, Comparison, Sample, build_sample, select_indices
from canon_core.formats.readback.quantized import compare_quantized


class _TextCursor:
    """A reader whose widths are in tokens."""

    def __init__(self, file: TextIO) -> None:
        self._tokens = itertools.chain.from_iterable(map(str.split, file))

    def get_width(self, dtype: np.dtype) -> int:
        return 1

    def skip_values(self, width: int) -> None:
        next(itertools.islice(self._tokens, width, width), None)

    def read_value(self, dtype: np.dtype) -> float:
        return float(parse_numbers([next(self._tokens, "").encode("latin-1")])[0])


class _BinaryCursor:
    """A reader whose widths are in bytes."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file

    def get_width(self, dtype: np.dtype) -> int:
        return dtype.itemsize

    def skip_values(self, width: int) -> None:
        self._file.seek(width, io.SEEK_CUR)

    def read_value(self, dtype: np.dtype) -> float:
        return float(np.frombuffer(self._file.read(dtype.itemsize), dtype)[0])


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file."""
    source_size, output_size = edit.source.stat().st_size, output_path.stat().st_size
    header, transform = read_header(edit.source), get_file_transform(edit)
    if not header.is_text and output_size != source_size:
        raise AssetError(f"the file has {output_size:,} bytes, expected {source_size:,}")
    if is_compressed_header(header):
        yield compare_quantized(transform, _sample_packed_splats(edit.source)[0], *_sample_packed_splats(output_path))
    else:
        yield Comparison("the mesh", transform, _sample_vertices(edit.source), _sample_vertices(output_path))


def _sample_packed_splats(path: Path) -> tuple[Sample, Array]:
    """Return the sample of a compressed splat, and the quantization step (N, 3) of each coordinate."""
    header, points, steps = read_header(path), [], []

    def read_row(element_name: str, index: int) -> dict[str, float]:
        file.seek(len(header.raw))
        for element in header.elements:
            _skip_rows(cursor, element, index if element.name == element_name else element.row_count)
            if element.name == element_name:
                return {name: cursor.read_value(column.dtype) for name, column in element.properties.items()}
        raise KeyError(element_name)

    splat_count = next(element.row_count for element in header.elements if element.name == "vertex")
    with path.open("rb") as file:
        cursor = _BinaryCursor(file)
        for index in select_indices(splat_count, FILE_SAMPLE_COUNT):
            chunk, word = read_row("chunk", index // CHUNK_ROW_COUNT), int(read_row("vertex", index)["packed_position"])
            low, high = (np.array([chunk[f"{bound}_{axis}"] for axis in "xyz"]) for bound in ("min", "max"))
            steps.append((high - low) / [2047, 1023, 2047])
            points.append(low + steps[-1] * [word >> 21, word >> 11 & 1023, word & 2047])
    return Sample(np.reshape(points, (-1, 3))), np.reshape(steps, (-1, 3))


def _sample_vertices(path: Path) -> Sample:
    header = read_header(path)
    # A line ends at a line feed, as Blender reads it, unless the header has only carriage returns.
    terminator = "\n" if b"\n" in header.raw.rstrip() else "\r"
    with path.open(encoding="latin-1", newline=None if header.is_text else terminator) as text, path.open("rb") as data:
        cursor: _TextCursor | _BinaryCursor = _TextCursor(text) if header.is_text else _BinaryCursor(data)
        for line in text:
            data.seek(len(line), io.SEEK_CUR)
            if "end_header" in (part.strip() for part in line.split("\r")):
                break
        for element in itertools.takewhile(lambda element: element is not header.vertex_element, header.elements):
            _skip_rows(cursor, element, element.row_count)
        rows, next_index = [], 0
        for index in select_indices(header.vertex_element.row_count, FILE_SAMPLE_COUNT):
            _skip_rows(cursor, header.vertex_element, index - next_index)
            values, next_index = _read_position(cursor, header.vertex_element), index + 1
            rows.append([values[axis] for axis in "xyz"])
    return build_sample(rows)


def _skip_rows(cursor: _TextCursor | _BinaryCursor, element: PlyElement, row_count: int) -> None:
    if element.has_scalars(*element.properties):
        cursor.skip_values(row_count * sum(cursor.get_width(column.dtype) for column in element.properties.values()))
        return
    for _ in range(row_count):
        _read_position(cursor, element)


def _read_position(cursor: _TextCursor | _BinaryCursor, element: PlyElement) -> dict[str, float]:
    """Advance by one row, and return its `x`, `y` and `z`, if it has them."""
    values = {}
    for name, column in element.properties.items():
        if column.length_dtype is not None:
            cursor.skip_values(int(cursor.read_value(column.length_dtype)) * cursor.get_width(column.dtype))
        elif name in ("x", "y", "z"):
            values[name] = cursor.read_value(column.dtype)
        else:
            cursor.skip_values(cursor.get_width(column.dtype))
    return values
