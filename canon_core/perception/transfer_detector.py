"""Detects a reference's parts in views of other objects, by patch feature similarity. It needs no text."""

import warnings
from collections.abc import Mapping

import numpy as np
from scipy.cluster.vq import kmeans2

from canon_core.common.types import Array
from canon_core.geometry.rotations import normalize_vectors
from canon_core.perception.detection import Detection, compute_bounding_box
from canon_core.perception.fusion import average_over_views, sample_at_pixels
from canon_core.perception.patch_features import PATCH_PIXELS, EncoderPatchExtractor, PatchExtractor
from canon_core.rendering.views import RenderedViews

TRANSFER_DETECTOR_NAME = "transfer"
PATCHES_PER_SIDE = 10
CLUSTER_COUNT = 8  # 16 and 32 did no better on the training set
MIN_COSINE_SIMILARITY = 0.3  # below this, a patch is in no part; 0.2 to 0.4 score the same on the training set
SOFTMAX_TEMPERATURE = 0.05  # in units of cosine similarity


class TransferDetector:
    """Builds a labeled feature bank from `views` of a reference with surface `points` (P, 3).

    The parts are `groups`, each with a weight (P,) per point, or feature clusters if there are no groups.
    `labels` (P, parts) holds the weight of each part at each point.
    """

    def __init__(
        self, extractor: PatchExtractor, views: RenderedViews, points: Array, groups: Mapping[str, Array]
    ) -> None:
        self._extractor, self.image_size = extractor, views.size
        is_built_in = isinstance(extractor, EncoderPatchExtractor)
        self.name = TRANSFER_DETECTOR_NAME + (" (built-in encoder)" if is_built_in else "")
        features = normalize_vectors(extractor.extract_patches(views))
        patches, visible = views.project_points(points)[0] / PATCH_PIXELS, views.compute_visibility(points)
        # The mean feature encodes the category and not the part, so it is subtracted.
        is_foreground = _find_foreground_patches(views.mask)
        self._mean_feature = features[is_foreground].sum(axis=0) / max(is_foreground.sum(), 1)
        features = normalize_vectors(features - self._mean_feature)
        if groups:
            self.parts, self.labels = tuple(groups), np.column_stack(list(groups.values()))
        else:
            self.labels = cluster_features(average_over_views(sample_at_pixels(features, patches), visible))
            self.parts = tuple(f"part {number + 1}" for number in range(self.labels.shape[1]))
        # The last column is the background class: surface that is in no part.
        labels = np.column_stack([self.labels, (1 - self.labels.sum(axis=1)).clip(0)])
        label_weights = np.zeros((*features.shape[:3], labels.shape[1]), np.float32)
        view, point = np.nonzero(visible)
        column, row = patches[view, point].astype(int).T
        np.add.at(label_weights, (view, row, column), labels[point])
        is_labeled = label_weights.any(axis=-1)
        self._feature_bank, self._bank_labels = (
            features[is_labeled],
            label_weights[is_labeled] / label_weights[is_labeled].sum(axis=1, keepdims=True),
        )

    def detect_parts(self, views: RenderedViews) -> list[Detection]:
        """See `Detector.detect_parts`."""
        if not len(self._feature_bank):
            return []
        silhouettes = views.mask
        is_foreground = _find_foreground_patches(silhouettes)
        features = normalize_vectors(self._extractor.extract_patches(views)[is_foreground])
        features = normalize_vectors(features - self._mean_feature)
        cosines = features @ self._feature_bank.T
        max_cosines = cosines.max(axis=1, keepdims=True)
        label_weights = np.exp((cosines - max_cosines) / SOFTMAX_TEMPERATURE) @ self._bank_labels
        maps = np.zeros((*is_foreground.shape, label_weights.shape[1] + 2), np.float32)
        maps[is_foreground] = np.hstack(
            [label_weights / label_weights.sum(axis=1, keepdims=True), max_cosines, np.ones_like(max_cosines)]
        )
        pixels = _upsample_patches(maps)
        similarity = pixels[:, -2] / np.maximum(pixels[:, -1], 1e-6)
        part_indices = np.where(silhouettes & (similarity > MIN_COSINE_SIMILARITY), pixels[:, :-2].argmax(axis=1), -1)
        return [
            Detection(view, part, compute_bounding_box(mask), mask, min(float(similarity[view][mask].mean()), 1.0))
            for view, part in np.ndindex(len(silhouettes), len(self.parts))
            if (mask := part_indices[view] == part).any()
        ]


def cluster_features(features: Array) -> Array:
    """Cluster `features` (P, C) into one-hot labels (P, parts), largest cluster first. Zero rows get no label."""
    is_visible = features.any(axis=1)
    if is_visible.sum() < CLUSTER_COUNT:
        return np.zeros((len(features), 1))
    directions = normalize_vectors(features[is_visible] - features[is_visible].mean(axis=0))
    with warnings.catch_warnings(action="ignore"):  # warns about empty clusters, which are dropped below
        cluster_indices = kmeans2(directions, CLUSTER_COUNT, minit="++", seed=0)[1]
    labels = np.zeros((len(features), CLUSTER_COUNT))
    labels[is_visible, cluster_indices] = 1
    sizes = labels.sum(axis=0)
    return labels[:, np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]


def _find_foreground_patches(silhouettes: Array) -> Array:
    """Return a mask (N, rows, columns) of the patches that overlap the object."""
    grid_size = silhouettes.shape[-1] // PATCH_PIXELS
    return silhouettes.reshape(-1, grid_size, PATCH_PIXELS, grid_size, PATCH_PIXELS).any(axis=(2, 4))


def _upsample_patches(maps: Array) -> Array:
    """Interpolate `maps` (N, rows, columns, C) bilinearly to (N, C, size, size)."""
    positions = (np.arange(maps.shape[1] * PATCH_PIXELS, dtype=np.float32) + 0.5) / PATCH_PIXELS - 0.5
    weights = (1 - np.abs(positions[:, None] - np.arange(maps.shape[1], dtype=np.float32))).clip(0)
    return weights @ np.ascontiguousarray(np.moveaxis(maps, -1, 1)) @ weights.T
