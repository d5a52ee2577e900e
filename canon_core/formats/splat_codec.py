"""The decoding and requantization that the Gaussian splat formats share."""

from collections.abc import Iterator, Sequence

import numpy as np

from canon_core.common.splat_visibility import select_visible_splats
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.sources import Mesh

BATCH_ROW_COUNT = 2**15  # bounds temporary arrays; a multiple of the chunk size of compressed PLY
NO_VISIBLE_SPLATS_MESSAGE = "the file has no geometry: every splat is nearly transparent or not finite"
REQUANTIZATION_NOTE = "the splats were requantized: each changed value is within one step of the format's precision"

_OTHER_COMPONENTS = np.array([[1, 2, 3], [0, 2, 3], [0, 1, 3], [0, 1, 2]])


def build_point_cloud(positions: Array, opacities: Array, scales: Array, colors: Array) -> Mesh:
    """Return the visible splats as points with their sRGB `colors` (N, 3). See `select_visible_splats`."""
    indices = select_visible_splats(positions, opacities, scales)
    if not len(indices):
        raise AssetError(NO_VISIBLE_SPLATS_MESSAGE)
    return Mesh(positions[indices].astype(np.float64), None, np.clip(np.nan_to_num(colors[indices]), 0, 1))


def iter_batch_slices(row_count: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `BATCH_ROW_COUNT` rows."""
    return (slice(start, min(start + BATCH_ROW_COUNT, row_count)) for start in range(0, row_count, BATCH_ROW_COUNT))


def unpack_bit_fields(words: Array, widths: Sequence[int]) -> Array:
    """Split `words` (N,) into integers (N, len(widths)) of `widths` bits, most significant first."""
    return (words.astype(np.int64)[:, None] >> _get_shifts(widths)) & ((1 << np.array(widths)) - 1)


def pack_bit_fields(fields: Array, widths: Sequence[int]) -> Array:
    """Invert `unpack_bit_fields`."""
    return (fields.astype(np.int64) << _get_shifts(widths)).sum(axis=1).astype(np.uint32)


def split_smallest_three(quaternions: Array) -> tuple[Array, Array]:
    """Return the index (N,) of each quaternion's largest component, and the others (N, 3) with that one positive."""
    quaternions = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    largest_indices = np.abs(quaternions).argmax(axis=1)
    signs = np.sign(np.take_along_axis(quaternions, largest_indices[:, None], axis=1))
    return largest_indices, signs * np.take_along_axis(quaternions, _OTHER_COMPONENTS[largest_indices], axis=1)


def join_smallest_three(largest_indices: Array, components: Array) -> Array:
    """Invert `split_smallest_three`."""
    largest = np.sqrt((1 - (components**2).sum(axis=1, keepdims=True)).clip(0))
    quaternions = np.repeat(largest, 4, axis=1)
    np.put_along_axis(quaternions, _OTHER_COMPONENTS[largest_indices], components, axis=1)
    return quaternions


def round_to_bytes(values: Array) -> tuple[Array, int]:
    """Return `values` as the nearest bytes, and the number of them that are more than one step out of range."""
    return np.rint(values).clip(0, 255).astype(np.uint8), int(((values < -1) | (values > 256)).sum())


def list_requantization_notes(clamped_count: int = 0) -> list[str]:
    """Return the report's notes for a requantized file."""
    clamped_note = f"{clamped_count:,} harmonic coefficients or scales exceeded the format's range and were clamped"
    return [REQUANTIZATION_NOTE, clamped_note] if clamped_count else [REQUANTIZATION_NOTE]


def _get_shifts(widths: Sequence[int]) -> Array:
    return sum(widths) - np.cumsum(widths)
