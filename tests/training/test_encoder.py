"""Tests of encoder training, at a size that takes seconds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, normalize_vectors, sample_random_rotation
from canon_core.geometry.symmetry import SYMMETRIES
from canon_core.methods.multiview.direction_logits import DIRECTION_LOGITS_SHAPE, compute_view_logits
from canon_core.perception.encoder import POOLED_FEATURE_SIZE, VIEW_SIZE_PIXELS, ViewEncoder
from canon_core.rendering.views import THREE_QUARTER_ROTATION, shade_passes
from canon_core.training import view_head
from canon_core.training.dataset import TrainingAsset, generate_synthetic_asset, is_held_out
from canon_core.training.encoder import mesh_copies
from canon_core.training.encoder.batches import DeviceMeshDataset, compute_sampling_weights
from canon_core.training.encoder.export import export_onnx, write_category_layer
from canon_core.training.encoder.extra_corpus import iter_extra_assets, resolve_symmetry
from canon_core.training.encoder.meshes import TrainingMesh, load_training_mesh
from canon_core.training.encoder.model import load_dinov2_weights
from canon_core.training.encoder.train import EncoderTrainer, EncoderTrainingConfig, EncoderTrainingModel

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def chair():
    return load_training_mesh(generate_synthetic_asset("chair", 0))


def test_rasterizer_matches_blender_renderer(engine, chair):
    mesh, view_indices = chair, np.array([0, 7, 13])
    cameras = THREE_QUARTER_ROTATION @ OCTAHEDRAL_ROTATIONS[None, view_indices]
    batch = DeviceMeshDataset([mesh], CPU).render_batch(np.array([0]), cameras, VIEW_SIZE_PIXELS, augment=False)
    expected = engine.open(mesh.asset.source).render_octahedral_views(np.eye(3), view_indices)
    assert np.abs(shade_passes(*batch.passes).numpy() - expected.compute_shaded_images()).mean() < 0.002
    assert np.abs(batch.passes[2].numpy() - expected.normal).mean() < 0.002


def test_view_logits_are_equivariant_and_equal_in_numpy_and_torch():
    rng = np.random.default_rng(0)
    directions, rotation = rng.normal(size=(4, *DIRECTION_LOGITS_SHAPE)), sample_random_rotation(rng)
    cameras, frames = (np.array([sample_random_rotation(rng) for _ in range(count)]) for count in (4, 2))
    logits = compute_view_logits(directions, cameras, frames)
    rotated = compute_view_logits(directions, cameras @ rotation, frames @ rotation)
    np.testing.assert_allclose(rotated, logits, atol=1e-4)
    permuted = compute_view_logits(directions, cameras, OCTAHEDRAL_ROTATIONS[5] @ frames)
    np.testing.assert_allclose(permuted[..., 0], logits[..., 5], atol=1e-4)
    tensors = (torch.tensor(array, dtype=torch.float32) for array in (directions, cameras, frames))
    np.testing.assert_allclose(view_head.compute_hypothesis_logits(*tensors), logits.reshape(4, -1), atol=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_training_reduces_loss_and_export_preserves_outputs(engine, make_model, chair, tmp_path):
    dataset, rng = DeviceMeshDataset([chair], CPU), np.random.default_rng(0)
    torch.manual_seed(0)
    model = EncoderTrainingModel(dataset.categories).eval()
    model.encoder.initialize_from_dinov2(load_dinov2_weights())
    batch = dataset.render_batch(np.zeros(2, int), view_head.sample_cameras(rng, 2, 4), VIEW_SIZE_PIXELS)
    inputs = batch, *map(torch.tensor, view_head.sample_hypotheses(rng))
    initial_loss = model(*inputs).item()
    trainer = EncoderTrainer(model, dataset, np.ones(1), EncoderTrainingConfig(batch_size=1, learning_rate=2e-4))
    for _ in range(10):
        trainer.run_step()
    assert trainer.average(*inputs).item() < initial_loss

    export_onnx(trainer.average.encoder, path := tmp_path / "encoder.onnx", "credit")
    for names in (["a", "b", "c"], ["chair", "misc"]):  # the second layer replaces the first
        write_category_layer(path, names, 0.02 * rng.normal(size=(POOLED_FEATURE_SIZE + 1, len(names))))
    assert b"training/encoder" not in path.read_bytes(), "the file contains source paths"
    views = engine.open(make_model("couch").mesh).render_octahedral_views(np.eye(3), np.arange(4))
    passes = {name: getattr(views, name).astype(np.float32) for name in ("color", "relative_depth", "normal")}
    expected, encoder = trainer.average.encoder(*map(torch.tensor, passes.values()))[0].numpy(), ViewEncoder(path=path)
    actual = encoder.embed_views(views)
    cosines = (normalize_vectors(expected - expected.mean(0)) * normalize_vectors(actual - actual.mean(0))).sum(-1)
    assert cosines.mean() > 0.8  # barely tuned weights give about 0.9, and the built-in weights 0.99
    assert encoder.category_names == ("chair", "misc")
    expected_probabilities = torch.tensor(encoder.session.run(None, passes)[1]).mean(0).softmax(0)
    np.testing.assert_allclose(encoder.predict_category_probabilities(actual), expected_probabilities, atol=1e-4)


def test_resumed_training_equals_uninterrupted_training(chair, tmp_path, monkeypatch):
    monkeypatch.setattr("canon_core.training.encoder.model.OUTPUT_BLOCK_NUMBERS", (1,))  # one block is enough
    config = EncoderTrainingConfig(step_count=4, batch_size=1, learning_rate=1e-2, large_view_fraction=0.5)
    uninterrupted, resumed = (
        EncoderTrainer(EncoderTrainingModel(["chair"], 0.1), DeviceMeshDataset([chair], CPU), np.ones(1), config)
        for _ in range(2)
    )
    for step in range(config.step_count):
        if step == 2:
            uninterrupted.save_checkpoint(tmp_path / "checkpoint.safetensors")
        uninterrupted.run_step()

    resumed.run_training(tmp_path / "checkpoint.safetensors")

    model = EncoderTrainingModel(["chair"])
    model.load_checkpoint(tmp_path / "checkpoint.safetensors")
    torch.testing.assert_close(model.state_dict(), uninterrupted.average.state_dict(), atol=1e-5, rtol=0)


def test_pose_loss_ignores_heading_only_where_front_is_unknown():
    targets = torch.tensor(view_head.sample_hypotheses(np.random.default_rng(0))[1][:, :24])
    is_upright = OCTAHEDRAL_ROTATIONS[:, 2, 2] == 1

    def compute_losses(symmetry, is_front_known):
        arguments = targets[SYMMETRIES.index(symmetry)], torch.tensor(is_front_known)
        return np.array([view_head.compute_pose_loss(logits, *arguments).item() for logits in 10 * torch.eye(24)])

    np.testing.assert_array_equal(compute_losses("cinf", False) < 1, is_upright)
    assert np.flatnonzero(compute_losses("none", True) < 1).tolist() == [0]
    assert compute_losses("cinf", True).min() > 1  # a round asset must not prefer a heading


def test_sampling_weights_exclude_held_out_families_and_favor_rare_categories():
    assets = [TrainingAsset("", None, "none", "source", f"family {index}", "car") for index in range(40)]
    assets[0] = replace(assets[0], category="bird")
    meshes = [TrainingMesh(asset, *[np.empty(0)] * 6) for asset in assets]

    weights = compute_sampling_weights([meshes[:30], meshes[30:], []], (0.6, 0.2, 0.2))

    assert [weights[:30].sum(), weights[30:].sum()] == pytest.approx([0.75, 0.25])
    assert 0 < sum(map(is_held_out, assets)) < 10
    assert (weights == 0).tolist() == list(map(is_held_out, assets))
    assert weights[0] > weights[1:30].max()


def test_extra_corpus_loads_in_blender_axes_with_front_labels(chair, tmp_path):
    positions = (chair.vertices[:, [0, 2, 1]] * [32767, 32767, -32767]).round().astype(np.int16)
    np.savez(
        tmp_path / "shard.npz",
        v0=positions,
        f0=chair.faces.astype(np.uint16),
        c0=np.full(chair.faces.shape, 51, np.uint8),
    )
    rows = [f"shard.npz,0,name,{labels},family,source" for labels in ("chair,known", "chair,unknown", "vase,unknown")]
    (tmp_path / "manifest.csv").write_text("\n".join(["shard,index,name,category,front,family,source", *rows]))

    assets = [resolve_symmetry(asset) for asset in iter_extra_assets(tmp_path)]

    assert [(asset.symmetry, asset.is_front_known) for asset in assets] == [
        ("none", True),
        ("cinf", False),
        ("cinf", True),
    ]
    np.testing.assert_allclose(2 * assets[0].source.vertices, chair.vertices[chair.faces.ravel()], atol=1e-4)
    np.testing.assert_allclose(assets[0].source.colours, 0.2)


@pytest.mark.parametrize(
    "convert", [mesh_copies.convert_to_scan, mesh_copies.convert_to_partial_scan, mesh_copies.convert_to_colored_points]
)
def test_scans_keep_colors_in_position(chair, convert):
    def compute_red_height(vertices, colors):
        return vertices[colors[:, 0] > 0.5, 2].mean() - vertices[colors[:, 0] < 0.5, 2].mean()

    original = replace(chair, colors=(chair.part_centers[:, 2:] > 0.2) * [1.0, 0, 0])

    scan = convert(original, np.random.default_rng(0))

    assert compute_red_height(scan.vertices, scan.colours) > 0.25 * np.ptp(scan.vertices[:, 2])


def test_copies_and_scenes_render_with_their_front_labels():
    copies = mesh_copies.create_mesh_copies(generate_synthetic_asset("chair", 0), has_all_copies=True)
    meshes = copies + mesh_copies.generate_scene_meshes(copies, 1)
    cameras = view_head.sample_cameras(np.random.default_rng(0), len(meshes), 1)

    batch = DeviceMeshDataset(meshes, CPU).render_batch(np.arange(len(meshes)), cameras, VIEW_SIZE_PIXELS)

    assert sum(mesh.sampling_weight for mesh in copies) == pytest.approx(1)
    assert all(values.isfinite().all() for values in batch.passes)
    assert (batch.passes[2].norm(dim=3).mean((1, 2)) > 0.01).all(), "a view is empty"
    assert (~batch.is_front_known).sum() == 1 + len(mesh_copies.SCENE_GENERATORS)  # the chair on ground, and scenes
