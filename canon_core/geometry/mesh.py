"""Triangle meshes and their surface samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.rotations import normalize_vectors

SURFACE_SAMPLE_COUNT = 4096  # about 2% of the size apart, which is finer than the patches of a view


def _build_sample_pattern() -> tuple[Array, Array]:
    """Return each sample's position (N,) in the cumulative area, from 0 to 1, and its barycentric weights (N, 3)."""
    index = np.arange(SURFACE_SAMPLE_COUNT)
    bit_count = SURFACE_SAMPLE_COUNT.bit_length() - 1
    rank = sum((index >> bit & 1) << (bit_count - 1 - bit) for bit in range(bit_count))
    # Irrational increments avoid the boundaries between equal faces, where rounding would select the face.
    jitter = (index[:, None] + 1) * np.sqrt([2.0, 3.0, 5.0]) % 1
    root = np.sqrt(jitter[:, 1])
    weights = np.stack([1 - root, root * (1 - jitter[:, 2]), root * jitter[:, 2]], axis=1)
    return (rank + jitter[:, 0]) / SURFACE_SAMPLE_COUNT, weights


_AREA_FRACTIONS, _BARYCENTRIC_WEIGHTS = _build_sample_pattern()


@dataclass(frozen=True, eq=False)
class SurfaceSamples:
    """Uniform samples (N, 3) of a surface, with normals (N, 3), face indices (N,) and barycentric weights (N, 3).

    Every prefix whose length is a power of two is also uniform.
    """

    points: Array
    normals: Array
    face_indices: Array
    barycentric_weights: Array

    @cached_property
    def tree(self) -> KDTree:
        """The k-d tree of the points."""
        return KDTree(self.points, balanced_tree=False)


@dataclass(frozen=True, eq=False)
class TriangleMesh:
    """Vertices (V, 3) and triangles (F, 3)."""

    vertices: Array
    faces: Array

    def select_faces(self, face_mask: Array) -> "TriangleMesh":
        """Return the faces in `face_mask` (F,), without unused vertices."""
        faces = self.faces[face_mask]
        is_used = np.zeros(len(self.vertices), bool)
        is_used[faces] = True
        if is_used.all():
            return self if len(faces) == len(self.faces) else TriangleMesh(self.vertices, faces)
        return TriangleMesh(self.vertices[is_used], (np.cumsum(is_used, dtype=np.int32) - 1)[faces])

    def get_face_vertices(self, face_indices: Array) -> Array:
        """Return the corners (n, 3, 3) of the faces. `take` is several times faster than indexing."""
        return self.vertices.take(self.faces.take(face_indices, axis=0), axis=0)

    @cached_property
    def area_vectors(self) -> Array:
        """Each face's unit normal times its area (F, 3)."""
        first, second, third = (self.vertices.take(corner, axis=0) for corner in self.faces.T)
        second -= first
        third -= first
        return np.cross(second, third) / 2

    @cached_property
    def areas(self) -> Array:
        """The face areas (F,)."""
        return np.sqrt(np.einsum("fi,fi->f", self.area_vectors, self.area_vectors))

    @cached_property
    def centroid(self) -> Array:
        """The area-weighted centroid (3,), which is also defined for open and non-manifold meshes."""
        weights = np.bincount(self.faces.ravel(), np.repeat(self.areas, 3), len(self.vertices))
        return weights @ self.vertices / weights.sum()

    @cached_property
    def radius(self) -> float:
        """The distance from the centroid to the farthest vertex."""
        centered = self.vertices - self.centroid
        return float(np.sqrt(np.einsum("vd,vd->v", centered, centered).max()))

    @cached_property
    def normalized(self) -> "TriangleMesh":
        """The mesh with its centroid at the origin and a radius of 1."""
        return TriangleMesh((self.vertices - self.centroid) / self.radius, self.faces)

    @cached_property
    def surface_samples(self) -> SurfaceSamples:
        """Deterministic samples in face order, which rotate with the mesh."""
        cumulative_areas = np.cumsum(self.areas)
        faces = np.searchsorted(cumulative_areas, _AREA_FRACTIONS * cumulative_areas[-1])
        points = np.einsum("nk,nkd->nd", _BARYCENTRIC_WEIGHTS, self.get_face_vertices(faces))
        return SurfaceSamples(
            points, normalize_vectors(self.area_vectors.take(faces, axis=0)), faces, _BARYCENTRIC_WEIGHTS
        )

    @cached_property
    def vertex_tree(self) -> KDTree:
        """The k-d tree of the vertices."""
        return KDTree(self.vertices, balanced_tree=False)

    @cached_property
    def sample_spacing(self) -> float:
        """The approximate maximum distance from a surface point to the nearest sample."""
        return float(np.sqrt(self.areas.sum() / SURFACE_SAMPLE_COUNT))

    @cached_property
    def principal_axes(self) -> Array:
        """The principal axes of the surface as rows (3, 3), longest first."""
        if len(self.faces) > 16 * SURFACE_SAMPLE_COUNT:
            moments = np.cov(self.surface_samples.points.T)
        else:
            corners = self.vertices.take(self.faces, axis=0) - self.centroid
            terms = np.concatenate([corners, np.einsum("fkd->fd", corners)[:, None]], axis=1)
            moments = (terms * self.areas[:, None, None]).reshape(-1, 3).T @ terms.reshape(-1, 3)
        axes = np.linalg.eigh(moments)[1].T[::-1]
        axes = axes * np.where(axes @ self.surface_samples.points[0] < axes @ self.centroid, -1, 1)[:, None]
        return np.stack([axes[0], axes[1], np.cross(axes[0], axes[1])])
