"""Detects parts by name with a zero-shot object detector of the GLIP family (text grounding)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image
from safetensors import SafetensorError

from canon_core.common.types import Array
from canon_core.errors import UsageError
from canon_core.extras import require_extra
from canon_core.perception.detection import Detection, mask_from_box
from canon_core.rendering.views import RenderedViews

with require_extra("transformers"):
    import torch
    from transformers import AutoModelForZeroShotObjectDetection, AutoProcessor

DEFAULT_DETECTOR = "grounding-dino"
MODEL_ALIASES = {"grounding-dino": "IDEA-Research/grounding-dino-tiny", "owlv2": "google/owlv2-base-patch16-ensemble"}
CAPTION_MODEL_TYPES = ("grounding-dino", "mm-grounding-dino")  # these score the tokens of one caption with all labels
CAPTION_THRESHOLD = 0.25  # the default of transformers' Grounding DINO processor
QUERY_THRESHOLD = 0.1  # the default of its OWLv2 processor
MAX_INSTANCE_COUNT = 8  # boxes per part and view, enough for a truck's wheels
IMAGE_SIZE_PIXELS = 512  # processors upscale this to 800 or 960, and 120 such views still fit in memory


class GroundingDetector:
    """Detects `parts` by name. `model` is a key of `MODEL_ALIASES`, a hub model id or a directory."""

    image_size = IMAGE_SIZE_PIXELS

    def __init__(self, model: str, parts: Sequence[str], device: torch.device | str = "cpu") -> None:
        self.name = MODEL_ALIASES.get(model, model)
        self.parts = tuple(parts)
        self._processor, self._model = _load_detector_model(self.name, device)
        self._uses_caption = self._model.config.model_type in CAPTION_MODEL_TYPES
        if self._uses_caption:
            self._caption, self._token_spans = build_caption(
                self.parts, self._processor.tokenizer, self._model.config.max_text_len
            )

    def detect_parts(self, views: RenderedViews) -> list[Detection]:
        """See `Detector.detect_parts`."""
        return self.detect_in_images(views.compute_shaded_images(), views.mask)

    def detect_in_images(self, images: Array, silhouettes: Array) -> list[Detection]:
        """Detect parts in sRGB `images` (N, size, size, 3) in [0, 1], with object `silhouettes` (N, size, size)."""
        return [
            Detection(view_index, part, box, mask_from_box(box, silhouette), score)
            for view_index, (image, silhouette) in enumerate(zip(images, silhouettes, strict=True))
            for part, box, score in self._detect_boxes(Image.fromarray(np.round(255 * image).astype(np.uint8)))
        ]

    @torch.inference_mode()
    def _detect_boxes(self, image: Image.Image) -> Iterator[tuple[int, Array, float]]:
        """Yield (part index, box, score). Batches are no faster on a CPU, and each image needs over 1 GB."""
        boxes, scores = self._predict_from_caption(image) if self._uses_caption else self._predict_from_queries(image)
        threshold = CAPTION_THRESHOLD if self._uses_caption else QUERY_THRESHOLD
        for part, column in enumerate(scores.T):
            for index in np.argsort(-column, kind="stable")[:MAX_INSTANCE_COUNT]:
                if column[index] > threshold:
                    yield part, boxes[index], float(column[index])

    def _predict_from_caption(self, image: Image.Image) -> tuple[Array, Array]:
        """Return boxes (Q, 4) and scores (Q, parts). The processor's decoding merges labels or leaves them empty."""
        inputs = self._processor(images=image, text=self._caption, return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device))
        centers, sizes = np.split(outputs.pred_boxes[0].cpu().numpy(), 2, axis=1)
        boxes = np.hstack([centers - sizes / 2, centers + sizes / 2]) * np.tile(image.size, 2)
        return boxes, compute_label_scores(outputs.logits[0].sigmoid().cpu().numpy(), self._token_spans)

    def _predict_from_queries(self, image: Image.Image) -> tuple[Array, Array]:
        """Return boxes (Q, 4) and scores (Q, parts) for models that embed each label separately, such as OWLv2."""
        inputs = self._processor(images=image, text=[list(self.parts)], truncation=True, return_tensors="pt")
        outputs = self._model(**inputs.to(self._model.device))
        (result,) = self._processor.post_process_grounded_object_detection(
            outputs, threshold=QUERY_THRESHOLD, target_sizes=[(image.height, image.width)]
        )
        boxes, labels, scores = (result[key].cpu().numpy() for key in ("boxes", "labels", "scores"))
        return boxes, np.eye(len(self.parts))[labels] * scores[:, None]


def build_caption(parts: Sequence[str], tokenizer: Any, max_token_count: int) -> tuple[str, Array]:
    """Return a Grounding DINO caption such as "seat. leg.", and a mask (parts, tokens) of each part's tokens."""
    text = " ".join(f"{part}." for part in parts)
    token_starts, token_ends = np.array(tokenizer(text, return_offsets_mapping=True)["offset_mapping"]).T
    if len(token_starts) > max_token_count:
        raise UsageError(f"the part names have {len(token_starts)} tokens: this detector's limit is {max_token_count}")
    lengths = np.array([len(part) for part in parts])[:, None]
    part_ends = np.cumsum(lengths + len(". "), axis=0) - len(". ")
    return text, (part_ends - lengths <= token_starts) & (token_starts < token_ends) & (token_ends <= part_ends)


def compute_label_scores(token_scores: Array, spans: Array) -> Array:
    """Return scores (Q, parts): the mean of `token_scores` (Q, >= tokens) over each of `spans` (parts, tokens)."""
    return token_scores[:, : spans.shape[1]] @ spans.T / np.maximum(spans.sum(axis=1), 1)


@lru_cache(maxsize=1)
def _load_detector_model(name: str, device: torch.device | str) -> tuple[Any, Any]:
    """Load the processor and the model. The cache is tried first, so that a cached model causes no request."""
    with suppress(UsageError):
        return _load_pretrained(name, device, local_files_only=True)
    return _load_pretrained(name, device, local_files_only=False)


def _load_pretrained(name: str, device: torch.device | str, local_files_only: bool) -> tuple[Any, Any]:
    """Load safetensors weights only: a model's own code and pickled weights can execute arbitrary code."""
    try:
        model = AutoModelForZeroShotObjectDetection.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, local_files_only=local_files_only
        )
        processor = AutoProcessor.from_pretrained(name, trust_remote_code=False, local_files_only=local_files_only)
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(
            f"cannot load {name!r} as a zero-shot object detector with safetensors weights: {cause}"
        ) from error
    return processor, model.to(device).eval()
