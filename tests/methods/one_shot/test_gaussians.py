import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from canon_core.methods.one_shot.gaussian_alignment import (
    REGULARIZATION_STD,
    compute_gaussian_similarity,
    fit_gaussians,
)

seeds = st.integers(0, 2**32 - 1)


def sample_labeled_points(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(50, 3)) * [0.6, 0.3, 0.1] + rng.normal(size=3) / 4, rng.random((50, 4))


@given(seeds)
def test_equations_6_and_7_are_weighted_mean_and_covariance(seed):
    points, confidence = sample_labeled_points(seed)
    gaussian = fit_gaussians(points, confidence)[2]
    assert_allclose(gaussian.mean, np.average(points, axis=0, weights=confidence[:, 2]))
    assert_allclose(gaussian.covariance, np.cov(points.T, aweights=confidence[:, 2], bias=True))


@given(seeds)
def test_equations_9_and_10_match_rotated_points(seed):
    points, confidence = sample_labeled_points(seed)
    rotation = Rotation.from_rotvec(np.random.default_rng(seed).normal(size=3))
    rotated = fit_gaussians(points, confidence).apply_rotation(rotation.as_matrix())
    expected = fit_gaussians(rotation.apply(points), confidence)
    assert_allclose(rotated.mean, expected.mean, atol=1e-12)
    assert_allclose(rotated.covariance, expected.covariance, atol=1e-12)


def test_similarity_equals_bhattacharyya_integral():
    source, target = (fit_gaussians(*sample_labeled_points(seed))[0] for seed in (1, 2))
    grid = np.moveaxis(np.mgrid[-4:4:0.125, -4:4:0.125, -4:4:0.125], 0, -1)
    source_density, target_density = (
        multivariate_normal(gaussian.mean, gaussian.covariance + REGULARIZATION_STD**2 * np.eye(3)).pdf(grid)
        for gaussian in (source, target)
    )
    assert_allclose(
        compute_gaussian_similarity(source, target),
        np.sqrt(source_density * target_density).sum() * 0.125**3,
        rtol=1e-3,
    )
    assert_allclose(compute_gaussian_similarity(source, source), 1)


def test_undetected_flat_and_single_point_parts_are_finite():
    points = sample_labeled_points(0)[0] * [1, 1, 0]
    gaussians = fit_gaussians(points, np.column_stack([np.zeros(50), np.ones(50), np.eye(50)[0]]))
    assert_allclose(compute_gaussian_similarity(gaussians, gaussians), [0, 1, 1])
