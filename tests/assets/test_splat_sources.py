"""A splat gives the same points and colors from a PLY file, a glTF file and a Blender object."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

from canon_core.common.splat_visibility import select_visible_splats
from canon_core.errors import AssetError
from canon_core.formats import prepare_import
from canon_core.formats.conventions import compute_convention_frames
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.methods.splat_prior import list_other_input_poses
from canon_core.options import Placement
from canon_core.sources import RotatedSource, Snapshot
from tests.support import splat_samples
from tests.support.formats import write_files

SURFACE_COUNT = 6000
SPLATS = splat_samples.make_box_with_floaters(SURFACE_COUNT)

# "Imported" is a native splat in Blender 5.3 and later. "Mesh" is what earlier versions import.
SAVE_OBJECTS_SCRIPT = """
import sys, bpy, numpy as np
directory = sys.argv[1]
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.wm.ply_import(filepath=f"{directory}/a.ply")
bpy.context.object.name = "Imported"
rows, mesh = np.load(f"{directory}/rows.npy"), bpy.data.meshes.new("Mesh")
mesh.from_pydata(rows[["x", "y", "z"]].tolist(), [], [])
for name in rows.dtype.names[3:]:
    mesh.attributes.new(name, "FLOAT", "POINT").data.foreach_set("value", rows[name].copy())
bpy.context.scene.collection.objects.link(bpy.data.objects.new("Mesh", mesh))
bpy.ops.wm.save_as_mainfile(filepath=f"{directory}/a.blend")
"""


@pytest.fixture(scope="module")
def splat_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("splats")
    write_files(directory, {"a.ply": splat_samples.encode_ply(SPLATS), "a.glb": splat_samples.encode_glb(SPLATS)})
    np.save(directory / "rows.npy", splat_samples.make_ply_rows(SPLATS))
    subprocess.run([sys.executable, "-c", SAVE_OBJECTS_SCRIPT, directory], check=True, capture_output=True)
    return directory


@pytest.mark.parametrize("name", ["a.glb", "Imported", "Mesh"])
def test_source_has_the_visible_points_and_colors_of_the_ply_file(engine, splat_directory, name):
    expected_image = engine.open(splat_directory / "a.ply").render_thumbnails([np.eye(3)], 32)
    if name == "a.glb":
        asset = engine.open(RotatedSource(splat_directory / name, WORLD_FROM_Y_UP.T))
    else:
        asset = engine.open(Snapshot(splat_directory / "a.blend", (name,)))
    assert_allclose(asset.vertices, SPLATS.positions[:SURFACE_COUNT], atol=1e-6)
    assert np.abs(asset.render_thumbnails([np.eye(3)], 32).astype(int) - expected_image).mean() < 1


def test_selection_is_independent_of_pose_and_unit():
    for rotation, scale in zip(Rotation.random(3, random_state=0).as_matrix(), (1e-3, 1, 1e3), strict=True):
        positions, scales = scale * (SPLATS.positions @ rotation.T + 5), scale * np.exp(SPLATS.log_scales)
        assert_array_equal(select_visible_splats(positions, SPLATS.rgba[:, 3], scales), np.arange(SURFACE_COUNT))


@pytest.mark.parametrize(("scale", "is_kept"), [(0.01, False), (0.3, True)])
def test_detached_splat_is_kept_if_it_reaches_the_surface(scale, is_kept):
    positions, scales, index = SPLATS.positions.copy(), np.exp(SPLATS.log_scales), SURFACE_COUNT + 12
    positions[index], scales[index] = (0.85, 0, 0), scale
    assert (index in select_visible_splats(positions, SPLATS.rgba[:, 3], scales)) == is_kept


def test_gltf_without_visible_splats_is_rejected(tmp_path):
    splats = splat_samples.make_splats(20)
    splats.rgba[:, 3] = 0
    with pytest.raises(AssetError, match="every splat is nearly transparent"):
        prepare_import(write_files(tmp_path, {"a.glb": splat_samples.encode_glb(splats)}), tmp_path)


@pytest.mark.parametrize(("name", "input_up", "count"), [("a.ply", None, 1), ("a.ply", "+z", 0), ("a.glb", None, 0)])
def test_only_a_splat_with_undeclared_axes_may_be_inverted(engine, splat_directory, name, input_up, count):
    path = splat_directory / name
    frames = compute_convention_frames(path, Placement(input_up=input_up))
    assert len(list_other_input_poses(engine.open(RotatedSource(path, frames.solver_from_world)))) == count
