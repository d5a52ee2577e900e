"""Fit the ground plane, and separate an object from ground that is welded to it."""

from dataclasses import dataclass

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.clutter import label_connected_components
from canon_core.geometry.layout.features import find_support_height
from canon_core.geometry.layout.samples import LayoutSamples
from canon_core.geometry.mesh import TriangleMesh

# The half-width of the band of inliers, in units of `LayoutSamples.scale`: initial, minimum and maximum.
INITIAL_BAND, MIN_BAND, MAX_BAND = 0.04, 0.004, 0.25
MAX_SLAB_THICKNESS = 0.15
MIN_COMPONENT_RATIO = 0.15  # of the largest component's area; smaller ones are peaks of the ground or floaters


@dataclass(frozen=True, eq=False)
class GroundPlane:
    """The plane through `point` (3,) with the upward `normal` (3,). The ground rises up to `roughness` above it.

    `area_fraction` is its fraction of the surface, and `relative_width` its least spread relative to the asset's scale.
    """

    point: Array
    normal: Array
    roughness: float
    area_fraction: float
    relative_width: float


def fit_ground_plane(samples: LayoutSamples, up: Array) -> GroundPlane | None:
    """Fit the lowest large plane that is roughly perpendicular to `up` (3,). The band adapts to its roughness."""
    points, cosines = samples.points, np.abs(samples.normals @ up)
    is_horizontal, heights = cosines > 0.75, points @ up
    residuals, band = heights - find_support_height(heights, cosines), INITIAL_BAND
    for _ in range(10):
        is_inlier = is_horizontal & (np.abs(residuals) < band)
        if is_inlier.sum() < 20:
            return None
        center = points[is_inlier].mean(0)
        variances, axes = np.linalg.eigh(np.cov(points[is_inlier].T))
        normal = axes[:, 0] * np.copysign(1, axes[:, 0] @ up)
        residuals = (points - center) @ normal
        band = np.clip(5 * np.median(np.abs(residuals[is_inlier])), MIN_BAND, MAX_BAND)
    roughness = 1.3 * np.quantile(residuals[is_inlier], 0.98) + MIN_BAND
    is_above = is_horizontal & (residuals > roughness) & (residuals < MAX_SLAB_THICKNESS)
    if is_above.sum() > 0.7 * is_inlier.sum():  # the fitted plane is the underside of a slab
        roughness += np.median(residuals[is_above])
    width = float(np.sqrt(max(variances[1], 0)))
    return GroundPlane(
        samples.center + samples.scale * center, normal, samples.scale * roughness, is_inlier.mean(), width
    )


def find_faces_off_object(mesh: TriangleMesh, ground: GroundPlane) -> Array:
    """Return a mask (F,) of the faces in or below `ground`, and of the small components that remain above it."""
    mask = ((mesh.vertices - ground.point) @ ground.normal < ground.roughness)[mesh.faces].all(1)
    if np.count_nonzero(~mask) < 12:
        return np.zeros(len(mask), bool)
    labels, area_fractions = label_connected_components(mesh.select_faces(~mask))
    mask[~mask] = area_fractions[labels] < MIN_COMPONENT_RATIO * area_fractions.max()
    return mask
