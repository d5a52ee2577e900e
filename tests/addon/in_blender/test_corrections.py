import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix, Vector

from tests.support import addon, addon_scenes
from tests.support.addon import (
    TEST_ROTATION,
    add_rotated_model,
    compute_rotation_degrees,
    measure_error_degrees,
    read_world_vertices,
    select_objects,
)


def click_surface(side, target, from_direction, local_point=(0.1, 0.1, 0.1)):
    """Run Pick a Side with a ray toward `local_point`, from a direction in the local axes of `target`."""
    bpy.context.view_layer.update()
    origin = target.matrix_world @ (Vector(local_point) + 5 * Vector(from_direction))
    return bpy.ops.canon.pick_side(
        side=side, origin=origin, direction=target.matrix_world @ Vector(local_point) - origin
    )


def add_rotated_cube():
    bpy.ops.mesh.primitive_cube_add(rotation=TEST_ROTATION.to_euler())
    return bpy.context.object


def test_repeated_quarter_turns_stay_axis_aligned():
    chair, expected = add_rotated_model(rotation=Matrix.Identity(3)), np.eye(3)
    for axis, quarters in zip("XYZYYXZXYZZY" * 5, [1, -1, 2, 1, 1] * 12, strict=True):
        bpy.ops.canon.turn(axis=axis, quarters=quarters)
        expected = np.round(Matrix.Rotation(quarters * np.pi / 2, 3, axis)) @ expected
    np.testing.assert_allclose(chair.matrix_world.to_3x3(), expected, atol=2e-7)
    assert (chair.location[:], chair.scale[:]) == ((1, 2, 3), (1, 1, 1))


def test_choose_applies_alternative_after_manual_rotation():
    chair = add_rotated_model()
    bpy.ops.object.canonicalize(floor=True)
    choices = addon.read_pose_result(chair).choices
    assert len({choice.thumbnail_key for choice in choices}) == len(choices) > 1
    bpy.ops.canon.turn(axis="X")
    bpy.ops.canon.choose(index=1)
    assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ Matrix(choices[1].orientation).transposed()) < 0.01
    assert read_world_vertices()[:, 2].min() == pytest.approx(0, abs=1e-5)
    assert not addon.read_pose_result(chair).needs_review


@pytest.mark.parametrize("is_placed", [True, False])
@pytest.mark.parametrize(("action", "expected_degrees"), [("accept", 0), ("keep", 90), ("rotate_first", 180)])
def test_accept_gives_unrotated_fallen_asset_its_best_pose(is_placed, action, expected_degrees):
    fall = Matrix.Rotation(np.pi / 2, 3, "X")
    chair, upright, unrotated = add_rotated_model(rotation=fall), (fall.transposed(), 0.6), (Matrix.Identity(3), 0.1)
    addon.apply_engine_response(chair, *([[upright, unrotated], unrotated] if is_placed else [[unrotated, upright]]))
    assert measure_error_degrees(chair) == pytest.approx(90)
    if action == "rotate_first":
        chair.rotation_euler.x = np.pi
        bpy.context.view_layer.update()
    bpy.ops.canon.accept(keep_pose=action == "keep")
    assert measure_error_degrees(chair) == pytest.approx(expected_degrees, abs=0.05)
    assert addon.read_pose_result(chair).is_approved_pose(chair.matrix_world)


def test_accept_keeps_unrotated_asset_that_is_probably_upright():
    chair, fall = add_rotated_model(rotation=Matrix.Identity(3)), Matrix.Rotation(np.pi / 2, 3, "X")
    addon.apply_engine_response(chair, [(Matrix.Identity(3), 0.5), (fall, 0.3)])
    bpy.ops.canon.accept()
    assert measure_error_degrees(chair) == 0


@pytest.mark.parametrize(("residual", "expected"), [((0.003, -0.02, 0.04), (0, 0, 0)), ((0.003, 0.01, 30), (0, 0, 30))])
def test_result_has_no_residual_rotation(residual, expected):
    chair = add_rotated_model()
    addon.apply_engine_response(chair, [(Euler(np.radians(residual)).to_matrix() @ TEST_ROTATION.transposed(), 0.6)])
    assert np.degrees(chair.rotation_euler) == pytest.approx(expected, rel=1e-4, abs=0)


def test_pick_side_on_flat_faces_gives_exact_pose():
    cube = add_rotated_cube()
    click_surface("DOWN", cube, (0, 0, -1))
    click_surface("FRONT", cube, (0, -1, 0))
    assert measure_error_degrees(cube) < 1e-3


def test_pick_top_face_down_preserves_front():
    cube = add_rotated_cube()
    cube.rotation_euler = (0, 0, 0)
    click_surface("DOWN", cube, (0, 0, 1))
    np.testing.assert_allclose(cube.matrix_world.to_3x3(), np.diag([-1, 1, -1]), atol=1e-6)


def test_pick_side_snaps_curved_surface_to_axis():
    bpy.ops.mesh.primitive_uv_sphere_add(segments=128, ring_count=64)
    sphere = bpy.context.object
    bpy.ops.canon.turn(axis="Z", quarters=0)
    click_surface("FRONT", sphere, (1, 0.2, 0.1), local_point=(0, 0, 0))
    np.testing.assert_allclose(sphere.matrix_world.to_3x3() @ Vector((1, 0, 0)), [0, -1, 0], atol=1e-6)


def test_pick_side_ignores_occluders_and_hits_instances():
    cube = add_rotated_cube()
    cube.rotation_euler, cube.scale = (0, 0, 0), (3, 3, 3)
    collection = bpy.data.collections.new("Kit")
    collection.objects.link(bpy.data.objects.new("Source", cube.data))
    instance = select_objects(addon.add_object("Crate", instance_type="COLLECTION", instance_collection=collection))
    instance.rotation_euler = TEST_ROTATION.to_euler()
    click_surface("DOWN", instance, (0, 0, -1))
    assert instance.matrix_world.col[2].z == pytest.approx(1)
    assert measure_error_degrees(cube) == 0


def test_pick_side_cancels_on_miss():
    assert click_surface("DOWN", add_rotated_cube(), (0, 0, 1), local_point=(9, 9, 0)) == {"CANCELLED"}


@pytest.mark.parametrize(
    "build",
    [
        addon_scenes.build_plain,
        addon_scenes.build_keyframed,
        addon_scenes.build_skinned,
        addon_scenes.build_nonuniform_parent,
    ],
)
def test_restore_after_save_and_reload(build, tmp_path):
    name, before = select_objects(build()).name, read_world_vertices()
    bpy.ops.canon.turn(axis="X")
    bpy.ops.canon.turn(axis="Z")
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "scene.blend"))
    select_objects(bpy.data.objects[name])
    bpy.ops.canon.restore()
    np.testing.assert_array_equal(read_world_vertices(), before)
    assert not bpy.ops.canon.restore.poll()


def test_restore_after_reparenting():
    chair, before = add_rotated_model(), read_world_vertices()
    bpy.ops.canon.turn()
    chair.parent = addon.add_object("Room", rotation_euler=Euler((1, 0, 2)), location=(3, 0, 0))
    bpy.ops.canon.restore()
    np.testing.assert_allclose(read_world_vertices(), before, atol=1e-5)


@pytest.mark.parametrize("record_text", ['{"version": 2}', "[]", "{", '{"version": 1, "verdict": 3}'])
def test_restore_rejects_unreadable_record(record_text, assert_rejected):
    add_rotated_model().canon_record = record_text
    assert_rejected("cannot be read", bpy.ops.canon.restore)
