import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from canon_core.correspondence.nonrigid import FeaturePointCloud, register_nonrigid
from canon_core.correspondence.visibility import estimate_scan_axis, find_visible_points, sample_fibonacci_sphere
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.geodesics import compute_geodesic_distances, sample_farthest_points
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import normalize_vectors, sample_random_rotation


def test_geodesic_on_sphere_equals_arc_length():
    points = sample_fibonacci_sphere(2000)
    angles = np.arccos((points @ points[0]).clip(-1, 1))
    np.testing.assert_allclose(compute_geodesic_distances(points, np.array([0]))[0], angles, rtol=0.06, atol=1e-3)


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_geodesics_between_components_are_finite_and_at_least_euclidean(seed, component_count):
    rng = np.random.default_rng(seed)
    points = (rng.normal(0, 0.01, (component_count, 30, 3)) + rng.normal(size=(component_count, 1, 3))).reshape(-1, 3)
    points[1] = points[0]
    distances = compute_geodesic_distances(points, np.arange(len(points)))
    assert np.isfinite(distances).all() and np.allclose(distances, distances.T)
    assert (distances >= np.linalg.norm(points[:, None] - points, axis=2) - 1e-9).all()


def test_farthest_point_sampling_skips_duplicates():
    assert sorted(sample_farthest_points(np.eye(3).repeat(2, axis=0), 6)) == [0, 2, 4]


@given(st.integers(0, 10**6))
def test_closest_point_matches_trimesh(seed):
    rng = np.random.default_rng(seed)
    corners, points = rng.normal(size=(3, 3)), rng.normal(size=(50, 3))
    closest = ClosestPointQuery(TriangleMesh(corners, np.array([[0, 1, 2]])))(points)
    np.testing.assert_allclose(closest.points, trimesh.triangles.closest_point([corners] * 50, points), atol=1e-6)
    assert closest.barycentric_weights.min() > -1e-12


@pytest.mark.parametrize("seed", range(3))
def test_scan_axis_is_found_for_hemisphere_only(seed):
    rotation, sphere = (
        sample_random_rotation(np.random.default_rng(seed)),
        np.random.default_rng(0).permutation(sample_fibonacci_sphere(3000)),
    )
    half = sphere[sphere[:, 2] > 0.1] @ rotation.T
    assert abs(estimate_scan_axis(half, half) @ rotation[:, 2]) > np.cos(np.radians(8))
    assert estimate_scan_axis(sphere, sphere) is None
    assert np.mean(sphere[find_visible_points(sphere, rotation[:1], 200)[0]] @ rotation[0] > -0.1) > 0.95


def test_nonrigid_registration_follows_features_and_preserves_sides():
    """Two parallel lines have features that encode only the line parameter, which the target warps."""
    parameters, side = np.tile(np.linspace(0, 1, 60), 2), np.repeat([-0.2, 0.2], 60)

    def build_parallel_lines(positions, feature_parameters):
        features = normalize_vectors(
            np.exp(-(((feature_parameters[:, None] - np.linspace(0, 1, 20)) / 0.12) ** 2))
        ).astype(np.float32)
        return FeaturePointCloud(np.column_stack([side, positions, 0 * side]), np.zeros((120, 3)), features)

    source = build_parallel_lines(parameters, parameters)
    order = sample_farthest_points(source.nodes, 120)
    control_distances = compute_geodesic_distances(source.nodes, order)
    np.testing.assert_allclose(register_nonrigid(source, source, control_distances), source.nodes, atol=1e-3)
    deformed = register_nonrigid(source, build_parallel_lines(parameters**1.5, parameters), control_distances)
    assert np.abs(deformed[:, 1] - parameters**1.5).mean() < 0.02 < np.abs(parameters - parameters**1.5).mean() / 4
    assert np.abs(deformed[:, 0] - side).max() < 0.02
