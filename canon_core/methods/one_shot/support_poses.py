"""The stable poses of an object, and ten cameras for each: sections A and B of the paper's supplement."""

from collections.abc import Sequence

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle, rotation_from_directions
from canon_core.geometry.support_planes import SupportPlane
from canon_core.rendering.views import Camera, rotation_from_orbit

CAMERA_DISTANCE = 2.25  # the paper's value, for a mesh in the unit sphere
# PartSLIP's azimuths, at the paper's elevations.
AZIMUTHS_BY_ELEVATION_DEGREES = {10: (0, 90, 180, 270), 40: (0, 120, 240), -20: (60, 180, 300)}
FRAMING_MARGIN_SCALE = 1.04  # keeps the silhouette off the image border
SAME_SUPPORT_RADIANS = np.radians(10)  # closer planes give nearly identical views
MAX_POSE_COUNT = 12  # a typical model has 8 support planes, and a round one has hundreds
HEADING_SEARCH_RADIANS = np.radians(np.arange(90))


def compute_support_poses(mesh: TriangleMesh, planes: Sequence[SupportPlane]) -> Array:
    """Return `pose_from_shape` (n, 3, 3) for the largest clusters of nearly parallel `planes`, given largest first."""
    representatives: list[SupportPlane] = []
    areas: list[float] = []
    for plane in planes:
        cosines = [plane.normal @ other.normal for other in representatives]
        if max(cosines, default=-1) > np.cos(SAME_SUPPORT_RADIANS):
            areas[np.argmax(cosines)] += plane.area
        else:
            representatives.append(plane)
            areas.append(plane.area)
    order = np.argsort(-np.round(areas, 5), kind="stable")[:MAX_POSE_COUNT]
    rotations = [representatives[index].rotation for index in order]
    if len(rotations) < 2:  # a flat mesh has at most one hull polygon, and rests on either side
        up = rotations[0][2] if rotations else mesh.principal_axes[2]
        rotations = [rotation_from_directions(sign * up, UP_AXIS) for sign in (1, -1)]
    return np.array([minimize_footprint(rotation, mesh.surface_samples.points) for rotation in rotations])


def minimize_footprint(support_rotation: Array, points: Array) -> Array:
    """Return `support_rotation` (3, 3) with the heading that minimizes the bounding rectangle of `points` (P, 3).

    In equation 4 the heading depends on the input pose. This heading depends only on the geometry.
    """
    footprint = points @ (support_rotation[0] + 1j * support_rotation[1])
    headings = np.angle(footprint[np.abs(footprint[:8]).round(4).argmax()]) + HEADING_SEARCH_RADIANS
    rotated = np.exp(-1j * headings)[:, None] * footprint
    areas = np.ptp(rotated.real, axis=1) * np.ptp(rotated.imag, axis=1)
    return rotation_from_axis_angle(UP_AXIS, -headings[areas.round(4).argmin()]) @ support_rotation


def build_detection_cameras(pose_from_shape: Array, hull_vertices: Array) -> list[Camera]:
    """Return ten perspective cameras around the mesh in this pose, each zoomed to fit `hull_vertices` (N, 3)."""
    return [
        _fit_perspective_camera(rotation_from_orbit(azimuth, elevation) @ pose_from_shape, hull_vertices)
        for elevation, azimuths in AZIMUTHS_BY_ELEVATION_DEGREES.items()
        for azimuth in azimuths
    ]


def _fit_perspective_camera(camera_from_shape: Array, points: Array) -> Camera:
    camera_points = points @ camera_from_shape.T
    center = (camera_points.min(axis=0) + camera_points.max(axis=0)) / 2 * [1, 1, 0]
    tangents = np.abs(camera_points - center)[:, :2] / (CAMERA_DISTANCE - camera_points[:, 2:])
    half_width = FRAMING_MARGIN_SCALE * float(tangents.max())
    return Camera(camera_from_shape, CAMERA_DISTANCE, half_width, center @ camera_from_shape)
