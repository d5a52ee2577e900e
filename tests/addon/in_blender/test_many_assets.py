import json

import bpy
import numpy as np
import pytest
from mathutils import Euler, Matrix

from tests.support import addon, addon_scenes
from tests.support.addon import (
    TEST_ROTATION,
    add_object,
    add_rotated_model,
    compute_rotation_degrees,
    fit_rotation,
    load_mesh,
    measure_error_degrees,
    read_world_vertices,
    select_objects,
)


def add_box(name, scale, **values):
    bpy.ops.mesh.primitive_cube_add(**values)
    bpy.context.object.data.transform(Matrix.Diagonal((*scale, 1)))
    bpy.context.object.name = name
    return bpy.context.object


def test_select_all_rotates_only_fallen_assets():
    placed = [
        add_box("Floor", (4, 4, 0.05)),
        add_box("Wall", (4, 0.05, 1.5), location=(0, 4, 1.5), rotation=(0, 0, 0.5)),
        add_box("Rug", (1, 0.7, 0.01), rotation=(0, 0, 0.3)),
        add_object("Couch", load_mesh("couch0"), rotation_euler=(0, 0, 2.2), location=(2, 0, 0)),
        add_object("Table", load_mesh("table0"), rotation_euler=(0, 0, np.pi / 2)),
        add_object("Lamp", bpy.data.lights.new("Lamp", "SPOT"), rotation_euler=(1, 0, 1)),
        add_object("Camera", bpy.data.cameras.new("Camera"), rotation_euler=(1, 0, 1)),
    ]
    chair = add_rotated_model()
    before = [member.matrix_world.copy() for member in placed]
    bpy.ops.object.select_all(action="SELECT")
    bpy.ops.object.canonicalize()
    assert [member.matrix_world for member in placed] == before
    assert measure_error_degrees(chair) < 3


def test_keep_headings_levels_tilted_asset_about_horizontal_axis():
    headings = [Matrix.Rotation(angle, 3, "Z") for angle in (0.6, 2.2)]
    chairs = [add_rotated_model(rotation=heading @ Matrix.Rotation(0.3, 3, "X")) for heading in headings]
    select_objects(*chairs)
    bpy.ops.object.canonicalize()
    for chair, heading in zip(chairs, headings, strict=True):
        assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ heading.transposed()) < 1


def test_upright_assets_rotate_without_keep_headings():
    chairs = [add_rotated_model(rotation=Matrix.Rotation(angle, 3, "Z")) for angle in (0.6, 2.2)]
    select_objects(*chairs)
    bpy.ops.object.canonicalize(keep_headings=False)
    assert max(map(measure_error_degrees, chairs)) < 3


@pytest.mark.parametrize("is_saved", [False, True])
def test_upright_assets_match_reference_despite_keep_headings(is_saved):
    expected = Matrix.Rotation(np.pi / 2, 3, "Z")
    add_rotated_model(rotation=expected, name="Model")
    if is_saved:
        bpy.ops.canon.add_reference()
    chairs = [add_rotated_model(rotation=Matrix.Rotation(angle, 3, "Z")) for angle in (0.6, 4)]
    select_objects(*chairs)
    bpy.ops.object.canonicalize(**{"library": True} if is_saved else {"reference": "Model"})
    message = addon.get_last_result().text
    if is_saved:
        bpy.ops.canon.remove_reference(name="Model")
    assert message.startswith("2 rotated")
    for chair in chairs:
        assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ expected.transposed()) < 2


@pytest.mark.parametrize("is_linked", [True, False])
def test_fallen_duplicates_keep_their_headings(is_linked):
    data, headings = load_mesh(rotation=TEST_ROTATION), [Matrix.Rotation(angle, 3, "Z") for angle in (0, 0.6, 4)]
    chairs = [
        add_object("Chair", data if is_linked else data.copy(), rotation_euler=heading.to_euler())
        for heading in headings
    ]
    select_objects(*chairs)
    bpy.ops.object.canonicalize()
    for chair, heading in zip(chairs, headings, strict=True):
        assert compute_rotation_degrees(chair.matrix_world.to_3x3() @ TEST_ROTATION @ heading.transposed()) < 2


def test_independently_rotated_assets_face_front():
    chairs = [add_rotated_model(rotation=rotation) for rotation in (TEST_ROTATION, Euler((2, 1, 3)).to_matrix())]
    select_objects(*chairs)
    bpy.ops.object.canonicalize()
    assert max(map(measure_error_degrees, chairs)) < 3


def test_as_one_groups_selection_for_later_corrections():
    root = addon_scenes.build_hierarchy()
    halves = [member for member in root.children if member.type == "MESH"]
    for half in halves:
        half.parent, half.matrix_basis = None, root.matrix_basis
    halves[1].data.transform(Matrix.Translation((0, 0, -1)))
    halves[1].matrix_basis @= Matrix.Translation((0, 0, 1))
    select_objects(*halves)
    before = read_world_vertices()
    bpy.ops.object.canonicalize(as_one=True)
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices()) @ TEST_ROTATION) < 3
    bpy.ops.canon.turn(axis="X")
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices()) @ TEST_ROTATION) == pytest.approx(
        90, abs=3
    )
    select_objects(halves[1])
    bpy.ops.canon.restore()
    np.testing.assert_array_equal(read_world_vertices(), before)


def test_rejected_asset_does_not_block_others():
    constrained, unconstrained = add_rotated_model(name="Held"), add_rotated_model(rotation=Matrix.Identity(3))
    constrained.constraints.new("COPY_ROTATION").target = add_object("Anchor")
    select_objects(constrained, unconstrained)
    assert bpy.ops.canon.turn() == {"FINISHED"}
    assert (measure_error_degrees(unconstrained), constrained.canon_record) == (pytest.approx(90), "")


