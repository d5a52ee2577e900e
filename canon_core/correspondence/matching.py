"""Transfer points from one shape to another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from canon_core.common.types import Array
from canon_core.correspondence.embedding import Dinov2Embedding, Embedding
from canon_core.correspondence.nonrigid import DeformationField
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.correspondence.relative_pose import OrientedPair, estimate_relative_pose

MATCH_TOLERANCE_FRACTION = 0.05  # of the target's diagonal: the maximum error of a correct match
# Logit weights of `compute_confidence_terms`, from `python -m tools.fit_weights match-confidence`.
CONFIDENCE_WEIGHTS = np.array([3.3, -40.3, -0.7])


@dataclass(frozen=True, eq=False)
class PointMatches:
    """World points (P, 3), and the probability (P,) that each one's error is below `MATCH_TOLERANCE_FRACTION`."""

    points: Array
    confidence: Array


@dataclass(frozen=True, eq=False)
class ShapeCorrespondence:
    """A dense map from the source of `pair` to its target."""

    pair: OrientedPair
    embedding: Embedding

    @cached_property
    def field(self) -> DeformationField:
        """The map between the canonical coordinates of the two shapes."""
        return self.embedding.compute_field(self.pair.source, self.pair.target)

    @cached_property
    def reverse(self) -> "ShapeCorrespondence":
        """The correspondence from the target to the source."""
        reverse = ShapeCorrespondence(self.pair.swap_shapes(), self.embedding)
        vars(reverse)["reverse"] = self
        return reverse

    def transfer_points(self, points: Array) -> Array:
        """Map world `points` (P, 3) on the source to world points on the target's surface."""
        return self._project_onto_target(self.field(self._to_source_canonical(points)))

    def transfer_points_with_offsets(self, points: Array) -> Array:
        """Map world `points` (P, 3), preserving their offsets from the surface relative to each shape's size."""
        shape = self.pair.source.prepared_shape
        projections = shape.to_world(shape.find_closest_points(shape.from_world(points)))
        offsets = (points - projections) @ self.pair.source_from_target * self.pair.size_ratio
        return self.transfer_points(projections) + offsets

    def transfer_with_confidence(self, points: Array) -> PointMatches:
        """Map world `points` (P, 3) and estimate their confidence, which also computes the reverse field."""
        canonical = self._to_source_canonical(points)
        nearest, weights = neighborhood = self.field.find_neighbors(canonical)
        probabilities = self.pair.confidence * expit(self.compute_confidence_terms() @ CONFIDENCE_WEIGHTS)
        target_points = self._project_onto_target(self.field(canonical, neighborhood))
        return PointMatches(target_points, (weights * probabilities[nearest]).sum(1))

    def compute_confidence_terms(self) -> Array:
        """Return a constant 1, the cycle-consistency error and the displacement of each node, as (N, 3)."""
        nodes, target_points = self.field.nodes, self.field.target_points
        cycle_errors = np.linalg.norm(self.reverse.field(target_points) - nodes, axis=1)
        return np.column_stack([np.ones(len(nodes)), cycle_errors, np.linalg.norm(target_points - nodes, axis=1)])

    def _to_source_canonical(self, points: Array) -> Array:
        return self.pair.source.to_canonical(self.pair.source.prepared_shape.from_world(points))

    def _project_onto_target(self, canonical: Array) -> Array:
        shape = self.pair.target.prepared_shape
        return shape.to_world(shape.find_closest_points(self.pair.target.from_canonical(canonical)))


def match_shapes(
    source: PreparedShape, target: PreparedShape, embedding: Embedding | None = None
) -> ShapeCorrespondence:
    """Return the correspondence between two shapes of any pose and size."""
    return ShapeCorrespondence(estimate_relative_pose(source, target), embedding or Dinov2Embedding())
