"""Fuses 2D detections into a per-point confidence for each part: equation 1 of the paper."""

from collections.abc import Sequence

import numpy as np

from canon_core.common.types import Array
from canon_core.perception.detection import Detection, compute_bounding_box

BOX_TOLERANCE_FRACTION = 0.02  # of the image's side: a part's box can extend slightly past the silhouette
WHOLE_OBJECT_FRACTION = 0.98  # of the silhouette: a larger detection is the object and not a part, as in PartSLIP


def fuse_detections(
    detections: Sequence[Detection], part_count: int, silhouettes: Array, pixels: Array, visible: Array
) -> Array:
    """Return confidences (points, parts): of the views where a point is visible, the fraction that has it in the mask.

    `silhouettes` is (views, size, size). `pixels` (views, points, 2) is each point's x and y in each view, and
    `visible` (views, points) is the paper's VIS. A point that is visible in no view has zero confidence.
    """
    masks = np.zeros((*silhouettes.shape, part_count), bool)
    for detection in detections:
        if is_part_detection(detection, silhouettes[detection.view_index]):
            masks[detection.view_index, :, :, detection.part_index] |= detection.mask
    return average_over_views(sample_at_pixels(masks, pixels), visible)


def compute_mean_detection_score(detections: Sequence[Detection], silhouettes: Array) -> float:
    """Return the maximum score per pixel, averaged over the silhouettes. It is highest for an upright object."""
    scores = np.zeros(silhouettes.shape, np.float32)
    for detection in detections:
        view_scores = scores[detection.view_index]
        np.maximum(view_scores, np.float32(detection.score) * detection.mask, out=view_scores)
    return float(scores.sum() / max(int(np.count_nonzero(silhouettes)), 1))


def is_part_detection(detection: Detection, silhouette: Array) -> bool:
    """Return whether the detection is inside the object's box and is not the whole object: the paper's INB."""
    object_box, margin = compute_bounding_box(silhouette), BOX_TOLERANCE_FRACTION * len(silhouette)
    is_inside = np.all(detection.box[:2] >= object_box[:2] - margin) and np.all(
        detection.box[2:] <= object_box[2:] + margin
    )
    return bool(is_inside and np.count_nonzero(detection.mask) < WHOLE_OBJECT_FRACTION * np.count_nonzero(silhouette))


def sample_at_pixels(maps: Array, pixels: Array) -> Array:
    """Sample `maps` (views, size, size, C) at `pixels` (views, points, 2). For masks, this is the paper's INM."""
    x, y = np.moveaxis(np.clip(pixels, 0, maps.shape[1] - 1).astype(int), -1, 0)
    return maps[np.arange(len(maps))[:, None], y, x]


def average_over_views(values: Array, visible: Array) -> Array:
    """Average `values` (views, points, C) over the views where each point is `visible`. Hidden points get zeros."""
    weights = visible / np.maximum(visible.sum(axis=0), 1)
    return np.einsum("vp,vpc->pc", weights, values)
