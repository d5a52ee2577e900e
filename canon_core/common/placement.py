"""Compute the pivot of a rotation, and the scale and translation that place the rotated asset.

Boxes are axis-aligned, given by their corners `low` (3,) and `high` (3,), and +Z is up.
"""

import numpy as np
from numpy.typing import ArrayLike

from .types import Array

RELATIVE_TOLERANCE = 1e-5  # of an asset's size: the error that a float32 import adds to an exact translation or scale


def compute_pivot(low: ArrayLike, high: ArrayLike, origin: ArrayLike | None) -> Array:
    """Return `origin` (3,), or the box center if `origin` is None or more than one diagonal from the box."""
    low, high = np.asarray(low), np.asarray(high)
    if origin is not None:
        origin = np.asarray(origin)
        if np.linalg.norm(origin - np.clip(origin, low, high)) <= np.linalg.norm(high - low):
            return origin
    return (low + high) / 2


def compute_scale_and_translation(
    low: ArrayLike, high: ArrayLike, pivot: ArrayLike, *, size: float | None, center: bool, floor: bool
) -> tuple[float, Array]:
    """Return the scale and the translation (3,) of `x -> scale * x + translation`, which places the box.

    `size` is the length of the longest side, reached by scaling about `pivot` (3,). `center` moves the box center to
    the origin, and `floor` then moves the bottom to height 0. Changes within `RELATIVE_TOLERANCE` are dropped.
    """
    low, high, pivot = np.asarray(low), np.asarray(high), np.asarray(pivot)
    longest_side = float((high - low).max())
    scale = size / longest_side if size and longest_side else 1.0
    scale = 1.0 if abs(scale - 1) < RELATIVE_TOLERANCE else scale
    translation = -scale * (low + high) / 2 if center else (1 - scale) * pivot
    if floor:
        translation[2] = -scale * low[2]
    return scale, np.where(np.abs(translation) < RELATIVE_TOLERANCE * scale * longest_side, 0, translation)
