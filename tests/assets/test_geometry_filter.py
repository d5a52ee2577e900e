"""Clutter, colliders and hidden objects do not affect the pose."""

import numpy as np
import pytest
import trimesh

from canon_core.assets.geometry_filter import filter_geometry
from canon_core.geometry.rotations import UP_AXIS, compute_rotation_angle, rotation_from_axis_angle
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.sources import Assembly, Mesh
from canon_core.synthetic.environments import generate_height_field

TOLERANCE_RADIANS = np.radians(0.05)


def build_box(size, center=(0, 0, 0), rotation=None):
    cube = trimesh.creation.box(size)
    return Mesh(cube.vertices @ (np.eye(3) if rotation is None else rotation.T) + center, np.array(cube.faces))


def join_meshes(*meshes):
    combined = trimesh.util.concatenate([trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in meshes])
    return Mesh(np.array(combined.vertices), np.array(combined.faces))


@pytest.fixture(scope="module")
def chair(make_model):
    mesh = make_model("chair").mesh
    return Mesh(mesh.vertices - [0, 0, mesh.vertices[:, 2].min()], mesh.faces)


def build_clutter(chair):
    low, high = chair.vertices.min(0), chair.vertices.max(0)
    heading, terrain = rotation_from_axis_angle(UP_AXIS, 0.4), generate_height_field(np.random.default_rng(0), 0.05)
    corners = np.array([[-5, -5, 0], [5, -5, 0], [5, 5, 0], [-5, 5, 0]], float)
    return {
        "box": build_box(high - low, (low + high) / 2),
        "floor": Mesh(corners @ heading.T, np.array([[0, 1, 2], [0, 2, 3]])),
        "slab": build_box((6, 6, 0.1), (0, 0, -0.05), heading),
        "ground": Mesh((terrain[0] - [0, 0, 0.02]) @ heading.T, terrain[1]),
        "stray": build_box((0.03, 0.03, 0.03), (3, 1, 2), heading),
    }


@pytest.mark.parametrize("clutter_name", ["box", "floor", "slab", "ground", "stray"])
def test_clutter_does_not_change_rotation(solve_pose, chair, sample_rotation, clutter_name):
    rotation, other = sample_rotation(), build_clutter(chair)[clutter_name]
    expected = solve_pose(chair, rotation).rotation
    for source in [Assembly((chair, other)), join_meshes(chair, other)][: 1 if clutter_name == "box" else 2]:
        result = solve_pose(source, rotation)
        assert compute_rotation_angle(result.rotation, expected) < 1e-6
        assert "not used as evidence" in result.notes[0]


@pytest.mark.parametrize(
    ("name", "is_hidden", "is_selected"),
    [("UCX_chair", False, False), ("chair-colonly", False, False), ("Chair Collider", False, False),
     ("chair_LOD2", False, False), ("cushion", True, False), ("cushion", False, True), ("melody2", False, True)],
)  # fmt: skip
def test_colliders_lods_and_hidden_objects_are_excluded(chair, name, is_hidden, is_selected):
    other = build_box((0.3, 0.3, 0.3), (0, 0, 0.5))
    combined = join_meshes(chair, other)
    objects = [
        {
            "names": [mesh_name],
            "vertex_count": len(mesh.vertices),
            "face_count": len(mesh.faces),
            "is_hidden": is_mesh_hidden,
            "is_rigged": False,
        }
        for mesh_name, mesh, is_mesh_hidden in (("chair_LOD0", chair, False), (name, other, is_hidden))
    ]
    assert len(filter_geometry(combined.vertices, combined.faces, objects).mesh.faces) == len(
        (combined if is_selected else chair).faces
    )


@pytest.mark.parametrize("category", ["table", "plane", "monitor", "lamp", "bench", "piano"])
def test_flat_parts_of_object_are_not_ground(engine, make_model, category):
    assert not engine.open(make_model(category).mesh).notes


def test_point_cloud_is_solved(solve_pose, chair, sample_rotation):
    points, rotation = (
        trimesh.sample.sample_surface(trimesh.Trimesh(chair.vertices, chair.faces), 20_000, seed=0)[0],
        sample_rotation(),
    )
    assert compute_rotation_angle(
        solve_pose(Mesh(np.array(points)), rotation).rotation @ rotation, np.eye(3)
    ) < np.radians(1)


@pytest.mark.parametrize("category", ["room", "terrain"])
def test_environment_is_leveled_by_its_floor(solve_pose, make_model, sample_rotation, category):
    rotations = [sample_rotation() for _ in range(3)]
    tilts = [
        compute_pose_errors(solve_pose(make_model(category, seed).mesh, rotation).rotation @ rotation, "cinf")
        for seed, rotation in enumerate(rotations)
    ]
    assert np.median(tilts) < np.radians(5)


def test_multiple_objects_are_only_leveled(solve_pose, chair):
    positions = [(0, 0, 0), (2.5, 0, 0), (0, 2.5, 0), (2.5, 2.5, 0), (5, 1, 0)]
    room = join_meshes(
        *(
            Mesh(chair.vertices @ rotation_from_axis_angle(UP_AXIS, 2.0).T + position, chair.faces)
            for position in positions
        )
    )
    result = solve_pose(room)
    assert np.array_equal(result.rotation, np.eye(3))
    assert result.status == "review"
    assert "many separate objects" in result.notes[-1]
    tilt = rotation_from_axis_angle(np.eye(3)[0], 0.3)
    assert compute_rotation_angle(solve_pose(room, tilt).rotation, tilt.T) < TOLERANCE_RADIANS
