"""Adapt a head that was trained on an earlier encoder's features to the built-in encoder.

A feature map is a linear layer (POOLED_FEATURE_SIZE + 1, POOLED_FEATURE_SIZE), with the bias in its last row. It
estimates the earlier encoder's pooled features from those of the built-in encoder.
"""

from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.perception.encoder import FEATURES_VERSION
from canon_core.tensor_file import TensorFormat, read_tensor_file

FEATURE_MAP_FORMAT = TensorFormat("canon-feature-map", 1, "a feature map", "reinstall Canon")
FEATURE_MAP_TENSOR_NAME = "layer"
MIGRATED_FEATURES_VERSIONS = ("2",)


def get_feature_map_path(features_version: str) -> Path:
    """Return the file that maps the built-in encoder's features to those of `features_version`."""
    return Path(__file__).with_name(f"features_{features_version}_from_{FEATURES_VERSION}.safetensors")


def load_feature_map(features_version: str) -> Array:
    """Return the map to `features_version`, which is one of `MIGRATED_FEATURES_VERSIONS`."""
    tensors = read_tensor_file(get_feature_map_path(features_version), FEATURE_MAP_FORMAT)[0]
    return tensors[FEATURE_MAP_TENSOR_NAME].astype(np.float32)


def fold_feature_map(first_view_layer: Array, feature_map: Array) -> Array:
    """Return a layer that equals `feature_map` followed by `first_view_layer`.

    That layer's inputs are a view's offset from the mean over views, in which the map's bias cancels, and that mean.
    """
    offset_weights, mean_weights = np.split(first_view_layer[:-1], 2)
    layer = np.concatenate([feature_map[:-1] @ offset_weights, feature_map @ mean_weights])
    layer[-1] += first_view_layer[-1]
    return layer
