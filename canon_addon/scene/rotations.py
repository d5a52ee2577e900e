"""Rotation matrices (3, 3) in mathutils, with rounding that keeps axis-aligned rotations exact."""

import math
from collections.abc import Sequence
from typing import TypeAlias, cast

from mathutils import Matrix, Vector

MatrixRows: TypeAlias = tuple[tuple[float, ...], ...]
"""A matrix as plain numbers, which can be compared, hashed and stored."""

UP = Vector((0, 0, 1)).freeze()
FRONT = Vector((0, -1, 0)).freeze()
ROUNDING_TOLERANCE = 4e-6  # the error of a few products of float32 matrices
ALIGNMENT_TOLERANCE_DEGREES = 0.1  # above the error of a fit to flat faces, and not visible


def matrix_to_rows(matrix: Matrix | Sequence[Sequence[float]]) -> MatrixRows:
    """Convert `matrix` to nested tuples."""
    return tuple(tuple(row) for row in matrix)


def compute_cross_product(first: Vector, second: Vector) -> Vector:
    """Return the 3D cross product. `Vector.cross` is typed as also returning a float."""
    return cast(Vector, first.cross(second))


def compute_max_difference(first: Matrix, second: Matrix) -> float:
    """Return the largest absolute difference between corresponding elements."""
    return max(abs(value) for row in matrix_to_rows(first - second) for value in row)


def round_rotation(rotation: Matrix) -> Matrix:
    """Round the elements that are within `ROUNDING_TOLERANCE` of an integer, so that errors do not accumulate."""
    return Matrix(
        [
            [round(value) if abs(value - round(value)) < ROUNDING_TOLERANCE else value for value in row]
            for row in matrix_to_rows(rotation)
        ]
    )


def make_axis_rotation(axis: str, quarter_count: int) -> Matrix:
    """Return the exact rotation by `quarter_count` times 90° about `axis` ("X", "Y" or "Z")."""
    return round_rotation(Matrix.Rotation(quarter_count * math.pi / 2, 3, axis))


def extract_orientation(matrix: Matrix) -> Matrix:
    """Return the rotation part of `matrix`. Unlike `to_quaternion`, this is equivariant under shear and mirroring."""
    x, y = matrix.col[0].xyz.normalized(), matrix.col[1].xyz.normalized()
    z = compute_cross_product(x, y).normalized()
    return Matrix((x, compute_cross_product(z, x), z)).transposed()  # type: ignore[arg-type]


def is_same_pose(stored: MatrixRows, world: Matrix) -> bool:
    """Return whether `world` (4, 4) has the orientation `stored` (3, 3)."""
    return compute_max_difference(Matrix(stored), extract_orientation(world)) < 1e-3  # about 0.06°


def compute_angle_degrees(first: Vector, second: Vector) -> float:
    """Return the angle between two directions, accurately also near zero."""
    return math.degrees(math.atan2(compute_cross_product(first, second).length, first.dot(second)))


def find_nearest_axis(direction: Vector) -> Vector:
    """Return the signed coordinate axis that is nearest to `direction`."""
    longest = max(range(3), key=lambda index: abs(direction[index]))
    return Vector([math.copysign(index == longest, direction[longest]) for index in range(3)])


def compute_shortest_rotation(start: Vector, end: Vector) -> Matrix:
    """Return the smallest rotation from `start` to `end`. For opposite directions, its axis is `FRONT`."""
    axis = compute_cross_product(start, end)
    angle = math.radians(compute_angle_degrees(start, end))
    return round_rotation(Matrix.Rotation(angle, 3, axis if axis.length > ROUNDING_TOLERANCE else FRONT))


def compute_heading_rotation(start: Vector, end: Vector) -> Matrix:
    """Return the rotation about Z that aligns the horizontal component of `start` with that of `end`."""
    return round_rotation(Matrix.Rotation(math.atan2(end.y, end.x) - math.atan2(start.y, start.x), 3, "Z"))


def snap_to_world_axes(rotation: Matrix, world: Matrix) -> Matrix:
    """Adjust `rotation` so that the axes of `world` (4, 4) that it nearly aligns with world axes match exactly."""
    if rotation == Matrix.Identity(3):
        return rotation
    for world_axis, compute_correction in ((UP, compute_shortest_rotation), (FRONT, compute_heading_rotation)):
        orientation = rotation @ extract_orientation(world)
        object_axis = orientation @ find_nearest_axis(world_axis @ orientation)
        if compute_angle_degrees(object_axis, world_axis) < ALIGNMENT_TOLERANCE_DEGREES:
            rotation = compute_correction(object_axis, world_axis) @ rotation
    return rotation


def compute_inverse_heading(matrix: Matrix) -> Matrix:
    """Return the rotation about Z that best aligns the local axes of `matrix` with the world axes."""
    axes = extract_orientation(matrix)
    index = 0 if axes.col[0].xy.length > 0.5 else 1  # X, unless it points up or down
    return compute_heading_rotation(axes.col[index], Matrix.Identity(3).col[index])
