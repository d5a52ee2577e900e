"""Describe how a surface is distributed along a candidate up direction. No feature depends on the heading or scale.

The features cover the interior of a room as well as its shell: furniture stands on the floor, and ceilings are bare.
"""

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.layout.samples import LayoutSamples, find_wall_axes

HEIGHT_BIN_COUNT, GRID_RESOLUTION = 10, 12
LEVEL_EDGES = np.array([-0.3, -0.1, -0.03, 0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.2])  # heights above the support plane
GAP_EDGES = np.array([0.03, 0.1, 0.25, 0.5, 0.8])  # fractions of the total height
COSINE_EDGES = np.array([1e-4, 0.05, 0.15, 0.35, 0.6, 0.85, 0.96, 0.995, 1 - 1e-7])


def compute_layout_features(samples: LayoutSamples, axes: Array) -> Array:
    """Return the features (2 A, D) of the up directions `axes[0], -axes[0], axes[1], ...`, for `axes` (A, 3)."""
    rows = []
    for axis in axes:
        wall_axes = find_wall_axes(samples.normals, axis)
        wall_axes = wall_axes[np.argsort(-(samples.points @ wall_axes.T).std(0))]
        frame = np.concatenate([wall_axes, axis[None]])
        points, normals = frame @ samples.points.T, frame @ samples.normals.T
        margin = points.shape[1] // 100
        low, high = np.sort(points, axis=1)[:, [margin, -margin - 1]].T
        size = high - low + 1e-3
        unit = ((points - low[:, None]) / size[:, None]).clip(0, 1 - 1e-9)
        cells = (unit[0] * GRID_RESOLUTION).astype(int) * GRID_RESOLUTION + (unit[1] * GRID_RESOLUTION).astype(int)
        shared = _describe_axis(points, normals, size, cells, samples.is_oriented)
        for sign, heights in ((1, unit[2]), (-1, 1 - 1e-9 - unit[2])):
            signs = np.array([[1], [1], [sign]])
            columns = _describe_columns(heights, cells)
            profile = _describe_profile(points * signs, normals * signs, unit, heights, cells, samples.is_oriented)
            rows.append(np.concatenate([shared, columns, profile]))
    return np.array(rows, np.float32)


def compute_front_features(samples: LayoutSamples, up: Array) -> tuple[Array, Array]:
    """Return the four directions (4, 3) that a facade with the direction `up` (3,) may face, and their features (4, 4).

    Most of a facade is perpendicular to its front, its faces point that way, and it recedes with height: the ground
    lies before it and the roof behind it.
    """
    axes = find_wall_axes(samples.normals, up)
    fronts = np.concatenate([axes, -axes])
    cosines, depths, heights = fronts @ samples.normals.T, fronts @ samples.points.T, samples.points @ up
    correlations = (depths * heights).mean(1) / (depths.std(1) * heights.std() + 1e-9)
    slopes = (cosines * (samples.normals @ up)).mean(1)
    return fronts, np.stack([(cosines**2).mean(1), cosines.mean(1) * samples.is_oriented, correlations, 5 * slopes], 1)


def _compute_histogram(bins: Array, bin_count: int, weights: Array | None = None) -> Array:
    """Return the signed square root of each bin's fraction of the samples."""
    fractions = np.bincount(bins, weights, bin_count) / max(len(bins), 1)
    return np.sign(fractions) * np.sqrt(np.abs(fractions))


def _describe_axis(points: Array, normals: Array, size: Array, cells: Array, is_oriented: bool) -> Array:
    """Describe what does not depend on the sign of the axis. `points` and `normals` have the shape (3, N)."""
    harmonics = (normals[0] + 1j * normals[1]) ** 2
    offsets = np.einsum("dn,dn->n", points, normals)
    scalars = [
        is_oriented,
        is_oriented * offsets.mean(),
        is_oriented * np.sign(offsets).mean(),
        np.abs(offsets).mean(),
        harmonics.real.mean(),
        (harmonics**2).real.mean(),
        np.mean(np.bincount(cells, minlength=GRID_RESOLUTION**2) > 0),
    ]
    return np.concatenate(
        [
            scalars,
            np.log(size + 0.05),
            points.std(1),
            np.abs((points[:2] ** 2 * points[:2]).mean(1)),
            np.abs(normals[:2].mean(1)) * is_oriented,
            np.abs(normals[:2] @ normals[2]) / points.shape[1],
            _compute_histogram(np.searchsorted(COSINE_EDGES, np.abs(normals[2])), len(COSINE_EDGES) + 1),
        ]
    )


