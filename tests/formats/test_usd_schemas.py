"""USD content beyond plain meshes: dome lights, physics joints, attribute types, MaterialX and point instancers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Usd, UsdGeom, UsdPhysics
from scipy.spatial.transform import Rotation

from canon_core import formats
from canon_core.blender_server import instance_sampling
from canon_core.errors import AssetError
from tests.support.format_samples import NORMALS, VERTICES, format_numbers, make_usd_mesh, make_usda
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SIMILARITY_TRANSFORM,
    apply_transform,
    convert_to_y_up,
    list_files,
    transform_file,
    write_files,
)

FILE_ROTATION = convert_to_y_up(ROTATION_TRANSFORM)
ROTATE_OP = 'float xformOp:rotateX = 30\nuniform token[] xformOpOrder = ["xformOp:rotateX"]'


def open_stages(tmp_path, body, transform=ROTATION_TRANSFORM, **placement):
    source = write_files(tmp_path, {"a.usda": make_usda(body)})
    return [Usd.Stage.Open(str(path)) for path in (source, transform_file(source, transform, **placement)[0])]


def get_world_matrix(stage, path):
    return np.array(UsdGeom.XformCache().GetLocalToWorldTransform(stage.GetPrimAtPath(path))).T


def format_rows(rows):
    return "[" + ", ".join(f"({format_numbers(row, ', ')})" for row in rows) + "]"


@pytest.mark.parametrize("bake", [False, True])
def test_dome_lights_stay_and_other_lights_rotate(tmp_path, bake):
    lights = f'def DomeLight "Sky" {{\n{ROTATE_OP}\n}}\ndef DistantLight "Sun" {{\n}}'
    body = f'{lights}\ndef Xform "World" {{\n{ROTATE_OP}\n{make_usd_mesh("A")}\n{lights}\n}}'
    source, output = open_stages(tmp_path, body, bake=bake)
    for path, transform in {"/Sky": np.eye(4), "/World/Sky": np.eye(4), "/World/Sun": FILE_ROTATION}.items():
        assert_allclose(get_world_matrix(output, path), transform @ get_world_matrix(source, path), atol=1e-6)


@pytest.mark.parametrize("world_side", [0, 1])
def test_world_anchor_of_a_joint_follows_its_body(tmp_path, world_side):
    joint = f'def PhysicsFixedJoint "J" {{\nrel physics:body{1 - world_side} = </A>\n'
    joint += "point3f physics:localPos0 = (1, 2, 3)\npoint3f physics:localPos1 = (1, 2, 3)\n}"
    _, output = open_stages(tmp_path, f"{make_usd_mesh('A')}\n{joint}", SIMILARITY_TRANSFORM)
    joint, body_matrix = UsdPhysics.Joint(output.GetPrimAtPath("/J")), get_world_matrix(output, "/A")
    positions = [np.array(attribute.Get()) for attribute in (joint.GetLocalPos0Attr(), joint.GetLocalPos1Attr())]
    assert_allclose(positions[world_side], apply_transform(body_matrix, positions[1 - world_side]), atol=1e-5)
    quaternion = (joint.GetLocalRot1Attr() if world_side else joint.GetLocalRot0Attr()).Get()
    rotation = Rotation.from_quat([*quaternion.GetImaginary(), quaternion.GetReal()])
    assert_allclose(rotation.as_matrix(), FILE_ROTATION[:3, :3], atol=1e-6)


def test_bake_rotates_directions_of_any_type_and_no_other_attribute(tmp_path):
    tangents = np.column_stack([NORMALS, -np.ones(5)])
    rotated = {
        "float3[] primvars:normals": NORMALS,
        "double3[] normals": NORMALS,
        "float4[] primvars:tangents": tangents,
    }
    unchanged = {"color3f[] primvars:displayColor": NORMALS, "float3[] primvars:weights": NORMALS}
    properties = "\n".join(f"{name} = {format_rows(rows)}" for name, rows in (rotated | unchanged).items())
    body = make_usd_mesh("A", extra_properties=f"{properties}\nnormal3f primvars:up = (0, 1, 0)\nint primvars:N = 7")
    _, output = open_stages(tmp_path, body.replace("point3f[] points", "double3[] points"), bake=True)
    rotated |= {"double3[] points": VERTICES, "normal3f primvars:up": np.array([0.0, 1, 0])}
    for declaration, rows in (rotated | unchanged).items():
        expected = rows.copy()
        expected[..., :3] = rows[..., :3] @ (FILE_ROTATION[:3, :3].T if declaration in rotated else np.eye(3))
        assert_allclose(output.GetAttributeAtPath(f"/A.{declaration.split()[1]}").Get(), expected, atol=1e-6)


def test_baked_mirror_reverses_the_orientation(tmp_path):
    mirror = 'float3 xformOp:scale = (1, -1, 1)\nuniform token[] xformOpOrder = ["xformOp:scale"]'
    _, output = open_stages(tmp_path, make_usd_mesh("A", extra_properties=mirror), bake=True)
    assert_allclose(get_world_matrix(output, "/A"), np.eye(4), atol=1e-9)
    assert output.GetAttributeAtPath("/A.orientation").Get() == "leftHanded"


def test_materialx_document_and_its_texture_are_copied_without_warnings(tmp_path, capfd):
    materials = 'def Scope "Looks" (\nreferences = @./looks/a.mtlx@</MaterialX>\n) {\n}'
    document = b'<materialx fileprefix="../maps/"><image><input type="filename" value="a.png"/></image></materialx>'
    files = {"a.usda": make_usda(f"{materials}\n{make_usd_mesh('A')}"), "looks/a.mtlx": document, "maps/a.png": b"x"}
    source = write_files(tmp_path / "in", files)
    formats.prepare_import(source, tmp_path)
    assert transform_file(source, ROTATION_TRANSFORM, tmp_path / "out")[1] == ()
    assert (list_files(tmp_path / "out"), capfd.readouterr().err) == (sorted(files), "")


def make_instancer(name, prototype, positions):
    indices = format_numbers(np.zeros(len(positions)), ", ")
    properties = f"rel prototypes = <{prototype}>\nint[] protoIndices = [{indices}]"
    return f'def PointInstancer "{name}" {{\n{properties}\npoint3f[] positions = {format_rows(positions)}\n}}'


@pytest.mark.parametrize("specifier", ["def", "over", "class"])
def test_prototypes_outside_their_instancer_count_toward_the_limit(tmp_path, specifier):
    positions = np.zeros((600, 3))
    library = (
        f'{specifier} "P" {{\ndef Xform "A" {{\n{make_usd_mesh("M")}\n}}\n{make_instancer("B", "/P/A", positions)}\n}}'
    )
    source = write_files(tmp_path, {"a.usda": make_usda(f"{library}\n{make_instancer('C', '/P/B', positions)}")})
    with pytest.raises(AssetError, match="instance count is 360,"):
        formats.prepare_import(source, tmp_path)


def test_instance_sample_is_bounded_and_has_the_outermost_instances():
    centers, count = np.random.default_rng(0).normal(size=(100_000, 3)), 100_000
    indices = instance_sampling.select_instances(centers, np.ones(count), np.full(count, 500))
    assert len(indices) == instance_sampling.MAX_SAMPLED_ELEMENT_COUNT // 500
    assert_allclose(np.ptp(centers[indices], axis=0), np.ptp(centers, axis=0))
    assert len(instance_sampling.select_instances(centers[:1000], np.ones(1000), np.full(1000, 500))) == 1000
