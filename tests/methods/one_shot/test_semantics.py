"""`--method paper` on symmetric boxes, whose pose only their surface pattern determines.

The inputs of one test have identical vertices and faces, so geometry alone solves at most one of them.
"""

import numpy as np
import pytest
import trimesh

from canon_core.geometry.rotations import compute_rotation_angle
from canon_core.methods.one_shot.hypotheses import HEADING_ROTATIONS
from canon_core.perception.transfer_detector import TransferDetector
from canon_core.sources import Mesh

TOLERANCE_RADIANS = np.radians(10)
UPSIDE_DOWN_ROTATIONS = [np.diag([1.0, -1, -1]), np.diag([-1.0, 1, -1])]


def build_patterned_box(extents, pattern_rotation=HEADING_ROTATIONS[0]):
    """Return a gray box with a red checkerboard on its front, blue stripes on top and a green back.

    `pattern_rotation` moves only the colors. Rotating the vertices would reveal the pose through the surface samples.
    """
    box = trimesh.creation.box().subdivide().subdivide().subdivide()
    centers, normals = box.triangles_center @ pattern_rotation, box.face_normals @ pattern_rotation
    cells = np.floor(4 * centers).astype(int)
    colors = np.full((len(centers), 3), 0.7)
    colors[(normals[:, 1] < -0.5) & ((cells[:, 0] + cells[:, 2]) % 2 == 0)] = (0.9, 0.1, 0.1)
    colors[(normals[:, 2] > 0.5) & (np.floor(8 * centers[:, 0]) % 2 == 0)] = (0.1, 0.2, 0.9)
    colors[normals[:, 1] > 0.5] = (0.1, 0.6, 0.1)
    vertices = box.triangles.reshape(-1, 3) * extents
    return Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3), colors.repeat(3, axis=0))


def count_correct_poses(solve_pose, extents, rotations, reference, **options):
    meshes = (build_patterned_box(extents, rotation) for rotation in rotations)
    results = np.array([solve_pose(mesh, None, reference, method="paper", **options).rotation for mesh in meshes])
    return np.sum(compute_rotation_angle(results @ rotations, np.eye(3)) < TOLERANCE_RADIANS)


@pytest.fixture(scope="module")
def square_reference(engine):
    return engine.reference(build_patterned_box((1, 1, 0.7)), "square box")


def test_pattern_determines_heading_of_square_box(solve_pose, square_reference):
    assert count_correct_poses(solve_pose, (1, 1, 0.8), HEADING_ROTATIONS, square_reference, constraint="keep-up") == 4


def test_heading_of_square_box_is_not_found_without_detections(solve_pose, square_reference, monkeypatch):
    monkeypatch.setattr(TransferDetector, "detect_parts", lambda *_: [])
    assert count_correct_poses(solve_pose, (1, 1, 0.8), HEADING_ROTATIONS, square_reference, constraint="keep-up") <= 1


def test_pattern_determines_up_and_front_of_box(engine, solve_pose):
    reference = engine.reference(build_patterned_box((1.3, 1, 0.7)), "box")
    assert count_correct_poses(solve_pose, (1.4, 1, 0.8), UPSIDE_DOWN_ROTATIONS, reference) == 2
