"""Each type of scene either ends in the correct evaluated pose, or is rejected with the cause and left unchanged."""

import bpy
import numpy as np
import pytest
from mathutils import Matrix

from tests.support import addon, addon_scenes
from tests.support.addon import (
    TEST_ROTATION,
    add_rotated_model,
    compute_rotation_degrees,
    fit_rotation,
    read_world_vertices,
    select_objects,
)

MAX_ERROR_DEGREES = 3


def assert_canonicalizes(chair, *others):
    before = read_world_vertices(chair, *others)
    assert bpy.ops.object.canonicalize() == {"FINISHED"}
    assert (
        compute_rotation_degrees(fit_rotation(before, read_world_vertices(chair, *others)) @ TEST_ROTATION)
        < MAX_ERROR_DEGREES
    )


@pytest.mark.parametrize("build", addon_scenes.CHAIR_BUILDERS)
def test_canonicalize_and_restore(build):
    chair = select_objects(build())
    parts, before, meshes = [chair, *chair.children], addon.capture_scene_state(), addon.capture_scene_state()[2]
    other_meshes = [member for member in bpy.context.scene.objects if member not in parts and member.type == "MESH"]
    other_vertices = [read_world_vertices(member) for member in other_meshes]
    assert not bpy.data.filepath

    assert_canonicalizes(*parts)
    canonical_vertices = read_world_vertices(*parts)
    bpy.context.scene.frame_set(bpy.context.scene.frame_current)  # reevaluates keyframes and drivers
    np.testing.assert_allclose(read_world_vertices(*parts), canonical_vertices, atol=1e-5)
    assert addon.capture_scene_state()[2] == meshes
    for member, vertices_before in zip(other_meshes, other_vertices, strict=True):
        np.testing.assert_array_equal(read_world_vertices(member), vertices_before)

    bpy.ops.canon.restore()
    assert addon.capture_scene_state() == before


@pytest.mark.parametrize("build", [addon_scenes.build_text, addon_scenes.build_curve])
def test_curve_and_text_get_best_pose(build):
    shape = select_objects(build())
    before = read_world_vertices()
    bpy.ops.object.canonicalize()
    best_orientation = Matrix(addon.read_pose_result(shape).choices[0].orientation)
    assert (
        compute_rotation_degrees(
            fit_rotation(before, read_world_vertices()) @ TEST_ROTATION @ best_orientation.transposed()
        )
        < 0.01
    )


def test_metaball_rotates():
    metaball = select_objects(addon_scenes.build_metaball())
    bpy.ops.canon.turn(axis="Z")
    assert compute_rotation_degrees(metaball.matrix_world.to_3x3() @ TEST_ROTATION.transposed()) == pytest.approx(
        90, abs=0.01
    )


def test_rotation_applies_to_all_frames():
    chair = select_objects(addon_scenes.build_keyframed())
    scene = bpy.context.scene
    scene.frame_set(7)
    before = read_world_vertices()
    scene.frame_set(20)
    bpy.ops.canon.turn(axis="Z")
    bpy.ops.canon.turn(axis="Z")
    scene.frame_set(7)
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices())) == pytest.approx(180, abs=0.1)
    assert [member.name for member in bpy.data.objects] == ["Chair", chair.parent.name]


def test_bone_animation_needs_no_parent_empty():
    select_objects(addon_scenes.build_skinned())
    bpy.ops.canon.turn()
    assert len(bpy.data.objects) == 2


def test_rig_is_solved_in_rest_pose():
    chair = select_objects(addon_scenes.build_posed_rig())
    before = read_world_vertices(chair)
    bpy.ops.object.canonicalize()
    np.testing.assert_allclose(read_world_vertices(chair), before, atol=1e-5)


def test_edit_mode_uses_edited_mesh():
    chair = select_objects(addon.add_object("Chair", addon.load_mesh()))
    before = read_world_vertices()
    bpy.ops.object.mode_set(mode="EDIT")
    addon_scenes.bmesh.from_edit_mesh(chair.data).transform(TEST_ROTATION.to_4x4())
    addon_scenes.bmesh.update_edit_mesh(chair.data)
    bpy.ops.object.canonicalize()
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices())) < MAX_ERROR_DEGREES