def _describe_columns(heights: Array, cells: Array) -> Array:
    """Describe the lower and upper envelopes of `heights` (N,), from 0 to 1, over the grid `cells` (N,)."""
    bottoms, tops = np.full(GRID_RESOLUTION**2, 2.0), np.full(GRID_RESOLUTION**2, -1.0)
    np.minimum.at(bottoms, cells, heights)
    np.maximum.at(tops, cells, heights)
    is_occupied, is_tall = tops >= 0, tops - bottoms > 0.15
    gaps = [
        bottoms[is_occupied], 1 - tops[is_occupied], bottoms[is_tall], 1 - tops[is_tall], (tops - bottoms)[is_occupied],
        heights - bottoms[cells], tops[cells] - heights,
    ]  # fmt: skip
    return np.concatenate([_compute_histogram(np.searchsorted(GAP_EDGES, gap), len(GAP_EDGES) + 1) for gap in gaps])


def _describe_profile(
    points: Array, normals: Array, unit: Array, heights: Array, cells: Array, is_oriented: bool
) -> Array:
    """Describe the surface by height, both over its whole range and relative to its lowest large horizontal plane."""
    cosines = np.abs(normals[2])
    slopes = (cosines > 0.3).astype(int) + (cosines > 0.9)  # vertical, oblique or horizontal
    is_interior = np.abs(unit[:2] - 0.5).max(0) < 0.42
    bins, count = (heights * HEIGHT_BIN_COUNT).astype(int), HEIGHT_BIN_COUNT
    bin_sizes = np.bincount(bins, minlength=count) + 3
    occupancy = np.bincount(bins * GRID_RESOLUTION**2 + cells, minlength=count * GRID_RESOLUTION**2).reshape(count, -1)
    means = np.array([np.bincount(bins, row, count) for row in unit[:2] - 0.5]) / bin_sizes
    variances = np.array([np.bincount(bins, row**2, count) for row in unit[:2] - 0.5]) / bin_sizes - means**2
    convexities = normals[2] * (normals[0] * points[0] + normals[1] * points[1])  # positive on a roof or a dome

    levels = points[2] - find_support_height(points[2], cosines)
    level_bins, level_count = np.searchsorted(LEVEL_EDGES, levels), len(LEVEL_EDGES) + 1
    is_raised, is_support = levels > 0.1, (np.abs(levels) < 0.1) & (cosines > 0.7)
    raised_cells, support_cells = (np.bincount(cells, mask, GRID_RESOLUTION**2) > 0 for mask in (is_raised, is_support))
    raised = unit[:2, is_raised] if is_raised.any() else np.full((2, 1), 0.5)
    scalars = [
        np.mean(raised_cells & support_cells),
        np.mean(raised_cells & ~support_cells),
        np.mean(~raised_cells & support_cells),
        np.log(np.abs(levels[is_support]).sum() / (is_support.sum() + 1) + 1e-3),
        np.tanh(np.mean(points[2] ** 2 * points[2]) / (points[2].std() ** 3 + 1e-6) / 2),
    ]
    return np.concatenate(
        [
            scalars,
            raised.std(1),
            np.abs(raised.mean(1) - 0.5),
            _compute_histogram((bins * 3 + slopes) * 2 + is_interior, 6 * count),
            _compute_histogram(level_bins * 3 + slopes, 3 * level_count),
            _compute_histogram(bins // 2, count // 2, normals[2] * is_oriented),
            _compute_histogram(bins // 2, count // 2, convexities),
            np.sqrt((occupancy > 0).mean(1)),
            np.sqrt(variances.clip(0)).ravel(),
            np.linalg.norm(means, axis=0),
        ]
    )


def find_support_height(heights: Array, cosines: Array) -> float:
    """Return the height of the lowest large horizontal plane, from sample `heights` (N,) and normal `cosines` (N,)."""
    bins = ((heights - heights.min()) / 0.04).astype(int)
    areas = np.convolve(np.bincount(bins, (cosines > 0.85) + 1e-3), [0.5, 1, 0.5])[1:-1]
    first = int((areas > 0.3 * areas.max()).argmax())
    peak = first + int(areas[first : first + 4].argmax())
    return float(np.median(heights[np.abs(bins - peak) <= 1]))
