import subprocess
import sys

import numpy as np
import pytest

from canon_core.geometry.rotations import compute_rotation_angle, rotation_from_axis_angle
from canon_core.sources import Snapshot

# A chair skinned to one bone, which rotates between frames 1 and 20. One file is saved at each of those frames.
RIGGED_CHAIR_SCRIPT = """
import sys, bpy, numpy as np
directory = sys.argv[1]
arrays = np.load(f"{directory}/chair.npz")
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.ops.object.armature_add()
rig, chair = bpy.context.object, bpy.data.objects.new("Chair", bpy.data.meshes.new("Chair"))
chair.data.from_pydata(arrays["vertices"].tolist(), [], arrays["faces"].tolist())
bpy.context.scene.collection.objects.link(chair)
chair.parent = chair.modifiers.new("Skin", "ARMATURE").object = rig
chair.vertex_groups.new(name="Bone").add(range(len(chair.data.vertices)), 1, "REPLACE")
for frame, quaternion in ((1, (1, 0, 0, 0)), (20, (0.8, 0.6, 0, 0))):
    rig.pose.bones[0].rotation_quaternion = quaternion
    rig.pose.bones[0].keyframe_insert("rotation_quaternion", frame=frame)
for frame in (1, 20):
    bpy.context.scene.frame_set(frame)
    bpy.ops.wm.save_as_mainfile(filepath=f"{directory}/{frame}.blend")
"""


@pytest.fixture(scope="module")
def rig_directory(tmp_path_factory, make_model):
    rig_directory, mesh = tmp_path_factory.mktemp("rig"), make_model("chair").mesh
    np.savez(rig_directory / "chair.npz", vertices=mesh.vertices, faces=mesh.faces)
    subprocess.run([sys.executable, "-c", RIGGED_CHAIR_SCRIPT, rig_directory], check=True, capture_output=True)
    return rig_directory


@pytest.mark.parametrize("frame", [1, 20])
def test_animation_frame_does_not_change_rotation(solve_pose, rig_directory, sample_rotation, frame):
    path, rotation = rig_directory / f"{frame}.blend", sample_rotation()
    for source in (path, Snapshot(path, ("Chair",), frame, {"Armature": np.eye(4)})):
        assert compute_rotation_angle(solve_pose(source, rotation).rotation, rotation.T) < 1e-3


def test_small_tilt_of_rigged_asset_is_kept(solve_pose, rig_directory):
    assert np.array_equal(
        solve_pose(rig_directory / "1.blend", rotation_from_axis_angle(np.eye(3)[0], np.radians(4))).rotation, np.eye(3)
    )
