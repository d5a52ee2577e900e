"""Read CSV files as spreadsheets save them: with any common delimiter, and possibly with lines above the header."""

import csv
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import islice, product, zip_longest
from pathlib import Path

from canon_core.errors import UsageError

DELIMITERS = ",;\t|"
MAX_BYTES = 128 * 2**20  # about three million points, whose cells take about 1 GB as strings
MAX_PREAMBLE_LINE_COUNT = 50


@dataclass(frozen=True, eq=False)
class CsvTable:
    """The header and the non-blank rows of a file, with the 1-based line number of each row. Rows vary in length."""

    header: list[str]
    rows: list[list[str]]
    line_numbers: list[int]
    delimiter: str
    has_bom: bool

    def iter_records(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number, and its stripped cells by normalized column name. A missing cell is ""."""
        names = normalize_header(self.header)
        for line_number, row in zip(self.line_numbers, self.rows, strict=True):
            yield (
                line_number,
                {name: cell.strip() for name, cell in zip_longest(names, row[: len(names)], fillvalue="")},
            )


def read_csv_table(path: Path, required_columns: Sequence[str], comment_prefix: str | None = None) -> CsvTable:
    """Read the table below the first line that names all `required_columns`, which are in lower case.

    A row whose only cell starts with `comment_prefix` is skipped. Bytes that are not UTF-8 are kept as surrogates.
    """
    content = _read_content(path)
    text = content.decode("utf-8-sig", "surrogateescape")
    rows, line_numbers = [], []
    try:
        header_index, delimiter = _find_header(path, text, required_columns)
        lines = islice(StringIO(text, newline=""), header_index, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        header = next(reader)
        for row in reader:
            is_comment = comment_prefix and row and row[0].startswith(comment_prefix)
            if "".join(row[1:] if is_comment else row).strip():
                rows.append(row)
                line_numbers.append(header_index + reader.line_num)
    except csv.Error as error:
        raise UsageError(f"{path} is not a CSV file: {error}") from None
    for name in required_columns:
        if normalize_header(header).count(name) > 1:
            raise UsageError(f"{path}, line {header_index + 1}: two columns are named {name}")
    return CsvTable(header, rows, line_numbers, delimiter, content.startswith(BOM_UTF8))


def normalize_header(header: Sequence[str]) -> list[str]:
    """Return the column names stripped and case-folded."""
    return [name.strip().casefold() for name in header]


def _read_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path} exceeds the limit of {MAX_BYTES // 2**20} MB for a CSV file")
    if b"\0" in content[:4096]:
        raise UsageError(f"{path} is a workbook or UTF-16 text: save it as CSV UTF-8")
    return content


def _find_header(path: Path, text: str, required_columns: Sequence[str]) -> tuple[int, str]:
    """Return the line index of the header and its delimiter."""
    lines = list(islice(StringIO(text[: 2**20], newline=""), MAX_PREAMBLE_LINE_COUNT))
    for index, delimiter in product(range(len(lines)), DELIMITERS):
        header = next(csv.reader(lines[index:], delimiter=delimiter, skipinitialspace=True))
        if set(required_columns) <= set(normalize_header(header)):
            return index, delimiter
    raise UsageError(f"{path} has no header line with the columns {', '.join(required_columns)}")
