"""Detect rotational symmetry, and measure pose errors up to it."""

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.mirror_planes import compute_surface_distances
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    find_nearest_octahedral,
    rotation_from_axis_angle,
)

SYMMETRIES = ("none", "c2", "c4", "cinf", "free")
"""Symmetry about the up axis: none, twofold, fourfold, continuous, or no natural pose. Heads depend on this order."""

HEADING_INDICES: Array = find_nearest_octahedral(
    np.array([rotation_from_axis_angle(UP_AXIS, quarter * np.pi / 2) for quarter in range(4)])
)
CINF_SYMMETRY_INDEX, FREE_SYMMETRY_INDEX = SYMMETRIES.index("cinf"), SYMMETRIES.index("free")
SYMMETRY_ORBITS = (
    HEADING_INDICES[:1],
    HEADING_INDICES[::2],
    HEADING_INDICES,
    HEADING_INDICES,
    np.arange(len(OCTAHEDRAL_ROTATIONS)),
)
"""For each of `SYMMETRIES`, the indices of the octahedral rotations that preserve a correct pose."""

SURFACE_TOLERANCE = 0.02  # of the radius: about a pixel of a view
MAX_MISMATCH_FRACTION = 0.012  # of the surface; a mug's handle is several times as much
CINF_TEST_RADIANS = np.radians(37)  # only surfaces of revolution are invariant under this angle


def compute_mismatch_fractions(
    mesh: TriangleMesh, rotations: Array, point_count: int = 512, tolerance: float = SURFACE_TOLERANCE
) -> Array:
    """Return the fraction (n,) of a normalized mesh's surface that each of `rotations` (n, 3, 3) moves off it."""
    rotated = mesh.surface_samples.points[:point_count] @ rotations.swapaxes(1, 2)
    return (compute_surface_distances(mesh, rotated)[0] > tolerance).mean(1)


def is_invariant_under(mesh: TriangleMesh, rotations: Array) -> Array:
    """Return a mask (n,) of the `rotations` (n, 3, 3) that map the surface onto itself."""
    is_invariant = compute_mismatch_fractions(mesh, rotations, point_count=32) < 0.1
    is_invariant[is_invariant] = compute_mismatch_fractions(mesh, rotations[is_invariant]) < MAX_MISMATCH_FRACTION
    return is_invariant


def classify_symmetry(mesh: TriangleMesh, rotation: Array) -> str:
    """Return the element of `SYMMETRIES` that describes the surface of `mesh` after `rotation` (3, 3)."""
    angles = (np.pi, np.pi / 2, CINF_TEST_RADIANS, 2 * np.pi / 3, 2 * np.pi / 5)
    rotations = np.array([rotation_from_axis_angle(rotation[2], angle) for angle in angles])
    is_twofold, is_fourfold, *other_orders = is_invariant_under(mesh, rotations)
    return "cinf" if any(other_orders) else "c4" if is_fourfold else "c2" if is_twofold else "none"


def compute_pose_errors(rotations: Array, symmetry: str) -> Array:
    """Return the angle in radians from each of `rotations` (..., 3, 3) to the identity, up to `symmetry`."""
    if symmetry == "cinf":
        return np.arccos(rotations[..., 2, 2].clip(-1, 1))
    return compute_rotation_angle(
        rotations[..., None, :, :], OCTAHEDRAL_ROTATIONS[SYMMETRY_ORBITS[SYMMETRIES.index(symmetry)]]
    ).min(-1)


def compute_frame_errors(frames: Array, symmetry: str) -> Array:
    """Return `compute_pose_errors` of `frames` (..., 3, 3), minimized over the octahedral rotations."""
    if symmetry == "cinf":
        return np.arccos(np.abs(frames @ UP_AXIS).max(-1).clip(max=1))
    return compute_frame_angle(frames, np.eye(3))
