import json

import bpy
import numpy as np
import pytest
from mathutils import Matrix

from tests.support import addon, addon_scenes
from tests.support.addon import TEST_ROTATION, add_rotated_model, read_world_vertices, select_objects

IDENTITY = Matrix.Identity(3)


def get_extents(*owners):
    return np.ptp(read_world_vertices(*owners), axis=0)


def import_glb(path):
    addon.clear_scene()
    bpy.ops.import_scene.gltf(filepath=str(path), disable_bone_shape=True)
    return read_world_vertices()


def set_export_options(directory):
    options = bpy.context.scene.canon
    options.export_folder, options.export_preset = str(directory), "WEB"
    return options


@pytest.mark.parametrize(
    ("category", "scale", "unit_scale", "expected_scale", "expected_note"),
    [
        ("chair", 1000, 1, 1, "millimeters"),
        ("chair", 1, 1, 1, "plausible"),
        ("chair", 100, 0.01, 100, "plausible"),
        (None, 1000, 1, 1000, "category is uncertain"),
    ],
)
def test_auto_size_corrects_only_implausible_size(category, scale, unit_scale, expected_scale, expected_note):
    chair = add_rotated_model(rotation=IDENTITY)
    chair.scale, bpy.context.scene.unit_settings.scale_length = (scale,) * 3, unit_scale
    addon.apply_engine_response(chair, [(IDENTITY, 0.9)], size_mode="AUTO", category=category, longest_side=0.9 * scale)
    assert chair.scale[:] == pytest.approx([expected_scale] * 3)
    assert expected_note in addon.read_pose_result(chair).notes[0]


def test_implausible_size_is_reported_and_kept_by_default():
    chair = add_rotated_model(rotation=IDENTITY)
    addon.apply_engine_response(chair, [(IDENTITY, 0.9)], category="chair", longest_side=37)
    assert chair.scale[:] == (1, 1, 1)
    assert "37 m" in addon.read_pose_result(chair).notes[0]


def test_size_modes_use_the_engine_and_the_reference(assert_rejected):
    reference, couch = add_rotated_model("couch0", IDENTITY, name="Model"), add_rotated_model("couch0")
    couch.scale = (1000, 1000, 1000)
    bpy.ops.object.canonicalize(use_size=True, size_mode="AUTO")
    assert f"{1000 * get_extents(reference).max():.3g} m" in addon.read_pose_result(couch).notes[-1]
    bpy.ops.object.canonicalize(use_size=True, size_mode="HEIGHT", size=3)
    assert get_extents(couch)[2] == pytest.approx(3, abs=1e-4)
    bpy.ops.object.canonicalize(use_size=True, size_mode="REFERENCE", reference="Model")
    assert get_extents(couch).max() == pytest.approx(get_extents(reference).max(), abs=1e-4)
    assert_rejected("there is no reference", bpy.ops.object.canonicalize, use_size=True, size_mode="REFERENCE")


def test_export_writes_one_file_for_each_asset_and_preserves_scene(tmp_path):
    first = add_rotated_model(rotation=IDENTITY, name="../chair")
    second = addon.add_object("..:Chair", first.data, location=(5, 0, 1), scale=(-2, 2, 2))
    select_objects(first, second)
    set_export_options(tmp_path / "export")
    extents, before = get_extents(first), addon.capture_scene_state()
    for _ in range(2):  # the second export replaces Canon's own files
        assert bpy.ops.canon.export_selected() == {"FINISHED"}
        assert addon.get_last_result().text.startswith("Exported 2 files")
    assert addon.capture_scene_state() == before
    assert sorted(path.name for path in tmp_path.rglob("*.glb")) == ["_Chair_2.glb", "_chair.glb"]
    for name, scale in (("_chair", 1), ("_Chair_2", 2)):
        vertices = import_glb(tmp_path / "export" / f"{name}.glb")
        np.testing.assert_allclose(vertices.min(0), scale * extents * [-0.5, -0.5, 0], atol=1e-4)
        np.testing.assert_allclose(vertices.max(0), scale * extents * [0.5, 0.5, 1], atol=1e-4)
        assert [member.matrix_world for member in bpy.context.scene.objects] == [Matrix()]


