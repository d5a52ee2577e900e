import numpy as np
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from canon_core.errors import AssetError
from canon_core.formats import prepare_import
from tests.support import format_samples
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    apply_transform,
    extract_rotation,
    sample_transform,
    transform_file,
    write_files,
)


def get_columns(rows, prefix):
    return (
        np.array([rows[name] for name in rows.dtype.names if name.startswith(prefix)], float).reshape(-1, len(rows)).T
    )


def compute_color(rows, direction):
    """Evaluate the real harmonics as polynomials, as renderers do, with the sign of each odd order reversed."""
    x, y, z = direction
    squared_norms = [1 / 4, 3 / 4, 3 / 4, 3 / 4, 15 / 4, 15 / 4, 5 / 16, 15 / 4, 15 / 16]
    squared_norms += [35 / 32, 105 / 4, 21 / 32, 7 / 16, 21 / 32, 105 / 16, 35 / 32]
    polynomials = [1, -y, z, -x, x * y, -y * z, 3 * z * z - 1, -x * z, x * x - y * y, -y * (3 * x * x - y * y)]
    polynomials += [x * y * z, -y * (5 * z * z - 1), z * (5 * z * z - 3), -x * (5 * z * z - 1), z * (x * x - y * y)]
    basis = np.sqrt(np.array(squared_norms) / np.pi) * [*polynomials, -x * (x * x - 3 * y * y)]
    rest = get_columns(rows, "f_rest").reshape(len(rows), 3, -1)
    return basis[0] * get_columns(rows, "f_dc") + rest @ basis[1 : 1 + rest.shape[2]]


def compute_covariance(rows):
    axes = (
        Rotation.from_quat(np.roll(get_columns(rows, "rot"), -1, axis=1)).as_matrix()
        * np.exp(get_columns(rows, "scale"))[:, None]
    )
    return axes @ axes.transpose(0, 2, 1)


@given(SEED_STRATEGY, st.integers(0, 3), st.sampled_from([{}, {"text": True}, {"byte_order": ">"}]))
def test_color_and_covariance_follow_the_transform(tmp_path_factory, seed, degree, encoding):
    old, transform = format_samples.make_splat_rows(6, degree, seed), sample_transform(seed)
    source = write_files(tmp_path_factory.mktemp("splat"), {"a.ply": format_samples.make_splat_ply(old, **encoding)})
    new = plyfile.PlyData.read(transform_file(source, transform)[0])["vertex"].data
    for direction in Rotation.random(3, random_state=seed).as_matrix()[:, 0]:
        assert_allclose(
            compute_color(new, extract_rotation(transform) @ direction), compute_color(old, direction), atol=1e-5
        )
    linear = transform[:3, :3]
    assert_allclose(
        compute_covariance(new), linear @ compute_covariance(old) @ linear.T, atol=1e-5 * compute_covariance(new).max()
    )
    assert_allclose(
        get_columns(new, ("x", "y", "z")), apply_transform(transform, get_columns(old, ("x", "y", "z"))), atol=1e-5
    )
    assert_array_equal(get_columns(new, ("opacity", "f_dc")), get_columns(old, ("opacity", "f_dc")))


def test_transparent_distant_and_non_finite_rows_are_ignored_but_preserved(tmp_path):
    rows = format_samples.make_splat_rows(200)
    rows["opacity"][0], rows["x"][1], rows["y"][2], rows["opacity"][3] = -6, 500, np.nan, np.inf
    source = write_files(tmp_path, {"a.ply": format_samples.make_splat_ply(rows)})
    point_cloud = prepare_import(source, tmp_path)
    assert_array_equal(point_cloud.vertices, get_columns(rows, ("x", "y", "z"))[3:])
    assert_allclose(point_cloud.colours, np.clip(0.5 + 0.28209479 * get_columns(rows, "f_dc")[3:], 0, 1), atol=1e-6)
    assert_array_equal(
        plyfile.PlyData.read(transform_file(source, ROTATION_TRANSFORM)[0])["vertex"]["opacity"], rows["opacity"]
    )


def test_incomplete_harmonic_bands_are_rejected(tmp_path):
    source = write_files(
        tmp_path,
        {"a.ply": format_samples.make_splat_ply(format_samples.make_splat_rows(3)).replace(b"f_rest_44", b"other")},
    )
    with pytest.raises(AssetError, match="44 f_rest values"):
        transform_file(source, ROTATION_TRANSFORM)
