"""The semantic relationship map: the distribution of parts over a coarse 3D grid."""

import numpy as np

from canon_core.common.types import Array

CELLS_PER_AXIS = 7  # 5 is nearly as accurate on the training set
GRID_HALF_EXTENT = 1.5  # in RMS radii; points beyond it are clamped to the outer cells
SMOOTHING_WIDTH_CELLS = 0.5  # points also count in adjacent cells, so that cell borders do not affect the score
MAP_POINT_COUNT = 1024


def compute_relationship_map(points: Array, confidence: Array) -> Array:
    """Distribute the `confidence` (P, parts) of normalized `points` (P, 3) over the grid.

    The result (parts, cells) sums to 1, or to 0 if no part was detected.
    """
    clamped = points[:MAP_POINT_COUNT, :, None].clip(-GRID_HALF_EXTENT, GRID_HALF_EXTENT)
    cell_coordinates = (clamped / GRID_HALF_EXTENT + 1) * CELLS_PER_AXIS / 2 - 0.5
    weights = np.exp(-(((cell_coordinates - np.arange(CELLS_PER_AXIS)) / SMOOTHING_WIDTH_CELLS) ** 2) / 2)
    x, y, z = np.moveaxis(weights / weights.sum(axis=-1, keepdims=True), 1, 0)
    part_x_weights = (confidence[:MAP_POINT_COUNT, :, None] * x[:, None]).reshape(len(x), -1)
    cells = (part_x_weights.T @ (y[:, :, None] * z[:, None]).reshape(len(x), -1)).reshape(confidence.shape[1], -1)
    return cells / (cells.sum() or 1)


def compute_map_similarity(first: Array, second: Array) -> float:
    """Return the Bhattacharyya coefficient of two maps: 1 if they are equal, and 0 if no part shares a cell."""
    return float(np.sqrt(first * second).sum())
