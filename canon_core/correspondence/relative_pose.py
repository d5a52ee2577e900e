"""Bring two shapes into the same canonical pose."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.correspondence.embedding import Dinov2Embedding
from canon_core.correspondence.prepared_shape import OrientedShape, PreparedShape
from canon_core.options import Options
from canon_core.pose import Alternative

MIN_ALTERNATIVE_CONFIDENCE = 0.04  # each alternative that is tested needs its own views
MAX_ALTERNATIVE_COUNT = 2
AGREEMENT_WEIGHTS = np.array([1.0, 30.0, -30.0])  # logit weights of `compute_agreement_terms`, set by their magnitudes


@dataclass(frozen=True, eq=False)
class OrientedPair:
    """Two shapes in the same canonical pose, and the probability that their relative pose is correct."""

    source: OrientedShape
    target: OrientedShape
    confidence: float

    @property
    def source_from_target(self) -> Array:
        """The relative rotation (3, 3)."""
        return self.source.canonical_from_shape.T @ self.target.canonical_from_shape

    @property
    def size_ratio(self) -> float:
        """The target's diagonal divided by the source's, in world units."""
        source_diagonal = self.source.diagonal * self.source.prepared_shape.asset.radius
        return self.target.diagonal * self.target.prepared_shape.asset.radius / source_diagonal

    def swap_shapes(self) -> "OrientedPair":
        """Return the pair with the source and the target exchanged."""
        return OrientedPair(self.target, self.source, self.confidence)


def estimate_relative_pose(source: PreparedShape, target: PreparedShape) -> OrientedPair:
    """Orient `target` like `source`. Among several proposed poses, select the one with the best agreement."""
    pairs = propose_oriented_pairs(source, target)
    if len(pairs) == 1:
        return pairs[0]
    probabilities = softmax(np.array([compute_agreement_terms(pair) for pair in pairs]) @ AGREEMENT_WEIGHTS)
    best = pairs[probabilities.argmax()]
    total_confidence = min(sum(pair.confidence for pair in pairs), 1)
    return OrientedPair(best.source, best.target, float(probabilities.max() * total_confidence))


def propose_oriented_pairs(source: PreparedShape, target: PreparedShape) -> list[OrientedPair]:
    """Return the solver's likely poses. The target's input pose is a prior only if the source is already canonical."""
    canonical_from_source = source.canonical_from_shape
    options = Options(trust_pose=np.array_equal(canonical_from_source, np.eye(3)))
    pose = source.engine.solve(target.asset, options, source.reference, turn_maps=True)
    alternatives = [option for option in pose.alternatives if option.confidence >= MIN_ALTERNATIVE_CONFIDENCE]
    oriented_source = OrientedShape(source, canonical_from_source)
    return [
        OrientedPair(oriented_source, OrientedShape(target, canonical_from_source @ option.rotation), option.confidence)
        for option in (Alternative(pose.rotation, pose.confidence), *alternatives[:MAX_ALTERNATIVE_COUNT])
    ]


def compute_agreement_terms(pair: OrientedPair) -> Array:
    """Return the solver's log confidence, the mean cosine of matched features and the mean displacement, as (3,)."""
    source, target = pair.source, pair.target
    field = Dinov2Embedding().compute_field(source, target)
    nearest = KDTree(target.to_canonical(target.surface_features.nodes)).query(field.target_points)[1]
    cosine = np.einsum("nc,nc->n", source.surface_features.features, target.surface_features.features[nearest]).mean()
    displacement = np.linalg.norm(field.target_points - field.nodes, axis=1).mean()
    return np.array([np.log(max(pair.confidence, MIN_ALTERNATIVE_CONFIDENCE)), cosine, displacement])
