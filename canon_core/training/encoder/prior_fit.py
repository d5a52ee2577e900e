"""Fit the weights of `methods.pose_prior` to held-out assets in a stated mix of simulated input poses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    SAME_POSE_RADIANS,
    UP_AXIS,
    compute_rotation_angle,
    rotation_from_axis_angle,
    sample_random_rotation,
)
from canon_core.geometry.symmetry import HEADING_INDICES, compute_pose_errors
from canon_core.methods.multiview.candidates import add_input_frame, propose_candidates
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.multiview.scoring import score_hypotheses
from canon_core.methods.multiview.view_scheduler import compute_posterior
from canon_core.methods.pose_prior import DIAGONAL_FRAME, InputPoseCues, OriginCues, PosePrior
from canon_core.training.augmentation import CALIBRATION_AUGMENTATION
from canon_core.training.dataset import TrainingAsset

REGULARIZATION_WEIGHT = 5e-6
# The floor bounds the loss of a mislabeled asset. It also flattens the gradient, so a fit without one comes first.
LIKELIHOOD_FLOORS = (1e-30, 1e-3)
EXACT_RADIANS, INEXACT_CREDIT = np.radians(1), 0.1  # a correct hypothesis that is not exact earns this much


@dataclass(frozen=True)
class InputKind:
    """A kind of input: its `fraction` of all inputs, and how often it has each of the `OriginCues`.

    A kit piece is correct as it stands, whichever way it faces.
    """

    fraction: float
    base_origin_probability: float = 0.0
    grid_size_probability: float = 0.0
    is_kit_piece: bool = False


# These are assumptions about what users bring, not measurements. docs/method.md states them.
INPUT_MIX = {
    "canonical": InputKind(0.28, 0.5, 0.01),
    "kit_piece": InputKind(0.10, 0.5, 0.5, is_kit_piece=True),
    "diagonal_kit_piece": InputKind(0.01, 0.5, is_kit_piece=True),
    "quarter_heading": InputKind(0.16, 0.5, 0.01),  # a heading preserves both cues
    "diagonal_heading": InputKind(0.002, 0.15),
    "any_heading": InputKind(0.048, 0.05),
    "quarter_turn": InputKind(0.12, 0.05, 0.005),
    "pitched": InputKind(0.10, 0.3),  # a pitch keeps the origin centered along X
    "tilted": InputKind(0.08, 0.15),
    "random": InputKind(0.10),
}


@dataclass(frozen=True, eq=False)
class PriorExample:
    """One simulated input: for H hypotheses, `logits` (H,), the prior's `terms` (H,) by name and `credits` (H,)."""

    kind: str
    logits: Array
    terms: dict[str, Array]
    credits: Array


def simulate_inputs(
    engine: Engine, asset: TrainingAsset, symmetry: str, head: PoseHead, rng: np.random.Generator
) -> Iterator[PriorExample]:
    """Yield one example of each kind in `INPUT_MIX`. Views do not depend on the input pose, so all share one render."""
    augment = CALIBRATION_AUGMENTATION.sample_augmentation(rng)
    loaded = engine.open(asset.source if augment is None else augment(engine.open(asset.source).mesh, rng))
    proposed = propose_candidates(loaded, head)
    views = compute_posterior(loaded, proposed, head, engine.encoder).view_features
    for name, kind in INPUT_MIX.items():
        if name == "diagonal_kit_piece" and symmetry == "none":
            continue
        input_frame = _sample_input_rotation(name, rng)
        candidates = add_input_frame(loaded, proposed, input_frame, head)
        prior = _create_simulated_prior(loaded, proposed.frames, input_frame, kind, rng)
        rotations = OCTAHEDRAL_ROTATIONS @ candidates.frames[:, None]
        errors = compute_pose_errors(rotations, symmetry)
        if kind.is_kit_piece or (symmetry == "free" and name in ("canonical", "quarter_heading")):
            errors = np.where(compute_rotation_angle(rotations, input_frame) < 1e-6, 0, np.pi)
        credits = np.where(errors < EXACT_RADIANS, 1, INEXACT_CREDIT * (errors < SAME_POSE_RADIANS))
        logits = score_hypotheses(candidates, views)
        terms = prior.compute_terms(candidates.frames, views.compute_prior_cues(input_frame, candidates.frames, logits))
        flat_terms = {term_name: term.ravel() for term_name, term in terms.items()}
        yield PriorExample(name, logits.ravel(), flat_terms, credits.ravel())


