"""Fit the weights of the score terms and of the confidence to trials: solves of randomly rotated held-out assets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logsumexp

from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, SAME_POSE_RADIANS, sample_random_rotation
from canon_core.geometry.snap import snap_rotation
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.methods.multiview.candidates import FrameCandidates, propose_candidates
from canon_core.methods.multiview.head import MlpLayers, PoseHead
from canon_core.methods.multiview.posterior import PosePosterior
from canon_core.methods.multiview.scoring import ReferenceFeatures, compute_absolute_terms, compute_relative_terms
from canon_core.methods.multiview.view_scheduler import compute_posterior
from canon_core.methods.multiview.view_scores import ViewFeatures
from canon_core.sources import RotatedSource
from canon_core.training.augmentation import CALIBRATION_AUGMENTATION
from canon_core.training.dataset import TrainingAsset

# Each fit starts at these weights and is regularized toward them, which stabilizes it on a small dataset.
INITIAL_ABSOLUTE_WEIGHTS = np.array([0.5, 1.0, 1.3, 0.8, 0.6])
INITIAL_RELATIVE_WEIGHTS = np.array([0.7, *[1.0] * 4, *[1.5] * 12])
INITIAL_CALIBRATION_WEIGHTS = np.array([1.0, 0.5, -2.0, 0.0, 0.0])
REGULARIZATION_WEIGHT = 1.0
LABEL_NOISE_FRACTION = 0.01  # bounds the loss of a mislabeled asset, which would otherwise shrink all weights
MASKED_LOGIT = -1e4


@dataclass(frozen=True, eq=False)
class CalibrationTrial:
    """The candidates and view features of one solve. Rotations are relative to the asset's canonical pose.

    `snapped_frames` (F, 3, 3) are the candidate frames after `snap_rotation`, and `is_exact` (F,) says whether each
    snapped to exact planes.
    """

    asset: TrainingAsset
    symmetry: str
    candidates: FrameCandidates
    view_features: ViewFeatures
    snapped_frames: Array
    is_exact: Sequence[bool]
    reference_features: ReferenceFeatures | None = None

    def with_reference(self, reference_features: ReferenceFeatures, head: PoseHead) -> "CalibrationTrial":
        """Return a copy that `head` scores against a canonically posed reference."""
        view_features = replace(self.view_features, head=head)
        return replace(self, view_features=view_features, reference_features=reference_features)

    @cached_property
    def is_correct(self) -> Array:
        """Whether each hypothesis (F, 24) is within `SAME_POSE_RADIANS` of the expected pose."""
        rotations = OCTAHEDRAL_ROTATIONS @ self.snapped_frames[:, None]
        if self.reference_features is not None:
            rotations = self.reference_features.frame.T @ rotations
        return compute_pose_errors(rotations, self.symmetry) < SAME_POSE_RADIANS

    @cached_property
    def score_terms(self) -> Array:
        """The score terms (F, 24, T): relative if the trial has a reference, and otherwise absolute."""
        if self.reference_features is None:
            return compute_absolute_terms(self.candidates, self.view_features)
        return compute_relative_terms(self.candidates, self.view_features, self.reference_features)

    def build_posterior(self, head: PoseHead) -> PosePosterior:
        """Combine `score_terms` with the weights of `head`."""
        weights = head.absolute_weights if self.reference_features is None else head.relative_weights
        return PosePosterior(self.candidates.frames, self.view_features, self.score_terms @ weights)


def run_calibration_trial(
    engine: Engine, asset: TrainingAsset, symmetry: str, head: PoseHead, rng: np.random.Generator
) -> CalibrationTrial:
    """Augment and rotate `asset` at random, and record the solver's intermediate results with `head`."""
    rotation, augment = sample_random_rotation(rng), CALIBRATION_AUGMENTATION.sample_augmentation(rng)
    source = asset.source if augment is None else augment(engine.open(asset.source).mesh, rng)
    loaded = engine.open(RotatedSource(source, rotation))
    candidates = propose_candidates(loaded, head)
    view_features = compute_posterior(loaded, candidates, head, engine.encoder).view_features
    snaps = [
        snap_rotation(loaded.mesh, frame, loaded.support_planes, loaded.direction_samples)
        for frame in candidates.frames
    ]
    return CalibrationTrial(
        asset,
        symmetry,
        replace(candidates, frames=candidates.frames @ rotation),
        replace(view_features, rotation=view_features.rotation @ rotation),
        np.array([snap.rotation @ rotation for snap in snaps]),
        [snap.is_exact for snap in snaps],
    )


