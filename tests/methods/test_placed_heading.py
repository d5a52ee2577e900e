from dataclasses import replace

import numpy as np
import pytest

from canon_core.geometry.rotations import rotation_from_axis_angle
from canon_core.methods.placed_heading import keep_placed_heading
from canon_core.pose import Alternative, Pose

QUARTER_TURN = rotation_from_axis_angle(np.array([1.0, 0, 0]), np.pi / 2)


def keep_heading(pose):
    return keep_placed_heading(pose, np.eye(4), threshold=0.85)


def make_uncertain_pose(input_probability):
    return Pose(QUARTER_TURN, np.zeros(3), 0.6, "review", (Alternative(np.eye(3), input_probability),))


@pytest.mark.parametrize("input_probability", [0.0, 0.008])
def test_improbable_input_pose_is_not_kept(input_probability):
    assert keep_heading(make_uncertain_pose(input_probability)) is None


def test_plausible_input_pose_is_kept_for_review():
    placed = keep_heading(make_uncertain_pose(0.3))
    np.testing.assert_array_equal(placed.rotation, np.eye(3))
    assert (placed.status, placed.confidence) == ("review", 0.3)


def test_reference_overrides_placed_heading():
    pose = Pose(rotation_from_axis_angle(np.array([0, 0, 1.0]), 1), np.zeros(3), 0.99, "ok")
    np.testing.assert_array_equal(keep_heading(pose).rotation, np.eye(3))
    assert keep_heading(replace(pose, reference="Model")) is None
