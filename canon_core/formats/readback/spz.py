"""Sample the positions of an SPZ file, which are its first stream."""

import gzip
import struct
from collections.abc import Iterator
from pathlib import Path

import zstandard

from canon_core.formats.protocol import EditRequest, get_file_transform
from canon_core.formats.readback import FILE_SAMPLE_COUNT, Comparison, Sample, build_sample, select_indices
from canon_core.formats.readback.quantized import compare_quantized


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield one comparison for the file."""
    source, _ = _sample_positions(edit.source)
    yield compare_quantized(get_file_transform(edit), source, *_sample_positions(output_path))


def _sample_positions(path: Path) -> tuple[Sample, float]:
    """Return the sample and its quantization step."""
    with path.open("rb") as file:
        header = file.read(20)
        if header.startswith(b"NGSP"):
            file.seek(int.from_bytes(header[16:], "little") + 16 * header[15])
            read_bytes = zstandard.ZstdDecompressor().stream_reader(file).read
        else:
            file.seek(0)
            read_bytes = gzip.GzipFile(fileobj=file).read
            header = read_bytes(16)
        count, fractional_bits = struct.unpack_from("<8xIxB", header)
        data, step = read_bytes(9 * count), 0.5**fractional_bits
    rows = [
        [step * int.from_bytes(data[offset : offset + 3], "little", signed=True) for offset in range(row, row + 9, 3)]
        for row in (9 * index for index in select_indices(count, FILE_SAMPLE_COUNT))
    ]
    return build_sample(rows), step
