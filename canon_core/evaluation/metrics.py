"""The paper's consistency and shape diversity metrics, and angular errors.

A residual rotation is a test rotation followed by the predicted correction, so it is the identity for a correct
prediction. `residual_rotations` are (shapes, rotations, 3, 3). A metric is None if there is no pair to compare.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.symmetry import compute_pose_errors

METRIC_POINT_COUNT = 1024  # as in Canonical Fields' evaluator, which the paper follows
CHAMFER_SCALE = 100  # the scale of the paper's Table 2
COMPARISON_COUNT = 8  # per trial, which keeps the running time linear in the trial count


def sample_metric_cloud(points: Array, seed: int = 0) -> Array:
    """Return 1,024 of `points` (N, 3), centered on their mean, with a bounding box diagonal of 1."""
    cloud = np.random.default_rng(seed).permutation(points)[:METRIC_POINT_COUNT]
    return (cloud - cloud.mean(axis=0)) / np.linalg.norm(np.ptp(cloud, axis=0))


def compute_chamfer_metric(a: Array, b: Array) -> float:
    """Return the symmetric mean squared nearest-neighbor distance of two clouds, times 100."""
    return CHAMFER_SCALE * float(np.mean(KDTree(b).query(a)[0] ** 2) + np.mean(KDTree(a).query(b)[0] ** 2))


def compute_instance_consistency(clouds: Sequence[Array], residual_rotations: Array, seed: int = 0) -> float | None:
    """Return IC, which compares each trial with the same shape under another rotation."""
    return _compute_consistency(clouds, residual_rotations, seed, other_shape=False, other_rotation=True)


def compute_category_consistency(clouds: Sequence[Array], residual_rotations: Array, seed: int = 0) -> float | None:
    """Return CC, which compares each trial with another shape under the same rotation. The identity scores 0."""
    return _compute_consistency(clouds, residual_rotations, seed, other_shape=True, other_rotation=False)


def compute_equivariance_consistency(clouds: Sequence[Array], residual_rotations: Array, seed: int = 0) -> float | None:
    """Return GEC, which compares each trial with another shape under another rotation."""
    return _compute_consistency(clouds, residual_rotations, seed, other_shape=True, other_rotation=True)


def _compute_consistency(
    clouds: Sequence[Array], residuals: Array, seed: int, *, other_shape: bool, other_rotation: bool
) -> float | None:
    """Return the mean distance between a cloud under its own residual rotation and under that of another trial."""
    rng = np.random.default_rng(seed)
    shapes, rotations = np.indices(residuals.shape[:2])
    distances = []
    for shape, rotation in np.ndindex(residuals.shape[:2]):
        peers = residuals[((shapes != shape) == other_shape) & ((rotations != rotation) == other_rotation)]
        rotated = clouds[shape] @ residuals[shape, rotation].T
        peers = _sample_comparisons(peers, rng)
        distances += [compute_chamfer_metric(rotated, clouds[shape] @ peer.T) for peer in peers]
    return float(np.mean(distances)) if distances else None


def compute_shape_diversity(clouds: Sequence[Array], seed: int = 0) -> tuple[float, float] | None:
    """Return the mean and standard deviation of the distance between different shapes in their correct pose."""
    rng = np.random.default_rng(seed)
    distances = [
        compute_chamfer_metric(cloud, clouds[other])
        for index, cloud in enumerate(clouds)
        for other in _sample_comparisons(np.delete(np.arange(len(clouds)), index), rng)
    ]
    return (float(np.mean(distances)), float(np.std(distances))) if distances else None


def _sample_comparisons(items: Array, rng: np.random.Generator) -> Array:
    return items[rng.choice(len(items), min(COMPARISON_COUNT, len(items)), replace=False)]


def compute_angle_errors(residual_rotation: Array, symmetry: str = "none") -> tuple[float, float]:
    """Return the errors in degrees of the up axis, and of the full pose up to `symmetry`."""
    up_error, full_error = (compute_pose_errors(residual_rotation, group) for group in ("cinf", symmetry))
    return float(np.degrees(up_error)), float(np.degrees(full_error))
