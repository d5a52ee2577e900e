import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from scipy.io import savemat

from canon_core.correspondence.annotations import read_annotations
from canon_core.correspondence.learned import backbones, training
from canon_core.correspondence.learned.config import EmbeddingTrainingConfig
from canon_core.correspondence.learned.dataset import build_landmark_dataset
from canon_core.correspondence.learned.losses import compute_push_pull_loss
from canon_core.correspondence.learned.network import EMBEDDING_FORMAT, load_embedding, read_embedding_file
from canon_core.correspondence.learned.training import EmbeddingTrainer
from canon_core.correspondence.points_csv import read_points
from canon_core.errors import UsageError
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.synthetic import write_glb
from canon_core.tensor_file import read_tensor_file
from tests.support.landmarks import (
    LANDMARK_VERTEX_INDICES,
    compute_diagonal,
    generate_animal_mesh,
    get_landmarks,
    save_points,
)

TRAINING_FLAGS = ("--backbone", "pointnet", "--points", 128, "--steps", 60)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("annotated")
    for seed in range(3):
        write_glb(generate_animal_mesh(seed), directory / f"{seed}.glb")
        save_points(directory / f"{seed}.csv", get_landmarks(generate_animal_mesh(seed)) @ WORLD_FROM_Y_UP)
    return directory


@pytest.fixture(scope="module")
def dataset(engine, directory):
    rng = np.random.default_rng(0)
    return build_landmark_dataset(
        shape.load_shape(engine, sample_random_rotation(rng)) for shape in read_annotations(directory)
    )


def test_loss_matches_manual_calculation():
    """Of the four pairs from different classes, 0.1, 0.2, 0.4 and 0.7 apart, the two hardest count."""
    embeddings, labels = torch.tensor([[0.0], [0.3], [0.2], [0.7]]), torch.tensor([0, 0, 1, 1])
    pull, push = compute_push_pull_loss(embeddings, labels, torch.tensor([[0, 0.5], [0.5, 0]]))
    assert pull == pytest.approx((0.3**2 + 0.5**2) / 2) and push == pytest.approx((0.4**2 + 0.3**2) / 2)


def test_collapsed_embedding_has_margin_loss_and_finite_gradients():
    embeddings = torch.zeros(4, 2, requires_grad=True)
    losses = compute_push_pull_loss(embeddings, torch.tensor([0, 0, 1, 1]), torch.ones(2, 2))
    losses.sum().backward()
    assert losses.tolist() == [0, 1] and embeddings.grad.isfinite().all()


@pytest.mark.parametrize("name", backbones.list_backbones())
def test_backbone_is_permutation_equivariant(name):
    torch.manual_seed(0)
    backbone, points, order = backbones.build_backbone(name).eval(), torch.rand(2, 64, 3), torch.randperm(64)
    assert backbone(points).shape == (2, 64, backbones.EMBEDDING_SIZE)
    torch.testing.assert_close(backbone(points[:, order]), backbone(points)[:, order])


def test_dataset_aligns_randomly_rotated_shapes(dataset):
    first, *others = (shape.landmarks for shape in dataset.shapes)
    assert all(np.linalg.norm(other - first, axis=1).mean() < 0.15 for other in others)
    feet = list(LANDMARK_VERTEX_INDICES).index("fore left"), list(LANDMARK_VERTEX_INDICES).index("fore right")
    assert dataset.mean_geodesic_distances[feet] > 2 * np.linalg.norm(np.subtract(*first[list(feet)])), (
        "the geodesic crosses the body"
    )


def test_resumed_run_equals_uninterrupted_run(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_STEPS", 4)
    config, checkpoint = EmbeddingTrainingConfig(step_count=7, point_count=128), tmp_path / "checkpoint"
    uninterrupted, resumed = EmbeddingTrainer(dataset, config, "cpu"), EmbeddingTrainer(dataset, config, "cpu")
    steps = list(uninterrupted.run_steps(checkpoint))
    resumed.load_checkpoint(checkpoint)
    assert [step.completed_step_count for step in resumed.run_steps()] == [5, 6, 7] and len(steps) == 7
    torch.testing.assert_close(resumed.network.backbone.state_dict(), uninterrupted.network.backbone.state_dict())
    with pytest.raises(UsageError, match="a run with --steps 7"):
        EmbeddingTrainer(dataset, EmbeddingTrainingConfig(step_count=9, point_count=128)).load_checkpoint(checkpoint)
    with pytest.raises(UsageError, match="other shapes"):
        EmbeddingTrainer(type(dataset).from_examples(dataset.shapes[:2]), config).load_checkpoint(checkpoint)


def test_train_stop_resume_match_and_evaluate(run_canon, directory, tmp_path, monkeypatch):
    output_path, step = tmp_path / "animals.safetensors", EmbeddingTrainer._train_step

    def run_step_or_interrupt(self):
        if self.completed_step_count == 45:
            raise KeyboardInterrupt
        return step(self)

    monkeypatch.setattr(training, "CHECKPOINT_INTERVAL_STEPS", 40)
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddingTrainer, "_train_step", run_step_or_interrupt)
        assert run_canon("train-embedding", directory, "--out", output_path, *TRAINING_FLAGS)[0] == 130
    status, _, stderr = run_canon("train-embedding", directory, "--out", output_path, *TRAINING_FLAGS)
    assert status == 0 and "from step 40" in stderr and "Step 57 of 60" in stderr
    assert list(tmp_path.iterdir()) == [output_path]
    assert "--force" in run_canon("train-embedding", directory, "--out", output_path, *TRAINING_FLAGS)[2]

    write_glb(generate_animal_mesh(7), tmp_path / "unseen.glb")
    files = (
        directory / "0.glb",
        tmp_path / "unseen.glb",
        "--points",
        directory / "0.csv",
        "--out",
        tmp_path / "out.csv",
    )
    assert run_canon("match", *files, "--embedding", output_path)[0] == 0
    predicted = read_points(tmp_path / "out.csv").points @ WORLD_FROM_Y_UP.T
    assert np.linalg.norm(predicted - get_landmarks(generate_animal_mesh(7)), axis=1).mean() < 0.1 * compute_diagonal(
        generate_animal_mesh(7)
    )

    status, table, _ = run_canon(
        "evaluate", directory, "--landmarks", "--embedding", output_path, "--pairs", 3, "--out", tmp_path
    )
    scores = json.loads((tmp_path / "correspondence.json").read_text())
    rows = {row["method"]: row for row in scores["methods"]}
    assert status == 0 and len(scores["pairs"]) == 3 and all(method in table for method in rows)
    assert list(rows) == ["default", output_path.name, "nearest point, true pose", "random"]
    assert all(row["geodesic"] >= row["euclidean"] for row in rows.values())
    assert rows["default"]["median_pair"] < rows["nearest point, true pose"]["median_pair"] < 0.15
    assert rows["random"]["euclidean"] > 0.3


