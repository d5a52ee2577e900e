"""Deform one surface onto another, guided by positions, features and normals.

Soft matching alternates with fitting a displacement, from coarse to fine. The displacement is geodesically smooth,
which preserves neighborhoods. Mirrored sides have equal features, so only the canonical initial pose separates them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array

# Lengths are fractions of the diagonal.
KERNEL_WIDTH_SCHEDULE = np.geomspace(0.15, 0.012, 14)  # the matching radius in each iteration
FEATURE_WEIGHT = 14.0  # match logit per unit of cosine similarity
NORMAL_WEIGHT = 2.0
SINKHORN_EXPONENT = 0.5  # from 0 to 1: how strictly matches are balanced over the target nodes
SINKHORN_STEP_COUNT = 5
DEFORMATION_LEVELS = ((12, 0.3), (48, 0.14), (160, 0.07))  # control point count and Gaussian basis width
REGULARIZATION_WEIGHT = 0.25


@dataclass(frozen=True, eq=False)
class DeformationField:
    """A map that takes source `nodes` (N, 3) to `target_points` (N, 3), in canonical coordinates.

    Other points are scaled by `axis_scales` (3,), and displaced like their `neighbor_count` nearest nodes.
    """

    nodes: Array
    target_points: Array
    axis_scales: Array
    neighbor_count: int

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.nodes)

    def find_neighbors(self, points: Array) -> tuple[Array, Array]:
        """Return the nearest node indices (P, k) of `points` (P, 3), and continuous Shepard weights (P, k)."""
        distances, nearest = self._tree.query(points, min(self.neighbor_count + 1, len(self.nodes)), workers=-1)
        inverse_distances = 1 / (distances + 1e-9)
        weights = (inverse_distances[:, :-1] - inverse_distances[:, -1:]) ** 2 + 1e-30
        return nearest[:, :-1], weights / weights.sum(1, keepdims=True)

    def __call__(self, points: Array, neighborhood: tuple[Array, Array] | None = None) -> Array:
        """Map `points` (P, 3). `neighborhood` is an optional result of `find_neighbors(points)`."""
        nearest, weights = neighborhood or self.find_neighbors(points)
        displacements = self.target_points - self.nodes * self.axis_scales
        return points * self.axis_scales + np.einsum("pk,pkd->pd", weights, displacements[nearest])


@dataclass(frozen=True, eq=False)
class FeaturePointCloud:
    """Nodes (N, 3) scaled to the bounding box that both shapes share, with normals (N, 3) and features (N, C)."""

    nodes: Array
    normals: Array
    features: Array


def register_nonrigid(source: FeaturePointCloud, target: FeaturePointCloud, control_distances: Array) -> Array:
    """Return the deformed source nodes (N, 3), given their geodesic `control_distances` (H, N) to control points."""
    levels = [np.exp(-((control_distances[:count] / width) ** 2)) for count, width in DEFORMATION_LEVELS]
    basis = np.concatenate(levels).astype(np.float32)
    basis[basis < 1e-6] = 0  # subnormal numbers are slow
    gram = basis @ basis.T / basis.shape[1]
    self_logits, logits = _compute_match_logits(source, source), _compute_match_logits(source, target)
    source_nodes, target_nodes = source.nodes.astype(np.float32), target.nodes.astype(np.float32)
    nodes = source_nodes
    for width in KERNEL_WIDTH_SCHEDULE:
        # Soft matching shrinks extremities. Subtracting the source's match to itself removes that bias.
        matches = _compute_soft_matches(nodes, target_nodes, logits, width)
        debiased = nodes + matches - _compute_soft_matches(nodes, nodes, self_logits, width)
        projections = basis @ (debiased - source_nodes) / basis.shape[1]
        coefficients = np.linalg.solve(gram + REGULARIZATION_WEIGHT * width * np.eye(len(gram)), projections)
        nodes = source_nodes + basis.T @ coefficients.astype(np.float32)
    return nodes.astype(float)


def _compute_match_logits(source: FeaturePointCloud, target: FeaturePointCloud) -> Array:
    """Return the position-independent match logits (N, M)."""
    cosines = source.normals.astype(np.float32) @ target.normals.T.astype(np.float32)
    return np.float32(FEATURE_WEIGHT) * (source.features @ target.features.T) + np.float32(NORMAL_WEIGHT) * cosines


def _compute_soft_matches(nodes: Array, target_nodes: Array, logits: Array, width: float) -> Array:
    """Return the weighted mean (N, 3) of each node's matches, after unbalanced Sinkhorn iterations."""
    precision = np.float32(1 / width**2)
    kernel = (precision * nodes) @ target_nodes.T
    kernel += logits
    kernel -= precision / 2 * (target_nodes**2).sum(1)
    kernel -= kernel.max(1, keepdims=True)
    np.exp(np.maximum(kernel, -30, out=kernel), out=kernel)
    column_scales = np.ones(len(target_nodes), np.float32)
    for _ in range(SINKHORN_STEP_COUNT):
        column_scales = ((1 / (kernel @ column_scales)) @ kernel + np.float32(1e-6)) ** np.float32(-SINKHORN_EXPONENT)
    return kernel @ (column_scales[:, None] * target_nodes) / (kernel @ column_scales)[:, None]
