"""The stages that follow segmentation, on ground-truth part labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

from canon_core.geometry.chamfer import find_chamfer_optima, normalize_point_cloud
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import (
    UP_AXIS,
    compute_rotation_angle,
    rotation_from_axis_angle,
    sample_random_rotation,
)
from canon_core.methods.one_shot.gaussian_alignment import (
    compute_joint_energy,
    minimize_energy,
    solve_levenberg_marquardt,
)
from canon_core.methods.one_shot.hypotheses import (
    HEADING_ROTATIONS,
    LabeledPointCloud,
    Segmentation,
    propose_hypotheses,
)
from canon_core.methods.one_shot.relationship_map import compute_map_similarity, compute_relationship_map
from canon_core.synthetic import generate_model

seeds = st.integers(0, 2**32 - 1)


def build_labeled_cloud(category, seed):
    model = generate_model(category, seed)
    surface = TriangleMesh(model.mesh.vertices, model.mesh.faces).surface_samples
    return LabeledPointCloud(
        normalize_point_cloud(surface.points),
        np.eye(len(model.part_names))[model.face_part_indices[surface.face_indices]],
    )


ANIMAL, OTHER_ANIMAL = build_labeled_cloud("animal", 0), build_labeled_cloud("animal", 1)


def test_energy_matches_published_formula():
    part = ANIMAL.gaussians[3]
    optima = np.array([rotation_from_axis_angle(UP_AXIS, 0.5), rotation_from_axis_angle(UP_AXIS, -2)])
    mixture = sum(multivariate_normal([0, 0, angle], np.eye(3)).pdf([0, 0, 0]) for angle in (0.5, -2))
    assert compute_joint_energy(np.eye(3), part, part, optima) == pytest.approx(-np.e * mixture)


@settings(max_examples=5)
@given(seeds)
def test_minimize_energy_reaches_local_minimum(seed):
    rng = np.random.default_rng(seed)
    parts, targets = ANIMAL.gaussians, OTHER_ANIMAL.gaussians
    optima = np.array([sample_random_rotation(rng) for _ in range(2)])
    initial_rotations = np.repeat(optima[:1], len(parts.mass), axis=0)
    solutions = minimize_energy(initial_rotations, parts, targets, optima)
    energies = compute_joint_energy(solutions, parts, targets, optima)
    assert np.all(energies <= compute_joint_energy(initial_rotations, parts, targets, optima))
    perturbed = (
        np.array([rotation_from_axis_angle(axis, 0.1) for axis in (*np.eye(3), *-np.eye(3))])[:, None] @ solutions
    )
    assert np.all(compute_joint_energy(perturbed, parts, targets, optima) > energies - 1e-3)


@given(seeds)
def test_levenberg_marquardt_recovers_rotation_between_point_sets(seed):
    rotation, points = sample_random_rotation(np.random.default_rng(seed)), ANIMAL.points[:5].T
    initial_rotation = rotation_from_axis_angle(UP_AXIS, 1) @ rotation
    solutions = solve_levenberg_marquardt(
        lambda estimate: ((estimate - rotation) @ points).reshape(*estimate.shape[:-2], -1), initial_rotation[None]
    )
    assert_allclose(solutions[0], rotation, atol=1e-5)


def test_chamfer_optima_are_sorted_and_distinct():
    initial_rotations = np.array([rotation_from_axis_angle(UP_AXIS, np.radians(degrees)) for degrees in (175, 12, -12)])
    best, opposite = find_chamfer_optima(ANIMAL.points, ANIMAL.points, initial_rotations)
    assert np.degrees(compute_rotation_angle(best, np.eye(3))) < 3
    assert np.degrees(compute_rotation_angle(opposite, np.eye(3))) > 150


def test_map_similarity_is_highest_for_correct_heading():
    target_map = compute_relationship_map(OTHER_ANIMAL.points, OTHER_ANIMAL.confidence)
    scores = [
        compute_map_similarity(compute_relationship_map(ANIMAL.points @ rotation.T, ANIMAL.confidence), target_map)
        for rotation in HEADING_ROTATIONS
    ]
    assert scores[0] > 1.3 * max(scores[1:])
    assert compute_map_similarity(target_map, target_map) == pytest.approx(1)
    assert compute_map_similarity(target_map, compute_relationship_map(ANIMAL.points, 0 * ANIMAL.confidence)) == 0


def test_one_hypothesis_for_each_pose_and_detected_part():
    confidence = np.stack([ANIMAL.confidence, ANIMAL.confidence * (np.arange(6) < 2)])
    poses = np.array([rotation_from_axis_angle(UP_AXIS, np.pi), rotation_from_axis_angle(np.eye(3)[0], np.pi)])
    hypotheses = propose_hypotheses(Segmentation(ANIMAL.points, poses, confidence, np.zeros(2)), OTHER_ANIMAL)
    assert len(hypotheses) == 6 + 2
    assert np.sum(np.degrees(compute_rotation_angle(hypotheses[:6], np.eye(3))) < 45) >= 4
