"""The built-in network that embeds rendered views. `canon_core.training.encoder` trains and exports it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.rendering.views import RenderedViews

BUILT_IN_ENCODER_PATH = Path(__file__).with_name("encoder.onnx")
# Stored in heads, libraries and caches. Increment it when views, the encoder or geometric descriptors change.
FEATURES_VERSION = 3
VIEW_SIZE_PIXELS = 112
VIEW_EMBEDDING_SHAPE = (3, 4, 384)
"""For each of three transformer blocks: the class token, and the patches' mean, top - bottom and left - right."""
POOLED_FEATURE_INDEX = (..., -1, slice(2), slice(None))  # the part of a view embedding that the head uses
POOLED_FEATURE_SIZE = 2 * VIEW_EMBEDDING_SHAPE[2]
UNKNOWN_CATEGORY = "misc"  # the category of an asset that belongs to no other
BATCH_SIZE = 4  # views in a batch share 8-bit scales: a fixed size keeps an embedding independent of later views


class ViewEncoder:
    """Runs the ONNX model at `path` on the CPU, where a view takes less time than initializing a GPU would save."""

    def __init__(self, thread_count: int | None = None, path: Path = BUILT_IN_ENCODER_PATH) -> None:
        self.thread_count, self.path = thread_count, path

    @cached_property
    def session(self) -> Any:
        """The ONNX Runtime session, created on first use."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # for Windows event tracing; canon_core sets ORT_DISABLE_TELEMETRY
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.thread_count or 0
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Blender renders between batches
        return onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])

    @cached_property
    def category_names(self) -> tuple[str, ...]:
        """The categories of `predict_category_probabilities`, which include `UNKNOWN_CATEGORY`."""
        return tuple(json.loads(self.session.get_modelmeta().custom_metadata_map["categories"]))

    def embed_views(self, views: RenderedViews) -> Array:
        """Return the embeddings (N, *VIEW_EMBEDDING_SHAPE) of N views."""
        return self.embed_passes(views.color, views.relative_depth, views.normal)

    def embed_passes(self, color: Array, relative_depth: Array, normal: Array) -> Array:
        """Return the embeddings of N views, given as the passes of `RenderedViews`."""
        return self._run_batches([self.session.get_outputs()[0].name], color, relative_depth, normal)[0]

    def extract_patch_tokens(self, views: RenderedViews) -> tuple[Array, Array]:
        """Return three blocks' tokens (N, 3, 48, 384) of the most salient patches, and those patches' indices (N, 48).

        A view has 8 x 8 patches, which are indexed row by row from the top left.
        """
        output_names = ["patch_tokens", "patch_indices"]
        tokens, indices = self._run_batches(output_names, views.color, views.relative_depth, views.normal)
        return tokens, indices

    def predict_category_probabilities(self, view_embeddings: Array) -> Array:
        """Return the probability of each of `category_names`, from one asset's `view_embeddings` (N, ...)."""
        features = view_embeddings[POOLED_FEATURE_INDEX].mean(0).ravel()
        return softmax(features @ self._category_layer[:-1] + self._category_layer[-1])

    @cached_property
    def _category_layer(self) -> Array:
        """The constant layer (POOLED_FEATURE_SIZE + 1, C) behind the output `category_logits`, with the bias last."""
        blank_image = np.zeros((1, VIEW_SIZE_PIXELS, VIEW_SIZE_PIXELS, 3))
        return self._run_batches(["category_layer"], blank_image, blank_image[..., 0], blank_image)[0]

    def _run_batches(self, output_names: list[str], *passes: Array) -> list[Array]:
        inputs = {
            node.name: np.asarray(values, np.float32)
            for node, values in zip(self.session.get_inputs(), passes, strict=True)
        }
        batches = [
            self.session.run(
                output_names, {name: values[start : start + BATCH_SIZE] for name, values in inputs.items()}
            )
            for start in range(0, len(passes[0]), BATCH_SIZE)
        ]
        return [np.concatenate(outputs) for outputs in zip(*batches, strict=True)]
