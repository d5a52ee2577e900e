import re
import sys

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix, Vector

from tests.support import addon, addon_scenes
from tests.support.addon import (
    TEST_ROTATION,
    add_rotated_model,
    compute_rotation_degrees,
    fit_rotation,
    measure_error_degrees,
    read_world_vertices,
    select_objects,
)

UPRIGHT_ROTATION = TEST_ROTATION.transposed()


def apply_upright_pose(**placement):
    return addon.apply_pose(bpy.context.active_object, UPRIGHT_ROTATION, **placement)


def test_canonicalize_recovers_random_rotations_without_importing_torch():
    rng, correct_count = np.random.default_rng(5), 0
    for seed in range(5):
        couch = add_rotated_model(f"couch{seed}", Euler(rng.uniform(-np.pi, np.pi, 3)).to_matrix())
        assert bpy.ops.object.canonicalize() == {"FINISHED"}
        correct_count += measure_error_degrees(couch) < 5
    assert correct_count >= 4
    assert "torch" not in sys.modules


def test_default_placement_changes_only_rotation():
    chair = select_objects(addon_scenes.build_negative_scale())
    apply_upright_pose()
    assert (chair.location[:], chair.scale[:], chair.rotation_euler[:]) == ((1, 2, 3), (-1, 1, 1), (0, 0, 0))


def test_distant_origin_is_not_pivot():
    data = addon.load_mesh(rotation=TEST_ROTATION)
    data.transform(Matrix.Translation((50, 0, 0)))
    select_objects(addon.add_object("Chair", data))
    apply_upright_pose()
    assert read_world_vertices().mean(0) == pytest.approx([50, 0, 0], abs=2)


def test_reference_defines_pose_and_is_unchanged():
    tilt = Euler((0.4, 0.2, 2)).to_matrix()
    reference, chair = add_rotated_model(rotation=tilt, name="Model"), add_rotated_model()
    select_objects(chair, reference)
    before = read_world_vertices(reference)
    bpy.ops.object.canonicalize(reference="Model")
    assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ tilt.transposed()) < 2
    np.testing.assert_array_equal(read_world_vertices(reference), before)

    reference.data.transform(Matrix.Rotation(np.pi, 4, "Z"))  # the engine must not reuse its cached reference
    bpy.ops.object.canonicalize(reference="Model")
    assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ tilt.transposed()) == pytest.approx(180, abs=2)


def test_library_reference_defines_pose(assert_rejected):
    sideways = Matrix.Rotation(np.pi / 2, 3, "Z")
    add_rotated_model("car0", sideways, name="Sideways car")
    bpy.ops.canon.add_reference()
    assert_rejected("already has a reference named", bpy.ops.canon.add_reference)
    car = add_rotated_model("car0")
    bpy.ops.object.canonicalize(library=True)
    assert compute_rotation_degrees(car.matrix_world.to_3x3() @ sideways.transposed()) < 2
    assert any('"Sideways car"' in note and "saved reference" in note for note in addon.read_pose_result(car).notes)
    assert addon.import_addon_module("operators.library").cached_reference_names == ["Sideways car"]
    bpy.ops.canon.remove_reference(name="Sideways car")
    assert addon.import_addon_module("operators.library").cached_reference_names == []


def test_invalid_reference_is_rejected(assert_rejected):
    add_rotated_model()
    assert_rejected('"Sofa" is not in the scene', bpy.ops.object.canonicalize, reference="Sofa")
    assert_rejected("other than the reference", bpy.ops.object.canonicalize, reference="Chair")
    assert_rejected("needs a reference", bpy.ops.object.canonicalize, method="PAPER")


def test_ignore_input_pose_corrects_small_tilt():
    chair = add_rotated_model(rotation=Matrix.Rotation(0.2, 3, "X"))
    bpy.ops.object.canonicalize(ignore_input_pose=True)
    assert measure_error_degrees(chair) < 1


def test_keep_up_changes_only_heading():
    add_rotated_model(rotation=Euler((np.pi / 2, 0, 0.5)).to_matrix())
    before = read_world_vertices()
    bpy.ops.object.canonicalize(keep_up=True)
    np.testing.assert_allclose(read_world_vertices()[:, 2], before[:, 2], atol=1e-5)


