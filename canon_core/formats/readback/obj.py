"""Sample the `v` lines of an OBJ file."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from canon_core.formats.obj.parser import read_objects
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import Comparison
from canon_core.formats.readback.lines import (
    VertexPair,
    compare_vertex_pairs,
    compile_vertex_pattern,
    open_text,
    sample_vertex_lines,
)

_VERTEX_PATTERN = compile_vertex_pattern("v")


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file, or one for each object."""
    byte_count = edit.source.stat().st_size
    with open_text(edit.source) as source, open_text(output_path) as output:
        if isinstance(edit.transform, np.ndarray):
            pairs = list(sample_vertex_lines(source, output, _VERTEX_PATTERN, byte_count))
            yield compare_vertex_pairs("the mesh", edit.transform, pairs)
            return
        # With only the vertex lines left, the index of a line is the index of its vertex.
        source_lines, output_lines = (filter(_VERTEX_PATTERN.match, file) for file in (source, output))
        pairs = list(sample_vertex_lines(source_lines, output_lines, _VERTEX_PATTERN, byte_count))
    objects = read_objects(edit.source)
    pairs_by_object: dict[int, list[VertexPair]] = defaultdict(list)
    for pair in pairs:
        pairs_by_object[int(objects.vertex_owners[pair[0]])].append(pair)
    for object_index, object_pairs in pairs_by_object.items():
        name = objects.names[object_index] if object_index >= 0 else ""
        yield compare_vertex_pairs(f"object {name!r}", edit.transform.get(name, np.eye(4)), object_pairs)