@pytest.mark.parametrize(
    "build", [addon_scenes.build_hierarchy, addon_scenes.build_keyframed, addon_scenes.build_skinned]
)
def test_export_has_the_pose_in_the_scene(build, tmp_path):
    addon.apply_pose(select_objects(build()), TEST_ROTATION.transposed())
    extents, frame = get_extents(), bpy.context.scene.frame_current
    set_export_options(tmp_path)
    bpy.ops.canon.export_selected()
    (path,) = tmp_path.glob("*.glb")
    import_glb(path)
    bpy.context.scene.frame_set(frame)
    for armature in bpy.data.armatures:  # the origin is at the base of the rest pose
        armature.pose_position = "REST"
    vertices = read_world_vertices()
    np.testing.assert_allclose(
        [vertices.min(0), np.ptp(vertices, axis=0)], [extents * [-0.5, -0.5, 0], extents], atol=1e-3
    )


def test_export_replaces_foreign_file_only_with_overwrite(tmp_path, assert_rejected):
    add_rotated_model()
    set_export_options(tmp_path).export_preset = "UNITY"
    (tmp_path / "Chair.fbx").write_bytes(b"the user's model")
    assert_rejected('"Chair" was not exported: .*Export and Overwrite', bpy.ops.canon.export_selected)
    assert (tmp_path / "Chair.fbx").read_bytes() == b"the user's model"
    bpy.ops.canon.export_selected(overwrite=True)
    assert (tmp_path / "Chair.fbx").read_bytes().startswith(b"Kaydara FBX")


def test_export_rejects_relative_directory_in_unsaved_file(assert_rejected):
    add_rotated_model()
    set_export_options("//export")
    assert_rejected("not saved yet", bpy.ops.canon.export_selected)


def test_mark_as_asset_adds_preview_catalog_and_tags(tmp_path):
    catalog = addon.import_addon_module("common.catalog")
    root, couch = addon_scenes.build_hierarchy(), add_rotated_model("couch0", IDENTITY, (9, 0, 0), "Couch")
    addon.apply_pose(couch, needs_review=True)
    definitions_path, user_definitions = tmp_path / catalog.CATALOG_FILE_NAME, "VERSION 1\n# The user's catalogs\n"
    definitions_path.write_text(user_definitions)
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"))
    select_objects(root, couch)
    bpy.ops.canon.mark_assets()
    assert catalog.REVIEW_TAG in couch.asset_data.tags
    assert definitions_path.read_text().startswith(user_definitions)
    couch.asset_data.tags.new("leather")
    bpy.ops.canon.accept()
    bpy.ops.canon.mark_assets()
    member_names = {root.name, *(child.name for child in root.children)}
    bpy.ops.wm.save_mainfile()
    bpy.ops.wm.open_mainfile(filepath=bpy.data.filepath)
    (collection,), couch = [block for block in bpy.data.collections if block.asset_data], bpy.data.objects["Couch"]
    assert set(collection.objects.keys()) == member_names
    assert "leather" in couch.asset_data.tags and catalog.REVIEW_TAG not in couch.asset_data.tags
    for data_block in (collection, couch):
        assert data_block.asset_data.catalog_id in definitions_path.read_text()
        assert 0.05 < np.mean(data_block.preview.image_pixels_float[:][3::4]) < 0.95


def test_folder_run_uses_size_origin_and_format_and_becomes_library(tmp_path):
    (tmp_path / "in").mkdir()
    add_rotated_model()
    bpy.ops.wm.stl_export(filepath=str(tmp_path / "in" / "chair.stl"))
    options = bpy.context.scene.canon
    options.input_folder, options.output_folder, options.library_folder = (
        str(tmp_path / name) for name in ("in", "out", "library")
    )
    options.origin_to_base, options.folder_format = True, "GLB"
    options.use_size, options.size_mode, options.size = True, "HEIGHT", 2
    bpy.ops.canon.run_folder()
    assert json.loads((tmp_path / "out" / "report.jsonl").read_text())["output"] == "chair.glb"
    bpy.ops.canon.make_library()
    libraries = bpy.context.preferences.filepaths.asset_libraries
    assert libraries[-1].path.rstrip("/") == str(tmp_path / "library")
    libraries.remove(libraries[-1])
    with bpy.data.libraries.load(str(tmp_path / "library" / "chair.blend"), assets_only=True) as (available, _):
        assert [*available.objects, *available.collections] == ["chair"]
    vertices = import_glb(tmp_path / "out" / "chair.glb")
    assert [vertices[:, 2].min(), vertices[:, 2].max()] == pytest.approx([0, 2], abs=1e-4)