def test_canonicalize_applies_all_placement_options():
    chair = add_rotated_model()
    bpy.ops.object.canonicalize(floor=True, centre=True, use_size=True, size=3, origin_to_base=True, bake=True)
    low, high = read_world_vertices().min(0), read_world_vertices().max(0)
    assert [*(low + high)[:2], low[2], (high - low).max()] == pytest.approx([0, 0, 0, 3], abs=1e-5)
    assert [*chair.location, *chair.rotation_euler] == pytest.approx([0] * 6, abs=1e-5)
    assert chair.scale[:] == (1, 1, 1)


@pytest.mark.parametrize(
    "build",
    [
        addon_scenes.build_plain,
        addon_scenes.build_keyframed,
        addon_scenes.build_collection_instance,
        addon_scenes.build_array_modifier,
    ],
)
def test_placement_uses_evaluated_geometry(build):
    select_objects(build())
    apply_upright_pose(floor=True, center=True, size=2)
    low, high = read_world_vertices().min(0), read_world_vertices().max(0)
    assert [*(low + high)[:2], low[2], (high - low).max()] == pytest.approx([0, 0, 0, 2], abs=1e-5)


@pytest.mark.parametrize(
    "build",
    [
        addon_scenes.build_plain,
        addon_scenes.build_hierarchy,
        addon_scenes.build_parented,
        addon_scenes.build_negative_scale,
        addon_scenes.build_quaternion_mode,
        addon_scenes.build_shape_keys,
        addon_scenes.build_delta_transform,
        addon_scenes.build_nonuniform_parent,
    ],
)
def test_bake_preserves_world_geometry(build):
    chair = select_objects(build())
    before, meshes = read_world_vertices(), set(bpy.data.meshes)
    bpy.ops.canon.turn(axis="X")
    apply_upright_pose(bake=True, origin_to_base=True)
    rotation = fit_rotation(before, read_world_vertices())
    assert (
        compute_rotation_degrees(rotation @ (UPRIGHT_ROTATION @ Matrix.Rotation(np.pi / 2, 3, "X")).transposed()) < 0.01
    )
    assert set(bpy.data.meshes) == meshes
    for member in (member for member in [chair, *chair.children] if member.type != "LIGHT"):
        assert np.array(member.matrix_world.to_3x3()) == pytest.approx(np.eye(3), abs=1e-5)
    low, high = read_world_vertices().min(0), read_world_vertices().max(0)
    assert chair.matrix_world.translation[:] == pytest.approx([*(low + high)[:2] / 2, low[2]], abs=1e-5)
    bpy.ops.canon.restore()
    np.testing.assert_allclose(read_world_vertices(), before, atol=1e-4)


def test_bake_rotates_custom_normals():
    chair = select_objects(addon_scenes.build_custom_normals())
    before = np.array([normal.vector for normal in chair.data.corner_normals])
    bpy.ops.canon.turn(axis="X")
    apply_upright_pose(bake=True)
    rotation = np.array(UPRIGHT_ROTATION @ Matrix.Rotation(np.pi / 2, 3, "X") @ TEST_ROTATION)
    after = np.array([normal.vector for normal in chair.data.corner_normals])
    np.testing.assert_allclose(after, before @ rotation.T, atol=0.01)


@pytest.mark.parametrize(
    ("build", "message_pattern"),
    [
        (addon_scenes.build_shared_mesh, "2 objects share the data"),
        (addon_scenes.build_mirror_modifier, 'modifier of "Chair" .*Mirror.* depends on its local axes'),
        (addon_scenes.build_array_modifier, "Array"),
        (addon_scenes.build_geometry_nodes_instance, "Nodes"),
        (addon_scenes.build_collection_instance, "instances"),
        (addon_scenes.build_keyframed, "keys or drivers"),
        (addon_scenes.build_driven, "keys or drivers"),
        (addon_scenes.build_skinned, "rig"),
        (addon_scenes.build_text, "Convert it to a mesh"),
    ],
)
def test_asset_is_rotated_without_bake_if_geometry_would_change(build, message_pattern):
    target = select_objects(build())
    bpy.ops.canon.turn(axis="Z")
    meshes = addon.capture_scene_state()[2]
    unselected = [member for member in bpy.context.scene.objects if member.data == target.data and member != target]
    moving = [member for member in bpy.context.scene.objects if not (target.data and member in unselected)]
    before = read_world_vertices(*moving)
    assert re.match(f"Apply Rotation & Scale: .*{message_pattern}", apply_upright_pose(bake=True))
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices(*moving)) @ TEST_ROTATION) < 0.01
    assert addon.capture_scene_state()[2] == meshes


