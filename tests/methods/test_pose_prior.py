"""The input pose may keep an asset as it is, but neither outweighs the views nor raises the confidence."""

from itertools import product

import numpy as np
import pytest

from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import compute_rotation_angle, rotation_from_axis_angle
from canon_core.methods.multiview.head import load_head
from canon_core.methods.pose_prior import OriginCues, load_prior_weights
from canon_core.sources import Mesh
from canon_core.training.augmentation import remesh_with_voxels
from canon_core.training.dataset import generate_synthetic_asset
from canon_core.training.encoder import prior_fit

HALF_TURN = np.diag([-1.0, -1.0, 1.0])


def normalize_mesh(mesh):
    """Scale the longest side to one meter and center the base on the origin, as mesh generators do."""
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    vertices = (mesh.vertices - [*(low + high)[:2] / 2, low[2]]) / (high - low).max()
    return Mesh(vertices, mesh.faces, mesh.colours)


def get_error_degrees(rotation):
    return np.degrees(compute_rotation_angle(rotation, np.eye(3)))


@pytest.mark.parametrize("radians", [0.1, 0.2, -0.3, 0.4])
def test_solve_removes_pitch_of_modeled_asset(solve_pose, make_model, radians):
    pitch = rotation_from_axis_angle(np.eye(3)[0], radians)
    assert get_error_degrees(solve_pose(make_model("chair").mesh, pitch).rotation @ pitch) < 0.05


def test_solve_removes_most_pitches_without_flat_faces_and_flags_the_rest(solve_pose, make_model):
    pitch, missed_poses = rotation_from_axis_angle(np.eye(3)[0], np.radians(20)), []
    for category, seed in product(("teapot", "animal", "car"), range(2)):
        mesh = make_model(category, seed).mesh
        scan = remesh_with_voxels(TriangleMesh(mesh.vertices, mesh.faces).normalized, np.random.default_rng(0))
        pose = solve_pose(scan, pitch)
        missed_poses += [pose] * bool(get_error_degrees(pose.rotation @ pitch) >= 10)
    assert len(missed_poses) <= 1
    assert all(pose.status == "review" for pose in missed_poses)


@pytest.mark.parametrize("category", ["chair", "couch", "bird"])
def test_solve_corrects_heading_of_normalized_asset(solve_pose, make_model, category):
    assert (
        get_error_degrees(solve_pose(normalize_mesh(make_model(category).mesh), HALF_TURN).rotation @ HALF_TURN) < 0.05
    )


def test_solve_flags_heading_that_only_the_prior_supports(solve_pose, make_model):
    pose = solve_pose(normalize_mesh(make_model("monitor").mesh), HALF_TURN)  # its front is faint
    assert get_error_degrees(pose.rotation @ HALF_TURN) < 0.05 or pose.status == "review"


@pytest.mark.parametrize("category", ["rock", "bracket", "speaker"])
def test_second_solve_does_not_raise_confidence(solve_pose, make_model, sample_rotation, category):
    mesh, rotation = make_model(category).mesh, sample_rotation()
    first = solve_pose(mesh, rotation)
    second = solve_pose(mesh, first.rotation @ rotation)
    assert np.array_equal(second.rotation, np.eye(3))
    assert second.confidence < first.confidence + 0.15


def test_origin_cues_detect_base_origin_and_grid_size():
    box = np.array([[-0.5, -0.25, 0], [0.5, 0.25, 0.7]])
    assert OriginCues.from_vertices(box) == OriginCues(has_base_origin=True, has_grid_size=True)
    assert OriginCues.from_vertices(box * 1.1) == OriginCues(has_base_origin=True)
    assert OriginCues.from_vertices(box * [1, 1.1, 1]) == OriginCues(has_base_origin=True)  # normalized to one meter
    assert OriginCues.from_vertices(box + 0.2) == OriginCues()


def test_fitted_weights_keep_kit_pieces(engine):
    rng, examples = np.random.default_rng(0), []
    for category in ("wall", "stairs", "tile", "chair"):
        asset = generate_synthetic_asset(category, 600)
        examples += prior_fit.simulate_inputs(engine, asset, asset.symmetry, load_head(None), rng)
    weights = prior_fit.fit_prior_weights(examples)
    assert weights.keys() == load_prior_weights().keys()
    for example in (example for example in examples if example.kind == "canonical"):
        logits = example.logits + sum(weights[name] * term for name, term in example.terms.items())
        assert example.credits[logits.argmax()] == 1
