"""Estimate candidate axes of a mesh. A direction and its opposite are equivalent."""

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import SurfaceSamples
from canon_core.geometry.rotations import normalize_vectors


def find_normal_modes(
    surface_samples: SurfaceSamples, bandwidth_radians: float = np.radians(6), max_count: int = 6
) -> Array:
    """Return up to `max_count` modes (n, 3) of the distribution of normals, strongest first."""
    normals = surface_samples.normals[:512].astype(np.float32)
    cosines = normals @ normals[:256].T
    kernel = np.maximum(np.abs(cosines) - np.float32(np.cos(bandwidth_radians)), 0)
    modes: list[Array] = []
    while len(modes) < max_count:
        # Rounding prevents floating-point noise from breaking ties.
        best_index = (kernel.sum(0) / (1 - np.cos(bandwidth_radians))).round(1).argmax()
        is_member = kernel[:, best_index] > 0
        if modes and is_member.mean() < 0.015:
            break
        modes.append(
            normalize_vectors(
                (kernel[:, best_index] ** 2 * np.sign(cosines[:, best_index])) @ surface_samples.normals[:512]
            )
        )
        kernel[is_member] = 0
    return np.array(modes)


def compute_normal_axes(surface_samples: SurfaceSamples) -> Array:
    """Return the principal axes (3, 3) of the normals, which include any axis of extrusion or revolution."""
    return np.linalg.eigh(surface_samples.normals.T @ surface_samples.normals)[1].T


def find_distinct_directions(directions: Array, min_angle_radians: float) -> Array:
    """Greedily select the indices of `directions` (n, 3) that are at least `min_angle_radians` apart."""
    return suppress_duplicates(np.abs(directions @ directions.T) > np.cos(min_angle_radians))


def suppress_duplicates(equivalence_matrix: Array) -> Array:
    """Return the indices that `equivalence_matrix` (n, n) does not relate to an earlier selected index."""
    indices, is_suppressed = [], np.zeros(len(equivalence_matrix), bool)
    for index in range(len(equivalence_matrix)):
        if not is_suppressed[index]:
            indices.append(index)
            is_suppressed |= equivalence_matrix[index]
    return np.array(indices, int)
