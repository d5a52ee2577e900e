"""The small network that scores candidate up directions. `canon_core.training.scene_layout` fits its weights."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.tensor_file import TensorFormat, read_tensor_file

WEIGHTS_PATH = Path(__file__).with_name("layout.safetensors")
WEIGHTS_FORMAT = TensorFormat("canon-layout", 1, "a layout network", "reinstall Canon")
LAYOUT_CLASSES = ("object_on_ground", "scene", "facade")
OBJECT_INDEX, MISSED_INDEX = -2, -1  # the last two logits: a single object, and a layout whose up was not proposed


@dataclass(frozen=True, eq=False)
class LayoutPrediction:
    """The probabilities (C, 3) of each of C directions being up in each of `LAYOUT_CLASSES`."""

    up_probabilities: Array
    object_probability: float


def compute_logits(weights: Any, features: Any, relu: Any, pool: Any) -> tuple[Any, Any]:
    """Return the logits (M, B, C, 3) of each direction and (M, B, 2) of each asset, for M ensemble members.

    `features` (B, C, D) are standardized. `pool` takes the maximum over C. All arguments are numpy's or torch's.
    """

    def apply_layer(name: str, values: Any) -> Any:
        matrix = weights[name]
        flat = values.reshape(len(values), -1, values.shape[-1]) @ matrix[:, :-1] + matrix[:, -1:]
        return flat.reshape(len(matrix), *values.shape[1:-1], -1)

    hidden = relu(apply_layer("input", features[None]))
    opposite = hidden[:, :, np.arange(features.shape[1]) ^ 1]
    context = apply_layer("context", pool(hidden))[:, :, None]
    hidden = relu(apply_layer("own", hidden) + apply_layer("opposite", opposite) + context)
    return apply_layer("direction", hidden), apply_layer("asset", pool(hidden))


def predict_layout(weights: dict[str, Array], features: Array) -> LayoutPrediction:
    """Average the ensemble's predictions for `features` (C, D) from `compute_layout_features`."""
    standardized = ((features - weights["mean"]) / weights["std"]).clip(-5, 5)[None]
    directions, asset = compute_logits(weights, standardized, lambda x: np.maximum(x, 0), lambda x: x.max(2))
    logits = np.concatenate([directions[:, 0].reshape(len(asset), -1), asset[:, 0]], axis=1)
    probabilities = softmax(logits.astype(float) / weights["temperature"], axis=1).mean(0)
    return LayoutPrediction(probabilities[:-2].reshape(-1, 3), float(probabilities[OBJECT_INDEX]))


@cache
def load_weights(name: str) -> dict[str, Array]:
    """Return the weights of `name`: `gate`, which sees one axis of a mesh, `full`, or `front` for facades."""
    tensors = read_tensor_file(WEIGHTS_PATH, WEIGHTS_FORMAT)[0]
    prefix = f"{name}."
    return {key.removeprefix(prefix): value.astype(np.float32) for key, value in tensors.items() if prefix in key}
