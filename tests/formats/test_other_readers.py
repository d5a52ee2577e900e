"""Outputs equal their transformed inputs in ufbx, assimp and three.js, also between and beyond the keyframes."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from canon_core.formats.conventions import compute_convention_frames
from canon_core.geometry.affine import make_affine
from canon_core.options import Placement
from tests.support import independent_readers as readers
from tests.support.format_samples import FBX_AUTOMATIC, FBX_LINEAR, FBX_SLOPES, VERTICES, GltfBuilder, make_fbx
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SIMILARITY_TRANSFORM,
    convert_to_y_up,
    transform_file,
    write_files,
)

TAKE = b'"AnimStack::Take", "" {\n'
TAKE_RANGE = (
    b'Properties70:  {\nP: "LocalStart", "KTime", "Time", "",0\nP: "LocalStop", "KTime", "Time", "",46186158000\n}\n'
)
ROTATION = ("Lcl Rotation", "Lcl Rotation", [20, 30, 40])
PRE_ROTATION, ROTATION_ACTIVE = ("PreRotation", "Vector3D", [50, 10, 0]), ("RotationActive", "bool", 1)
KEYFRAMES = {0: 0, 0.4: 3, 1: 1}
LINEAR_CURVES = [("X", KEYFRAMES, FBX_LINEAR), ("Y", {0: 0, 1: 2}, FBX_LINEAR)]
DENSE_CURVES = [(axis, {key / 30: np.sin(key * ord(axis)) for key in range(31)}, FBX_AUTOMATIC) for axis in "XY"]
BIAS_BITS = struct.unpack("<2i", struct.pack("<2f", 600, -600))


def format_like_autodesk(content):
    """Indent the lines with tabs, which three.js requires, connect the texture, and set the take's duration."""
    lines, depth = [], 0
    content = content.replace(TAKE, TAKE + TAKE_RANGE).replace(b'C: "OO",2,0', b'C: "OO",2,0\nC: "OO",6,2')
    for line in content.splitlines():
        depth -= line == b"}"
        lines.append(b"\t" * depth + line)
        depth += line.endswith(b"{")
    return b"\n".join([*lines, b""])


# The content of each file, and whether its root needs a new parent.
FBX_CASES = {
    "static": (make_fbx(properties=[ROTATION, PRE_ROTATION, ROTATION_ACTIVE]), False),
    "long array": (
        make_fbx(np.tile(VERTICES, (20, 1))[::-1]).replace(b"*15", b"*300").replace(b"a: 0,2,-2", b"a: 99,2,-2"),
        False,
    ),
    "linear": (make_fbx(curves=LINEAR_CURVES), False),
    "slopes": (make_fbx(curves=[(axis, KEYFRAMES, FBX_SLOPES) for axis in "XYZ"]), False),
    "automatic": (make_fbx(curves=[("X", KEYFRAMES, FBX_AUTOMATIC)]), False),
    "dense automatic": (make_fbx(curves=DENSE_CURVES), True),
    "tangent bias": (
        make_fbx(curves=[("X", KEYFRAMES, 0x2108)]).replace(b"a: 0,0,218", b"a: %d,%d,218" % BIAS_BITS),
        True,
    ),
    "extrapolation": (
        make_fbx(curves=LINEAR_CURVES).replace(b"4009", b"4009\nPost-Extrapolation:  {\nType: R\nRepetition: -1\n}", 1),
        True,
    ),
    "rotation space": (
        make_fbx(properties=[PRE_ROTATION, ROTATION_ACTIVE, ("RotationSpaceForLimitOnly", "bool", 1)]),
        True,
    ),
    "inactive rotation": (make_fbx(properties=[ROTATION, PRE_ROTATION]), True),
    "duplicate": (make_fbx(properties=[("Lcl Translation", "Lcl Translation", [x, 0, 0]) for x in (1, -1)]), True),
    "split pivot": (
        make_fbx(properties=[("RotationPivot", "Vector3D", [2, 0, 0]), ("Lcl Scaling", "Lcl Scaling", [4, 0.5, 1])]),
        True,
    ),
}


@pytest.fixture(scope="module")
def fbx_results(tmp_path_factory):
    """The source path, the output path and the notes, by case name and `bake`."""
    directory, results = tmp_path_factory.mktemp("readers"), {}
    for name, (content, _) in FBX_CASES.items():
        source = write_files(directory, {f"{name}.fbx": format_like_autodesk(content)})
        for bake in (False, True):
            results[name, bake] = (
                source,
                *transform_file(source, SIMILARITY_TRANSFORM, directory / str(bake), bake=bake),
            )
    return results


