"""Read and modify the rows of a PLY file in batches.

Binary and text files differ only in their cells: a cell is a byte in one, and a token in the other.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import numeric_text
from canon_core.formats.mesh_data import concatenate_ranges
from canon_core.formats.ply.header import PlyElement, PlyHeader

_BATCH_ROW_COUNT = 2**13  # a batch of splats then fits in the processor's cache
_TOKEN_PATTERN = re.compile(rb"(\S+)")
_TRUNCATED_MESSAGE = "the file is truncated: there are fewer rows than its header declares"


class _BinaryCells:
    def __init__(self, content: Array) -> None:
        self._content = content
        self.size = len(content)

    def get_width(self, dtype: np.dtype) -> int:
        return dtype.itemsize

    def read_list_length(self, offset: int, dtype: np.dtype) -> int:
        return int(np.frombuffer(self._content, dtype, 1, offset)[0])

    def read_values(self, offsets: Array, dtype: np.dtype) -> Array:
        return self._view_unaligned(dtype)[offsets]

    def write_values(self, offsets: Array, dtype: np.dtype, values: Array) -> None:
        self._view_unaligned(dtype)[offsets] = values

    def to_bytes(self) -> bytes | memoryview:
        return self._content.data

    def _view_unaligned(self, dtype: np.dtype) -> Array:
        return np.ndarray(max(self.size - dtype.itemsize + 1, 0), dtype, self._content, strides=(1,))


class _TextCells:
    def __init__(self, block: bytes) -> None:
        self._fields = np.array(_TOKEN_PATTERN.split(block), dtype=object)
        self._tokens = self._fields[1::2]
        self.size = len(self._tokens)

    def get_width(self, dtype: np.dtype) -> int:
        return 1

    def read_list_length(self, offset: int, dtype: np.dtype) -> int:
        return int(self._tokens[offset])

    def read_values(self, offsets: Array, dtype: np.dtype) -> Array:
        return numeric_text.parse_numbers(self._tokens[offsets].tolist())

    def write_values(self, offsets: Array, dtype: np.dtype, values: Array) -> None:
        if dtype.kind == "f":
            self._tokens[offsets] = numeric_text.format_numbers(values, self._tokens[offsets].tolist())
        else:
            self._tokens[offsets] = [b"%d" % value for value in values.tolist()]

    def to_bytes(self) -> bytes | memoryview:
        return b"".join(self._fields.tolist())


_Cells = _BinaryCells | _TextCells


@dataclass(frozen=True, eq=False)
class RowBatch:
    """Consecutive rows of one element. `offsets` (rows, properties) are the cells at which their values start."""

    element: PlyElement
    cells: _Cells
    offsets: Array

    def get_columns(self, *names: str) -> Array:
        """Return the scalar properties `names` as float64 (rows, len(names))."""
        with np.errstate(invalid="ignore"):  # casting a signaling NaN is not an error
            columns = [self.cells.read_values(*self._locate_column(name)) for name in names]
            return np.column_stack(columns).astype(np.float64)

    def set_columns(self, names: Sequence[str], values: Array) -> None:
        """Replace the scalar properties `names` with `values` (rows, len(names))."""
        for name, column in zip(names, values.T, strict=True):
            self.cells.write_values(*self._locate_column(name), column)

    def read_lists(self, name: str) -> tuple[Array, Array]:
        """Return the length (rows,) of each row's list `name`, and the concatenated items."""
        (offsets, dtype), length_dtype = self._locate_column(name), self.element.properties[name].length_dtype
        if length_dtype is None:
            raise AssetError(f"the property {name} is a scalar, expected a list")
        lengths = self.cells.read_values(offsets, length_dtype).astype(np.int64)
        list_offsets = np.repeat(offsets + self.cells.get_width(length_dtype), lengths)
        item_offsets = list_offsets + concatenate_ranges(lengths) * self.cells.get_width(dtype)
        return lengths, self.cells.read_values(item_offsets, dtype)

    def _locate_column(self, name: str) -> tuple[Array, np.dtype]:
        return self.offsets[:, list(self.element.properties).index(name)], self.element.properties[name].dtype


def iter_row_batches(
    path: Path, header: PlyHeader, write_block: Callable[[bytes | memoryview], object] | None = None
) -> Iterator[RowBatch]:
    """Yield all rows in order. `write_block` receives the bytes after the header, with the changes to the rows."""
    pending = [(element, element.row_count) for element in header.elements if element.row_count and element.properties]
    for cells in _iter_cell_blocks(path, header):
        offset = 0
        may_be_shifted = not header.is_text and cells.to_bytes()[:1] in (b"\r", b"\n")  # read before any row changes
        while pending and offset < cells.size:
            element, remaining_count = pending.pop(0)
            row_offsets, offset = _locate_rows(element, cells, offset, min(remaining_count, _BATCH_ROW_COUNT))
            yield RowBatch(element, cells, row_offsets)
            if len(row_offsets) < remaining_count:
                pending.insert(0, (element, remaining_count - len(row_offsets)))
        if offset < cells.size and header.is_text:
            raise AssetError("the file has more numbers than its header declares")
        if may_be_shifted and not pending:
            _check_trailing_bytes(bytes(cells.to_bytes()[offset:]))
        if write_block is not None:
            write_block(cells.to_bytes())
    if pending:
        raise AssetError(_TRUNCATED_MESSAGE)


def _check_trailing_bytes(trailing_bytes: bytes) -> None:
    """Detect extra line terminators before a binary body. They shift every row, so the last bytes stay unread."""
    if trailing_bytes.strip(b"\r\n"):
        raise AssetError(
            "the start of the binary data is ambiguous: `end_header` is followed by more than one line terminator, "
            f"and the file is {len(trailing_bytes):,} byte(s) longer than its rows"
        )


def _iter_cell_blocks(path: Path, header: PlyHeader) -> Iterator[_Cells]:
    if header.is_text:
        return map(_TextCells, numeric_text.read_line_blocks(path, len(header.raw)))
    return iter([_BinaryCells(np.fromfile(path, np.uint8, offset=len(header.raw)))])


def _locate_rows(element: PlyElement, cells: _Cells, start: int, max_count: int) -> tuple[Array, int]:
    """Return the offsets (rows, properties) of up to `max_count` rows, and the offset after the last."""
    first_row, end = _scan_row(element, cells, start)
    stride = end - start
    # Fast path: all lists are as long as those of the first row.
    offsets = np.array(first_row) + stride * np.arange(min(max_count, (cells.size - start) // stride))[:, None]
    columns = zip(offsets.T, (column.length_dtype for column in element.properties.values()), strict=True)
    if all(np.ptp(cells.read_values(column, dtype)) == 0 for column, dtype in columns if dtype is not None):
        return offsets, start + stride * len(offsets)
    rows = [first_row]
    while len(rows) < max_count and end < cells.size:
        row, end = _scan_row(element, cells, end)
        rows.append(row)
    return np.array(rows), end


def _scan_row(element: PlyElement, cells: _Cells, offset: int) -> tuple[list[int], int]:
    offsets = []
    for column in element.properties.values():
        offsets.append(offset)
        length = 1
        if column.length_dtype is not None:
            offset += cells.get_width(column.length_dtype)
            length = cells.read_list_length(offsets[-1], column.length_dtype) if offset <= cells.size else 0
        offset += length * cells.get_width(column.dtype)
        if length < 0 or offset > cells.size:
            raise AssetError(_TRUNCATED_MESSAGE)
    return offsets, offset
