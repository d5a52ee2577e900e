"""Which objects a selection refers to, in parented props and under organizing Empties."""

import bpy
import numpy as np
import pytest
from mathutils import Matrix

from tests.support import addon
from tests.support.addon import (
    TEST_ROTATION,
    add_object,
    compute_rotation_degrees,
    fit_rotation,
    read_world_vertices,
    select_objects,
)


def build_chair(name="Chair", parent=None, location=(0, 0, 0), hierarchy="empty"):
    """Return the legs, seat and back of a rotated chair, parented as `hierarchy` says."""
    source = addon.load_mesh()
    vertices = [vertex.co.copy() for vertex in source.vertices]
    faces = sorted(source.polygons, key=lambda face: face.center.z)
    matrix = Matrix.LocRotScale(location, TEST_ROTATION, None)
    parts = []
    for index, part_name in enumerate(("Legs", "Seat", "Back")):
        part_faces = faces[index * len(faces) // 3 : (index + 1) * len(faces) // 3]
        indices = {old: new for new, old in enumerate({vertex for face in part_faces for vertex in face.vertices})}
        data = bpy.data.meshes.new(part_name)
        data.from_pydata(
            [vertices[old] for old in indices], [], [[indices[old] for old in face.vertices] for face in part_faces]
        )
        parts.append(add_object(f"{name} {part_name}", data, parent, matrix_basis=matrix))
    if hierarchy != "flat":
        root = parts[1] if hierarchy == "mesh" else add_object(name, None, parent, matrix_basis=matrix)
        for part in (part for part in parts if part != root):
            part.parent = add_object("Node", None, root) if hierarchy == "nested" else root
            part.matrix_basis = Matrix()
    return parts


def collect_mesh_names(**options):
    assets = addon.import_addon_module("scene.assets").collect_assets(bpy.context.selected_objects, **options)
    return [sorted(member.name for member in asset.members if member.type == "MESH") for asset in assets]


def get_names(*chairs):
    return [sorted(part.name for part in parts) for parts in chairs]


@pytest.mark.parametrize(("hierarchy", "selected_count"), [("empty", 1), ("empty", 3), ("mesh", 1), ("nested", 1)])
def test_canonicalize_rotates_whole_prop(hierarchy, selected_count):
    parts = build_chair(hierarchy=hierarchy)
    select_objects(*parts[:selected_count])
    before, state = read_world_vertices(), addon.capture_scene_state()
    bpy.ops.object.canonicalize()
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices()) @ TEST_ROTATION) < 3
    bpy.ops.canon.restore()
    assert addon.capture_scene_state() == state


@pytest.mark.parametrize("hierarchy", ["empty", "mesh", "nested", "flat"])
def test_props_under_organizing_empty_stay_separate(hierarchy):
    container = add_object("Props")
    first, second = (build_chair(name, container, (x, 0, 0), hierarchy) for name, x in (("A", 0), ("B", 1.6)))
    select_objects(first[0])
    assert collect_mesh_names() == get_names(first)
    bpy.ops.object.select_all(action="SELECT")
    assert collect_mesh_names() == get_names(first, second)
    select_objects(container)
    assert collect_mesh_names() == get_names(first + second)

    select_objects(first[0])
    before = read_world_vertices(*first), read_world_vertices(*second)
    for part in first[:2]:
        select_objects(part)
        bpy.ops.canon.turn(axis="X")
    assert compute_rotation_degrees(fit_rotation(before[0], read_world_vertices(*first))) == pytest.approx(180, abs=0.1)
    np.testing.assert_array_equal(read_world_vertices(*second), before[1])


def test_props_in_contact_are_not_split():
    container = add_object("Props")
    first, second = (build_chair(name, container, (x, 0, 0)) for name, x in (("A", 0), ("B", 0.2)))
    select_objects(first[0])
    assert collect_mesh_names() == get_names(first + second)
    select_objects(first[0].parent)
    assert collect_mesh_names(as_one=True) == get_names(first)


def test_props_stay_separate_after_centering_makes_them_overlap():
    container = add_object("Props")
    first, second = (build_chair(name, container, (x, 0, 0)) for name, x in (("A", 0), ("B", 3)))
    select_objects(first[0], second[0])
    bpy.ops.object.canonicalize(centre=True)
    assert collect_mesh_names() == get_names(first, second)


def test_hidden_part_and_nearby_light_move_but_distant_camera_does_not():
    room = add_object("Room")
    parts = build_chair(parent=room)
    parts[2].hide_set(True)
    light = add_object("Light", bpy.data.lights.new("Light", "POINT"), parts[0].parent)
    add_object("Camera", bpy.data.cameras.new("Camera"), room, location=(5, 5, 5))
    (asset,) = addon.import_addon_module("scene.assets").collect_assets([parts[0]])
    assert set(asset.members) == {*parts, light, parts[0].parent}


def test_part_of_reference_refers_to_whole_reference():
    reference = build_chair()
    assert set(reference) < set(addon.import_addon_module("engine_requests").find_reference(reference[0].name).members)


def test_correction_of_one_member_rotates_whole_recorded_group():
    parts = build_chair(hierarchy="flat")
    select_objects(*parts)
    bpy.ops.object.canonicalize(as_one=True)
    before = read_world_vertices()
    select_objects(parts[0])
    bpy.ops.canon.turn(axis="X")
    assert compute_rotation_degrees(fit_rotation(before, read_world_vertices())) == pytest.approx(90, abs=0.1)
