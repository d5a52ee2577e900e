"""This Face Down levels rough ground by a local plane fit."""

import bpy
import numpy as np
import pytest
from mathutils import Matrix, Vector


def add_ground(seed, tilt_degrees):
    """Add a 10 m square with bumps, per-vertex noise and a mound, which Canon has already recorded."""
    bpy.ops.mesh.primitive_grid_add(x_subdivisions=60, y_subdivisions=60, size=10)
    ground, rng = bpy.context.object, np.random.default_rng(seed)
    points = np.array([vertex.co for vertex in ground.data.vertices])
    points[:, 2] = 0.04 * np.sin(points[:, :2] @ rng.normal(0, 3, (2, 5)) + rng.uniform(0, 6, 5)).sum(axis=1)
    points[:, 2] += rng.normal(0, 0.03, len(points)) + 1.5 * (np.linalg.norm(points[:, :2] - [1.5, 0], axis=1) < 0.9)
    ground.data.vertices.foreach_set("co", points.ravel())
    ground.data.update()
    ground.rotation_euler = Matrix.Rotation(np.radians(tilt_degrees), 3, Vector((1, 2, 0))).to_euler()
    bpy.context.view_layer.update()
    bpy.ops.canon.turn(axis="Z", quarters=0)
    return ground


def click_from_below(target, local_point):
    bpy.context.view_layer.update()
    origin = target.matrix_world @ (Vector(local_point) + Vector((0.5, 0, -5)))
    direction = target.matrix_world @ Vector(local_point) - origin
    assert bpy.ops.canon.pick_side(side="DOWN", origin=origin, direction=direction) == {"FINISHED"}
    bpy.context.view_layer.update()


@pytest.mark.parametrize(
    ("seed", "tilt_degrees", "point"), [(0, 12, (0, 0, 0)), (1, 7, (-2, 1, 0)), (2, 70, (4, 4, 0))]
)
def test_rough_ground_is_leveled(seed, tilt_degrees, point):
    ground = add_ground(seed, tilt_degrees)
    for _ in range(2):
        click_from_below(ground, point)
        assert np.degrees(ground.matrix_world.col[2].xyz.angle(Vector((0, 0, 1)))) < 2


def test_curved_underside_stays_aligned():
    bpy.ops.mesh.primitive_uv_sphere_add(segments=128, ring_count=64)
    sphere = bpy.context.object
    bpy.ops.canon.turn(axis="Z", quarters=0)
    click_from_below(sphere, (0.2, 0.1, -1))
    np.testing.assert_allclose(sphere.matrix_world.to_3x3(), np.eye(3), atol=1e-6)
