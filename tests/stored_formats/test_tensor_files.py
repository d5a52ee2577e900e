"""Version 1 of library references, heads and embeddings."""

import csv
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from canon_core import Options
from canon_core.reference_library import list_references
from tests.support.stored_formats import VERSION_1, read_expected, run_canon

MESHES = VERSION_1 / "meshes"  # upright and facing -Y, the built-in front; none is in the head's training set
REFERENCE_NAME = "Chair facing +X"
ROTATION_TO_POSITIVE_X = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
ROTATION_TOLERANCE = 0.05  # per matrix element: about 3 degrees


def read_points(path):
    with path.open(newline="", encoding="utf-8") as file:
        return np.array([[float(row[axis]) for axis in "xyz"] for row in csv.DictReader(file)])


def match_landmarks(embedding_path, output_directory):
    """Return the (8, 3) points of other_chair.glb that match the landmarks of chair.glb."""
    output_path = output_directory / "matches.csv"
    arguments = ["--points", MESHES / "chair.csv", "--out", output_path, "--embedding", embedding_path]
    run_canon("match", MESHES / "chair.glb", MESHES / "other_chair.glb", *arguments)
    return read_points(output_path)


@pytest.fixture
def stored_library(tmp_path, monkeypatch):
    shutil.copytree(VERSION_1 / "library", tmp_path / "home/references")
    monkeypatch.setenv("CANON_HOME", str(tmp_path / "home"))


def test_library_lists_and_removes_reference_by_name(stored_library):
    assert run_canon("reference", "list").splitlines() == [REFERENCE_NAME]
    run_canon("reference", "remove", REFERENCE_NAME)
    assert run_canon("reference", "list") == ""


def test_library_reference_defines_front(engine, stored_library):
    pose = engine.solve(engine.open(MESHES / "chair.glb"), Options(library=True, trust_pose=False))

    assert pose.reference == REFERENCE_NAME
    np.testing.assert_allclose(pose.rotation, ROTATION_TO_POSITIVE_X, atol=ROTATION_TOLERANCE)


def test_library_reference_refreshes_features_and_keeps_mesh(engine, stored_library):
    (entry,) = list_references()
    stored_tensors = load_file(entry.path)
    assert entry.features is None

    engine.solve(engine.open(MESHES / "chair.glb"), Options(library=True))

    (entry,) = list_references()
    assert entry.name == REFERENCE_NAME
    assert not np.allclose(entry.features.view_embeddings, stored_tensors["summaries"], atol=0.01)
    for name in ("vertices", "faces", "colours"):
        np.testing.assert_array_equal(load_file(entry.path)[name], stored_tensors[name])


@pytest.mark.parametrize("filename", ["chair.glb", "car.glb"])
def test_head_defines_front(engine, tmp_path, filename):
    head_path = tmp_path / "head.safetensors"
    shutil.copy(VERSION_1 / head_path.name, head_path)
    asset = engine.open(MESHES / filename)

    built_in_pose = engine.solve(asset, Options(trust_pose=False))
    pose = engine.solve(asset, Options(head=head_path, trust_pose=False))

    assert pose.head == head_path.name
    assert head_path.read_bytes() == (VERSION_1 / head_path.name).read_bytes()
    np.testing.assert_allclose(built_in_pose.rotation, np.eye(3), atol=ROTATION_TOLERANCE)
    np.testing.assert_allclose(pose.rotation, ROTATION_TO_POSITIVE_X, atol=ROTATION_TOLERANCE)


def test_embedding_reproduces_matches(tmp_path):
    points = match_landmarks(VERSION_1 / "embedding.safetensors", tmp_path)

    distances = np.linalg.norm(points - read_points(VERSION_1 / "expected/matches.csv"), axis=1)
    # A match is a nearest neighbor, so floating-point differences can move single points.
    assert np.percentile(distances, 75) < 0.01


def test_embedding_with_pointnet_tensor_names_loads(tmp_path):
    """The header is that of a trained PointNet file. Random weights replace its 0.7 MB of data."""
    header, rng = read_expected("pointnet_header.json"), np.random.default_rng(0)
    tensors = {
        name: np.array(rng.uniform(0.01, 0.1, shape), dtype) for name, (dtype, shape) in header["tensors"].items()
    }
    save_file(tensors, tmp_path / "pointnet.safetensors", header["metadata"])

    points = match_landmarks(tmp_path / "pointnet.safetensors", tmp_path)

    assert points.shape == (8, 3) and np.isfinite(points).all()