def create_uncalibrated_head(geometry_layers: MlpLayers, view_layers: MlpLayers) -> PoseHead:
    """Return a head with the given networks and the initial weights."""
    calibration_weights = np.array([INITIAL_CALIBRATION_WEIGHTS] * 2)
    return PoseHead(
        geometry_layers, view_layers, INITIAL_ABSOLUTE_WEIGHTS, INITIAL_RELATIVE_WEIGHTS, calibration_weights
    )


def fit_absolute_weights(head: PoseHead, trials: Sequence[CalibrationTrial]) -> PoseHead:
    """Return `head` with score and confidence weights fitted to `trials` without references."""
    head = replace(head, absolute_weights=_fit_softmax(trials, INITIAL_ABSOLUTE_WEIGHTS))
    return replace(head, calibration_weights=np.array([_fit_confidence(head, trials), head.calibration_weights[1]]))


def fit_relative_weights(head: PoseHead, trials: Sequence[CalibrationTrial]) -> PoseHead:
    """Return `head` with score and confidence weights fitted to `trials` with references."""
    head = replace(head, relative_weights=_fit_softmax(trials, INITIAL_RELATIVE_WEIGHTS))
    return replace(head, calibration_weights=np.array([head.calibration_weights[0], _fit_confidence(head, trials)]))


def evaluate_trials(head: PoseHead, trials: Sequence[CalibrationTrial]) -> tuple[Array, Array]:
    """Return the confidence terms (N, T) of the best hypothesis of each trial, and whether it is correct (N,)."""
    terms, is_correct = [], []
    for trial in trials:
        posterior = trial.build_posterior(head)
        terms.append(posterior.compute_confidence_terms(trial.is_exact[posterior.best_index // 24]))
        is_correct.append(trial.is_correct.flat[posterior.best_index])
    return np.array(terms), np.array(is_correct)


def _fit_softmax(trials: Sequence[CalibrationTrial], initial_weights: Array) -> Array:
    """Return the score weights that maximize the likelihood of the correct hypotheses."""
    width = max(trial.is_correct.size for trial in trials)
    terms = np.zeros((len(trials), width, len(initial_weights)))
    masks = np.full((2, len(trials), width), MASKED_LOGIT)  # for all hypotheses, and for the correct ones
    for row, trial in enumerate(trials):
        count = trial.is_correct.size
        terms[row, :count] = trial.score_terms.reshape(count, -1)
        masks[0, row, :count], masks[1, row, :count] = 0, np.where(trial.is_correct.ravel(), 0, MASKED_LOGIT)

    def compute_loss(weights: Array) -> float:
        log_total, log_correct = logsumexp(terms @ weights + masks, axis=2)
        return float(-np.log(np.exp(log_correct - log_total) + LABEL_NOISE_FRACTION / 24).sum())

    return _minimize_regularized(compute_loss, initial_weights)


def _fit_confidence(head: PoseHead, trials: Sequence[CalibrationTrial]) -> Array:
    """Fit a logistic regression from the confidence terms to correctness."""
    terms, is_correct = evaluate_trials(head, trials)
    signed_terms = terms * np.where(is_correct, 1, -1)[:, None]
    return _minimize_regularized(
        lambda weights: float(-np.log(expit(signed_terms @ weights) + 1e-9).sum()), INITIAL_CALIBRATION_WEIGHTS
    )


def _minimize_regularized(compute_loss: Callable[[Array], float], initial_weights: Array) -> Array:
    scale = np.maximum(np.abs(initial_weights), 1)

    def compute_objective(weights: Array) -> float:
        return compute_loss(weights) + REGULARIZATION_WEIGHT * np.sum(((weights - initial_weights) / scale) ** 2)

    return minimize(compute_objective, initial_weights, method="L-BFGS-B").x
