"""Sample the vertices of an OFF file."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from canon_core.errors import AssetError
from canon_core.formats.protocol import EditRequest, get_file_transform
from canon_core.formats.readback import FILE_SAMPLE_COUNT, Comparison, Sample, build_sample
from canon_core.formats.readback.lines import open_text

_COUNTS_LINE = re.compile(r"[^#\d]*(\d+)", re.ASCII)
_DATA_LINE = re.compile(r"\s*[^\s#]", re.ASCII)


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file."""
    yield Comparison("the mesh", get_file_transform(edit), _sample_vertices(edit.source), _sample_vertices(output_path))


def _sample_vertices(path: Path) -> Sample:
    with open_text(path) as file:
        counts = next(filter(None, map(_COUNTS_LINE.match, file)), None)
        if counts is None:
            raise AssetError("the file has no vertex count")
        vertex_count = int(counts[1])
        lines = itertools.islice(filter(_DATA_LINE.match, file), 0, vertex_count, 1 + vertex_count // FILE_SAMPLE_COUNT)
        return build_sample([line.partition("#")[0].split()[:3] for line in lines])
