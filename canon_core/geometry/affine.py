"""Affine matrices (4, 4) that act on column vectors."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array

WORLD_FROM_Y_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
FLOAT32_TOLERANCE = 1e-6  # about ten rounding errors of float32, which most files store


@dataclass(frozen=True, eq=False)
class SimilarityTransform:
    """A decomposed similarity: x ↦ scale · rotation @ x + translation."""

    rotation: Array
    scale: float
    translation: Array

    @classmethod
    def from_matrix(cls, matrix: Array) -> "SimilarityTransform":
        """Decompose `matrix` (4, 4). A scale within `FLOAT32_TOLERANCE` of 1 becomes exactly 1."""
        scale = float(np.cbrt(np.linalg.det(matrix[:3, :3])))
        scale = 1.0 if abs(scale - 1) < FLOAT32_TOLERANCE else scale
        return cls(matrix[:3, :3] / scale, scale, matrix[:3, 3])


def make_affine(linear: Array | None = None, translation: Array | None = None) -> Array:
    """Build a matrix (4, 4) from `linear` (3, 3) and `translation` (3,), which default to the identity."""
    matrix = np.eye(4)
    if linear is not None:
        matrix[:3, :3] = linear
    if translation is not None:
        matrix[:3, 3] = translation
    return matrix


def change_basis(new_from_old: Array, matrix: Array) -> Array:
    """Express `matrix` in another coordinate system. `new_from_old` is (3, 3) or (4, 4)."""
    basis = new_from_old if len(new_from_old) == 4 else make_affine(new_from_old)
    return basis @ matrix @ np.linalg.inv(basis)


def transform_points(matrix: Array, points: Array) -> Array:
    """Apply `matrix` to `points` (..., 3)."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def transform_vectors(matrix: Array, vectors: Array) -> Array:
    """Apply the linear part of `matrix` to `vectors` (..., 3)."""
    return vectors @ matrix[:3, :3].T


def transform_tangents(matrix: Array, tangents: Array) -> Array:
    """Apply `matrix` to `tangents` (N, 3), preserving their lengths."""
    transformed = transform_vectors(matrix, tangents)
    if is_similarity(matrix):
        return transformed / abs(SimilarityTransform.from_matrix(matrix).scale)
    lengths = np.linalg.norm(transformed, axis=1, keepdims=True)
    return transformed * np.linalg.norm(tangents, axis=1, keepdims=True) / np.where(lengths > 0, lengths, 1)


def transform_normals(matrix: Array, normals: Array) -> Array:
    """Apply the inverse transpose of `matrix` to `normals` (N, 3), preserving their lengths."""
    return transform_tangents(
        matrix if is_similarity(matrix) else make_affine(np.linalg.inv(matrix[:3, :3]).T), normals
    )


def is_similarity(matrix: Array) -> bool:
    """Return whether `matrix` scales uniformly and has no shear."""
    gram = matrix[:3, :3].T @ matrix[:3, :3]
    return bool(gram[0, 0] > 0 and np.abs(gram / gram[0, 0] - np.eye(3)).max() < FLOAT32_TOLERANCE)


def is_identity(matrix: Array) -> bool:
    """Return whether `matrix` is exactly the identity."""
    return bool(np.array_equal(matrix, np.eye(len(matrix))))


def decompose_rotation_scale(matrix: Array) -> tuple[Rotation, Array]:
    """Split a shear-free `matrix` into a rotation and scales (3,). A reflection gives three negative scales."""
    scale = np.linalg.norm(matrix[:3, :3], axis=0) * np.sign(np.linalg.det(matrix[:3, :3]))
    return Rotation.from_matrix(matrix[:3, :3] / scale), np.where(np.abs(scale - 1) < 1e-12, 1.0, scale)