def test_corrupt_or_foreign_embedding_is_rejected(dataset, tmp_path):
    path = tmp_path / "embedding.safetensors"
    EmbeddingTrainer(dataset, EmbeddingTrainingConfig("pointnet")).network.save_weights(path)
    metadata = read_embedding_file(path, "cpu")[2]
    for file_metadata, cause in (
        (None, "not an embedding"),
        (metadata | {"version": "9"}, "another version"),
        (metadata, "corrupt"),
    ):
        save_file({"weights.none": torch.zeros(1)}, path, file_metadata)
        with pytest.raises(UsageError, match=cause):
            load_embedding(path)


@pytest.mark.parametrize("name", backbones.list_backbones())
def test_saved_embedding_uses_version_1_names_and_round_trips(dataset, tmp_path, name):
    path = tmp_path / "embedding.safetensors"
    network = EmbeddingTrainer(dataset, EmbeddingTrainingConfig(name), "cpu").network
    network.save_weights(path)
    tensors, metadata = read_tensor_file(path, EMBEDDING_FORMAT)
    assert {"weights.embed.own.weight", "weights.embed.whole.weight"} <= set(tensors)
    assert list(json.loads(metadata["recipe"])) == ["backbone", "loss", "steps", "points", "batch", "seed"]
    loaded = load_embedding(path, "cpu")
    assert loaded.config == network.config
    torch.testing.assert_close(loaded.backbone.state_dict(), network.backbone.state_dict())


def test_annotation_layouts_give_equal_landmarks(engine, tmp_path):
    models = []
    for directory in ("annotations", "pcds/0123", "arrays", "shrec/gts", "shrec/models"):
        (tmp_path / directory).mkdir(parents=True)
    for seed in range(2):
        mesh, landmarks, ids = (
            generate_animal_mesh(seed),
            get_landmarks(generate_animal_mesh(seed)) @ WORLD_FROM_Y_UP,
            range(len(LANDMARK_VERTEX_INDICES)),
        )
        vertices = mesh.vertices @ WORLD_FROM_Y_UP
        keypoints = [{"xyz": xyz, "semantic_id": index} for index, xyz in enumerate(landmarks.tolist())]
        models.append({"class_id": "0123", "model_id": f"m{seed}", "keypoints": keypoints})
        cloud = np.pad(TriangleMesh(vertices, mesh.faces).surface_samples.points, ((0, 0), (0, 1)))
        np.savetxt(tmp_path / f"pcds/0123/m{seed}.pcd", cloud, header="FIELDS x y z rgb\nDATA ascii", comments="")
        np.savez(tmp_path / f"arrays/{seed}.npz", vertices=vertices, faces=mesh.faces, kp_xyz=landmarks, kp_id=ids)
        savemat(tmp_path / f"shrec/gts/{seed}.mat", {"points": np.array(ids), "centroids": landmarks})
        with (tmp_path / f"shrec/models/{seed}.obj").open("w") as file:
            np.savetxt(file, vertices, "v %f %f %f")
            np.savetxt(file, mesh.faces + 1, "f %d %d %d")
    (tmp_path / "annotations/animal.json").write_text(json.dumps(models))
    for layout in ("annotations/animal.json", "arrays", "shrec"):
        shape = read_annotations(tmp_path / layout)[1].load_shape(engine)
        assert shape.ids == tuple("0123456")
        np.testing.assert_allclose(
            shape.prepared_shape.to_world(shape.points), get_landmarks(generate_animal_mesh(1)), atol=1e-6
        )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.ply", "ply", "c.csv is missing"),
        ("a.csv", "x,y,z\n0,0,0\n", "needs a column id"),
        ("a.csv", "id,x,y,z\nnose,0,0,0\nNose,1,0,0\n", "two landmarks with the id 'nose'"),
        ("a.csv", "id,x,y,z\ntail,0,0,0\n", "no two shapes"),
        ("c.npz", "not an archive", "c.npz cannot be read"),
    ],
)
def test_invalid_annotations_are_rejected(tmp_path, name, content, cause):
    for stem in "ab":
        write_glb(generate_animal_mesh(0), tmp_path / f"{stem}.glb")
        save_points(tmp_path / f"{stem}.csv", np.zeros((1, 3)), ["nose"])
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=cause):
        read_annotations(tmp_path)
