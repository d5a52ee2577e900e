"""Sample the positions of a .splat file."""

import struct
from collections.abc import Iterator
from pathlib import Path

from canon_core.formats.protocol import EditRequest, get_file_transform
from canon_core.formats.readback import FILE_SAMPLE_COUNT, Comparison, Sample, build_sample, select_indices

_ROW = struct.Struct("<3f20x")


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file."""
    samples = _sample_positions(edit.source), _sample_positions(output_path)
    yield Comparison("the splat", get_file_transform(edit), *samples)


def _sample_positions(path: Path) -> Sample:
    rows = []
    with path.open("rb") as file:
        for index in select_indices(path.stat().st_size // _ROW.size, FILE_SAMPLE_COUNT):
            file.seek(index * _ROW.size)
            rows.append(_ROW.unpack(file.read(_ROW.size)))
    return build_sample(rows)
