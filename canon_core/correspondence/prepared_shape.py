"""An imported asset with the cached data that matching and registration need."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.correspondence.nonrigid import DeformationField
from canon_core.correspondence.surface_features import SurfaceFeatures, compute_surface_features
from canon_core.engine import Engine
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.mesh import SURFACE_SAMPLE_COUNT
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle
from canon_core.methods.multiview.head import load_head
from canon_core.methods.multiview.reference_features import get_reference_features
from canon_core.options import Options
from canon_core.sources import Source

MIN_EXTENT_FRACTION = 0.05  # of the diagonal; limits the scaling of flat shapes, whose thickness may be only noise


class PreparedShape:
    """An asset and its cached features. Points are in the normalized coordinates of `asset.mesh` by default."""

    def __init__(self, engine: Engine, reference: Reference) -> None:
        self.engine, self.reference = engine, reference
        self.name, self.asset = reference.name, reference.asset
        self._surface_features_cache: dict[int, SurfaceFeatures] = {}

    @classmethod
    def from_source(cls, engine: Engine, source: Source, name: str = "") -> "PreparedShape":
        """Import `source`."""
        return cls(engine, engine.reference(source, name))

    @cached_property
    def canonical_from_shape(self) -> Array:
        """The rotation (3, 3) to the canonical pose. An oblique shape reuses the frame of its reference features."""
        if np.array_equal(self.reference.axes, np.eye(3)):
            return self.engine.solve(self.asset, Options(), turn_maps=True).rotation
        return get_reference_features(self.reference, load_head(None), self.engine.encoder).frame

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """Surface points (N, 3) and unoriented normals (N, 3). Every prefix is a uniform sample."""
        mesh = self.asset.mesh
        if not self.asset.is_point_cloud:
            return mesh.surface_samples.points, mesh.surface_samples.normals
        indices = np.random.default_rng(0).permutation(len(mesh.faces))[:SURFACE_SAMPLE_COUNT]
        return self._point_tree.data[indices], mesh.area_vectors[indices] / mesh.areas[indices, None]

    @property
    def points(self) -> Array:
        """The surface points (N, 3)."""
        return self.samples[0]

    @property
    def hull_vertices(self) -> Array:
        """Points (n, 3) with the shape's convex hull. For a point cloud, these are all surfel centers."""
        return self._point_tree.data if self.asset.is_point_cloud else self.asset.hull_vertices

    def find_closest_points(self, points: Array) -> Array:
        """Project `points` (P, 3) onto the mesh, or onto the nearest points of a point cloud."""
        if self.asset.is_point_cloud:
            return self._point_tree.data[self._point_tree.query(points, workers=-1)[1]]
        return self._closest_point_query(points).points

    def from_world(self, points: Array) -> Array:
        """Convert `points` (..., 3) from world to normalized coordinates."""
        return (points - self.asset.center) / self.asset.radius

    def to_world(self, points: Array) -> Array:
        """Convert `points` (..., 3) from normalized to world coordinates."""
        return points * self.asset.radius + self.asset.center

    def get_surface_features(self, canonical_from_shape: Array) -> SurfaceFeatures:
        """Return the cached features for a candidate frame near `canonical_from_shape`, so similar poses share them."""
        rotations = (OCTAHEDRAL_ROTATIONS @ self.asset.candidate_frames[:, None]).reshape(-1, 3, 3)
        angles = compute_rotation_angle(rotations, canonical_from_shape)
        index = int(np.argmax(angles <= max(angles.min(), np.radians(15))))
        if index not in self._surface_features_cache:
            self._surface_features_cache[index] = compute_surface_features(
                self.asset, *self.samples, rotations[index], self.engine.patch_extractor
            )
        return self._surface_features_cache[index]

    @cached_property
    def _point_tree(self) -> KDTree:
        """The k-d tree of the surfel centers, which are the points of the original cloud."""
        mesh = self.asset.mesh
        return KDTree(mesh.vertices[mesh.faces].mean(1))

    @cached_property
    def _closest_point_query(self) -> ClosestPointQuery:
        return ClosestPointQuery(self.asset.mesh)


@dataclass(frozen=True, eq=False)
class OrientedShape:
    """A shape with its rotation (3, 3) to the canonical pose.

    In canonical coordinates, the bounding box is centered on the origin and has a diagonal of 1.
    """

    prepared_shape: PreparedShape
    canonical_from_shape: Array
    field_cache: "dict[OrientedShape, DeformationField]" = field(default_factory=dict, repr=False)

    @cached_property
    def _bounds(self) -> Array:
        rotated = self.prepared_shape.hull_vertices @ self.canonical_from_shape.T
        return np.array([rotated.min(0), rotated.max(0)])

    @property
    def diagonal(self) -> float:
        """The diagonal of the canonical bounding box, in normalized units."""
        return float(np.linalg.norm(self._bounds[1] - self._bounds[0]))

    @property
    def extents(self) -> Array:
        """The side lengths (3,) of the bounding box, in canonical units."""
        return np.maximum((self._bounds[1] - self._bounds[0]) / self.diagonal, MIN_EXTENT_FRACTION)

    @property
    def surface_features(self) -> SurfaceFeatures:
        """The features from views of this pose."""
        return self.prepared_shape.get_surface_features(self.canonical_from_shape)

    def to_canonical(self, points: Array) -> Array:
        """Convert `points` (..., 3) from normalized to canonical coordinates."""
        return (points @ self.canonical_from_shape.T - self._bounds.mean(0)) / self.diagonal

    def from_canonical(self, points: Array) -> Array:
        """Convert `points` (..., 3) from canonical to normalized coordinates."""
        return (points * self.diagonal + self._bounds.mean(0)) @ self.canonical_from_shape
