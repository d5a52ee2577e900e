"""A rig is judged by its clips only if its rest pose leans and they do not."""

import subprocess
import sys

import numpy as np
import pytest

from canon_core.sources import Snapshot

# A pillar skinned to one bone. Each file's name gives its lean at rest and in its swaying clip, in degrees.
PILLAR_SCRIPT = """
import sys, bpy, math
from mathutils import Matrix
for rest, clip in ((12, 0), (0, 12), (12, 20)):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.ops.object.armature_add()
    rig = bpy.context.object
    bpy.ops.mesh.primitive_cube_add()
    pillar, bone = bpy.context.object, rig.pose.bones[0]
    pillar.data.transform(Matrix.Rotation(math.radians(rest), 4, "X") @ Matrix.Diagonal((0.3, 0.2, 1, 1)))
    pillar.parent = pillar.modifiers.new("Skin", "ARMATURE").object = rig
    pillar.vertex_groups.new(name="Bone").add(range(8), 1, "REPLACE")
    bone.rotation_mode = "XYZ"
    for frame, sway in ((1, 3), (9, -3), (17, 3)):
        bone.rotation_euler.x = math.radians(clip - rest + sway)
        bone.keyframe_insert("rotation_euler", frame=frame)
    bpy.ops.wm.save_as_mainfile(filepath=f"{sys.argv[1]}/{rest}-{clip}.blend")
    bpy.ops.export_scene.gltf(filepath=f"{sys.argv[1]}/{rest}-{clip}.glb")
"""


@pytest.fixture(scope="module")
def pillar_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pillars")
    subprocess.run([sys.executable, "-c", PILLAR_SCRIPT, directory], check=True, capture_output=True)
    return directory


@pytest.mark.parametrize(("name", "expected_degrees"), [("12-0", 0), ("0-12", 0), ("12-20", 12)])
def test_lean_of_loaded_rig(engine, pillar_directory, name, expected_degrees):
    blend_path = pillar_directory / f"{name}.blend"
    for source in (blend_path, blend_path.with_suffix(".glb"), Snapshot(blend_path, ("Cube",), 5)):
        vertices = engine.open(source).vertices
        long_axis = np.linalg.svd(vertices - vertices.mean(axis=0))[2][0]
        assert np.degrees(np.arccos(min(abs(long_axis[2]), 1))) == pytest.approx(expected_degrees, abs=0.5)
