import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from canon_core.geometry.rotations import UP_AXIS, compute_rotation_angle, normalize_vectors, sample_random_rotation
from canon_core.geometry.support_planes import SupportPlane
from canon_core.methods.one_shot.support_poses import MAX_POSE_COUNT, build_detection_cameras, compute_support_poses
from canon_core.sources import Mesh, RotatedSource
from canon_core.synthetic import generate_model
from canon_core.synthetic.builder import MeshBuilder

INPUT_ROTATION = sample_random_rotation(np.random.default_rng(0))


def compute_support_rotation(normal):
    return SupportPlane(np.array(normal, float), 1.0, 1.0).rotation


def load_support_poses(engine, source):
    asset = engine.open(source)
    return compute_support_poses(asset.mesh, asset.support_planes)


@given(st.integers(0, 2**32 - 1))
def test_equations_2_to_4_rotate_about_cross_product(seed):
    normal = normalize_vectors(np.random.default_rng(seed).normal(size=3))
    expected = Rotation.from_rotvec(normalize_vectors(np.cross(normal, -UP_AXIS)) * np.arccos(normal @ -UP_AXIS))
    assert_allclose(compute_support_rotation(3 * normal), expected.as_matrix(), atol=1e-9)


def test_ground_plane_gives_identity():
    assert_allclose(compute_support_rotation(-UP_AXIS), np.eye(3), atol=1e-15)


@pytest.mark.parametrize("offset", [0, 1e-12, 1e-8, 1e-4])
def test_upward_plane_gives_180_degree_rotation(offset):
    rotation = compute_support_rotation([offset, 0, 1])
    assert_allclose(rotation @ normalize_vectors(np.array([offset, 0, 1])), -UP_AXIS, atol=1e-9)
    assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
    assert np.linalg.det(rotation) > 0


def test_box_has_six_support_poses_largest_first(engine):
    builder = MeshBuilder(np.random.default_rng(0))
    builder.add_box("box", (0, 0, 0), (3, 2, 1))
    up_vectors = (
        load_support_poses(engine, RotatedSource(builder.build_model().mesh, INPUT_ROTATION))[:, 2] @ INPUT_ROTATION
    )
    assert_allclose(np.abs(up_vectors), np.eye(3)[[2, 2, 1, 1, 0, 0]], atol=1e-5)
    assert_allclose(up_vectors.sum(axis=0), 0, atol=1e-5)


def test_ball_pose_count_is_limited_and_sheet_has_two(engine):
    builder = MeshBuilder(np.random.default_rng(0))
    builder.add_ellipsoid("ball", (0, 0, 0), (1, 1, 1))
    assert len(load_support_poses(engine, builder.build_model().mesh)) == MAX_POSE_COUNT
    sheet = Mesh(np.array([[0, 0, 0], [2, 0, 0], [2, 1, 0], [0, 1, 0]]), np.array([[0, 1, 2], [0, 2, 3]]))
    assert_allclose(sorted(load_support_poses(engine, sheet)[:, 2, 2]), [-1, 1], atol=1e-6)


def test_support_poses_are_independent_of_input_pose(engine):
    mesh = generate_model("chair").mesh
    expected, rotated = (
        load_support_poses(engine, mesh),
        load_support_poses(engine, RotatedSource(mesh, INPUT_ROTATION)) @ INPUT_ROTATION,
    )
    assert np.degrees(compute_rotation_angle(expected[:, None], rotated).min(axis=1)).max() < 0.1


def test_detection_views_match_projected_points(engine):
    asset = engine.open(generate_model("couch").mesh)
    views, points = (
        asset.render_views(build_detection_cameras(np.eye(3), asset.hull_vertices), 96),
        asset.surface_samples.points,
    )
    view_directions = np.array([camera.camera_from_shape[2] for camera in views.cameras])
    assert_allclose(np.degrees(np.arcsin(view_directions[:, 2])), [10] * 4 + [40] * 3 + [-20] * 3)
    assert not views.mask[:, [0, -1]].any() and not views.mask[:, :, [0, -1]].any()
    assert views.sample_images(views.mask, points).mean() > 0.97
    visible, cosines = views.compute_visibility(points), view_directions @ asset.surface_samples.normals.T
    assert visible.any(axis=0).mean() > 0.4
    assert (np.abs(cosines[visible]) > 0.2).mean() > 0.7
    is_on_back = points[:, 1] > points[:, 1].max() - 1e-6
    assert visible[0, is_on_back].mean() < 0.1 < 0.9 < visible[2, is_on_back].mean()
