"""Read points from CSV files as spreadsheets save them, and write them with commas and decimal points."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import UsageError
from canon_core.formats.csv_table import normalize_header, read_csv_table
from canon_core.formats.numeric_text import format_numbers

COORDINATE_COLUMNS = ("x", "y", "z")


_GROUPED_DIGITS_PATTERN = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+"
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_PATTERNS = {
    separator: re.compile(rf"(?:{_GROUPED_DIGITS_PATTERN % group}|[-+]?\d*)(?:[{separator}]\d*)?(?:[eE][-+]?\d+)?")
    for separator, group in ((".", "[,' ]"), (",", "[.' ]"))
}
_ASCII_TRANSLATION = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")
_FORMULA_PATTERN = re.compile(r"[\t\r]|\s*(?:[=@]|[-+](?![\d.,]+(?:[eE][-+]?\d+)?\s*$))")


@dataclass(frozen=True, eq=False)
class PointTable:
    """A points file: the cells of each column, and the parsed `points` (P, 3) with their `line_numbers` (P,)."""

    path: Path
    header: list[str]
    columns: list[Sequence[str]]
    points: Array
    line_numbers: Sequence[int]
    has_bom: bool

    def get_column(self, name: str) -> Sequence[str] | None:
        """Return the cells of the column `name` (in lower case), or None if there is no such column."""
        names = normalize_header(self.header)
        return self.columns[names.index(name)] if name in names else None


def read_points(path: Path) -> PointTable:
    """Read a CSV file with the columns x, y and z. Columns with neither a name nor a value are dropped."""
    table = read_csv_table(path, COORDINATE_COLUMNS, comment_prefix="#")
    rows, line_numbers, column_count = table.rows, table.line_numbers, len(table.header)
    if not rows:
        raise UsageError(f"{path} has no points under its header")
    for index in (index for index, row in enumerate(rows) if len(row) != column_count):
        if any(cell.strip() for cell in rows[index][column_count:]):
            hint = ". Decimal commas need semicolons between the columns" if table.delimiter == "," else ""
            cause = f"the row has {len(rows[index])} cells, but the header has {column_count}"
            raise UsageError(f"{path}, line {line_numbers[index]}: {cause}{hint}")
        rows[index] = (rows[index] + [""] * column_count)[:column_count]
    all_columns = zip(table.header, zip(*rows, strict=True), strict=True)
    used_columns = [(name, cells) for name, cells in all_columns if name.strip() or any(cells)]
    header, columns = [name for name, _ in used_columns], [cells for _, cells in used_columns]
    cells = [cell for axis in COORDINATE_COLUMNS for cell in columns[normalize_header(header).index(axis)]]
    points = _parse_coordinates(path, cells, line_numbers, table.delimiter).reshape(3, -1).T
    return PointTable(path, header, list(columns), points, line_numbers, table.has_bom)


def write_points(path: Path, table: PointTable, points: Array, confidence: Array) -> None:
    """Write `table` with new `points` (P, 3) and `confidence` (P,). An input confidence becomes `source_confidence`."""
    header, columns = [], []
    for name, key, cells in zip(table.header, normalize_header(table.header), table.columns, strict=True):
        if key in COORDINATE_COLUMNS:
            header.append(key)
            columns.append(b" ".join(format_numbers(points[:, COORDINATE_COLUMNS.index(key)], [])).decode().split())
        else:
            header.append(f"source_{key}" if re.fullmatch("(source_)*confidence", key) else _escape_formula(name))
            columns.append([_escape_formula(cell) for cell in cells])
    text = StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow([*header, "confidence"])
    writer.writerows(zip(*columns, [f"{value:.3f}" for value in confidence.tolist()], strict=True))
    content = text.getvalue().encode("utf-8", "surrogateescape")
    path.write_bytes(BOM_UTF8 * (table.has_bom and not content.isascii()) + content)


def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if _FORMULA_PATTERN.match(cell) else cell


def _parse_coordinates(path: Path, cells: list[str], lines: Sequence[int], delimiter: str) -> Array:
    """Parse `cells`, which holds all x values, then all y, then all z."""

    def make_error(index: int, cause: str) -> UsageError:
        column, row = divmod(index, len(lines))
        return UsageError(f"{path}, line {lines[row]}: {COORDINATE_COLUMNS[column]} is {cause}")

    try:
        values = np.array(cells, float)
    except ValueError:
        cells = [cell.translate(_ASCII_TRANSLATION).strip() for cell in cells]
        separator = _detect_decimal_separator(cells, delimiter)
        if separator is None:
            index = next(index for index, cell in enumerate(cells) if "," in cell)
            raise make_error(
                index, f"{cells[index]!r}, whose comma may mark decimals or thousands: use a point"
            ) from None
        translation = str.maketrans({",": None, ".": None, "'": None, " ": None} | {separator: "."})
        values = np.empty(len(cells))
        for index, cell in enumerate(cells):
            try:
                values[index] = float(
                    cell.translate(translation) if _NUMBER_PATTERNS[separator].fullmatch(cell) else ""
                )
            except ValueError:
                expected = "a number" if separator == "." else "a number with a decimal comma, as the others are"
                raise make_error(index, f"{cell[:40]!r}, which is not {expected}" if cell else "empty") from None
    for index in np.flatnonzero(~(np.abs(values) < 1e30))[:1].tolist():
        raise make_error(index, f"{cells[index][:40]!r}, which is not finite or exceeds 1e30")
    return values


def _detect_decimal_separator(cells: list[str], delimiter: str) -> str | None:
    """Return the separator of the first unambiguous number, or None if a value such as 1,234 remains ambiguous."""
    for cell in cells:
        separators = [separator for separator in ".," if _NUMBER_PATTERNS[separator].fullmatch(cell)]
        if len(separators) == 1:
            return separators[0]
    if not any(_AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) and "," in cell for cell in cells):
        return "."
    return "," if delimiter == ";" and not any("." in cell for cell in cells) else None
