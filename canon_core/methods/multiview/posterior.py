"""The posterior over pose hypotheses, in which poses that a symmetry makes equivalent pool their probability."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logit, softmax

from canon_core.common.types import Array
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, SAME_POSE_RADIANS
from canon_core.geometry.symmetry import CINF_SYMMETRY_INDEX, FREE_SYMMETRY_INDEX, SYMMETRY_ORBITS
from canon_core.methods.multiview.view_scores import ViewFeatures

PROBABILITY_EPSILON = 1e-4  # probabilities closer than this to 0 or 1 add no information to the confidence


@dataclass(frozen=True, eq=False)
class PosePosterior:
    """H = 24 F hypotheses from `frames` (F, 3, 3), with their `logits` (F, 24) and `log_prior` (F, 24).

    With `ignore_heading`, all hypotheses with the same up direction are equivalent.
    """

    frames: Array
    view_features: ViewFeatures
    logits: Array
    log_prior: Array | float = 0.0
    ignore_heading: bool = False

    @cached_property
    def rotations(self) -> Array:
        """The hypotheses (H, 3, 3)."""
        return (OCTAHEDRAL_ROTATIONS @ self.frames[:, None]).reshape(-1, 3, 3)

    @cached_property
    def probabilities(self) -> Array:
        """The probability (H,) of each hypothesis."""
        return softmax((self.logits + self.log_prior).ravel())

    @cached_property
    def probabilities_without_prior(self) -> Array:
        """The probability (H,) of each hypothesis that no constraint excludes, from views and geometry alone."""
        return softmax(np.where(np.isfinite(self.log_prior), self.logits, -np.inf).ravel())

    @cached_property
    def equivalence_matrix(self) -> Array:
        """The probability (H, H) that two hypotheses are equivalent."""
        return self.compute_equivalence(self.rotations)

    @cached_property
    def pooled_probabilities(self) -> Array:
        """The probability (H,) that each hypothesis is correct or equivalent to the correct one."""
        return (self.equivalence_matrix @ self.probabilities).clip(0, 1)

    @cached_property
    def best_index(self) -> int:
        """The most probable hypothesis among those equivalent to the one with the highest pooled probability."""
        is_equivalent = self.equivalence_matrix[(self.pooled_probabilities + 0.02 * self.probabilities).argmax()] > 0.5
        return int((is_equivalent * self.probabilities).argmax())

    @property
    def best_rotation(self) -> Array:
        """The best hypothesis (3, 3)."""
        return self.rotations[self.best_index]

    @property
    def supported_probability(self) -> float:
        """The pooled probability of the best hypothesis. The prior can lower it, but cannot raise it."""
        without_prior = self.equivalence_matrix[self.best_index] @ self.probabilities_without_prior
        return float(min(self.pooled_probabilities[self.best_index], without_prior))

    def compute_equivalence(self, rotations: Array) -> Array:
        """Return the probability (n, H) that a symmetry maps each of `rotations` (n, 3, 3) to each hypothesis.

        The symmetries are those that the head predicts about the up axis, and those that leave all views unchanged.
        """
        weights = self.view_features.symmetry_probabilities[:FREE_SYMMETRY_INDEX].astype(float) + 1e-9
        if self.ignore_heading:
            weights = np.eye(FREE_SYMMETRY_INDEX)[CINF_SYMMETRY_INDEX]
        copies = rotations[:, None] @ self.view_features.view_symmetries
        hypotheses, min_cosine = self.rotations.reshape(-1, 9).T, np.cos(SAME_POSE_RADIANS)
        matches = []
        for orbit in SYMMETRY_ORBITS[:CINF_SYMMETRY_INDEX]:
            traces = (OCTAHEDRAL_ROTATIONS[orbit] @ copies[:, :, None]).reshape(len(copies), -1, 9) @ hypotheses
            matches.append((traces > 1 + 2 * min_cosine).any(1))
        matches.append((copies[:, :, 2] @ self.rotations[:, 2].T > min_cosine).any(1))
        return np.tensordot(weights / weights.sum(), matches, 1)

    def compute_confidence_terms(self, is_exact: bool) -> Array:
        """Return the features (CONFIDENCE_TERM_COUNT,) that predict whether the best hypothesis is correct.

        The best candidate can still be wrong, which is more likely if the views suggest a tilt or if snapping found no
        planes (`is_exact` is false).
        """
        best_logit = logit(np.clip(self.supported_probability, PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
        tilt = np.linalg.norm(self.view_features.estimate_tilt(self.best_rotation) * [1, 1, not self.ignore_heading])
        return np.array([best_logit * is_exact, best_logit * (not is_exact), tilt / SAME_POSE_RADIANS, is_exact, 1.0])
