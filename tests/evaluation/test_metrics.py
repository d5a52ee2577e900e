import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from canon_core.evaluation import metrics

CONSISTENCY_METRICS = (
    metrics.compute_instance_consistency,
    metrics.compute_category_consistency,
    metrics.compute_equivariance_consistency,
)
CLOUDS = [
    metrics.sample_metric_cloud(np.random.default_rng(n).random((2000, 3)) * [4, 1 + n / 4, 0.3]) for n in range(3)
]
ROTATIONS = Rotation.random(3, random_state=0).as_matrix()


def compute_scores(residual_rotations):
    return [metric(CLOUDS, np.broadcast_to(residual_rotations, (3, 3, 3, 3))) for metric in CONSISTENCY_METRICS]


def make_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def test_chamfer_metric_matches_manual_calculation():
    a, b = np.array([[0, 0, 0]]), np.array([[0.1, 0, 0], [0, 0.3, 0]])
    assert metrics.compute_chamfer_metric(a, b) == pytest.approx(100 * (0.01 + (0.01 + 0.09) / 2))


def test_metric_cloud_is_centered_with_unit_diagonal():
    assert CLOUDS[0].shape == (1024, 3)
    assert np.allclose(CLOUDS[0].mean(axis=0), 0)
    assert np.linalg.norm(np.ptp(CLOUDS[0], axis=0)) == pytest.approx(1)


def test_identity_prediction_minimizes_only_cc():
    ic, cc, gec = compute_scores(ROTATIONS[None])
    assert cc == 0
    assert min(ic, gec) > 1


def test_constant_error_per_shape_minimizes_only_ic():
    ic, cc, gec = compute_scores(ROTATIONS[:, None])
    assert ic == 0
    assert min(cc, gec) > 1


def test_constant_error_appears_only_in_angles():
    assert compute_scores(make_rotation("x", 180)) == [0, 0, 0]
    assert metrics.compute_angle_errors(make_rotation("x", 180), "cinf") == pytest.approx((180, 180))


def test_metrics_without_pairs_are_none():
    assert [metric(CLOUDS[:1], ROTATIONS[None, :1]) for metric in CONSISTENCY_METRICS] == [None] * 3
    assert metrics.compute_shape_diversity(CLOUDS[:1]) is None


def test_diversity_is_distance_between_shapes():
    assert metrics.compute_shape_diversity(CLOUDS[:2]) == pytest.approx(
        (metrics.compute_chamfer_metric(*CLOUDS[:2]), 0)
    )


@pytest.mark.parametrize(("symmetry", "error"), [("none", 100), ("c2", 80), ("c4", 10), ("cinf", 0)])
def test_angle_errors_account_for_symmetry(symmetry, error):
    assert metrics.compute_angle_errors(make_rotation("z", 100), symmetry) == pytest.approx((0, error), abs=1e-5)
