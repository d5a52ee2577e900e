"""The interface of part detectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from canon_core.common.types import Array
from canon_core.rendering.views import RenderedViews


@dataclass(frozen=True, eq=False)
class Detection:
    """One part in one view.

    `box` (4,) is left, top, right and bottom, in pixels from the image's top left corner. `mask` (size, size) is the
    part's pixels. `score` is in [0, 1].
    """

    view_index: int
    part_index: int
    box: Array
    mask: Array
    score: float


class Detector(Protocol):
    """Detects named parts in images."""

    @property
    def name(self) -> str:
        """The detector's name in the report."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The part names, in the order of `Detection.part_index`."""

    @property
    def image_size(self) -> int:
        """The side length of its input images, in pixels."""

    def detect_parts(self, views: RenderedViews) -> Sequence[Detection]:
        """Detect parts in `views`, whose size is `image_size`."""


def compute_bounding_box(mask: Array) -> Array:
    """Return the left, top, right and bottom edges (4,) of `mask` in pixels, or zeros if it is empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1], float) if len(rows) else np.zeros(4)


def mask_from_box(box: Array, silhouette: Array) -> Array:
    """Return the pixels of `silhouette` whose centers are inside `box`, for detectors that predict no masks."""
    left, top, right, bottom = box
    y, x = (np.arange(length) + 0.5 for length in silhouette.shape)
    return silhouette & np.outer((top <= y) & (y <= bottom), (left <= x) & (x <= right))
