"""Dense image features for part transfer and matching: from DINOv2 if it is installed, else the built-in encoder."""

from typing import Any, Protocol

import numpy as np

from canon_core.common.types import Array
from canon_core.extras import MissingExtraError
from canon_core.options import Setup
from canon_core.perception.encoder import VIEW_SIZE_PIXELS, ViewEncoder
from canon_core.rendering.views import RenderedViews

PATCH_PIXELS = 14
ENCODER_GRID_SIZE = VIEW_SIZE_PIXELS // PATCH_PIXELS
ENCODER_BLOCK_INDEX = -1  # of blocks 6, 9 and 12, the last has the lowest matching error on generated shapes


class PatchExtractor(Protocol):
    """Computes one feature vector for each square of `PATCH_PIXELS` in a view."""

    @property
    def device(self) -> Any:
        """The device that the model runs on."""

    @property
    def model(self) -> Any:
        """The model, loaded on first use."""

    def get_view_size(self, patches_per_side: int) -> int:
        """Return the supported view size, in pixels, that is nearest to `patches_per_side`."""

    def extract_patches(self, views: RenderedViews) -> Array:
        """Return the features (N, rows, columns, 384) of N `views`."""


class EncoderPatchExtractor:
    """A `PatchExtractor` on the built-in encoder, which needs neither PyTorch nor a download."""

    device = "cpu"

    def __init__(self, encoder: ViewEncoder) -> None:
        self._encoder = encoder

    @property
    def model(self) -> Any:
        """The ONNX Runtime session."""
        return self._encoder.session

    def get_view_size(self, patches_per_side: int) -> int:
        """Return the encoder's only view size."""
        return VIEW_SIZE_PIXELS

    def extract_patches(self, views: RenderedViews) -> Array:
        """Return the features (N, 8, 8, 384). A patch that the encoder omits takes those of the nearest other one."""
        tokens, patch_indices = self._encoder.extract_patch_tokens(views)
        positions = np.column_stack(np.divmod(np.arange(ENCODER_GRID_SIZE**2), ENCODER_GRID_SIZE))
        nearest = np.square(positions[:, None] - positions[patch_indices][:, None]).sum(-1).argmin(-1)
        features = np.take_along_axis(tokens[:, ENCODER_BLOCK_INDEX], nearest[..., None], axis=1)
        return features.reshape(len(tokens), ENCODER_GRID_SIZE, ENCODER_GRID_SIZE, -1)


def create_patch_extractor(setup: Setup, encoder: ViewEncoder) -> PatchExtractor:
    """Return DINOv2, which is more accurate, if the `transformers` extra is installed, and otherwise `encoder`."""
    try:
        from canon_core.perception.dinov2 import Dinov2Extractor
    except MissingExtraError:
        return EncoderPatchExtractor(encoder)
    return Dinov2Extractor(setup.device, setup.threads)
