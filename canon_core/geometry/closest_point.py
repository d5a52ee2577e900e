"""Closest-point queries on a triangle mesh."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh

MAX_FACE_CENTER_COUNT = 60_000  # finer meshes are subsampled, with an error below 0.5% of their size
CANDIDATE_FACE_COUNT = 4  # faces tested per query point


@dataclass(frozen=True, eq=False)
class SurfacePoints:
    """Points (P, 3) on a mesh, with their face indices (P,) and barycentric weights (P, 3)."""

    points: Array
    face_indices: Array
    barycentric_weights: Array


class ClosestPointQuery:
    """Project points onto a mesh. Surface samples locate its large faces, and face centers its small ones."""

    def __init__(self, mesh: TriangleMesh) -> None:
        self.mesh = mesh
        center_faces = np.arange(0, len(mesh.faces), len(mesh.faces) // MAX_FACE_CENTER_COUNT + 1)
        self._face_indices = np.concatenate([mesh.surface_samples.face_indices, center_faces])
        search_points = np.concatenate([mesh.surface_samples.points, mesh.vertices[mesh.faces[center_faces]].mean(1)])
        self._tree = KDTree(search_points, balanced_tree=False, compact_nodes=False)

    def __call__(self, points: Array) -> SurfacePoints:
        faces = self._face_indices[self._tree.query(points, CANDIDATE_FACE_COUNT, workers=-1)[1]]
        corners = self.mesh.vertices[self.mesh.faces[faces]]
        weights, squared_distances = _project_onto_triangles(corners - points[:, None, None])
        best_indices = np.arange(len(points)), squared_distances.argmin(1)
        return SurfacePoints(
            np.einsum("pk,pkd->pd", weights[best_indices], corners[best_indices]),
            faces[best_indices],
            weights[best_indices],
        )


def _project_onto_triangles(corners: Array) -> tuple[Array, Array]:
    """Return the barycentric weights (..., 3) and squared norm of each triangle's closest point to the origin."""
    a, b, c = np.moveaxis(corners, -2, 0)
    u, v = b - a, c - a
    uu, uv, vv, au, av = (np.einsum("...d,...d", *pair) for pair in ((u, u), (u, v), (v, v), (a, u), (a, v)))

    def divide_clipped(numerator: Array, denominator: Array) -> Array:
        return (numerator / np.maximum(denominator, 1e-300)).clip(0, 1)

    # The nearest point is the foot of the perpendicular, or else lies on one of the three edges.
    determinant = uu * vv - uv**2
    interior = divide_clipped(uv * av - vv * au, determinant)
    far_edge = divide_clipped(uu - uv + au - av, uu - 2 * uv + vv)
    s = np.stack([interior, divide_clipped(-au, uu), 0 * interior, 1 - far_edge])
    t = np.stack(
        [
            np.minimum(divide_clipped(uv * au - uu * av, determinant), 1 - interior),
            0 * interior,
            divide_clipped(-av, vv),
            far_edge,
        ]
    )
    squared_distances = s * (s * uu + 2 * (au + t * uv)) + t * (t * vv + 2 * av)
    s, t, squared_distances = (
        np.take_along_axis(values, squared_distances.argmin(0)[None], 0)[0] for values in (s, t, squared_distances)
    )
    return np.stack([1 - s - t, s, t], axis=-1), squared_distances + np.einsum("...d,...d", a, a)
