"""Tests of the linear layers that are fitted to a frozen encoder, and of the built-in encoder's extra outputs."""

from dataclasses import replace

import numpy as np
import pytest

from canon_core.methods.multiview.head import load_head
from canon_core.methods.multiview.head_migration import fold_feature_map
from canon_core.perception.encoder import POOLED_FEATURE_INDEX, POOLED_FEATURE_SIZE, VIEW_EMBEDDING_SHAPE
from canon_core.synthetic import generate_model
from canon_core.training.dataset import TrainingAsset
from canon_core.training.encoder.probes import fit_category_probe, fit_feature_map


def apply_feature_map(embeddings, layer):
    mapped, features = embeddings.copy(), embeddings[POOLED_FEATURE_INDEX]
    flat_features = features.reshape(-1, POOLED_FEATURE_SIZE)
    mapped[POOLED_FEATURE_INDEX] = (flat_features @ layer[:-1] + layer[-1]).reshape(features.shape)
    return mapped


def test_migrated_head_equals_original_head_on_previous_features():
    rng, head = np.random.default_rng(0), load_head(None)
    embeddings = rng.normal(size=(300, 4, *VIEW_EMBEDDING_SHAPE))
    previous = apply_feature_map(embeddings, 0.04 * rng.normal(size=(POOLED_FEATURE_SIZE + 1, POOLED_FEATURE_SIZE)))

    feature_map, explained_variance = fit_feature_map(embeddings, previous)

    migrated = replace(head, view_layers=(fold_feature_map(head.view_layers[0], feature_map), *head.view_layers[1:]))
    actual, expected = migrated.predict_from_views(embeddings[0])[0], head.predict_from_views(previous[0])[0]
    assert explained_variance > 0.99
    assert np.abs(actual - expected).mean() < 0.01 * expected.std()


def test_category_probe_separates_classes():
    rng, names = np.random.default_rng(0), ["car", "chair", "misc"]
    assets = [TrainingAsset("", None, "none", "source", str(index), names[index % 3]) for index in range(90)]
    centers = 0.4 * rng.normal(size=(3, 1, *VIEW_EMBEDDING_SHAPE))

    probe = fit_category_probe(assets, centers[np.arange(90) % 3] + rng.normal(size=(90, 4, *VIEW_EMBEDDING_SHAPE)))

    logits = centers[POOLED_FEATURE_INDEX].reshape(3, -1) @ probe.layer[:-1] + probe.layer[-1]
    assert [probe.category_names[index] for index in logits.argmax(1)] == names
    assert probe.accuracy > 0.95


@pytest.mark.parametrize("category", ["chair", "car", "bottle"])
def test_built_in_encoder_predicts_category(engine, category):
    views = engine.open(generate_model(category, 1000).mesh).render_octahedral_views(
        np.eye(3), np.array([0, 7, 13, 20])
    )

    probabilities = engine.encoder.predict_category_probabilities(engine.encoder.embed_views(views))

    assert engine.encoder.category_names[probabilities.argmax()] == category


def test_patch_tokens_cover_foreground_and_average_to_embedding(engine, make_model):
    views = engine.open(make_model("chair").mesh).render_octahedral_views(np.eye(3), np.arange(5))

    tokens, indices = engine.encoder.extract_patch_tokens(views)

    np.testing.assert_allclose(tokens.mean(2), engine.encoder.embed_views(views)[:, :, 1], atol=1e-3)
    coverage = views.mask.reshape(5, 8, 14, 8, 14).mean((2, 4)).reshape(5, 64)
    assert np.take_along_axis(coverage, indices, axis=1).sum() > 0.98 * coverage.sum()
