"""Properties of the default method, on synthetic shapes outside the training set."""

import numpy as np
import pytest

from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    normalize_vectors,
    rotation_from_axis_angle,
)
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.sources import Mesh, RotatedSource
from canon_core.synthetic.builder import MeshBuilder

TOLERANCE_RADIANS = np.radians(0.05)
FLAT_FACED_CATEGORIES = ("chair", "couch", "truck", "plane", "piano")


@pytest.mark.parametrize("category", FLAT_FACED_CATEGORIES)
def test_solve_recovers_random_rotation_and_is_idempotent(solve_pose, make_model, sample_rotation, category):
    rotation = sample_rotation()
    result = solve_pose(make_model(category).mesh, rotation)
    assert compute_rotation_angle(result.rotation @ rotation, np.eye(3)) < TOLERANCE_RADIANS
    assert result.snapped
    assert np.array_equal(solve_pose(make_model(category).mesh, result.rotation @ rotation).rotation, np.eye(3))


@pytest.mark.parametrize("category", ["animal", "bird", "head"])
def test_solve_is_equivariant_without_flat_faces(solve_pose, make_model, sample_rotation, category):
    first, second = (
        solve_pose(make_model(category).mesh, rotation).rotation @ rotation
        for rotation in (sample_rotation(), sample_rotation())
    )
    assert compute_rotation_angle(first, second) < np.radians(0.5)
    assert np.array_equal(solve_pose(make_model(category).mesh, first).rotation, np.eye(3))


def test_result_is_independent_of_previous_asset(solve_pose, make_model, sample_rotation):
    rotation = sample_rotation()
    first = solve_pose(make_model("camera").mesh, rotation)
    solve_pose(make_model("boat").mesh)
    second = solve_pose(make_model("camera").mesh, rotation)
    assert np.array_equal(first.rotation, second.rotation)
    assert first.confidence == second.confidence


@pytest.mark.parametrize(
    "category", [*FLAT_FACED_CATEGORIES, "lamp", "mug", "animal", "table", "wall", "stairs", "tile", "rock", "bracket"]
)
def test_canonical_input_and_input_without_natural_pose_give_identity(solve_pose, make_model, category):
    assert np.array_equal(solve_pose(make_model(category).mesh).rotation, np.eye(3))


def test_axis_aligned_input_gives_exact_octahedral_rotation(solve_pose, make_model):
    for rotation in OCTAHEDRAL_ROTATIONS[[1, 3, 9, 17]]:
        assert np.array_equal(solve_pose(make_model("chair").mesh, rotation).rotation, rotation.T)


def test_two_degree_tilt_is_corrected(solve_pose, make_model):
    tilt = rotation_from_axis_angle(normalize_vectors(np.array([1.0, 1.0, 0.3])), np.radians(2))
    assert compute_rotation_angle(solve_pose(make_model("cabinet").mesh, tilt).rotation, tilt.T) < TOLERANCE_RADIANS


def test_result_is_equivariant_to_reference_rotation(engine, solve_pose, make_model, sample_rotation):
    rotation = sample_rotation()
    for target in (np.eye(3), OCTAHEDRAL_ROTATIONS[10], sample_rotation()):
        reference = engine.reference(RotatedSource(make_model("chair", 1).mesh, target), "chair")
        for input_rotation in (rotation, np.eye(3)):
            result = solve_pose(make_model("chair").mesh, input_rotation, reference)
            assert compute_rotation_angle(result.rotation @ input_rotation, target) < TOLERANCE_RADIANS
        assert np.array_equal(solve_pose(make_model("chair").mesh, result.rotation, reference).rotation, np.eye(3))
    assert result.reference == "chair"


def build_round_table():
    builder = MeshBuilder(np.random.default_rng(0))
    builder.segment_count = 48
    builder.add_cylinder("foot", (0, 0, 0), (0, 0, 0.04), 0.28)
    builder.add_cylinder("leg", (0, 0, 0.04), (0, 0, 0.7), 0.05)
    builder.add_cylinder("top", (0, 0, 0.7), (0, 0, 0.74), 0.55)
    return builder.build_model().mesh


def test_round_table_confidence_ignores_heading(solve_pose, sample_rotation):
    rotation = sample_rotation()
    result = solve_pose(build_round_table(), rotation)
    assert result.symmetry == "cinf"
    assert compute_pose_errors(result.rotation @ rotation, "cinf") < TOLERANCE_RADIANS
    assert result.confidence > 0.6
    assert all(compute_pose_errors(other.rotation @ rotation, "cinf") > 1 for other in result.alternatives)
    assert np.array_equal(solve_pose(build_round_table(), rotation_from_axis_angle(UP_AXIS, 0.5)).rotation, np.eye(3))


def test_round_reference_uses_built_in_front(engine, solve_pose, make_model, sample_rotation):
    rotation = sample_rotation()
    result = solve_pose(make_model("chair").mesh, rotation, engine.reference(build_round_table(), "table"))
    assert compute_rotation_angle(result.rotation @ rotation, np.eye(3)) < TOLERANCE_RADIANS


