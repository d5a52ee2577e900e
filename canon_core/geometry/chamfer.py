"""Find the rotations that locally minimize the Chamfer distance between two point clouds (ω_k in the paper)."""

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.rotations import compute_rotation_angle

QUERY_POINT_COUNT = 256  # per cloud; their neighbors are searched among four times as many points
ICP_STEP_COUNT = 12  # after this many steps, most rotations change by less than a degree per step
CONVERGENCE_RADIANS = np.radians(0.5)
SAME_OPTIMUM_RADIANS = np.radians(15)  # results closer than this count as one optimum


def normalize_point_cloud(points: Array) -> Array:
    """Center `points` (N, 3) and scale them to an RMS radius of 1. Unlike a bounding box, this ignores the pose."""
    centered = points - points.mean(axis=0)
    return centered / np.sqrt(np.mean(np.sum(centered**2, axis=1)))


def find_chamfer_optima(source_points: Array, target_points: Array, initial_rotations: Array) -> Array:
    """Run symmetric ICP from `initial_rotations` (n, 3, 3) and return the distinct optima (K, 3, 3), best first.

    Both clouds must be normalized, and every prefix of each must be a uniform sample.
    """
    trees = _build_trees(source_points, target_points)
    rotations = initial_rotations.copy()
    distances, active_indices = np.zeros(len(rotations)), np.arange(len(rotations))
    for _ in range(ICP_STEP_COUNT):
        previous = rotations[active_indices]
        rotations[active_indices], distances[active_indices] = _run_icp_step(*trees, previous)
        active_indices = active_indices[
            compute_rotation_angle(previous, rotations[active_indices]) > CONVERGENCE_RADIANS
        ]
    order = np.argsort(distances, kind="stable")
    return rotations[order[find_distinct_rotations(rotations[order], SAME_OPTIMUM_RADIANS)]]


def compute_chamfer_distances(source_points: Array, target_points: Array, rotations: Array) -> Array:
    """Return the symmetric mean squared nearest-neighbor distance (n,) under each of `rotations` (n, 3, 3)."""
    return _run_icp_step(*_build_trees(source_points, target_points), rotations)[1]


def find_distinct_rotations(rotations: Array, min_angle_radians: float) -> list[int]:
    """Greedily select the indices of `rotations` (n, 3, 3) that are more than `min_angle_radians` apart."""
    indices: list[int] = []
    for index, rotation in enumerate(rotations):
        if np.all(compute_rotation_angle(rotations[indices], rotation) > min_angle_radians):
            indices.append(index)
    return indices


def _build_trees(source_points: Array, target_points: Array) -> tuple[KDTree, KDTree]:
    return KDTree(source_points[: 4 * QUERY_POINT_COUNT]), KDTree(target_points[: 4 * QUERY_POINT_COUNT])


def _run_icp_step(source: KDTree, target: KDTree, rotations: Array) -> tuple[Array, Array]:
    """Return the Kabsch rotations for the nearest-neighbor pairs, and the Chamfer distances before the step."""
    source_points, target_points = source.data[:QUERY_POINT_COUNT], target.data[:QUERY_POINT_COUNT]
    forward_distances, target_indices = target.query(source_points @ rotations.swapaxes(1, 2))
    backward_distances, source_indices = source.query(target_points @ rotations)
    left, _, right = np.linalg.svd(
        target.data[target_indices].swapaxes(1, 2) @ source_points + target_points.T @ source.data[source_indices]
    )
    left[:, :, 2] *= np.linalg.det(left @ right)[:, None]  # exclude reflections
    return left @ right, np.mean(forward_distances**2 + backward_distances**2, axis=1)
