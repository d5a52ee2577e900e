"""The rules that override or restrict a method's result. `Engine.solve` applies them for every interface.

1. Before a method runs, `get_map_coordinates_pose` fixes georeferenced assets.
2. Afterwards, `keep-up` and `up-only` project the result onto the allowed rotations.

For assets that are placed in a scene, the add-on then applies `placed_heading`.
"""

from dataclasses import replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.rotations import (
    UP_AXIS,
    compute_rotation_angle,
    rotation_from_directions,
)
from canon_core.options import Constraint
from canon_core.pose import Pose

MAP_OFFSET_RANGE = (5e4, 4e7)  # eastings and northings of UTM, national grids and web maps, in meters or feet
MAP_HEIGHT_RANGE = (-2e3, 3e4)  # from below the Dead Sea to Everest, in meters or feet
EARTH_RADIUS_RANGE_METERS = (6.35e6, 6.39e6)  # for geocentric coordinates
MAP_COORDINATES_NOTE = "the asset is in map coordinates, so its input pose is kept; --turn-maps overrides this"


def get_map_coordinates_pose(asset: LoadedAsset) -> Pose | None:
    """Return the identity pose, flagged for review, if `asset` is georeferenced."""
    if not has_map_coordinates(asset.vertices, asset.source_from_world.T):
        return None
    return Pose(np.eye(3), np.zeros(3), confidence=0.5, status="review", notes=(MAP_COORDINATES_NOTE,))


def has_map_coordinates(vertices: Array, world_from_source: Array) -> bool:
    """Return whether `vertices` (V, 3) are georeferenced after the rotation `world_from_source` (3, 3)."""
    if np.abs(vertices[0]).max() < MAP_OFFSET_RANGE[0]:
        return False
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return is_in_map_coordinates(world_from_source @ (low + high) / 2, float(np.linalg.norm(high - low)))


def is_in_map_coordinates(center: Array, diagonal: float) -> bool:
    """Return whether a box with this `center` (3,) and `diagonal` is in projected or geocentric coordinates."""
    if diagonal > np.linalg.norm(center) / 10:
        return False
    x, y, z = center
    for northing, heights in ((y, [z]), (z, [y, -y])):  # Blender imports a Z-up OBJ as Y-up, with heights on -Y
        is_far = all(MAP_OFFSET_RANGE[0] <= abs(offset) <= MAP_OFFSET_RANGE[1] for offset in (x, northing))
        if is_far and any(MAP_HEIGHT_RANGE[0] <= height <= MAP_HEIGHT_RANGE[1] for height in heights):
            return True
    return bool(EARTH_RADIUS_RANGE_METERS[0] <= np.linalg.norm(center) <= EARTH_RADIUS_RANGE_METERS[1])


def project_to_constraint(rotations: Array, constraint: Constraint) -> Array:
    """Return the allowed rotations nearest to the world-space `rotations` (n, 3, 3)."""
    if constraint == "keep-up":
        return np.array([rotation_from_directions(rotation @ UP_AXIS, UP_AXIS) @ rotation for rotation in rotations])
    if constraint == "up-only":
        return np.array([rotation_from_directions(UP_AXIS @ rotation, UP_AXIS) for rotation in rotations])
    return rotations


def enforce_constraint(pose: Pose, constraint: Constraint) -> Pose:
    """Project `pose` and its alternatives onto `constraint`, which snapping may have violated by a few degrees."""
    rotations = np.array([pose.rotation, *(alternative.rotation for alternative in pose.alternatives)])
    rotation, *others = project_to_constraint(rotations, constraint)
    alternatives = tuple(replace(old, rotation=new) for old, new in zip(pose.alternatives, others, strict=True))
    snapped = pose.snapped and bool(compute_rotation_angle(rotation, pose.rotation) < 1e-9)
    return replace(pose, rotation=rotation, alternatives=alternatives, snapped=snapped)
