import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canon_core.geometry.rotations import (
    OCTAHEDRAL_INVERSE_TABLE,
    OCTAHEDRAL_PRODUCT_TABLE,
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    normalize_vectors,
    rotation_from_axis_angle,
    rotation_from_directions,
    sample_random_rotation,
)
from canon_core.geometry.symmetry import compute_pose_errors

generators = st.integers(0, 2**32).map(np.random.default_rng)


def assert_is_rotation(matrix):
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(3), atol=1e-12)
    assert np.linalg.det(matrix) > 0


def test_octahedral_tables_multiply_and_invert():
    assert len({rotation.tobytes() for rotation in OCTAHEDRAL_ROTATIONS}) == 24
    assert np.array_equal(
        OCTAHEDRAL_ROTATIONS[OCTAHEDRAL_PRODUCT_TABLE], OCTAHEDRAL_ROTATIONS[:, None] @ OCTAHEDRAL_ROTATIONS
    )
    assert not OCTAHEDRAL_PRODUCT_TABLE[np.arange(24), OCTAHEDRAL_INVERSE_TABLE].any()


@given(generators)
def test_rotation_from_directions_is_minimal(rng):
    source, target = normalize_vectors(rng.normal(size=(2, 3)))
    rotation = rotation_from_directions(3 * source, target)
    assert_is_rotation(rotation)
    np.testing.assert_allclose(rotation @ source, target, atol=1e-12)
    assert compute_rotation_angle(rotation, np.eye(3)) == pytest.approx(np.arccos(source @ target))


@given(generators, st.sampled_from([1, -1]), st.sampled_from([0, 1e-13, 1e-8]))
def test_rotation_from_directions_handles_collinear_inputs(rng, sign, noise):
    source = normalize_vectors(rng.normal(size=3))
    rotation = rotation_from_directions(source, sign * source + noise * rng.normal(size=3))
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-7)
    np.testing.assert_allclose(rotation @ source, sign * source, atol=1e-6)


@given(generators)
def test_frame_angle_ignores_octahedral_rotations(rng):
    frame = sample_random_rotation(rng)
    tilted = rotation_from_axis_angle(normalize_vectors(rng.normal(size=3)), 0.1) @ frame
    np.testing.assert_allclose(compute_frame_angle(OCTAHEDRAL_ROTATIONS @ tilted, frame), 0.1)


@pytest.mark.parametrize(("symmetry", "degrees"), [("none", 100), ("c2", 80), ("c4", 10), ("cinf", 0)])
def test_pose_error_is_reduced_by_symmetry(symmetry, degrees):
    assert np.degrees(
        compute_pose_errors(rotation_from_axis_angle(UP_AXIS, np.radians(100)), symmetry)
    ) == pytest.approx(degrees, abs=1e-5)