def fit_prior_weights(examples: Sequence[PriorExample]) -> dict[str, float]:
    """Return the weights that maximize the expected credit's logarithm, with each kind weighted by its fraction."""
    examples = [example for example in examples if example.credits.any()]
    names, kinds = list(examples[0].terms), [example.kind for example in examples]
    example_weights = np.array([INPUT_MIX[kind].fraction / kinds.count(kind) for kind in kinds])
    terms = np.concatenate([np.stack([example.terms[name] for name in names], 1) for example in examples])
    logits = np.concatenate([example.logits - example.logits.max() for example in examples])
    credits = np.concatenate([example.credits for example in examples])
    owners = np.repeat(np.arange(len(examples)), [len(example.logits) for example in examples])

    def compute_loss_and_gradient(weights: Array, floor: float) -> tuple[float, Array]:
        odds = np.exp(logits + terms @ weights)
        probabilities = odds / np.bincount(owners, odds)[owners]
        expected = np.bincount(owners, probabilities * credits)
        slopes = (example_weights / (expected + floor))[owners] * probabilities * (credits - expected[owners])
        loss = REGULARIZATION_WEIGHT * weights @ weights - example_weights @ np.log(expected + floor)
        return float(loss), 2 * REGULARIZATION_WEIGHT * weights - slopes @ terms

    fitted = np.zeros(len(names))
    for floor in LIKELIHOOD_FLOORS:
        fitted = minimize(compute_loss_and_gradient, fitted, args=(floor,), jac=True, method="L-BFGS-B").x
    return dict(zip(names, fitted.round(2).tolist(), strict=True))


def _sample_input_rotation(kind: str, rng: np.random.Generator) -> Array:
    """Return the rotation (3, 3) from the canonical pose to an input of this `kind`."""
    heading = rng.uniform(0, 2 * np.pi)
    match kind:
        case "canonical":
            return np.eye(3)
        case "kit_piece":  # half of the pieces face front
            return OCTAHEDRAL_ROTATIONS[rng.choice(HEADING_INDICES, p=[1 / 2, 1 / 6, 1 / 6, 1 / 6])]
        case "diagonal_kit_piece" | "diagonal_heading":
            return DIAGONAL_FRAME @ OCTAHEDRAL_ROTATIONS[rng.choice(HEADING_INDICES)]
        case "quarter_heading":
            return OCTAHEDRAL_ROTATIONS[rng.choice(HEADING_INDICES[1:])]
        case "any_heading":
            return rotation_from_axis_angle(UP_AXIS, heading)
        case "quarter_turn":
            return OCTAHEDRAL_ROTATIONS[rng.choice(np.setdiff1d(np.arange(24), HEADING_INDICES))]
        case "pitched":
            return rotation_from_axis_angle(np.eye(3)[0], rng.choice([-1, 1]) * np.radians(rng.uniform(10, 30)))
        case "tilted":
            axis = np.array([np.cos(heading), np.sin(heading), 0])
            return rotation_from_axis_angle(axis, np.radians(rng.uniform(1, 35)))
    return sample_random_rotation(rng)


def _create_simulated_prior(
    asset: LoadedAsset, frames: Array, input_frame: Array, kind: InputKind, rng: np.random.Generator
) -> PosePrior:
    origin = OriginCues(rng.random() < kind.base_origin_probability, rng.random() < kind.grid_size_probability)
    return PosePrior(input_frame, UP_AXIS, input_cues=InputPoseCues.from_asset(asset, frames, input_frame, origin))
