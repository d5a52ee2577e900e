"""Fit a plane to the rough surface around a click. Import this module lazily: it imports numpy."""

from collections.abc import Collection
from typing import Any

import numpy as np
from bpy.types import Object
from mathutils import Vector
from numpy.typing import NDArray

from .raycast import RayHit, cast_ray
from .rotations import compute_cross_product

PROBE_RADIUS_FRACTIONS = (0.1, 0.3)  # of the asset's size; the first fit aims the probes of the second
PROBE_COUNT = 256
MIN_HIT_COUNT = 48  # a click at a corner reaches a quarter of the probes
MAX_ROUGHNESS_RATIO = 0.06  # of the median distance from the plane to the probe radius
MAX_BULGE_RATIO = 0.07  # of the height of a fitted paraboloid to the probe radius; a ball has 0.3
INLIER_RATIO = 3.5  # to the median distance from the plane
HYPOTHESIS_COUNT = 128
GOLDEN_ANGLE_RADIANS = np.pi * (3 - np.sqrt(5))


def fit_local_plane(hit: RayHit, objects: Collection[Object], size: float) -> Vector | None:
    """Return the normal of the plane around `hit`, or None if the surface is curved, small, or only near the hit.

    `size` is the longest side of the asset. Things that stand on the plane do not affect it.
    """
    normal = hit.normal
    for fraction in PROBE_RADIUS_FRACTIONS:
        points = _probe_surface(hit.position, normal, fraction * size, objects)
        if len(points) < MIN_HIT_COUNT:
            return None
        axes, inliers = _fit_robust_plane(points)
        normal = Vector(axes[2] * np.copysign(1, axes[2] @ np.array(normal)))
    x, y, heights = axes @ (inliers - inliers.mean(axis=0)).T
    hit_height = abs(inliers.mean(axis=0) @ axes[2])
    if np.median(np.abs(heights)) > MAX_ROUGHNESS_RATIO or hit_height > INLIER_RATIO * MAX_ROUGHNESS_RATIO:
        return None
    terms = np.column_stack([x * x, x * y, y * y, x, y, np.ones_like(x)])
    paraboloid = terms @ np.linalg.lstsq(terms, heights, rcond=None)[0]
    # Bumps also give the paraboloid some height, but it explains little of them.
    is_curved = np.ptp(paraboloid) > MAX_BULGE_RATIO and np.std(heights - paraboloid) < np.std(heights) / 3
    return None if is_curved else normal


def _probe_surface(center: Vector, normal: Vector, radius: float, objects: Collection[Object]) -> NDArray[Any]:
    """Return the surface points (N, 3) under a disk above `center`, relative to it and in units of `radius`."""
    tangent = normal.orthogonal().normalized()
    basis = np.array([tangent, compute_cross_product(normal, tangent), normal])
    indices = np.arange(PROBE_COUNT)
    radii, angles = np.sqrt((indices + 0.5) / PROBE_COUNT), indices * GOLDEN_ANGLE_RADIANS
    offsets = radius * np.column_stack([radii * np.cos(angles), radii * np.sin(angles), np.ones(PROBE_COUNT)]) @ basis
    hits = (cast_ray(center + Vector(offset), -normal, objects) for offset in offsets)
    points = np.array([hit.position - center for hit in hits if hit is not None]).reshape(-1, 3) / radius
    return points[points @ basis[2] > -1]


def _fit_robust_plane(points: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Fit by least median distance, then by least squares. Return the axes (3, 3), normal last, and the inliers."""
    rng = np.random.default_rng(0)
    first, second, third = points[rng.random((HYPOTHESIS_COUNT, len(points))).argsort(axis=1)[:, :3].T]
    normals = np.cross(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    all_distances = np.abs(normals @ points.T - (normals * first).sum(axis=1, keepdims=True))
    distances = all_distances[np.median(all_distances, axis=1).argmin()]
    for _ in range(3):
        inliers = points[distances <= INLIER_RATIO * np.median(distances) + 1e-6]
        axes = np.linalg.svd(inliers - inliers.mean(axis=0), full_matrices=False)[2]
        distances = np.abs((points - inliers.mean(axis=0)) @ axes[2])
    return axes, inliers
