"""PLY files with the non-finite values that depth cameras and MSVC write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from canon_core.formats import prepare_import
from tests.support.format_samples import make_splat_ply
from tests.support.formats import ROTATION_TRANSFORM, apply_transform, transform_file, write_files

POINTS = np.random.default_rng(0).integers(-9, 9, (20, 3)).astype(float)


def make_text_ply(lines, face_lines=()):
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", "nx", "ny", "nz"))
    faces = f"element face {len(face_lines)}\nproperty list uchar int vertex_indices\n"
    header = f"ply\nformat ascii 1.0\nelement vertex {len(lines)}\n{properties}{faces}end_header\n"
    return (header + "\n".join([*lines, *face_lines]) + "\n").encode()


@pytest.mark.parametrize("token", ["nan", "-nan(ind)", "1.#QNAN0", "-1.#IND00"])
def test_text_cloud_keeps_its_nan_rows(tmp_path, token):
    lines = [" ".join([token] * 6), *(f"{x} {y} {z} 0 0 1" for x, y, z in POINTS)]
    source = write_files(tmp_path, {"a.ply": make_text_ply(lines)})
    assert_array_equal(prepare_import(source, tmp_path).vertices, POINTS)
    rows = np.loadtxt(transform_file(source, ROTATION_TRANSFORM)[0].read_text().splitlines()[-21:])
    assert np.isnan(rows[0]).all()
    assert_allclose(rows[1:, :3], apply_transform(ROTATION_TRANSFORM, POINTS), atol=1e-6)


def test_binary_cloud_keeps_colors_with_their_points(tmp_path):
    table = np.hstack([POINTS, np.linspace(0, 1, 60).reshape(20, 3)])
    table[::4, :3] = np.nan
    rows = np.array(list(map(tuple, table)), [(name, "f4") for name in ("x", "y", "z", "red", "green", "blue")])
    source = write_files(tmp_path, {"a.ply": make_splat_ply(rows)})
    cloud = prepare_import(transform_file(source, ROTATION_TRANSFORM)[0], tmp_path)
    valid_rows = np.delete(table, slice(None, None, 4), axis=0)
    assert_allclose(cloud.vertices, apply_transform(ROTATION_TRANSFORM, valid_rows[:, :3]), atol=1e-5)
    assert_allclose(cloud.colours, valid_rows[:, 3:], atol=1e-6)


@pytest.mark.parametrize("token", ["-nan(ind)", "-1.#IND00"])
def test_mesh_with_nan_normal_is_transformed(tmp_path, token):
    lines = [f"0 0 0 {token} {token} {token}", "1 0 0 0 0 1", "0 1 0 0 0 1"]
    source = write_files(tmp_path, {"a.ply": make_text_ply(lines, ["3 0 1 2"])})
    assert len(prepare_import(source, tmp_path).faces) == 1
    rows = np.loadtxt(transform_file(source, ROTATION_TRANSFORM)[0].read_text().splitlines()[-3:-1])
    assert_allclose(rows, np.hstack([ROTATION_TRANSFORM[:3, :2].T, [ROTATION_TRANSFORM[:3, 2]] * 2]), atol=1e-6)
