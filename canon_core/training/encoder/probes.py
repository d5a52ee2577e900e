"""Fit linear layers to a frozen encoder's embeddings: the category output, and the map to older features."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from canon_core import synthetic
from canon_core.common.types import Array
from canon_core.perception.encoder import (
    POOLED_FEATURE_INDEX,
    POOLED_FEATURE_SIZE,
    UNKNOWN_CATEGORY,
    VIEW_SIZE_PIXELS,
    ViewEncoder,
)
from canon_core.training.dataset import TrainingAsset, generate_synthetic_asset
from canon_core.training.encoder.batches import DeviceMeshDataset
from canon_core.training.encoder.meshes import load_training_mesh
from canon_core.training.view_head import sample_cameras

EXTRA_ASSETS_PER_CATEGORY, EXTRA_ASSETS_PER_FAMILY = 20, 4
SYNTHETIC_ASSETS_PER_CATEGORY = 4
RIDGE_PENALTIES = (1, 10, 100, 1000)
UNKNOWN_EXTRA_CATEGORIES = ("bag", "barrel", "door", "fence", "food", "helmet", "sign")  # examples of no category
PROBE_FOLD_COUNT = 5
COVARIANCE_SHRINKAGE = 0.3
TARGET_PRECISION = 0.9


@dataclass(frozen=True, eq=False)
class CategoryProbe:
    """A `layer` (POOLED_FEATURE_SIZE + 1, C) with the bias in its last row, and its cross-validated results.

    Predictions with at least `min_probability`, other than `UNKNOWN_CATEGORY`, reach `TARGET_PRECISION`.
    """

    category_names: list[str]
    layer: Array
    accuracy: float
    min_probability: float


def select_probe_assets(assets: Sequence[TrainingAsset], extra_assets: Iterable[TrainingAsset]) -> list[TrainingAsset]:
    """Return `assets`, which define the categories, shuffled with a few extra and generated assets of each category."""
    selected, categories = list(assets), {asset.category for asset in assets} - {UNKNOWN_CATEGORY}
    category_counts, family_counts = Counter[str](), Counter[str]()
    for asset in extra_assets:
        if (
            (asset.category in categories or asset.category in UNKNOWN_EXTRA_CATEGORIES)
            and category_counts[asset.category] < EXTRA_ASSETS_PER_CATEGORY
            and family_counts[asset.family] < EXTRA_ASSETS_PER_FAMILY
        ):
            selected.append(asset)
            category_counts[asset.category] += 1
            family_counts[asset.family] += 1
    for category in synthetic.ALL_GENERATORS:
        if category in categories or category in synthetic.KIT_PIECE_GENERATORS:
            selected += [generate_synthetic_asset(category, seed) for seed in range(SYNTHETIC_ASSETS_PER_CATEGORY)]
    selected = [
        asset if asset.category in categories else replace(asset, category=UNKNOWN_CATEGORY) for asset in selected
    ]
    return [selected[index] for index in np.random.default_rng(0).permutation(len(selected))]


def embed_random_views(asset: TrainingAsset, encoders: Sequence[ViewEncoder], seed: int) -> Array:
    """Return each encoder's embeddings (E, 4, ...) of the same views: two each of two augmented copies of `asset`."""
    torch.manual_seed(seed)
    dataset = DeviceMeshDataset([load_training_mesh(asset)], torch.device("cpu"))
    batch = dataset.render_batch(np.zeros(2, int), sample_cameras(np.random.default_rng(seed), 2, 2), VIEW_SIZE_PIXELS)
    return np.array([encoder.embed_passes(*(values.numpy() for values in batch.passes)) for encoder in encoders])


