"""With `trust_pose=False`, no result is snapped to the input's axes because it is near them."""

import numpy as np

from canon_core.geometry.rotations import compute_rotation_angle, rotation_from_axis_angle
from canon_core.methods.multiview import decision
from canon_core.methods.selection import select_pose
from canon_core.options import Options
from canon_core.sources import Mesh


def test_select_pose_keeps_input_pose_only_if_trusted(engine):
    vertices = np.random.default_rng(0).normal(size=(2000, 3)) * [1, 2, 3]  # has no plane to snap to
    asset, hypothesis = (
        engine.open(Mesh(vertices, None, None)),
        rotation_from_axis_angle(np.eye(3)[0], np.radians(8)),
    )
    trusted, untrusted = (
        select_pose(asset, hypothesis[None], np.zeros(1), Options("paper", trust_pose=trust_pose)).rotation
        for trust_pose in (True, False)
    )
    assert np.array_equal(trusted, np.eye(3))
    assert np.degrees(compute_rotation_angle(untrusted, hypothesis)) < 4


def test_select_pose_corrects_a_trusted_pose_beyond_the_tolerance(engine):
    asset = engine.open(Mesh(np.random.default_rng(0).normal(size=(2000, 3)) * [1, 2, 3], None, None))
    hypothesis = rotation_from_axis_angle(np.eye(3)[0], np.radians(20))
    rotation = select_pose(asset, hypothesis[None], np.zeros(1), Options("paper")).rotation
    assert np.degrees(compute_rotation_angle(rotation, hypothesis)) < 4


def test_alternatives_are_snapped_without_trust(engine, solve_pose, sample_rotation, monkeypatch):
    trust_values, snap_to_target_axes = [], decision.snap_to_target_axes

    def record_trust(asset, rotation, axes, *, trust_pose):
        trust_values.append(trust_pose)
        return snap_to_target_axes(asset, rotation, axes, trust_pose=trust_pose)

    monkeypatch.setattr(decision, "snap_to_target_axes", record_trust)
    solve_pose(
        Mesh(np.random.default_rng(0).normal(size=(2000, 3)) * [1, 1.1, 1.2], None, None),
        sample_rotation(),
        trust_pose=False,
    )
    assert len(trust_values) > 1  # the winner and at least one alternative
    assert not any(trust_values)