def test_instance_selected_with_source_rotates_once():
    source, collection = add_rotated_model(), bpy.data.collections.new("Kit")
    collection.objects.link(source)
    instance = add_object("Instance", instance_type="COLLECTION", instance_collection=collection)
    select_objects(source, instance)
    before = read_world_vertices(instance), read_world_vertices(source)
    bpy.ops.canon.turn()
    assert compute_rotation_degrees(fit_rotation(before[0], read_world_vertices(instance))) == pytest.approx(90)
    np.testing.assert_array_equal(read_world_vertices(source), before[1])


def test_fix_local_axes_corrects_shared_mesh_and_moves_no_object():
    data, upright_rotation = load_mesh(rotation=TEST_ROTATION), TEST_ROTATION.transposed()
    chairs = [
        add_object(
            "Chair",
            data,
            rotation_euler=(Matrix.Rotation(angle, 3, "Z") @ upright_rotation).to_euler(),
            location=(angle, 0, 0),
        )
        for angle in (0.4, 2, 4)
    ]
    add_object("Mirrored", data, scale=(-1, 1, 1))
    add_object("Stretched", data, scale=(1, 2, 1))
    add_object("Cushion", load_mesh("table0"), chairs[2], location=(0, 0, 1))
    select_objects(*chairs[:2])
    objects = list(bpy.data.objects)
    before = [read_world_vertices(member) for member in objects]
    bpy.ops.canon.fix_local_axes()
    for member, vertices_before in zip(objects, before, strict=True):
        np.testing.assert_allclose(read_world_vertices(member), vertices_before, atol=1e-5)
    upright, fixed = (np.array([vertex.co for vertex in member.vertices]) for member in (load_mesh(), data))
    assert compute_rotation_degrees(fit_rotation(upright, fixed)) < 3
    assert {chair.data for chair in chairs} == {data}


def test_fix_local_axes_uses_approved_pose():
    chair = add_rotated_model(rotation=Matrix.Identity(3))
    original = read_world_vertices()
    bpy.ops.canon.turn(axis="X")
    before = read_world_vertices()
    bpy.ops.canon.fix_local_axes()
    assert measure_error_degrees(chair) < 1e-3
    np.testing.assert_allclose(read_world_vertices(), before, atol=1e-5)
    bpy.ops.canon.restore()
    np.testing.assert_allclose(read_world_vertices(), original, atol=1e-5)


def test_fix_local_axes_rejects_mesh_with_animated_user(assert_rejected):
    keyframed = addon_scenes.build_keyframed()
    select_objects(add_object("Still", keyframed.data))
    bpy.ops.canon.turn(axis="X")
    assert_rejected('keys or drivers of "Chair"', bpy.ops.canon.fix_local_axes)


def test_review_list_sorts_by_confidence_and_selects_row():
    review = addon.import_addon_module("ui.review")
    for name, confidence in {"A": 0.7, "B": 0.99, "C": 0.2, "D": 0.5}.items():
        addon.apply_pose(add_rotated_model(name=name), confidence=confidence, needs_review=confidence < 0.85)
    objects = bpy.context.scene.objects
    assert [objects[row].name for row in review.list_review_indices(objects)] == ["C", "D", "A"]
    bpy.context.window_manager.canon_reviewed = objects.find("C")
    assert bpy.context.selected_objects == [objects["C"]]
    bpy.ops.canon.accept()
    assert [objects[row].name for row in review.list_review_indices(objects)] == ["D", "A"]


def test_batch_run_uses_panel_options(tmp_path):
    (tmp_path / "my assets").mkdir()
    add_rotated_model(rotation=Euler((2, 1, 0)).to_matrix())
    bpy.ops.wm.stl_export(filepath=str(tmp_path / "my assets" / "chair.stl"))
    options = bpy.context.scene.canon
    options.input_folder, options.output_folder = str(tmp_path / "my assets"), str(tmp_path / "out")
    options.floor = True
    assert bpy.ops.canon.run_folder() == {"FINISHED"}
    assert json.loads((tmp_path / "out" / "report.jsonl").read_text())["input"] == "chair.stl"
    addon.clear_scene()
    bpy.ops.wm.stl_import(filepath=str(tmp_path / "out" / "chair.stl"))
    assert read_world_vertices()[:, 2].min() == pytest.approx(0, abs=1e-5)


def test_batch_run_replaces_foreign_file_only_with_overwrite(tmp_path):
    for name in ("in", "out"):
        (tmp_path / name).mkdir()
    add_rotated_model()
    bpy.ops.wm.stl_export(filepath=str(tmp_path / "in" / "chair.stl"))
    existing = tmp_path / "out" / "chair.stl"
    existing.write_bytes(b"the user's model")
    options = bpy.context.scene.canon
    options.input_folder, options.output_folder = str(tmp_path / "in"), str(tmp_path / "out")
    bpy.ops.canon.run_folder()
    assert existing.read_bytes() == b"the user's model"
    bpy.ops.canon.run_folder(overwrite=True)
    assert existing.stat().st_size == (tmp_path / "in" / "chair.stl").stat().st_size


def test_batch_run_reports_missing_input_directory(tmp_path, assert_rejected):
    options = bpy.context.scene.canon
    options.input_folder, options.output_folder = str(tmp_path / "missing"), str(tmp_path / "out")
    assert_rejected("missing", bpy.ops.canon.run_folder)