def test_alternatives_are_distinct_and_sorted(solve_pose, make_model, sample_rotation):
    result = solve_pose(make_model("camera").mesh, sample_rotation())
    rotations = np.array([result.rotation, *(other.rotation for other in result.alternatives)])
    confidences = [other.confidence for other in result.alternatives]
    assert len(rotations) == 4
    assert (compute_rotation_angle(rotations[:, None], rotations) + np.eye(4) > np.radians(8)).all()
    assert confidences == sorted(confidences, reverse=True)
    assert result.confidence + sum(confidences) <= 1 + 1e-9


def test_threshold_changes_only_status(solve_pose, make_model, sample_rotation):
    rotation = sample_rotation()
    lenient, strict = (solve_pose(make_model("chair").mesh, rotation, threshold=threshold) for threshold in (0, 1))
    assert (lenient.status, strict.status) == ("ok", "review")
    assert np.array_equal(lenient.rotation, strict.rotation)


def test_keep_up_rotates_only_about_up_axis(solve_pose, make_model, sample_rotation):
    heading = rotation_from_axis_angle(UP_AXIS, 2.0)
    assert (
        compute_rotation_angle(solve_pose(make_model("chair").mesh, heading, constraint="keep-up").rotation, heading.T)
        < TOLERANCE_RADIANS
    )
    for rotation in (sample_rotation(), OCTAHEDRAL_ROTATIONS[9]):
        result = solve_pose(make_model("chair").mesh, rotation, constraint="keep-up")
        for candidate in (result, *result.alternatives):
            np.testing.assert_allclose(candidate.rotation @ UP_AXIS, UP_AXIS, atol=1e-12)


def test_up_only_gives_smallest_rotation(solve_pose, make_model, sample_rotation):
    rotation = sample_rotation()
    leveling = solve_pose(make_model("chair").mesh, rotation, constraint="up-only").rotation
    assert compute_pose_errors(leveling @ rotation, "cinf") < TOLERANCE_RADIANS
    assert compute_rotation_angle(leveling, np.eye(3)) == pytest.approx(compute_pose_errors(rotation, "cinf"), abs=1e-4)
    assert np.array_equal(
        solve_pose(make_model("chair").mesh, rotation_from_axis_angle(UP_AXIS, 2.0), constraint="up-only").rotation,
        np.eye(3),
    )


def test_square_only_aligns_with_nearest_axes(solve_pose, make_model):
    tilt = rotation_from_axis_angle(normalize_vectors(np.array([3.0, 1.0, 2.0])), np.radians(20))
    rotation = solve_pose(make_model("chair").mesh, tilt @ OCTAHEDRAL_ROTATIONS[9], constraint="square-only").rotation
    assert compute_rotation_angle(rotation, tilt.T) < TOLERANCE_RADIANS


@pytest.mark.parametrize(("scale", "offset"), [(1e-5, 0), (1e6, 0), (1, 4e5)])
def test_result_is_invariant_to_scale_and_translation(solve_pose, make_model, sample_rotation, scale, offset):
    mesh, rotation = make_model("chair").mesh, sample_rotation()
    vertices = mesh.vertices @ rotation.T * scale + offset
    result = solve_pose(Mesh(vertices, mesh.faces, mesh.colours))
    assert compute_rotation_angle(result.rotation @ rotation, np.eye(3)) < TOLERANCE_RADIANS
    np.testing.assert_allclose(result.pivot, (vertices.min(0) + vertices.max(0)) / 2 if offset else 0)
    np.testing.assert_allclose(result.transform @ [*result.pivot, 1], [*result.pivot, 1])


@pytest.mark.parametrize(
    "faces",
    [[[0, 1, 2]], [[0, 1, 2], [0, 2, 3]], [[0, 1, 2], [0, 1, 3], [0, 1, 4], [0, 0, 1]]],
    ids=["one", "flat", "fins"],
)
def test_flat_and_non_manifold_meshes_are_solved(solve_pose, sample_rotation, faces):
    vertices, rotation = np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0], [1, 0, 1]], float), sample_rotation()
    result = solve_pose(Mesh(vertices, np.array(faces)), rotation)
    np.testing.assert_allclose(result.rotation @ result.rotation.T, np.eye(3), atol=1e-9)
    assert 0 <= result.confidence <= 1
    if len(faces) == 2:
        assert compute_frame_angle(result.rotation @ rotation, np.eye(3)) < TOLERANCE_RADIANS


def test_diagonal_rule_keeps_wall_and_rotates_chair(solve_pose, make_model):
    diagonal = rotation_from_axis_angle(UP_AXIS, np.pi / 4)
    builder = MeshBuilder(np.random.default_rng(0))
    builder.add_box("wall", (0, 0, 1), (2.83, 0.3, 2))
    assert np.array_equal(solve_pose(builder.build_model().mesh, diagonal).rotation, np.eye(3))
    assert (
        compute_rotation_angle(solve_pose(make_model("chair").mesh, diagonal).rotation, diagonal.T) < TOLERANCE_RADIANS
    )
