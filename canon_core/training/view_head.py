"""Define the trainable view head and its loss, for both head training and encoder training.

Shapes: B sets of n views each, F frames, and H = 24 F hypotheses (the octahedral rotations of each frame).
"""

from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from canon_core.common.types import Array
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS
from canon_core.geometry.symmetry import SYMMETRIES, compute_pose_errors
from canon_core.methods.multiview.direction_logits import BASIS_CONSTANTS, DIRECTION_LOGITS_SHAPE, compute_view_logits
from canon_core.methods.multiview.head import DIRECTION_LOGIT_COUNT, MlpLayers
from canon_core.perception.encoder import POOLED_FEATURE_SIZE
from canon_core.rendering.views import THREE_QUARTER_ROTATION

HIDDEN_WIDTH = 512
VIEWS_PER_SET = 4
NEGATIVE_COUNT = 11  # incorrect frames in each training step
TARGET_WIDTH_RADIANS = np.radians(6)
FRAME_NOISE_RADIANS = np.radians(12)
LABEL_SMOOTHING = 0.02


class ViewHead(nn.Sequential):
    """The trainable equivalent of `PoseHead.predict_from_views`."""

    def __init__(self) -> None:
        super().__init__(
            nn.Linear(2 * POOLED_FEATURE_SIZE, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(HIDDEN_WIDTH, DIRECTION_LOGIT_COUNT + len(SYMMETRIES)),
        )

    def load_layers(self, layers: MlpLayers) -> None:
        """Set the weights from the output of `export_layers`."""
        for linear, layer in zip((self[0], self[-1]), layers, strict=True):
            linear.load_state_dict({"weight": torch.tensor(layer[:-1].T), "bias": torch.tensor(layer[-1])})

    def predict_from_views(self, pooled_features: Tensor) -> tuple[Tensor, Tensor]:
        """Map `pooled_features` (B, n, ...) to direction logits (B, n, 3, BASIS_COUNT) and symmetry logits (B, 5)."""
        features = pooled_features.flatten(2)
        mean = features.mean(1, keepdim=True).expand_as(features)
        outputs = self(torch.cat([features - mean, mean], dim=2)).float()
        direction_logits, symmetry_logits = outputs[..., :DIRECTION_LOGIT_COUNT], outputs[..., DIRECTION_LOGIT_COUNT:]
        return direction_logits.unflatten(2, DIRECTION_LOGITS_SHAPE), symmetry_logits.mean(1)


def export_layers(network: nn.Module) -> MlpLayers:
    """Return each linear layer of `network` as an array (inputs + 1, outputs), with the bias in the last row."""
    linears = [module for module in network.modules() if isinstance(module, nn.Linear)]
    return tuple(torch.cat([linear.weight.T, linear.bias[None]]).detach().cpu().numpy() for linear in linears)


def compute_hypothesis_logits(direction_logits: Tensor, cameras: Tensor, frames: Tensor) -> Tensor:
    """Return the logits (..., n, H) of `compute_view_logits`, computed with torch."""
    basis_tensors = _get_basis_tensors(cameras.device)
    return compute_view_logits(direction_logits, cameras, frames, torch.exp, basis_tensors).flatten(-2)


def sample_cameras(rng: np.random.Generator, set_count: int, view_count: int) -> Array:
    """Sample the solver's camera rotations (set_count, view_count, 3, 3) for inexact frames.

    A set's frame error is about `FRAME_NOISE_RADIANS`, or arbitrary in a quarter of the sets.
    """
    errors = rng.normal(0, FRAME_NOISE_RADIANS / np.sqrt(3), (set_count, 3))
    errors *= np.where(rng.random((set_count, 1)) < 0.25, 20, 1)
    rotations = OCTAHEDRAL_ROTATIONS[rng.random((set_count, 24)).argsort(1)[:, :view_count]]
    return THREE_QUARTER_ROTATION @ rotations @ Rotation.from_rotvec(errors).as_matrix()[:, None]


def compute_target_weights(frames: Array, symmetry: str, width_radians: float) -> Array:
    """Return unnormalized soft labels (F, 24) for `frames` (F, 3, 3): 1 at no error, and 1/e at `width_radians`."""
    errors = compute_pose_errors(OCTAHEDRAL_ROTATIONS @ frames[:, None], symmetry)
    return np.exp(-((errors / width_radians) ** 2))


def sample_hypotheses(rng: np.random.Generator) -> tuple[Array, Array]:
    """Return frames (F, 3, 3), of which the first is correct, and the target distribution (5, H) for each symmetry.

    Half of the negatives share an axis with the correct frame, as geometric candidates often do.
    """
    axes = np.where(
        rng.random((NEGATIVE_COUNT, 1)) < 0.5,
        np.eye(3)[rng.integers(3, size=NEGATIVE_COUNT)],
        rng.normal(size=(NEGATIVE_COUNT, 3)),
    )
    angles = np.radians(rng.uniform(5, 50, (NEGATIVE_COUNT, 1))) * rng.choice([-1, 1], (NEGATIVE_COUNT, 1))
    negatives = Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1, keepdims=True) * angles).as_matrix()
    frames = np.concatenate([[np.eye(3)], negatives])
    weights = np.array([compute_target_weights(frames, name, TARGET_WIDTH_RADIANS).ravel() for name in SYMMETRIES])
    return frames.astype(np.float32), (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def compute_view_loss(
    direction_logits: Tensor,
    symmetry_logits: Tensor,
    cameras: Tensor,
    symmetries: Tensor,
    frames: Tensor,
    target_distribution: Tensor,
    is_front_known: Tensor | None = None,
) -> Tensor:
    """Sum the cross-entropies of the pose from each view, the pose from each set, and each set's symmetry.

    `cameras` (B, n, 3, 3) are relative to the canonical pose, `symmetries` (B,) index `SYMMETRIES`, and `frames` and
    `target_distribution` come from `sample_hypotheses`. Where `is_front_known` (B,) is false, the symmetry must be
    "cinf", and only the up axis is scored. By default, every front is known.
    """
    is_front_known = torch.ones_like(symmetries, dtype=torch.bool) if is_front_known is None else is_front_known
    view_logits = compute_hypothesis_logits(direction_logits, cameras, frames)
    targets = target_distribution[symmetries]
    return (
        compute_pose_loss(view_logits, targets[:, None], is_front_known[:, None])
        + 0.5 * compute_pose_loss(1.5 * view_logits.mean(1), targets, is_front_known)
        + 0.3 * (functional.cross_entropy(symmetry_logits, symmetries, reduction="none") * is_front_known).mean()
    )


def compute_pose_loss(logits: Tensor, targets: Tensor, is_front_known: Tensor) -> Tensor:
    """Return the mean cross-entropy of `logits` (..., H) against `targets` (..., H), with `LABEL_SMOOTHING`.

    Where `is_front_known` (...) is false, the heading is marginalized: only the targets' total probability counts.
    """
    log_probabilities = logits.log_softmax(-1)
    log_weights = (targets / targets.amax(-1, keepdim=True)).clamp(min=1e-9).log()
    log_likelihoods = torch.where(
        is_front_known, (targets * log_probabilities).sum(-1), (log_weights + log_probabilities).logsumexp(-1)
    )
    return -torch.lerp(log_likelihoods, log_probabilities.mean(-1), LABEL_SMOOTHING).mean()


@cache
def _get_basis_tensors(device: torch.device) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(array).to(device) for array in BASIS_CONSTANTS)