def test_hidden_child_moves_but_is_excluded_from_solve():
    chair = add_rotated_model()
    helper = addon.add_object("Helper", addon.load_mesh("car0"), chair, rotation_euler=(2, 1, 0), scale=(3, 3, 3))
    helper.hide_set(True)
    assert_canonicalizes(chair, helper)


def test_constraint_with_external_target_is_rejected(assert_rejected):
    add_rotated_model().constraints.new("COPY_ROTATION").target = addon.add_object(
        "Anchor", **addon_scenes.ROTATED_TRANSFORM
    )
    assert_rejected('constraint "Copy Rotation" of "Chair" targets "Anchor"', bpy.ops.object.canonicalize)


def test_constraint_with_selected_target_is_accepted():
    chair, anchor = add_rotated_model(), addon.add_object("Anchor", **addon_scenes.ROTATED_TRANSFORM)
    chair.constraints.new("COPY_ROTATION").target = anchor
    select_objects(chair, anchor)
    bpy.ops.object.canonicalize(as_one=True)
    assert addon.measure_error_degrees(chair) < MAX_ERROR_DEGREES


def test_modifier_with_external_target_is_rejected(assert_rejected):
    add_rotated_model().modifiers.new("Mirror", "MIRROR").mirror_object = addon.add_object("Plane")
    assert_rejected('modifier "Mirror" of "Chair" targets "Plane"', bpy.ops.canon.turn)


def test_rollback_removes_parent_empty(assert_rejected):
    select_objects(addon_scenes.build_keyframed()).constraints.new("COPY_ROTATION").target = addon.add_object("Anchor")
    assert_rejected("Anchor", bpy.ops.canon.turn)


def test_zero_scale_is_rejected(assert_rejected):
    add_rotated_model().scale.z = 0
    assert_rejected("scale of zero", bpy.ops.canon.turn)


def test_selection_without_geometry_is_rejected(assert_rejected):
    select_objects(addon.add_object("Empty"))
    assert_rejected("no geometry", bpy.ops.object.canonicalize)
    select_objects(addon.add_object("Nothing", bpy.data.meshes.new("Nothing")))
    assert_rejected('"Nothing" is unchanged: .*has no geometry', bpy.ops.object.canonicalize)


def test_linked_object_is_rejected(assert_rejected, tmp_path):
    collection = addon_scenes.link_library_collection(tmp_path)
    bpy.context.scene.collection.children.link(collection)
    select_objects(bpy.context.scene.objects["Chair"])
    assert_rejected("linked from kit.blend", bpy.ops.object.canonicalize)
    assert_rejected("linked from kit.blend", bpy.ops.canon.turn)


def test_linked_collection_instance_is_canonicalized(tmp_path):
    collection = addon_scenes.link_library_collection(tmp_path)
    assert_canonicalizes(
        select_objects(addon.add_object("Instance", instance_type="COLLECTION", instance_collection=collection))
    )


def test_library_override_keeps_pose_and_record_after_reload(assert_rejected, tmp_path):
    collection = addon_scenes.link_library_collection(tmp_path)
    select_objects(addon.add_object("Instance", instance_type="COLLECTION", instance_collection=collection))
    bpy.ops.object.make_override_library()
    select_objects(bpy.context.scene.objects["Chair"])
    assert_rejected("override that is not editable", bpy.ops.canon.turn)
    bpy.context.object.override_library.is_system_override = False
    assert_canonicalizes(select_objects(bpy.context.scene.objects["Chair"]))
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "shot.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "shot.blend"))
    chair = select_objects(bpy.context.scene.objects["Chair"])
    assert addon.measure_error_degrees(chair) < MAX_ERROR_DEGREES
    bpy.ops.canon.restore()
    assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ TEST_ROTATION.transposed()) < 0.01
