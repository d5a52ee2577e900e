"""Sample the lines of OBJ and text STL, whose editors keep every line at its line number."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.readback import Comparison, build_sample

_BYTES_PER_STRIDE = 2**16  # gives some 2,000 sampled lines
_PERIODS = 2 * 3 * 5 * 7  # lines repeat with short periods, such as the seven of an STL facet
_BYTE_ORDER_MARK = "\xef\xbb\xbf"  # as Latin-1 decodes it

VertexPair = tuple[int, list[str], list[str]]
"""The index of a line, and its three coordinates in the source and in the output."""


def open_text(path: Path) -> TextIO:
    """Open `path` so that any byte and any line terminator is accepted."""
    return path.open(encoding="latin-1")


def compile_vertex_pattern(keyword: str) -> re.Pattern[str]:
    """Return a pattern that captures the text after `keyword` at the start of a line."""
    return re.compile(rf"(?:{_BYTE_ORDER_MARK})?[ \t]*{keyword}(?=\s)([^#]*)", re.ASCII)


def sample_vertex_lines(
    source_lines: Iterable[str], output_lines: Iterable[str], pattern: re.Pattern[str], byte_count: int
) -> Iterator[VertexPair]:
    """Yield a sample of the lines that match `pattern`, except continued ones. The source has `byte_count` bytes."""
    min_stride = 1 + byte_count // _BYTES_PER_STRIDE
    stride = next(step for step in itertools.count(min_stride) if math.gcd(step, _PERIODS) == 1)
    pairs = itertools.islice(zip(source_lines, output_lines, strict=True), 0, None, stride)
    try:
        sampled_pairs = list(pairs)
    except ValueError:
        raise AssetError("the line count differs from the input's") from None
    for index, (source_line, output_line) in zip(itertools.count(0, stride), sampled_pairs):
        source_match, output_match = pattern.match(source_line), pattern.match(output_line)
        if source_match and output_match:
            source_fields, output_fields = (
                match[1].partition("\\")[0].split()[:3] for match in (source_match, output_match)
            )
            if len(source_fields) == 3:
                yield index, source_fields, output_fields
        elif source_match or len(source_line.split()) != len(output_line.split()):
            raise AssetError(f"the line {source_line[:80]!r} reads back as {output_line[:80]!r}")


def compare_vertex_pairs(label: str, transform: Array, pairs: list[VertexPair]) -> Comparison:
    """Build the comparison of `pairs` under `transform` (4, 4)."""
    source_rows, output_rows = [pair[1] for pair in pairs], [pair[2] for pair in pairs]
    return Comparison(label, transform, build_sample(source_rows), build_sample(output_rows))
