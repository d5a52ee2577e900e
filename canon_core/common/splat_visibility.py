"""Select the Gaussian splats that a viewer shows as part of the asset. All formats and the add-on use this rule."""

import math

import numpy as np

from .types import Array

CONSTANT_HARMONIC = 0.5 / math.sqrt(math.pi)
MIN_OPACITY_RATIO = 0.1  # to the most opaque splats; more transparent ones are not part of a surface
MIN_OPACITY = 1 / 255  # renderers discard splats below it
MIN_COVERAGE_RATIO = 1e-3  # to the median of opacity times cross section
MAX_DISTANCE_RATIO = 4  # to the median distance from the center; a long, thin object reaches 2, and a chair less
MAX_POINT_COUNT = 1_000_000  # more than the views have pixels
MAX_CELLS_PER_DISTANCE = 12  # grid cells in the median distance from the center
SEED_PERCENTILE = 20  # of the splats' local density; denser cells always belong to the asset
MAX_REACH_CELLS = 8  # the largest gap that a detached splat bridges by its own size


def get_sample_slice(splat_count: int) -> slice:
    """Return the evenly spaced rows, at most `MAX_POINT_COUNT`, that represent `splat_count` splats."""
    return slice(None, None, 1 + max(splat_count - 1, 0) // MAX_POINT_COUNT)


def compute_base_colors(coefficients: Array) -> Array:
    """Return the sRGB colors (N, 3), from 0 to 1, of the constant harmonic's `coefficients` (N, 3)."""
    return np.clip(np.nan_to_num(0.5 + CONSTANT_HARMONIC * coefficients), 0, 1)


def decode_trained_values(opacity_logits: Array, log_scales: Array) -> tuple[Array, Array]:
    """Return the opacities (N,) and linear scales (N, 3) of the values that trainers store in PLY files."""
    with np.errstate(over="ignore", invalid="ignore"):
        return 1 / (1 + np.exp(-opacity_logits)), np.exp(log_scales)


def select_visible_splats(positions: Array, opacities: Array, scales: Array) -> Array:
    """Return the indices of the splats that are finite, visible, and neither distant nor floaters.

    `positions` are (N, 3), `opacities` (N,) are from 0 to 1, and `scales` (N, 2 or 3) are standard deviations.
    """
    with np.errstate(invalid="ignore"):
        is_valid = np.isfinite(positions).all(axis=1) & ~np.isnan(scales).any(axis=1) & (opacities >= MIN_OPACITY)
    indices = np.flatnonzero(is_valid)
    if not len(indices):
        return indices
    opacities = opacities[indices].clip(max=1)
    is_opaque = opacities > MIN_OPACITY_RATIO * np.percentile(opacities, 99)
    indices, opacities = indices[is_opaque], opacities[is_opaque]
    radii = np.sort(np.abs(scales[indices]).astype(np.float64), axis=1)[:, -2:].clip(max=1e30)
    coverages = opacities * radii.prod(axis=1)
    is_large = coverages >= MIN_COVERAGE_RATIO * np.median(coverages)
    indices, radii = indices[is_large], radii[is_large, -1]

    points, is_near = positions[indices].astype(np.float64).clip(-1e38, 1e38), np.ones(len(indices), bool)
    for _ in range(4):  # the mean of the nearer half converges to a center that ignores outliers
        offsets = points - points[is_near].mean(axis=0)
        distances = np.linalg.norm(offsets, axis=1)
        median_distance = float(np.median(distances))
        is_near = distances <= median_distance
    is_near = distances <= MAX_DISTANCE_RATIO * median_distance
    if not median_distance:
        return indices[is_near]
    return indices[is_near][_find_attached_splats(offsets[is_near] / median_distance, radii[is_near] / median_distance)]


def _find_attached_splats(offsets: Array, radii: Array) -> Array:
    """Return a mask (N,) of the splats that connect to a dense region. Lengths are in median distances."""
    axes = np.linalg.eigh(offsets.T @ offsets)[1]  # a grid on the principal axes is independent of the pose
    sample_spacing = 8 / math.sqrt(len(offsets))
    cell_size = max(1 / MAX_CELLS_PER_DISTANCE, sample_spacing, float(np.median(radii)))
    cell_indices = np.rint(offsets @ axes / cell_size).astype(np.intp)
    cell_indices -= cell_indices.min(axis=0)
    shape = tuple(cell_indices.max(axis=0) + 1)
    cells = np.ravel_multi_index(tuple(cell_indices.T), shape)
    counts = np.bincount(cells, minlength=math.prod(shape)).reshape(shape)

    region, is_occupied = counts >= np.percentile(counts.ravel()[cells], SEED_PERCENTILE), counts > 0
    while not np.array_equal(grown := _dilate_mask(region) & is_occupied, region):
        region = grown
    is_attached = region.ravel()[cells]
    for gap_cells in range(1, MAX_REACH_CELLS + 1):
        region = _dilate_mask(region)
        is_attached |= region.ravel()[cells] & (2 * radii >= (gap_cells - 1) * cell_size)
    return is_attached


def _dilate_mask(mask: Array) -> Array:
    """Grow the 3-dimensional `mask` by its 26 neighbors."""
    for _ in range(3):
        grown = mask.copy()
        grown[1:] |= mask[:-1]
        grown[:-1] |= mask[1:]
        mask = grown.transpose(1, 2, 0)
    return mask
