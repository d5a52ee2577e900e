"""Extracts image features with the published DINOv2 model, for part detection and matching."""

from functools import cached_property
from typing import Any

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import UsageError
from canon_core.extras import require_extra

with require_extra("transformers"):
    import torch
    from transformers import Dinov2Model
    from transformers.utils import logging

from canon_core.perception.devices import select_device, select_inference_dtype
from canon_core.rendering.views import RenderedViews

PATCH_PIXELS = 14
DINOV2_MODEL_ID = "facebook/dinov2-small"
IMAGE_MEAN, IMAGE_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # the model's input normalization


class Dinov2Extractor:
    """A `patch_features.PatchExtractor` that runs DINOv2 on a torch device."""

    def __init__(self, device: str = "auto", thread_count: int | None = None) -> None:
        if thread_count:
            torch.set_num_threads(thread_count)
        self.device = select_device(device)
        self.dtype = select_inference_dtype(self.device)

    @cached_property
    def model(self) -> Any:
        """The model, loaded on first use. The cache is tried first, so that only the first run uses the network."""
        had_progress_bars = logging.is_progress_bar_enabled()
        try:
            logging.disable_progress_bar()
            model: Any = Dinov2Model.from_pretrained(DINOV2_MODEL_ID, local_files_only=True, use_safetensors=True)
        except OSError:
            model = None
        finally:
            if had_progress_bars:
                logging.enable_progress_bar()
        try:
            model = model or Dinov2Model.from_pretrained(DINOV2_MODEL_ID, use_safetensors=True)
        except OSError as error:
            raise UsageError(
                f"the model {DINOV2_MODEL_ID} (88 MB) is not cached and could not be downloaded: {error}"
            ) from None
        return model.to(self.device, self.dtype).eval().requires_grad_(False)

    def get_view_size(self, patches_per_side: int) -> int:
        """Return the size in pixels of a view with `patches_per_side`."""
        return patches_per_side * PATCH_PIXELS

    def extract_patches(self, views: RenderedViews) -> Array:
        """Return the patch tokens (N, rows, columns, 384) of the shaded `views`."""
        tokens, grid_size = self.extract_tokens(views.compute_shaded_images()), views.size // PATCH_PIXELS
        return tokens[:, 1:].reshape(len(tokens), grid_size, grid_size, -1)

    @torch.inference_mode()
    def extract_tokens(self, images: Array) -> Array:
        """Return the last layer's class and patch tokens (N, 1 + patches, 384) of sRGB `images` (N, size, size, 3)."""
        pixels = torch.from_numpy(np.asarray(images, np.float32)).to(self.device)
        pixels = (pixels - pixels.new_tensor(IMAGE_MEAN)) / pixels.new_tensor(IMAGE_STD)
        return (
            self.model(pixel_values=pixels.permute(0, 3, 1, 2).to(self.dtype)).last_hidden_state.float().cpu().numpy()
        )
