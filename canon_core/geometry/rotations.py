"""Rotations as (3, 3) matrices that act on column vectors."""

from itertools import permutations, product

import numpy as np
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array

UP_AXIS = np.array([0.0, 0.0, 1.0])
SAME_POSE_RADIANS = np.radians(10)  # rotations closer than this count as one pose

OCTAHEDRAL_ROTATIONS: Array = np.array(
    [
        rotation
        for order in permutations(range(3))
        for signs in product((1.0, -1.0), repeat=3)
        if np.linalg.det(rotation := np.eye(3)[list(order)] * np.array(signs)[:, None] + 0.0) > 0
    ]
)
"""The 24 rotations that map axes to axes, starting with the identity. Trained heads depend on this order."""


def find_nearest_octahedral(rotations: Array) -> Array:
    """Return the index of the octahedral rotation nearest to each of `rotations` (..., 3, 3)."""
    return np.einsum("...ij,tij->...t", rotations, OCTAHEDRAL_ROTATIONS).argmax(-1)


OCTAHEDRAL_PRODUCT_TABLE: Array = find_nearest_octahedral(OCTAHEDRAL_ROTATIONS[:, None] @ OCTAHEDRAL_ROTATIONS)
"""Entry [a, b] is the index of `OCTAHEDRAL_ROTATIONS[a] @ OCTAHEDRAL_ROTATIONS[b]`."""
OCTAHEDRAL_INVERSE_TABLE: Array = find_nearest_octahedral(OCTAHEDRAL_ROTATIONS.swapaxes(1, 2))


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` (..., n) to unit length. Zero vectors remain zero."""
    return vectors / np.maximum(np.sqrt(np.einsum("...i,...i", vectors, vectors)), 1e-30)[..., None]


def rotation_from_axis_angle(axis: Array, angle_radians: float) -> Array:
    """Return the rotation about the unit vector `axis`, by Rodrigues' formula."""
    x, y, z = axis
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + np.sin(angle_radians) * cross + (1 - np.cos(angle_radians)) * cross @ cross


def find_perpendicular(direction: Array) -> Array:
    """Return a unit vector perpendicular to `direction` (3,)."""
    return normalize_vectors(np.cross(direction, np.eye(3)[np.abs(direction).argmin()]))


def rotation_from_directions(source: Array, target: Array) -> Array:
    """Return the smallest rotation from `source` (3,) to `target` (3,): equations 2 to 4 of the paper's supplement."""
    source, target = normalize_vectors(np.asarray(source, float)), normalize_vectors(np.asarray(target, float))
    axis = np.cross(source, target)
    sine = np.linalg.norm(axis)
    # For parallel and opposite directions the cross product is rounding noise, and any perpendicular axis is valid.
    return rotation_from_axis_angle(
        axis / sine if sine > 1e-9 else find_perpendicular(source), float(np.arctan2(sine, source @ target))
    )


def compute_rotation_angle(first: Array, second: Array) -> Array:
    """Return the angle in radians between rotations (..., 3, 3). Unlike arccos of the trace, it is precise near 0."""
    return 2 * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=(-2, -1)) / np.sqrt(8), 1))


def compute_frame_angle(first: Array, second: Array) -> Array:
    """Return the angle in radians between frames (..., 3, 3), up to an octahedral rotation."""
    relative = first @ np.swapaxes(second, -1, -2)
    return compute_rotation_angle(relative, OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(relative)])


def sample_random_rotation(rng: np.random.Generator) -> Array:
    """Return a uniformly distributed rotation (3, 3)."""
    return Rotation.from_quat(rng.normal(size=4)).as_matrix()
