"""Compute the scale that gives an asset its real size, or the size of a reference."""

import bpy
from mathutils import Matrix

from ..common.real_size import describe_implausible_size, estimate_real_size
from ..errors import OperationError
from .assets import SceneAsset


def estimate_scale(longest_side: float, category: str | None, is_enabled: bool) -> tuple[float, str | None]:
    """Return the scale for an asset whose `longest_side` is in Blender units, and a note for the Pose panel.

    Unless `is_enabled`, the scale is 1, and there is a note only if the size is implausible.
    """
    units = bpy.context.scene.unit_settings
    meters = longest_side * (1 if units.system == "NONE" else units.scale_length)
    if is_enabled:
        return estimate_real_size(meters, category)
    warning = describe_implausible_size(meters, category)
    return 1.0, warning and f"{warning}. Set Size to Auto to correct it"


def measure_longest_side(asset: SceneAsset) -> float:
    """Return the longest side of the world-space bounding box of `asset`."""
    from .evaluated_geometry import collect_instances, compute_bounds

    instances = [mesh.select_visible() for meshes in collect_instances(asset.members).values() for mesh in meshes]
    if not instances:
        raise OperationError(f'"{asset.name}" has no visible geometry')
    bounds = compute_bounds(instances, Matrix())
    return max((bounds.high - bounds.low)[:])
