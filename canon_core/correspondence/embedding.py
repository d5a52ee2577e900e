"""The embedding protocol and the default embedding. `learned.network` implements trained embeddings."""

from typing import Protocol

import numpy as np

from canon_core.correspondence.nonrigid import DeformationField, FeaturePointCloud, register_nonrigid
from canon_core.correspondence.prepared_shape import OrientedShape


class Embedding(Protocol):
    """A method that finds dense correspondences between two shapes in the same canonical pose."""

    def compute_field(self, source: OrientedShape, target: OrientedShape) -> DeformationField:
        """Return the map from the canonical coordinates of `source` to those of `target`."""
        ...


class Dinov2Embedding:
    """Non-rigid registration guided by patch features of DINOv2 or the built-in encoder. Needs no training."""

    def compute_field(self, source: OrientedShape, target: OrientedShape) -> DeformationField:
        """Return the field from `source` to `target`. It is cached, because pose selection also computes it."""
        if target not in source.field_cache:
            source.field_cache[target] = self._fit_field(source, target)
        return source.field_cache[target]

    def _fit_field(self, source: OrientedShape, target: OrientedShape) -> DeformationField:
        common_extents = np.sqrt(source.extents * target.extents)
        source_cloud, target_cloud = (
            FeaturePointCloud(
                shape.to_canonical(shape.surface_features.nodes) * common_extents / shape.extents,
                shape.surface_features.normals @ shape.canonical_from_shape.T,
                shape.surface_features.features,
            )
            for shape in (source, target)
        )
        control_distances = source.surface_features.control_distances / source.diagonal
        deformed = register_nonrigid(source_cloud, target_cloud, control_distances) * target.extents / common_extents
        nodes = source.to_canonical(source.surface_features.nodes)
        return DeformationField(nodes, deformed, target.extents / source.extents, neighbor_count=4)
