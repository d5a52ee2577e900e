"""Replace numbers in text files of any size, and preserve every other byte."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError

BLOCK_BYTES = 2**20  # a block's tokens take about 20 times as much as Python objects
FLOAT32_DIGITS = 9  # significant digits that distinguish any two float32 values
FLOAT64_DIGITS = 17
SHORT_LINE_MESSAGE = "a line ends before its last number: the file is truncated or damaged"

_SEPARATOR_PATTERN = rb"(?:[ \t]|\\\r?\n)"  # a backslash continues a line
_NUMBER_PATTERN = rb"((?:[-+]?1\.#(?=IN[DF]|[QS]NAN))?[^\s#\\]*)"  # any other `#` starts a comment
_MSVC_NON_FINITE_PATTERN = re.compile(rb"[-+]?(?:1\.#(?:IN[DF]|[QS]NAN)\d*(?:e[-+]\d+)?|nan\(\w*\))", re.IGNORECASE)


def read_line_blocks(path: Path, start_offset: int = 0) -> Iterator[bytes]:
    """Yield the content of `path` from byte `start_offset`, in blocks of complete lines."""
    with path.open("rb") as file:
        file.seek(start_offset)
        while block := file.read(BLOCK_BYTES):
            lines = [block, file.readline()]
            while lines[-1].rstrip(b"\r\n").endswith(b"\\") or lines[-2].endswith((b"\\", b"\\\r")):
                lines.append(file.readline())
            yield b"".join(lines)


def parse_numbers(tokens: Sequence[bytes]) -> Array:
    """Parse `tokens` as float64 (N,), or raise an `AssetError` that quotes the first invalid one.

    The non-finite values that MSVC prints, such as `-1.#IND00` and `-nan(ind)`, are read as NaN.
    """
    try:
        return np.fromiter(map(float, tokens), np.float64, len(tokens))
    except ValueError:
        tokens = [b"nan" if _MSVC_NON_FINITE_PATTERN.fullmatch(token) else token for token in tokens]
    invalid_token = next((token for token in tokens if not _is_number(token)), None)
    if invalid_token is None:
        return parse_numbers(tokens)
    if not invalid_token:
        raise AssetError(SHORT_LINE_MESSAGE)
    hint = ": save the file with decimal points" if _is_number(invalid_token.replace(b",", b".")) else ""
    raise AssetError(f"expected a number, found {invalid_token[:40].decode(errors='replace')!r}{hint}")


def format_numbers(values: Array, original_tokens: Sequence[bytes]) -> list[bytes]:
    """Format `values` (N,) at least as precisely as `original_tokens`, and to 1e-8 of the range of the values."""
    finite = values[np.isfinite(values)]
    value_range = np.ptp(finite) if len(finite) else 0
    offset_digits = np.ceil(np.log10(np.abs(finite).max() / value_range)) if value_range else FLOAT64_DIGITS
    digits = max(FLOAT32_DIGITS + max(int(offset_digits), 0), max(map(len, original_tokens), default=0) - 1)
    pattern = b"%r " if digits >= FLOAT64_DIGITS else b"%%.%dg " % digits
    return (pattern * len(values) % tuple((values + 0.0).tolist())).split()  # adding zero converts -0 to 0


class VectorLinePattern:
    """The three numbers that follow a keyword at the start of a line. `keyword` is a pattern without groups."""

    def __init__(self, keyword: bytes) -> None:
        line_start = rb"[\r\n][ \t]*" + keyword + rb"(?=\s)"
        field_patterns = [_SEPARATOR_PATTERN, _NUMBER_PATTERN] * 3
        self._pattern = re.compile(rb"(%b%b*)%b(%b*)%b(%b*)%b" % (line_start, *field_patterns))

    def read_vectors(self, block: bytes) -> Array:
        """Return the vectors (N, 3) in `block`."""
        return _parse_columns(self._split_fields(block))

    def rewrite_vectors(self, block: bytes, transform: Callable[[Array], Array]) -> bytes:
        """Return `block` with its vectors (N, 3) replaced by `transform(vectors)`."""
        fields = self._split_fields(block)
        for axis, column in enumerate(transform(_parse_columns(fields)).T):
            indices = slice(2 + 2 * axis, None, 7)
            fields[indices] = format_numbers(column, fields[indices])
        return BOM_UTF8 * block.startswith(BOM_UTF8) + b"".join(fields)[1:-1]

    def _split_fields(self, block: bytes) -> list[bytes]:
        """Return seven fields for each match: the preceding text, then three pairs of a separator and a number."""
        return self._pattern.split(b"\n" + block.removeprefix(BOM_UTF8) + b"\n")


def _parse_columns(fields: list[bytes]) -> Array:
    return np.column_stack([parse_numbers(fields[first::7]) for first in (2, 4, 6)])


def _is_number(token: bytes) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return True
