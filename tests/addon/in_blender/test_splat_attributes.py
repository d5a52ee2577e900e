"""Apply Rotation preserves each splat's world-space covariance and view-dependent color."""

import bpy
import numpy as np
import pytest
from mathutils import Quaternion

from tests.support import addon
from tests.support.addon import TEST_ROTATION, add_object, select_objects

SPLAT_COUNT = 20
HARMONIC_NAMES = [f"f_rest_{index}" for index in range(24)]  # degree 2
COLUMN_NAMES = [*"xyz", "f_dc_0", "f_dc_1", "f_dc_2", *HARMONIC_NAMES, "opacity"]
COLUMN_NAMES += [f"scale_{index}" for index in range(3)] + [f"rot_{index}" for index in range(4)]
TABLE = np.random.default_rng(0).normal(size=(SPLAT_COUNT, len(COLUMN_NAMES))).astype("<f4")
VIEW_DIRECTIONS = np.array([[0.6, 0, 0.8], [0, -1, 0], [0.48, 0.6, -0.64]])


def build_mesh_splat(directory=None):
    """Build what the PLY importer creates before Blender 5.3."""
    data = bpy.data.meshes.new("Splat")
    data.from_pydata(TABLE[:, :3].tolist(), [], [])
    for name, column in zip(COLUMN_NAMES[3:], TABLE.T[3:], strict=True):
        data.attributes.new(name, "FLOAT", "POINT").data.foreach_set("value", column.copy())
    return add_object("Splat", data)


def import_splat(directory):
    """Return a native splat in Blender 5.3 and later, and a mesh in earlier versions."""
    properties = "".join(f"property float {name}\n" for name in COLUMN_NAMES)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {SPLAT_COUNT}\n{properties}end_header\n"
    (directory / "Splat.ply").write_bytes(header.encode() + TABLE.tobytes())
    bpy.ops.wm.ply_import(filepath=str(directory / "Splat.ply"))
    return bpy.context.object


def read_attributes(splat, names, field):
    return np.array([[np.array(getattr(item, field)) for item in splat.data.attributes[name].data] for name in names])


def compute_world_appearance(splat):
    """Return positions (N, 3), principal axes (N, 3, 3) and colors (N, 3, views), all in world space."""
    bpy.context.view_layer.update()
    if splat.type == "MESH":
        quaternions = read_attributes(splat, COLUMN_NAMES[-4:], "value").T
        scales = np.exp(read_attributes(splat, COLUMN_NAMES[-7:-4], "value").T)
        coefficients = read_attributes(splat, HARMONIC_NAMES, "value").T.reshape(-1, 3, 8)
    else:
        (quaternions,) = read_attributes(splat, ["rotation"], "value")
        (scales,) = read_attributes(splat, ["scale"], "vector")
        names = [f"radiance:sh_{index}" for index in range(8)]
        coefficients = read_attributes(splat, names, "vector").transpose(1, 2, 0)
    world = np.array(splat.matrix_world)
    axes = np.array([Quaternion(quaternion).normalized().to_matrix() for quaternion in quaternions]) * scales[:, None]
    x, y, z = (VIEW_DIRECTIONS @ np.array(splat.matrix_world.to_3x3().normalized())).T
    linear_band = 0.488603 * np.array([-y, z, -x])
    quadratic_band = 1.092548 * np.array([x * y, -y * z, (3 * z * z - 1) / 12**0.5, -x * z, (x * x - y * y) / 2])
    positions = read_attributes(splat, ["position"], "vector")[0] @ world[:3, :3].T + world[:3, 3]
    return positions, world[:3, :3] @ axes, coefficients @ np.vstack([linear_band, quadratic_band])


def apply_rotation(splat):
    return addon.apply_pose(splat, bake=True, origin_to_base=True)


def assert_same_appearance(splat, expected):
    for actual_values, expected_values in zip(compute_world_appearance(splat), expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, atol=2e-4)


@pytest.mark.parametrize("scale", [(1, 1, 1), (2, 2, 2), (1, -1, 1)])
@pytest.mark.parametrize("build", [build_mesh_splat, import_splat])
def test_apply_rotation_preserves_appearance(build, scale, tmp_path):
    splat = select_objects(build(tmp_path))
    splat.rotation_euler, splat.scale = TEST_ROTATION.to_euler(), scale
    expected = compute_world_appearance(splat)
    apply_rotation(splat)
    np.testing.assert_allclose(np.abs(splat.matrix_world.to_3x3().normalized()), np.eye(3), atol=1e-5)
    assert_same_appearance(splat, expected)
    bpy.ops.canon.restore()
    assert_same_appearance(splat, expected)


@pytest.mark.parametrize("build", [build_mesh_splat, import_splat])
def test_fix_local_axes_preserves_appearance(build, tmp_path):
    splat = select_objects(build(tmp_path))
    bpy.ops.canon.turn(axis="X")
    expected = compute_world_appearance(splat)
    bpy.ops.canon.fix_local_axes()
    assert addon.measure_error_degrees(splat) < 1e-3
    assert_same_appearance(splat, expected)


@pytest.mark.parametrize("build", [build_mesh_splat, import_splat])
def test_scaling_data_scales_splats(build, tmp_path):
    splat = build(tmp_path)
    splat.scale = (3, 3, 3)
    expected = compute_world_appearance(splat)
    addon.import_addon_module("scene.data_transform").transform_data(splat.data, splat.matrix_world, splat.name)
    splat.scale = (1, 1, 1)
    assert_same_appearance(splat, expected)


def test_apply_rotation_is_skipped_if_splats_would_be_distorted():
    splat = build_mesh_splat()
    splat.rotation_euler, splat.scale = TEST_ROTATION.to_euler(), (1, 2, 1)
    expected = compute_world_appearance(splat)
    assert "non-uniform scale" in apply_rotation(splat)
    assert_same_appearance(splat, expected)
    splat.scale = (1, 1, 1)
    splat.data.attributes.remove(splat.data.attributes["f_rest_23"])
    assert "23 f_rest values" in apply_rotation(splat)


def test_apply_rotation_rotates_point_normals():
    cloud = add_object("Cloud", addon.load_mesh(), rotation_euler=TEST_ROTATION.to_euler())
    cloud.data.attributes.new("normal", "FLOAT_VECTOR", "POINT").data[0].vector = (0, 0, 1)
    apply_rotation(cloud)
    assert cloud.data.attributes["normal"].data[0].vector[:] == pytest.approx(TEST_ROTATION.col[2][:], abs=1e-5)