def fit_category_probe(assets: Sequence[TrainingAsset], embeddings: Array) -> CategoryProbe:
    """Fit a linear classifier to the `embeddings` (assets, views, ...) of `assets`.

    Its temperature maximizes the likelihood of the real assets, each classified without its family.
    """
    category_names, labels = np.unique([asset.category for asset in assets], return_inverse=True)
    features, logits = _get_pooled_features(embeddings), np.zeros((len(assets), len(category_names)))
    folds = np.array(
        [-1 if asset.is_synthetic else zlib.crc32(asset.family.encode()) % PROBE_FOLD_COUNT for asset in assets]
    )
    for fold in range(PROBE_FOLD_COUNT):
        layer = _fit_classifier(features[folds != fold], labels[folds != fold], len(category_names))
        logits[folds == fold] = features[folds == fold].mean(1) @ layer[:-1] + layer[-1]
    logits, real_labels = logits[folds >= 0], labels[folds >= 0]

    def compute_loss(scale: float) -> float:
        probabilities = softmax(scale * logits, axis=1)[np.arange(len(logits)), real_labels]
        return float(-np.log(probabilities + 1e-3).mean())  # the offset bounds the loss of a mislabeled asset

    scale, is_correct = minimize_scalar(compute_loss, bounds=(0.01, 3)).x, logits.argmax(1) == real_labels
    is_named = category_names[logits.argmax(1)] != UNKNOWN_CATEGORY
    confidence = softmax(scale * logits, axis=1).max(1) * is_named
    thresholds = (value for value in confidence[is_named] if is_correct[confidence >= value].mean() >= TARGET_PRECISION)
    layer = scale * _fit_classifier(features, labels, len(category_names))
    return CategoryProbe(category_names.tolist(), layer, float(is_correct.mean()), float(min(thresholds, default=1)))


def fit_feature_map(embeddings: Array, previous_embeddings: Array) -> tuple[Array, float]:
    """Fit the map of `head_migration` to two encoders' embeddings (assets, views, ...) of the same views.

    Return the map and the fraction of the variance that it explains on the last tenth of the assets, when fitted
    without them. The ridge penalty favors the identity, since one encoder is usually fine-tuned from the other.
    """
    inputs, targets = (
        _get_pooled_features(array).reshape(-1, POOLED_FEATURE_SIZE) for array in (embeddings, previous_embeddings)
    )
    training_count = len(embeddings) * 9 // 10 * embeddings.shape[1]

    def solve_ridge(row_count: int, penalty: float) -> Array:
        features, residuals = inputs[:row_count], (targets - inputs)[:row_count]
        centered, identity = features - features.mean(0), np.eye(POOLED_FEATURE_SIZE)
        weights = np.linalg.solve(centered.T @ centered + penalty * identity, centered.T @ residuals)
        return np.vstack([identity + weights, residuals.mean(0) - features.mean(0) @ weights])

    def compute_explained_variance(layer: Array) -> float:
        errors = inputs[training_count:] @ layer[:-1] + layer[-1] - targets[training_count:]
        return float(1 - (errors**2).mean() / targets.var(0).mean())

    score, penalty = max(
        (compute_explained_variance(solve_ridge(training_count, value)), value) for value in RIDGE_PENALTIES
    )
    return solve_ridge(len(inputs), penalty), score


def _get_pooled_features(embeddings: Array) -> Array:
    return embeddings[POOLED_FEATURE_INDEX].reshape(*embeddings.shape[:2], POOLED_FEATURE_SIZE).astype(float)


def _fit_classifier(features: Array, labels: Array, class_count: int) -> Array:
    """Return the layer of a linear discriminant analysis of `features` (assets, views, D) with `labels` (assets,)."""
    membership = labels == np.arange(class_count)[:, None]
    means = membership @ features.mean(1) / membership.sum(1, keepdims=True).clip(min=1)
    covariance = np.cov((features - means[labels, None]).reshape(-1, features.shape[2]).T)
    weights = np.linalg.solve(
        covariance + COVARIANCE_SHRINKAGE * covariance.diagonal().mean() * np.eye(len(covariance)), means.T
    )
    return np.vstack([weights, np.log(membership.sum(1) + 1e-3) - (means.T * weights).sum(0) / 2])
