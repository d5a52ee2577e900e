"""Axis conventions, --floor, --center and --size, and files in map coordinates."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from canon_core.errors import AssetError, UsageError
from canon_core.formats.conventions import compute_convention_frames, read_file_axes
from canon_core.methods.constraints import is_in_map_coordinates
from canon_core.options import Placement
from tests.support import format_samples
from tests.support.format_samples import VERTICES
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    apply_transform,
    extract_rotation,
    sample_transform,
    write_files,
    write_placed_file,
)

FILES = format_samples.make_all_formats() | {
    "z-up.usda": format_samples.make_usda().replace(b'"Y"', b'"Z"'),
    "splat.ply": format_samples.make_splat_ply(format_samples.make_splat_rows(50)),
}
Y_UP = ("wedge.glb", "wedge.fbx", "wedge.usda")
# The up axis and the front axis in file coordinates, derived from the importer of each program.
EXPECTED_AXES = {
    None: {(*Y_UP, "wedge.obj"): "+y+z", ("z-up.usda", "text.stl", "wedge.off"): "+z-y", ("splat.ply",): "-y-z"},
    "blender": {(*Y_UP, "wedge.obj"): "+y+z", ("z-up.usda", "text.stl", "binary.ply", "splat.ply"): "+z-y"},
    "gltf": {(*Y_UP, "wedge.obj", "text.stl", "binary.ply", "splat.ply"): "+y+z", ("z-up.usda",): "+z-y"},
    "unity": {(*Y_UP, "wedge.obj", "text.stl", "splat.ply"): "+y+z", ("z-up.usda",): "+z-y"},
    "godot": {(*Y_UP, "wedge.obj", "text.stl"): "+y+z", ("z-up.usda",): "+z-y", ("splat.ply",): "-y-z"},
    "unreal": {Y_UP: "+y+x", ("wedge.obj", "text.stl", "z-up.usda"): "+z+x", ("splat.ply",): "-y-z"},
    "ros": {("wedge.glb",): "+y+x", ("wedge.fbx", "wedge.obj", "text.stl", "splat.ply"): "+z+x"},
    "gazebo": {("wedge.glb", "wedge.fbx", "wedge.obj", "text.stl"): "+z+x"},
    "shapenet": {(*Y_UP, "wedge.obj", "text.stl", "wedge.off"): "+y-z", ("z-up.usda",): "+z+y"},
}


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("conventions"), FILES).parent


def parse_axis(name):
    return np.eye(3)["xyz".index(name[1])] * (1 if name[0] == "+" else -1)


def get_test_rotation(_target):
    return ROTATION_TRANSFORM[:3, :3]


def assert_output_axes(path, placement, up, front):
    file_from_canonical = read_file_axes(path).T @ compute_convention_frames(path, placement).world_from_canonical
    assert np.linalg.det(file_from_canonical) == pytest.approx(1)
    actual = [file_from_canonical @ parse_axis(axis) for axis in ("+z", "-y")]
    assert_allclose(actual, [parse_axis(up), parse_axis(front)], rtol=0, err_msg=path.name)


@pytest.mark.parametrize("convention", EXPECTED_AXES)
def test_convention_sets_output_axes_of_each_format(input_directory, convention):
    for names, axes in EXPECTED_AXES[convention].items():
        for name in names:
            assert_output_axes(input_directory / name, Placement(convention), axes[:2], axes[2:])


def test_up_and_front_are_in_file_coordinates(input_directory):
    for name in FILES:
        assert_output_axes(input_directory / name, Placement(up="-x", front="+y"), "-x", "+y")
        assert_output_axes(input_directory / name, Placement(up="+z"), "+z", "-y")


def test_front_parallel_to_default_up_is_rejected(input_directory):
    with pytest.raises(AssetError, match="parallel to the up axis"):
        compute_convention_frames(input_directory / "wedge.obj", Placement(front="+y"))


def test_input_up_sets_input_axes(engine, input_directory):
    """The solved rotation is the identity, so only the axis conversion remains."""
    source = input_directory / "wedge.obj"
    assert write_placed_file(engine, source, Placement(input_up="+z"))[0].read_bytes() == source.read_bytes()
    output, _ = write_placed_file(engine, source, Placement("unity", input_up="+z"))
    assert output.read_bytes().count(b"v 0 3 0 ") == source.read_bytes().count(b"v 0 0 3 ") == 1


@settings(max_examples=40)
@given(SEED_STRATEGY, *map(st.sampled_from, (sorted(FILES), list(EXPECTED_AXES), [None, True, False])))
def test_floor_center_and_size_are_applied_and_idempotent(engine, input_directory, seed, name, convention, bake):
    source, placement = input_directory / name, Placement(convention, bake=bake, floor=True, center=True, size=2.5)
    output, results = write_placed_file(engine, source, placement, lambda _: extract_rotation(sample_transform(seed)))
    expected = apply_transform(results[None].transform, engine.open(source).vertices)
    vertices = engine.open(output).vertices
    assert_allclose(np.sort(vertices, axis=0), np.sort(expected, axis=0), atol=1e-5)
    canonical_vertices = vertices @ compute_convention_frames(output, placement).world_from_canonical
    low, high = canonical_vertices.min(axis=0), canonical_vertices.max(axis=0)
    assert_allclose([*(low + high)[:2], low[2], (high - low).max()], [0, 0, 0, 2.5], atol=1e-5)
    assert write_placed_file(engine, output, placement)[0].read_bytes() == output.read_bytes()


@pytest.mark.parametrize(("offset", "pivot"), [(2, [0, 0, 0]), (40, [40.5, 41, 41.5])])
def test_pivot_is_the_origin_unless_distant(engine, tmp_path, offset, pivot):
    source = write_files(tmp_path, {"a.off": format_samples.make_off(VERTICES + offset)})
    _, results = write_placed_file(engine, source, Placement(), get_test_rotation)
    assert_allclose(apply_transform(results[None].transform, np.array(pivot)), pivot, atol=1e-9)


@pytest.mark.parametrize("name", ["wedge.obj", "wedge.off", "text.ply"])
def test_map_coordinates_are_rotated_only_on_request(engine, tmp_path, name):
    data = format_samples.make_all_formats(30 * VERTICES + [512_000, 5_403_000, 420])[name]
    source = write_files(tmp_path, {name: data})
    default_output, _ = write_placed_file(engine, source, Placement("unity", center=True), get_test_rotation)
    rotated_output, _ = write_placed_file(engine, source, Placement(turn_maps=True), get_test_rotation)
    assert default_output.read_bytes() == data != rotated_output.read_bytes()


@pytest.mark.parametrize(
    ("center", "diagonal", "expected"),
    [
        ((4.1e6, 6.1e5, 4.84e6), 80, True),  # geocentric
        ((-8.2e6, 4.9e6, 12), 900, True),  # Web Mercator
        ((1e6, 1e6, 1e6), 1, False),
        ((1e6, 0, 0), 1, False),
        ((9e4, 9e4, 0), 2e5, False),  # a building in millimeters
    ],
)
def test_map_coordinate_detection(center, diagonal, expected):
    assert is_in_map_coordinates(np.array(center), diagonal) == expected


@pytest.mark.parametrize(
    "arguments",
    [{"convention": "ros", "up": "+y"}, {"up": "+y", "front": "-y"}, {"size": 0}, {"each": True, "group": "folder"}],
)
def test_invalid_placement_raises_usage_error(arguments):
    with pytest.raises(UsageError):
        Placement(**arguments)
