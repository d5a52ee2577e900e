"""Detect single-view scans, and find the points of a shape that are visible from a direction."""

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.rotations import UP_AXIS, normalize_vectors, rotation_from_directions

MAX_SINGLE_VIEW_OVERLAP = 0.16  # scans have an overlap below 0.1, and closed shapes about 0.5
DEPTH_BUFFER_RESOLUTION = 20  # low enough that each covered cell contains several samples


def sample_fibonacci_sphere(count: int) -> Array:
    """Return `count` uniformly spaced unit vectors, by descending z."""
    heights, angles = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])


def estimate_scan_axis(points: Array, normals: Array) -> Array | None:
    """Return the unsigned axis (3,) along which the surface has no self-occlusion, or None if there is none."""
    points, normals = points[:1024], normals[:1024]

    def compute_cost(axis: Array) -> float:
        # Among the axes without occlusion, prefer one with few grazing angles.
        cosines = np.abs(normals @ axis)
        grazing_fraction = float(np.mean(np.exp(-cosines / 0.15)))
        return _compute_overlap_fraction(points, normals, axis) + 0.3 * grazing_fraction - 0.05 * cosines.mean()

    axes = np.linalg.eigh(normals.T @ normals)[1].T  # these make the result rotate with the shape
    best = min(sample_fibonacci_sphere(64)[:32] @ axes, key=compute_cost)
    for step in (0.22, 0.11, 0.05):
        best = min([best, *normalize_vectors(best + step * sample_fibonacci_sphere(6) @ axes)], key=compute_cost)
    return best if _compute_overlap_fraction(points, normals, best) < MAX_SINGLE_VIEW_OVERLAP else None


def find_visible_points(points: Array, view_directions: Array, point_count: int) -> Array:
    """Return the indices (E, `point_count`) of the first `points` visible from each of `view_directions` (E, 3)."""
    indices = []
    for direction in view_directions:
        rotated = points @ rotation_from_directions(direction, UP_AXIS).T
        cell_size = np.ptp(rotated[:, :2], axis=0).prod() ** 0.5 / DEPTH_BUFFER_RESOLUTION + 1e-9
        columns, rows = ((rotated[:, :2] - rotated[:, :2].min(0)) / cell_size).astype(int).T
        cells = np.unique(rows * (columns.max() + 1) + columns, return_inverse=True)[1]
        depth_buffer = np.full(cells.max() + 1, -np.inf)
        np.maximum.at(depth_buffer, cells, rotated[:, 2])
        indices.append(np.resize(np.flatnonzero(rotated[:, 2] > depth_buffer[cells] - 1.5 * cell_size), point_count))
    return np.array(indices)


def _compute_overlap_fraction(points: Array, normals: Array, axis: Array) -> float:
    """Return the fraction of `points` whose nearest neighbor in projection lies on another layer of the surface."""
    projected = points @ rotation_from_directions(axis, UP_AXIS)[:2].T
    distances, nearest = KDTree(projected, balanced_tree=False).query(projected, [2])
    plane_distances = np.abs(np.einsum("nd,nd->n", points[nearest[:, 0]] - points, normals))
    return float(np.mean(plane_distances > distances[:, 0] + 0.012))
