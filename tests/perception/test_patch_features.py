"""Parts and matching on the built-in encoder, as in an installation without PyTorch."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from canon_core.correspondence.matching import match_shapes
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.geometry.rotations import compute_rotation_angle, sample_random_rotation
from canon_core.options import Options
from canon_core.perception.patch_features import EncoderPatchExtractor, create_patch_extractor
from canon_core.sources import RotatedSource
from tests.support.landmarks import compute_diagonal, generate_animal_mesh, get_landmarks


@pytest.fixture
def engine_without_torch(engine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", None)
        patch.delitem(sys.modules, "canon_core.perception.dinov2", raising=False)
        extractor = create_patch_extractor(engine.setup, engine.encoder)
    assert isinstance(extractor, EncoderPatchExtractor)
    monkeypatch.setitem(vars(engine), "patch_extractor", extractor)
    return engine


def test_omitted_patches_take_the_nearest_patch():
    indices = np.random.default_rng(0).permutation(48)[None]  # the top six rows
    encoder = SimpleNamespace(extract_patch_tokens=lambda _: (indices[:, None, :, None], indices))
    expected = np.arange(48).reshape(6, 8)[[0, 1, 2, 3, 4, 5, 5, 5]]
    np.testing.assert_array_equal(EncoderPatchExtractor(encoder).extract_patches(None)[0, ..., 0], expected)


def test_match_transfers_landmarks(engine_without_torch):
    source, target = generate_animal_mesh(0), generate_animal_mesh(1)
    matching = match_shapes(*(PreparedShape.from_source(engine_without_torch, mesh) for mesh in (source, target)))
    errors = np.linalg.norm(matching.transfer_points(get_landmarks(source)) - get_landmarks(target), axis=1)
    assert errors.mean() < 0.06 * compute_diagonal(target)


def test_paper_method_recovers_rotation_and_names_its_features(engine_without_torch):
    engine, rotation = engine_without_torch, sample_random_rotation(np.random.default_rng(1))
    asset = engine.open(RotatedSource(generate_animal_mesh(1), rotation))
    pose = engine.solve(asset, Options("paper"), engine.reference(generate_animal_mesh(0), "animal"))
    assert np.degrees(compute_rotation_angle(pose.rotation @ rotation, np.eye(3))) < 10
    assert pose.detector == "transfer (built-in encoder)"
