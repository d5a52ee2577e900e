"""Sample the vertices of an STL file."""

import struct
from collections.abc import Iterator
from pathlib import Path

from canon_core.errors import AssetError
from canon_core.formats.protocol import EditRequest, get_file_transform
from canon_core.formats.readback import FILE_SAMPLE_COUNT, Comparison, Sample, build_sample, select_indices
from canon_core.formats.readback.lines import (
    compare_vertex_pairs,
    compile_vertex_pattern,
    open_text,
    sample_vertex_lines,
)
from canon_core.formats.stl import count_binary_facets

_VERTEX_PATTERN = compile_vertex_pattern("(?i:vertex)")
_HEADER = struct.Struct("<80xI")
_FACET = struct.Struct("<12x9f2x")


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file."""
    facet_count, byte_count = count_binary_facets(edit.source), edit.source.stat().st_size
    if facet_count is None:
        with open_text(edit.source) as source, open_text(output_path) as output:
            pairs = list(sample_vertex_lines(source, output, _VERTEX_PATTERN, byte_count))
        yield compare_vertex_pairs("the mesh", get_file_transform(edit), pairs)
        return
    if output_path.stat().st_size != byte_count:
        raise AssetError(f"the file has {output_path.stat().st_size:,} bytes, expected {byte_count:,}")
    source_sample, output_sample = (_sample_facets(path, facet_count) for path in (edit.source, output_path))
    yield Comparison("the mesh", get_file_transform(edit), source_sample, output_sample)


def _sample_facets(path: Path, facet_count: int) -> Sample:
    rows = []
    with path.open("rb") as file:
        for index in select_indices(facet_count, FILE_SAMPLE_COUNT // 3):
            file.seek(_HEADER.size + index * _FACET.size)
            rows.append(_FACET.unpack(file.read(_FACET.size)))
    return build_sample(rows)
