"""The head, which `canon train` fits: two MLPs, and the weights that combine their scores."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.errors import UsageError
from canon_core.geometry.descriptors import DESCRIPTOR_SIZE, get_descriptor_permutations
from canon_core.geometry.symmetry import SYMMETRIES
from canon_core.methods.multiview import BUILT_IN_HEAD_PATH
from canon_core.methods.multiview.direction_logits import BASIS_COUNT, DIRECTION_LOGITS_SHAPE
from canon_core.methods.multiview.head_migration import MIGRATED_FEATURES_VERSIONS, fold_feature_map, load_feature_map
from canon_core.perception.encoder import (
    FEATURES_VERSION,
    POOLED_FEATURE_INDEX,
    POOLED_FEATURE_SIZE,
    VIEW_EMBEDDING_SHAPE,
)
from canon_core.tensor_file import TensorFormat, read_tensor_file, write_tensor_file

HEAD_FORMAT = TensorFormat("canon-head", 1, "a head", "run `canon train` again")
DIRECTION_LOGIT_COUNT = 3 * BASIS_COUNT
ABSOLUTE_TERM_COUNT = 5
RELATIVE_TERM_COUNT = 5 + VIEW_EMBEDDING_SHAPE[0] * VIEW_EMBEDDING_SHAPE[1]
CONFIDENCE_TERM_COUNT = 5
NETWORK_SIZES = {  # input and output sizes
    "geometry": (DESCRIPTOR_SIZE, 1),
    "view": (2 * POOLED_FEATURE_SIZE, DIRECTION_LOGIT_COUNT + len(SYMMETRIES)),
}
# Stored tensor names, in the order of the fields of `PoseHead`.
_LAYER_TENSOR_PREFIXES = ("stance.", "reader.")
_WEIGHT_TENSOR_SHAPES = {
    "alone": (ABSOLUTE_TERM_COUNT,),
    "relative": (RELATIVE_TERM_COUNT,),
    "calibration": (2, CONFIDENCE_TERM_COUNT),
}

MlpLayers = tuple[Array, ...]  # each layer is (inputs + 1, outputs), with the bias in the last row


@dataclass(frozen=True, eq=False)
class PoseHead:
    """The trainable parameters of the default method.

    Attributes:
        geometry_layers: Map a geometric descriptor to the logit that the pose is canonical.
        view_layers: Map a view's features to direction logits and symmetry logits. The input is the view's offset
            from the mean over views, and that mean, which identifies the kind of object.
        absolute_weights: Weights of the score terms without a reference.
        relative_weights: Weights of the score terms with a reference.
        calibration_weights: Logistic regression weights (2, CONFIDENCE_TERM_COUNT) for the confidence, without and
            with a reference.
    """

    geometry_layers: MlpLayers
    view_layers: MlpLayers
    absolute_weights: Array
    relative_weights: Array
    calibration_weights: Array
    name: str = "built-in"

    def predict_geometry_logits(self, descriptors: Array) -> Array:
        """Return the logits (F, 24) of each octahedral rotation of the frames with these `descriptors` (F, D)."""
        rotated_descriptors = descriptors[:, get_descriptor_permutations()].reshape(-1, DESCRIPTOR_SIZE)
        return _run_mlp(self.geometry_layers, rotated_descriptors).reshape(-1, 24)

    def predict_from_views(self, view_embeddings: Array) -> tuple[Array, Array]:
        """Return the direction logits (n, 3, BASIS_COUNT) of n views, and the probability of each of `SYMMETRIES`."""
        features = view_embeddings[POOLED_FEATURE_INDEX].reshape(len(view_embeddings), -1)
        mean = np.broadcast_to(features.mean(0), features.shape)
        outputs = _run_mlp(self.view_layers, np.concatenate([features - mean, mean], axis=1))
        direction_logits, symmetry_logits = np.split(outputs, [DIRECTION_LOGIT_COUNT], axis=1)
        return direction_logits.reshape(-1, *DIRECTION_LOGITS_SHAPE), softmax(symmetry_logits.mean(0))

    def save_weights(self, path: Path, credit: str = "") -> None:
        """Write the head to `path`. `credit` is the attribution of the training data."""
        weights = self.absolute_weights, self.relative_weights, self.calibration_weights
        tensors = {name: array.astype(np.float32) for name, array in zip(_WEIGHT_TENSOR_SHAPES, weights, strict=True)}
        for prefix, layers in zip(_LAYER_TENSOR_PREFIXES, (self.geometry_layers, self.view_layers), strict=True):
            tensors |= {f"{prefix}{index}": layer.astype(np.float16) for index, layer in enumerate(layers)}
        write_tensor_file(path, HEAD_FORMAT, tensors, {"features": str(FEATURES_VERSION), "credit": credit})


def load_head(path: Path | None) -> PoseHead:
    """Load the head at `path`, or the built-in head. The result is cached until the file changes."""
    path = Path(path or BUILT_IN_HEAD_PATH)
    try:
        return _load_head_file(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise UsageError(f"{path} cannot be read as a head: {error}") from None


@lru_cache(maxsize=4)
def _load_head_file(path: Path, _modification_time: int) -> PoseHead:
    tensors, metadata = read_tensor_file(path, HEAD_FORMAT)
    features_version = metadata.get("features")
    if features_version not in (str(FEATURES_VERSION), *MIGRATED_FEATURES_VERSIONS):
        raise UsageError(
            f"{path} is a head from another version of Canon (features version is {features_version}, "
            f"not {FEATURES_VERSION}): {HEAD_FORMAT.version_remedy}"
        )
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    geometry_layers, view_layers = (
        tuple(tensor for name, tensor in tensors.items() if name.startswith(prefix))
        for prefix in _LAYER_TENSOR_PREFIXES
    )
    if not (
        _has_valid_layer_shapes(geometry_layers, *NETWORK_SIZES["geometry"])
        and _has_valid_layer_shapes(view_layers, *NETWORK_SIZES["view"])
        and all(np.shape(tensors.get(name, 0)) == shape for name, shape in _WEIGHT_TENSOR_SHAPES.items())
        and all(np.isfinite(tensor).all() for tensor in tensors.values())
    ):
        raise UsageError(f"the head {path} is damaged: a tensor is missing, has the wrong shape or is not finite")
    if features_version in MIGRATED_FEATURES_VERSIONS:
        view_layers = (fold_feature_map(view_layers[0], load_feature_map(features_version)), *view_layers[1:])
    absolute, relative, calibration = (tensors[name] for name in _WEIGHT_TENSOR_SHAPES)
    name = PoseHead.name if path == BUILT_IN_HEAD_PATH else path.name
    return PoseHead(geometry_layers, view_layers, absolute, relative, calibration, name)


def _has_valid_layer_shapes(layers: MlpLayers, input_size: int, output_size: int) -> bool:
    sizes = [input_size, *(layer.shape[-1] if layer.ndim else 0 for layer in layers)]
    is_chained = all(layer.shape == (sizes[index] + 1, sizes[index + 1]) for index, layer in enumerate(layers))
    return is_chained and sizes[-1] == output_size


def _run_mlp(layers: MlpLayers, values: Array) -> Array:
    values = values.astype(np.float32)
    for index, layer in enumerate(layers):
        values = (np.maximum(values, 0) if index else values) @ layer[:-1] + layer[-1]
    return values
