"""Keep a part that lies on a flat face in an STL file, which is how parts are saved for printing."""

from dataclasses import replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.geometry.rotations import SAME_POSE_RADIANS, UP_AXIS
from canon_core.geometry.snap import EXACT_TOLERANCE_RADIANS
from canon_core.methods.selection import MAX_ALTERNATIVE_COUNT
from canon_core.pose import Alternative, Pose

MIN_CONTACT_FRACTION = 0.02  # of the surface; a cube rests on 0.17, and a fallen chair on less than 0.02
BED_TOLERANCE = 1e-3  # of the radius
MIN_FALLEN_CONFIDENCE = 0.97  # from this confidence in another up direction, the object is taken to have fallen
PRINT_BED_NOTE = "the part lies on a flat face, as for printing, so its input pose is kept"


def is_on_print_bed(asset: LoadedAsset) -> bool:
    """Return whether `asset` comes from an STL file and its lowest faces are flat, horizontal and large."""
    if asset.source_suffix != ".stl" or asset.is_point_cloud:
        return False
    samples = asset.surface_samples
    is_lowest = samples.points[:, 2] < asset.mesh.vertices[:, 2].min() + BED_TOLERANCE
    is_horizontal = np.abs(samples.normals[:, 2]) > np.cos(10 * EXACT_TOLERANCE_RADIANS)
    return bool(np.mean(is_lowest & is_horizontal) > MIN_CONTACT_FRACTION)


def keep_on_print_bed(pose: Pose) -> Pose:
    """Return the input pose, with `pose` as an alternative, unless `pose` keeps the bed or is nearly certain."""
    if np.allclose(pose.rotation[2], UP_AXIS):
        return pose
    if pose.confidence >= MIN_FALLEN_CONFIDENCE and pose.rotation[2, 2] < np.cos(SAME_POSE_RADIANS):
        return pose
    others = (Alternative(pose.rotation, pose.confidence), *pose.alternatives)
    confidence = sum(other.confidence for other in others if np.allclose(other.rotation[2], UP_AXIS))
    others = tuple(other for other in others if not np.allclose(other.rotation, np.eye(3)))[:MAX_ALTERNATIVE_COUNT]
    kept = replace(pose, rotation=np.eye(3), confidence=min(confidence, 1.0), alternatives=others, symmetry="none")
    return kept.with_review_notes(PRINT_BED_NOTE)
