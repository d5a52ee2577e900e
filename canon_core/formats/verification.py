"""Verify that a written file reads back as its transformed input, on a bounded sample of its vertices."""

import importlib

import numpy as np

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import Comparison

EXTENT_TOLERANCE = 1e-4  # relative to the extent of the sampled vertices
ROUNDING_TOLERANCE = 4e-6  # relative to the magnitude of the terms of a coordinate, which most files store as float32
_MAX_COORDINATE = 1e37  # splats have rows that are not finite, or that overflow float32 when rotated


def verify_output(edit: EditRequest) -> None:
    """Raise `AssetError` unless the output is `edit.source` under `edit.transform`.

    If `edit.target` does not exist, the output will be a copy of the source, so the source is verified instead.
    """
    reader = importlib.import_module(f"canon_core.formats.readback.{formats.get_format_name(edit.source)}")
    output_path = edit.target if edit.target.exists() else edit.source
    try:
        with formats.open_format(output_path), np.errstate(invalid="ignore", over="ignore"):
            for comparison in reader.read_comparisons(edit, output_path):
                _check_positions(comparison)
    except AssetError as error:
        raise AssetError(f"the output failed verification and was not written: {error}") from error


def _check_positions(comparison: Comparison) -> None:
    source, output = comparison.source.apply_transform(comparison.transform), comparison.output
    expected, actual = source.compute_positions(), output.compute_positions()
    if expected.shape != actual.shape:
        raise AssetError(f"{comparison.label} has {len(actual)} sampled vertices, expected {len(expected)}")
    source_magnitudes = source.compute_magnitudes()
    is_comparable = source_magnitudes < _MAX_COORDINATE
    if not is_comparable.any():
        return
    magnitudes = np.maximum(source_magnitudes, output.compute_magnitudes())[is_comparable]
    expected, actual = expected[is_comparable], actual[is_comparable]
    extent = np.median(np.abs(expected - np.median(expected, axis=0)).max(axis=1))
    tolerances = EXTENT_TOLERANCE * extent + ROUNDING_TOLERANCE * magnitudes
    is_correct = np.isfinite(actual).all(axis=1) & (np.abs(actual - expected).max(axis=1) <= tolerances)
    if not is_correct.all():
        index = is_correct.argmin()
        actual_text, expected_text = (", ".join(f"{value:.9g}" for value in rows[index]) for rows in (actual, expected))
        raise AssetError(f"a vertex of {comparison.label} reads back as ({actual_text}), expected ({expected_text})")
