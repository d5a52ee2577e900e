"""Part Gaussians, and the joint energy that combines one part's similarity with the Chamfer optima."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp

from canon_core.common.types import Array
from canon_core.geometry.rotations import compute_rotation_angle

REGULARIZATION_STD = 0.15  # in RMS radii; without it, a flat part's covariance is singular
LM_ITERATION_COUNT = 30  # most problems converge to a degree in 20, and refinement moves them further than that
FINITE_DIFFERENCE_RADIANS = 1e-5
DAMPING_FACTOR = 3.0


@dataclass(frozen=True, eq=False)
class Gaussians:
    """An array of Gaussians: `mean` (..., 3), `covariance` (..., 3, 3), and the mean confidence `mass` (...).

    All three are zero for an undetected part.
    """

    mean: Array
    covariance: Array
    mass: Array

    def __getitem__(self, index: Any) -> "Gaussians":
        return Gaussians(self.mean[index], self.covariance[index], self.mass[index])

    def apply_rotation(self, rotation: Array) -> "Gaussians":
        """Return the Gaussians of the points after `rotation` (..., 3, 3): equations 8 to 10."""
        mean = (rotation @ self.mean[..., None])[..., 0]
        covariance = rotation @ self.covariance @ np.swapaxes(rotation, -1, -2)
        return Gaussians(mean, covariance, np.broadcast_to(self.mass, mean.shape[:-1]))


def fit_gaussians(points: Array, confidence: Array) -> Gaussians:
    """Fit Gaussians (..., parts) to `points` (P, 3), weighted by `confidence` (..., P, parts): equations 5 to 7."""
    total = confidence.sum(axis=-2, keepdims=True)
    weights = np.swapaxes(confidence / np.where(total > 0, total, 1), -1, -2)
    mean = weights @ points
    offsets = points - mean[..., None, :]
    covariance = np.swapaxes(weights[..., None] * offsets, -1, -2) @ offsets
    return Gaussians(mean, covariance, confidence.mean(axis=-2))


def compute_gaussian_similarity(source: Gaussians, target: Gaussians) -> Array:
    """Return D_s, the Bhattacharyya coefficient: 1 for equal Gaussians, and 0 if they are distant or have no mass."""
    first, second = (gaussians.covariance + REGULARIZATION_STD**2 * np.eye(3) for gaussians in (source, target))
    mean_covariance, offset = (first + second) / 2, source.mean - target.mean
    mahalanobis = np.sum(offset * np.linalg.solve(mean_covariance, offset[..., None])[..., 0], axis=-1)
    overlap = (np.linalg.det(first) * np.linalg.det(second)) ** 0.25 / np.sqrt(np.linalg.det(mean_covariance))
    return np.where((source.mass > 0) & (target.mass > 0), overlap * np.exp(-mahalanobis / 8), 0.0)


def compute_joint_energy(rotations: Array, part: Gaussians, target: Gaussians, optima: Array) -> Array:
    """Return E(ω) = -exp(D_s(ω)) Σ_k N(ω | ω_k, I) at `rotations` (..., 3, 3), for the Chamfer `optima` (K, 3, 3)."""
    similarity = compute_gaussian_similarity(part.apply_rotation(rotations), target)
    return -np.exp(similarity + _compute_log_mixture(rotations, optima)) / (2 * np.pi) ** 1.5


def minimize_energy(initial_rotations: Array, part: Gaussians, target: Gaussians, optima: Array) -> Array:
    """Return local minima (n, 3, 3) of n energies, each with its own initial rotation, `part` and `target`.

    -log(-E) has the same minima and is, up to a constant, the sum of two non-negative terms. Their square roots are
    the residuals.
    """

    def compute_residuals(rotations: Array) -> Array:
        semantic = 1 - compute_gaussian_similarity(part.apply_rotation(rotations), target)
        geometric = np.log(len(optima)) - _compute_log_mixture(rotations, optima)
        return np.sqrt(np.maximum(np.stack([semantic, geometric], axis=-1), 0))

    return solve_levenberg_marquardt(compute_residuals, initial_rotations)


def solve_levenberg_marquardt(compute_residuals: Callable[[Array], Array], initial_rotations: Array) -> Array:
    """Solve n least-squares problems over rotations. scipy's solver is not batched and needs at least 3 residuals.

    `compute_residuals` maps rotations (..., n, 3, 3) to (..., n, m). Each step multiplies by Exp(ω) on the left.
    """
    perturbations = Rotation.from_rotvec(FINITE_DIFFERENCE_RADIANS * np.eye(3)).as_matrix()[:, None]
    rotations, damping = initial_rotations.copy(), np.ones(len(initial_rotations))
    residuals = compute_residuals(initial_rotations)
    for _ in range(LM_ITERATION_COUNT):
        differences = compute_residuals(perturbations @ rotations) - residuals
        jacobian_transpose = (differences / FINITE_DIFFERENCE_RADIANS).swapaxes(0, 1)
        hessian = jacobian_transpose @ jacobian_transpose.swapaxes(1, 2) + damping[:, None, None] * np.eye(3)
        step = np.linalg.solve(hessian, -jacobian_transpose @ residuals[..., None])[..., 0]
        trial_rotations = Rotation.from_rotvec(step).as_matrix() @ rotations
        trial_residuals = compute_residuals(trial_rotations)
        is_better = np.sum(trial_residuals**2, axis=1) < np.sum(residuals**2, axis=1)
        rotations[is_better], residuals[is_better] = trial_rotations[is_better], trial_residuals[is_better]
        damping *= np.where(is_better, 1 / DAMPING_FACTOR, DAMPING_FACTOR)
    return rotations


def _compute_log_mixture(rotations: Array, optima: Array) -> Array:
    # The distance is the geodesic angle, because a difference of rotation vectors is discontinuous at 180°.
    return logsumexp(-(compute_rotation_angle(rotations[..., None, :, :], optima) ** 2) / 2, axis=-1)