def read_all_with_assimp(paths):
    return [readers.read_with_assimp(path) for path in paths]


@pytest.mark.parametrize("read_files", [readers.read_with_ufbx, read_all_with_assimp, readers.read_with_three])
def test_fbx_output_equals_transformed_input(fbx_results, read_files):
    if read_files is readers.read_with_three and not readers.has_three():
        pytest.skip("needs three.js: run .ci/install-formats")
    paths = list(dict.fromkeys(path for source, output, _ in fbx_results.values() for path in (source, output)))
    points, transform = dict(zip(paths, read_files(paths), strict=True)), convert_to_y_up(SIMILARITY_TRANSFORM)
    if read_files is not read_all_with_assimp:  # which reads the rest pose
        assert np.ptp(points[fbx_results["linear", False][0]], axis=0).max() > 1
    errors = {
        key: readers.compute_relative_error(points[source], points[output], transform)
        for key, (source, output, _) in fbx_results.items()
    }
    if read_files is readers.read_with_three:  # it misreads this input: it holds an axis between that axis's keyframes
        del errors["linear", False], errors["linear", True]
    assert not {key: error for key, error in errors.items() if error > 1e-5}


def test_fbx_root_gets_a_parent_only_where_required(fbx_results):
    has_parent = {name: any("new parent" in note for note in fbx_results[name, False][2]) for name in FBX_CASES}
    assert has_parent == {name: needs_parent for name, (_, needs_parent) in FBX_CASES.items()}


def make_z_up_fbx():
    content = make_fbx().replace(b'"UpAxis", "int", "Integer", "",1', b'"UpAxis", "int", "Integer", "",2')
    content = content.replace(b'"FrontAxis", "int", "Integer", "",2', b'"FrontAxis", "int", "Integer", "",1')
    return content.replace(b'"FrontAxisSign", "int", "Integer", "",1', b'"FrontAxisSign", "int", "Integer", "",-1')


def make_lone_root_glb(is_skinned):
    builder = GltfBuilder().add_skin() if is_skinned else GltfBuilder()
    builder.nodes.append({"name": "Root", "children": builder.json["scenes"][0]["nodes"], "translation": [1, 2, 3]})
    builder.json["scenes"][0]["nodes"] = [len(builder.nodes) - 1]
    return builder.to_glb()


ROS_FILES = {
    "static.glb": make_lone_root_glb(is_skinned=False),
    "skinned.glb": make_lone_root_glb(is_skinned=True),
    "y_up.fbx": make_fbx(),
    "z_up.fbx": make_z_up_fbx(),
}
QUARTER_TURN_ABOUT_X = make_affine(Rotation.from_euler("x", 90, degrees=True).as_matrix())
# What each program does to the matrix of assimp's root node.
ADJUST_ROOT = {
    ("ros", ".glb"): lambda matrix: matrix @ QUARTER_TURN_ABOUT_X,
    ("ros", ".fbx"): lambda matrix: matrix,
    ("gazebo", ".glb"): lambda matrix: make_affine(translation=matrix[:3, 3]),
    ("gazebo", ".fbx"): lambda matrix: make_affine(np.diag(np.linalg.norm(matrix[:3, :3], axis=0))),
}


@pytest.mark.parametrize("convention", ["ros", "gazebo"])
@pytest.mark.parametrize("name", ROS_FILES)
def test_robot_conventions_are_z_up_and_x_forward_in_assimp(tmp_path, name, convention):
    source = write_files(tmp_path, {name: ROS_FILES[name]})
    world_from_canonical = compute_convention_frames(source, Placement(convention)).world_from_canonical
    output, _ = transform_file(source, make_affine(world_from_canonical) @ ROTATION_TRANSFORM, convention=convention)
    canonical = readers.read_with_assimp(source) @ (ROTATION_TRANSFORM @ QUARTER_TURN_ABOUT_X)[:3, :3].T
    expected = np.stack([-canonical[..., 1], canonical[..., 0], canonical[..., 2]], axis=-1)
    assert_allclose(readers.read_with_assimp(output, ADJUST_ROOT[convention, source.suffix]), expected, atol=1e-3)
    assert transform_file(output, np.eye(4), convention=convention)[0].read_bytes() == output.read_bytes()
