import numpy as np
import pytest
import trimesh

from canon_core.geometry import descriptors
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    compute_frame_angle,
    compute_rotation_angle,
    normalize_vectors,
    rotation_from_axis_angle,
)
from canon_core.geometry.snap import snap_rotation
from canon_core.geometry.symmetry import classify_symmetry
from canon_core.sources import Mesh, RotatedSource
from canon_core.synthetic.builder import MeshBuilder


@pytest.mark.parametrize("category", ["chair", "plane", "animal", "teapot"])
def test_candidate_frames_are_equivariant_and_include_true_frame(engine, make_model, sample_rotation, category):
    poses = sample_rotation(), sample_rotation()
    first, second = (
        engine.open(RotatedSource(make_model(category).mesh, pose)).candidate_frames @ pose for pose in poses
    )
    assert compute_frame_angle(first[:3], second[:3]).max() < np.radians(0.1)
    assert compute_frame_angle(first, np.eye(3)).min() < np.radians(5)


@pytest.mark.parametrize("category", ["chair", "cabinet", "truck", "plane", "mug"])
def test_snap_recovers_modeling_axes(engine, make_model, sample_rotation, category):
    pose = sample_rotation()
    asset = engine.open(RotatedSource(make_model(category).mesh, pose))
    approximate = rotation_from_axis_angle(normalize_vectors(np.array([1.0, 2.0, 3.0])), np.radians(2.5)) @ pose.T
    snapped = snap_rotation(asset.mesh, approximate, asset.support_planes)
    assert snapped.is_exact
    assert compute_rotation_angle(snapped.rotation, pose.T) < np.radians(0.01)


def test_candidate_frames_ignore_facets_of_round_wall(engine, sample_rotation):
    body, handle = trimesh.creation.cylinder(1, 2, sections=20), trimesh.creation.box((0.8, 0.2, 1.2))
    mug, pose = body + handle.apply_translation((1.3, 0, 0)), sample_rotation()
    frames = engine.open(RotatedSource(Mesh(np.array(mug.vertices), np.array(mug.faces)), pose)).candidate_frames @ pose
    upright = frames[np.abs(frames[..., 2]).max(1) > np.cos(np.radians(1))]
    assert compute_frame_angle(upright, np.eye(3)).max() < np.radians(7)


def test_octahedral_rotation_permutes_descriptor(engine, make_model, sample_rotation):
    asset, frame = engine.open(make_model("piano").mesh), sample_rotation()
    descriptor_rows = asset.compute_frame_descriptors(OCTAHEDRAL_ROTATIONS @ frame)
    np.testing.assert_allclose(
        descriptor_rows[0][descriptors.get_descriptor_permutations()], descriptor_rows, atol=0.02
    )


def build_box_mesh(*centers_and_sizes):
    builder = MeshBuilder(np.random.default_rng(0))
    for center, size in centers_and_sizes:
        builder.add_box("box", center, size)
    return builder.build_model().mesh


def test_box_has_six_support_planes_sorted_by_area(engine):
    planes = engine.open(build_box_mesh(((0, 0, 0), (1, 2, 3)))).support_planes
    assert [int(np.abs(plane.normal).argmax()) for plane in planes] == [0, 0, 1, 1, 2, 2]


def test_support_planes_exclude_face_outside_centroid(engine):
    overhanging = build_box_mesh(((0, 0, 0), (0.2, 1, 1)), ((1, 0, 0.8), (2.2, 1, 0.6)))
    assert not [plane for plane in engine.open(overhanging).support_planes if plane.normal[2] < -0.999]


@pytest.mark.parametrize(
    ("parts", "symmetry"),
    [
        ([((0, 0, 0), (1, 1, 2))], "c4"),
        ([((0, 0, 0), (1, 2, 1))], "c2"),
        ([((0, 0, 0), (1, 2, 1)), ((0, 0.8, 0.8), (1, 0.4, 0.6))], "none"),
    ],
)
def test_classify_symmetry_about_up_axis(engine, parts, symmetry):
    assert classify_symmetry(engine.open(build_box_mesh(*parts)).mesh, np.eye(3)) == symmetry
