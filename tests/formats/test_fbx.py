"""The FBX editor."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from canon_core.errors import AssetError
from canon_core.formats.fbx import curves
from canon_core.formats.fbx.scene import FbxScene
from tests.support.format_samples import FBX_AUTOMATIC, FBX_SLOPES, make_fbx
from tests.support.formats import (
    OCTAHEDRAL_TRANSFORM,
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    convert_to_y_up,
    sample_transform,
    transform_file,
    write_files,
)

MODEL_ID, CURVE_NODE_ID = 2, 5  # in the files of `make_fbx`
VECTOR_PROPERTIES = ("Lcl Translation", "Lcl Rotation", "Lcl Scaling", "PreRotation", "PostRotation", "RotationPivot")
VECTOR_PROPERTIES += ("RotationOffset",)
INCOMPATIBLE_CURVES = [("X", {0: 0, 1: 2}, FBX_AUTOMATIC), ("Y", {0: 0, 0.4: 3, 1: 1}, FBX_AUTOMATIC)]
ASCII_FILES = {"text.fbx": make_fbx(curves=INCOMPATIBLE_CURVES), "crlf.fbx": make_fbx().replace(b"\n", b"\r\n")}
POSE_RECORDS = (b"P", b"Matrix", b"TransformLink", b"TransformAssociateModel", b"KeyValueFloat", b"Default")


def iter_values_except_pose(record, path=()):
    """Yield the path and the decoded values of each record that is not in `POSE_RECORDS`."""
    if record.name not in POSE_RECORDS:
        yield (*path, record.name), [value().tolist() if callable(value) else value for value in record.values]
    for child in record.children or ():
        yield from iter_values_except_pose(child, (*path, record.name))


@pytest.mark.parametrize("name", ["kit.fbx", "hero.fbx", *ASCII_FILES])
def test_round_trip_is_byte_identical(scenes, tmp_path, name):
    source = write_files(tmp_path, {name: ASCII_FILES[name]}) if name in ASCII_FILES else scenes / name
    assert FbxScene(source).save_file(tmp_path / "output.fbx").read_bytes() == source.read_bytes()


@given(SEED_STRATEGY)
def test_compose_with_one_pivot_changes_only_transform_lines(tmp_path_factory, seed):
    rng, transform = np.random.default_rng(seed), sample_transform(seed)
    properties = [(name, "Vector3D", rng.uniform(-40, 40, 3)) for name in VECTOR_PROPERTIES if rng.random() < 0.7]
    properties += [("ScalingPivot", "Vector3D", values) for name, _, values in properties if name == "RotationPivot"]
    properties += [("RotationOrder", "enum", rng.integers(6)), ("RotationActive", "bool", 1)]
    source = write_files(tmp_path_factory.mktemp("fbx"), {"a.fbx": make_fbx(properties=properties)})
    output, _ = transform_file(source, transform)
    expected = convert_to_y_up(transform) @ FbxScene(source).compute_local_matrix(MODEL_ID)
    assert_allclose(FbxScene(output).compute_local_matrix(MODEL_ID), expected, atol=1e-6)
    changed_lines = set(source.read_text().splitlines()) ^ set(output.read_text().splitlines())
    assert {line.split('"')[1] for line in changed_lines} <= {*VECTOR_PROPERTIES}


def test_binary_record_with_zero_end_offset_is_read(tmp_path):
    source = FbxScene(write_files(tmp_path, {"a.fbx": make_fbx()})).save_file(tmp_path / "b.fbx", as_binary=True)
    content = bytearray(source.read_bytes())
    header_offset = content.index(b"FBXHeaderVersion") - 13
    content[header_offset : header_offset + 4] = bytes(4)
    scene = FbxScene(write_files(tmp_path, {"c.fbx": content}))
    assert scene.save_file(tmp_path / "d.fbx").read_bytes() == source.read_bytes()


def test_objects_are_imported_in_name_order(engine, tmp_path):
    """Blender's importer links them in an order that differs between runs."""
    models = "".join(
        f'Model: {100 + index}, "Model::Z{index}", "Mesh" {{\nProperties70:  {{\n'
        f'P: "Lcl Translation", "Lcl Translation", "", "A",{2 * index + 2},0,0\n}}\n}}\n'
        for index in range(9)
    )
    connections = "".join(f'C: "OO",{100 + index},0\nC: "OO",1,{100 + index}\n' for index in range(9))
    content = (
        make_fbx()
        .decode()
        .replace("Texture: 6", f"{models}Texture: 6")
        .replace('C: "OO",2,0', f'{connections}C: "OO",2,0')
    )
    vertices = engine.open(write_files(tmp_path, {"a.fbx": content.encode()})).vertices
    assert_allclose(vertices.reshape(10, -1, 3)[:, :, 0].min(axis=1), 2 * np.arange(10), atol=1e-5)


def test_rig_changes_only_in_pose_records(scenes, tmp_path):
    output, _ = transform_file(source := scenes / "hero.fbx", ROTATION_TRANSFORM, tmp_path)
    expected, actual = (list(iter_values_except_pose(FbxScene(path).root_record)) for path in (source, output))
    assert actual == expected


def test_slopes_are_rotated_with_keyframes(tmp_path):
    source = write_files(tmp_path, {"a.fbx": make_fbx(curves=[(axis, {0: 0, 1: 2}, FBX_SLOPES) for axis in "XYZ"])})
    scene = FbxScene(transform_file(source, ROTATION_TRANSFORM)[0])
    slopes = [curves._read_curve(scene, CURVE_NODE_ID, name).key_attributes[0, 0] for name in (b"d|X", b"d|Y", b"d|Z")]
    assert_allclose(slopes, convert_to_y_up(ROTATION_TRANSFORM)[:3, :3] @ [1.0, 1.1, 1.2], atol=1e-6)


def test_incompatible_curves_get_at_most_one_wrapper(tmp_path):
    source = write_files(tmp_path, {"a.fbx": make_fbx(curves=INCOMPATIBLE_CURVES), "wood.png": b""})
    assert transform_file(source, OCTAHEDRAL_TRANSFORM)[1] == ()
    output, (note,) = transform_file(source, ROTATION_TRANSFORM)
    scene = FbxScene(transform_file(output, ROTATION_TRANSFORM)[0])
    assert "new parent" in note
    assert [scene.get_name(model) for model in scene.tree.parents] == ["Canon", "Wedge"]


def test_root_bone_that_needs_a_wrapper_is_rejected(tmp_path):
    source = write_files(tmp_path, {"a.fbx": make_fbx(curves=INCOMPATIBLE_CURVES, subtype="LimbNode")})
    with pytest.raises(AssetError, match="root bone 'Wedge' cannot be transformed"):
        transform_file(source, ROTATION_TRANSFORM)
