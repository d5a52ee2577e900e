"""Find support planes (section B of the paper's supplement): the convex hull faces on which an object is stable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, normalize_vectors, rotation_from_directions

MAX_HULL_VERTEX_COUNT = 400  # bmesh needs 10 ms for this many, and large polygons survive the subsampling


@dataclass(frozen=True, eq=False)
class HullPolygons:
    """Convex polygons, as concatenated `corners` (C, 3) and `corner_counts` (P,)."""

    corners: Array
    corner_counts: Array

    @cached_property
    def start_indices(self) -> Array:
        """The index (P,) of each polygon's first corner."""
        return np.cumsum(self.corner_counts) - self.corner_counts

    @cached_property
    def next_corners(self) -> Array:
        """The successor (C, 3) of each corner in its polygon."""
        next_indices = np.arange(len(self.corners)) + 1
        next_indices[self.start_indices + self.corner_counts - 1] = self.start_indices
        return self.corners[next_indices]


@dataclass(frozen=True, eq=False)
class SupportPlane:
    """A hull polygon's outward normal (3,), its area, and the distance from the projected centroid to its boundary."""

    normal: Array
    area: float
    margin: float

    @property
    def rotation(self) -> Array:
        """The smallest rotation that points the normal down."""
        return rotation_from_directions(self.normal, -UP_AXIS)


def find_hull_vertices(mesh: TriangleMesh) -> Array:
    """Return at most `MAX_HULL_VERTEX_COUNT` vertices (n, 3) that approximate the convex hull, in any pose."""
    points = mesh.vertices
    if len(points) > 50_000:
        points = np.concatenate(
            [points[:: len(points) // 20_000], mesh.vertices[mesh.faces[mesh.surface_samples.face_indices, 0]]]
        )
    if len(points) > MAX_HULL_VERTEX_COUNT:
        points = points[np.sort(ConvexHull(points, qhull_options="QJ").vertices)]
    if len(points) > MAX_HULL_VERTEX_COUNT:
        directions = (
            normalize_vectors(np.random.default_rng(0).normal(size=(MAX_HULL_VERTEX_COUNT, 3))) @ mesh.principal_axes
        )
        points = points[np.unique((directions @ points.T).argmax(1))]
    return points


def find_support_planes(hull: HullPolygons, centroid: Array) -> list[SupportPlane]:
    """Return the polygons of `hull` that contain the projection of `centroid`, largest first."""
    if not len(hull.corner_counts):
        return []
    corners, edges = hull.corners - centroid, hull.next_corners - hull.corners
    area_vectors = np.add.reduceat(np.cross(corners, edges), hull.start_indices) / 2
    normals, areas = normalize_vectors(area_vectors), np.linalg.norm(area_vectors, axis=1)
    inward_normals = normalize_vectors(np.cross(np.repeat(normals, hull.corner_counts, axis=0), edges))
    margins = np.minimum.reduceat(-np.einsum("cd,cd->c", corners, inward_normals), hull.start_indices)
    normals = normals * np.where(np.einsum("pd,pd->p", normals, corners[hull.start_indices]) < 0, -1, 1)[:, None]
    order = [index for index in np.argsort(-areas.round(5), kind="stable") if margins[index] > 0]
    return [SupportPlane(normals[index], float(areas[index]), float(margins[index])) for index in order]