@pytest.mark.parametrize("build", [addon_scenes.build_skinned, addon_scenes.build_shared_mesh])
def test_canonicalize_names_skipped_options(build):
    select_objects(build())
    before = read_world_vertices(bpy.data.objects["Chair"])
    assert bpy.ops.object.canonicalize(bake=True, origin_to_base=True, floor=True) == {"FINISHED"}
    after = read_world_vertices(bpy.data.objects["Chair"])
    assert compute_rotation_degrees(fit_rotation(before, after) @ TEST_ROTATION) < 3
    assert after[:, 2].min() == pytest.approx(0, abs=1e-5)
    assert "skipped Apply Rotation & Scale and Origin to Base: " in addon.get_last_result().text


@pytest.mark.parametrize("scale", [(0.45, 0.45, 0.45), (1, -2, 0.5), (-1, -1, 1), (1, 3, 1)])
def test_bake_applies_scale_and_preserves_normals(scale):
    chair = select_objects(addon_scenes.build_custom_normals())
    chair.scale = scale

    def read_world_normals():
        bpy.context.view_layer.update()
        matrix, data = chair.matrix_world.to_3x3().inverted().transposed(), chair.data
        corners = sorted(
            (face.index, data.loops[index].vertex_index, index) for face in data.polygons for index in face.loop_indices
        )
        normals = [data.corner_normals[index].vector for *_, index in corners] + [face.normal for face in data.polygons]
        return np.array([(matrix @ normal).normalized() for normal in normals])

    vertices, normals = read_world_vertices(), read_world_normals()
    assert not addon.apply_pose(chair, bake=True)
    assert (chair.scale[:], chair.rotation_euler[:]) == ((1, 1, 1), (0, 0, 0))
    np.testing.assert_allclose(read_world_vertices(), vertices, atol=1e-5)
    np.testing.assert_allclose(read_world_normals(), normals, atol=0.02)
    bpy.ops.canon.restore()
    np.testing.assert_allclose(read_world_vertices(), vertices, atol=1e-5)


def test_bake_keeps_scale_that_a_modifier_depends_on():
    chair = add_rotated_model()
    chair.scale, chair.modifiers.new("Solidify", "SOLIDIFY").thickness = (5, 5, 5), 0.05
    before = read_world_vertices()
    assert addon.apply_pose(chair, bake=True).startswith("Apply Scale: ")
    assert [*chair.scale, *chair.rotation_euler] == pytest.approx([5, 5, 5, 0, 0, 0], abs=1e-5)
    np.testing.assert_allclose(read_world_vertices(), before, atol=1e-2)


def test_asset_in_map_coordinates_is_rotated_only_with_ignore_input_pose():
    data = addon.load_mesh(rotation=TEST_ROTATION)
    data.transform(Matrix.Translation((6e4, 7e4, 100)) @ Matrix.Scale(300, 4))
    scan = select_objects(addon.add_object("Scan", data))
    bpy.ops.object.canonicalize()
    assert measure_error_degrees(scan) == 0
    assert "Ignore Input Pose overrides" in addon.read_pose_result(scan).notes[0]
    bpy.ops.object.canonicalize(ignore_input_pose=True)
    assert compute_rotation_degrees(scan.matrix_world.to_3x3() @ TEST_ROTATION) < 3


def test_bake_transforms_curve():
    pipe = select_objects(addon_scenes.build_curve())
    pipe.data.bevel_resolution = 16
    bpy.ops.canon.turn(axis="Z")
    before = np.array([(pipe.matrix_world @ point.co.xyz)[:] for point in pipe.data.splines[0].points])
    apply_upright_pose(bake=True)
    after = np.array([point.co.xyz for point in pipe.data.splines[0].points])
    assert compute_rotation_degrees(fit_rotation(before, after) @ TEST_ROTATION) < 0.01
    assert measure_error_degrees(pipe) < 0.01


def test_bake_accepts_rotation_invariant_modifier():
    chair = add_rotated_model()
    chair.modifiers.new("Solidify", "SOLIDIFY")
    bpy.ops.canon.turn(axis="Z")
    apply_upright_pose(bake=True)
    assert Vector(chair.rotation_euler).length < 1e-5
