"""Ground, rooms, streets and facades set the up axis, and single objects are not taken for them."""

import numpy as np
import pytest
import trimesh

from canon_core import synthetic
from canon_core.geometry.layout.estimation import estimate_cloud_layout, estimate_mesh_layout
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import (
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    rotation_from_axis_angle,
    sample_random_rotation,
)
from canon_core.methods.scene.print_bed import PRINT_BED_NOTE, is_on_print_bed, keep_on_print_bed
from canon_core.pose import Pose
from canon_core.sources import Mesh, RotatedSource
from canon_core.synthetic.environments import generate_height_field
from canon_core.synthetic.scans import sample_surface
from canon_core.synthetic.scenes import SCENE_GENERATORS, SceneComposer

TILT = rotation_from_axis_angle(np.array([0.6, 0.8, 0]), 2.2) @ rotation_from_axis_angle(UP_AXIS, 1.0)


def generate_mesh(category, seed=0):
    mesh = synthetic.generate_model(category, seed).mesh
    return TriangleMesh(mesh.vertices, mesh.faces)


def compute_tilt_degrees(up):
    return np.degrees(np.arctan2(np.hypot(*up[:2]), up[2]))


@pytest.fixture
def composer():
    categories = ("chair", "couch", "table", "cabinet", "bed", "lamp", "car", "truck", "streetlight", "vase")
    return SceneComposer({name: [generate_mesh(name)] for name in categories}, np.random.default_rng(0))


@pytest.fixture
def chair_on_ground(composer):
    """A chair on slightly rough ground, and the number of its vertices, which come first."""
    chair, (vertices, faces) = composer.sample_mesh("chair"), generate_height_field(composer.rng, 0.01)
    vertex_count = len(chair.vertices)
    return TriangleMesh(np.r_[chair.vertices, vertices], np.r_[chair.faces, faces + vertex_count]), vertex_count


@pytest.fixture
def room(composer):
    return next(mesh for mesh in iter(composer.generate_room, None) if mesh.faces is None)


@pytest.mark.parametrize(("name", "min_count"), [("object_on_ground", 9), ("street", 9), ("room", 8), ("facade", 7)])
def test_layout_finds_up_direction_of_generated_scans(composer, name, min_count):
    tilts = []
    for _ in range(10):
        scan, rotation = SCENE_GENERATORS[name](composer), sample_random_rotation(composer.rng)
        vertices = scan.vertices @ rotation.T
        is_cloud = scan.faces is None
        layout = (
            estimate_cloud_layout(vertices) if is_cloud else estimate_mesh_layout(TriangleMesh(vertices, scan.faces))
        )
        tilts.append(compute_tilt_degrees(layout.refine_up(layout.best_index) @ rotation) if layout else 180)
    assert np.sum(np.array(tilts) < 5) >= min_count


@pytest.mark.parametrize("category", ["table", "bed", "cabinet", "monitor", "laptop", "bathtub", "wall", "tile"])
def test_objects_with_large_planes_are_single_objects(category):
    layouts = [estimate_mesh_layout(generate_mesh(category, seed)) for seed in range(5)]
    assert all(layout is None or layout.class_name == "object" for layout in layouts)


@pytest.mark.parametrize(
    "points", [np.linspace([0, 0, 0], [1, 2, 3], 500), np.indices((30, 30, 1)).reshape(3, -1).T * 1.0]
)
def test_degenerate_cloud_has_finite_layout(points):
    layout = estimate_cloud_layout(np.r_[points, points[:1].repeat(5000, axis=0)])
    assert np.isfinite(layout.probabilities).all()
    assert np.linalg.norm(layout.refine_up(layout.best_index)) == pytest.approx(1)


@pytest.mark.parametrize("is_cloud", [False, True])
def test_ground_sets_up_axis_and_views_set_heading(engine, chair_on_ground, is_cloud):
    mesh, vertex_count = chair_on_ground
    source = (
        Mesh(sample_surface(mesh, 30_000, np.random.default_rng(0))[0]) if is_cloud else Mesh(mesh.vertices, mesh.faces)
    )
    asset = engine.open(RotatedSource(source, TILT))
    pose = engine.solve(asset)
    assert pose.kind == "object_on_ground"
    assert compute_tilt_degrees((pose.rotation @ TILT)[2]) < 0.5
    assert compute_rotation_angle(pose.rotation @ TILT, np.eye(3)) < np.radians(5)
    if is_cloud:
        assert asset.object_vertex_mask[source.vertices[:, 2] > 0.05].mean() > 0.99
        assert not asset.object_vertex_mask[np.abs(source.vertices[:, :2]).max(1) > 0.6].any()
    else:
        assert np.array_equal(asset.object_vertex_mask, np.arange(len(mesh.vertices)) < vertex_count)


def test_room_is_leveled_and_squared_once(solve_pose, room):
    pose = solve_pose(room, TILT)
    assert pose.kind == "scene"
    assert compute_tilt_degrees((pose.rotation @ TILT)[2]) < 1
    assert compute_frame_angle(pose.rotation @ TILT, np.eye(3)) < np.radians(2)
    assert np.array_equal(solve_pose(room, pose.rotation @ TILT).rotation, np.eye(3))


def test_scene_follows_constraints(solve_pose, room):
    assert np.allclose(solve_pose(room, TILT, constraint="keep-up").rotation[2], UP_AXIS)
    leveling = solve_pose(room, TILT, constraint="up-only").rotation
    assert compute_rotation_angle(leveling, np.eye(3)) == pytest.approx(2.2, abs=0.02)


def test_scene_follows_tilted_reference(engine, solve_pose, room):
    reference = engine.reference(RotatedSource(room, TILT), "room")
    assert solve_pose(room, reference=reference).rotation @ UP_AXIS @ TILT @ UP_AXIS > np.cos(np.radians(1))


def test_only_stl_on_flat_face_is_on_print_bed(engine, tmp_path):
    bracket = generate_mesh("bracket")
    for name in ("part.stl", "part.ply"):
        trimesh.Trimesh(bracket.vertices, bracket.faces).export(tmp_path / name)
    assert not is_on_print_bed(engine.open(tmp_path / "part.ply"))
    assert not is_on_print_bed(engine.open(RotatedSource(tmp_path / "part.stl", TILT)))
    asset = engine.open(tmp_path / "part.stl")
    assert is_on_print_bed(asset)
    assert np.allclose(engine.solve(asset).rotation[2], UP_AXIS)


def test_printed_part_is_tipped_only_if_plainly_fallen():
    rotation = rotation_from_axis_angle(np.eye(3)[0], np.pi / 2)
    certain, uncertain = (Pose(rotation, np.zeros(3), confidence, "ok") for confidence in (0.99, 0.9))
    assert keep_on_print_bed(certain) is certain
    kept = keep_on_print_bed(uncertain)
    assert np.array_equal(kept.rotation, np.eye(3))
    assert (kept.status, kept.notes) == ("review", (PRINT_BED_NOTE,))
    assert np.array_equal(kept.alternatives[0].rotation, rotation)
