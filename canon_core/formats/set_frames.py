"""Keep the members of a set together when their formats have different axes.

Blender imports OBJ as Y up and STL as Z up. A pair that Blender exported coincides after that conversion, whereas a
pair from a robot description has the same numbers in both files. Neither format says which, so the geometry decides.
"""

import importlib
from pathlib import Path
from typing import NoReturn

import numpy as np
from scipy.spatial import KDTree

from canon_core import formats
from canon_core.common import name_rules
from canon_core.common.types import Array
from canon_core.formats.conventions import compute_convention_frames, read_world_from_file
from canon_core.formats.protocol import EditRequest
from canon_core.geometry.affine import is_identity, make_affine
from canon_core.options import Placement

_UNIT_RATIOS = (1, 100, 0.01, 1000, 0.001)  # between meters, centimeters and millimeters
_MAX_MISMATCH_RATIO = 0.9  # file coordinates must fit this much better than world coordinates, which win a tie


def compute_member_transform(primary: Path, member: Path, transform: Array, placement: Placement) -> Array:
    """Return the transform (4, 4) of `member` in its own world axes, given the `transform` of `primary`.

    Without output axes in `placement`, the two files keep their relation. With them, each gets those of its format.
    """
    format_names = {formats.get_format_name(primary), formats.get_format_name(member)}
    is_solved_together = placement.group == "folder" and name_rules.parse_name(member.stem).is_full_detail
    if len(format_names) == 1 or is_solved_together:
        return transform
    primary_from_member = np.eye(3)
    if not format_names <= set(formats.SCENE_FORMATS):
        primary_from_member = _estimate_primary_from_member(primary, member)
    output_from_primary = np.linalg.inv(primary_from_member)
    if placement.convention or placement.up or placement.front:
        member_frames, primary_frames = (compute_convention_frames(path, placement) for path in (member, primary))
        rotation = member_frames.world_from_canonical @ primary_frames.world_from_canonical.T
        output_from_primary = rotation * np.cbrt(abs(np.linalg.det(output_from_primary)))
    if is_identity(transform) and np.allclose(output_from_primary @ primary_from_member, np.eye(3)):
        return transform
    return make_affine(output_from_primary) @ transform @ make_affine(primary_from_member)


def _estimate_primary_from_member(primary: Path, member: Path) -> Array:
    """Return the matrix (3, 3) between the world axes of the two files under which their geometry coincides."""
    world_from_primary, world_from_member = read_world_from_file(primary), read_world_from_file(member)
    if np.allclose(world_from_primary, world_from_member):
        return np.eye(3)
    primary_points, member_points = _sample_vertices(primary) @ world_from_primary.T, _sample_vertices(member)
    if not (len(primary_points) and len(member_points)):
        return np.eye(3)
    world_mismatch, file_mismatch = (
        min(_measure_mismatch(primary_points, ratio * member_points @ axes.T) for ratio in _UNIT_RATIOS)
        for axes in (world_from_member, world_from_primary)
    )
    if file_mismatch < _MAX_MISMATCH_RATIO * world_mismatch:
        return world_from_primary @ np.linalg.inv(world_from_member)
    return np.eye(3)


def _measure_mismatch(points: Array, other_points: Array) -> float:
    """Return the distance between the bounding boxes, plus the mean distance from `other_points` to `points`."""
    box_offsets = np.r_[points.min(axis=0) - other_points.min(axis=0), points.max(axis=0) - other_points.max(axis=0)]
    return float(np.linalg.norm(box_offsets) + np.mean(KDTree(points).query(other_points)[0]))


def _sample_vertices(path: Path) -> Array:
    """Return the finite points (N, 3), in file axes, that verification samples. A .blend file gives none."""
    reader = importlib.import_module(f"canon_core.formats.readback.{formats.get_format_name(path)}")
    with formats.open_format(path):
        comparisons = reader.read_comparisons(
            EditRequest(path, path, np.eye(4), "no", _reject_call, _reject_call), path
        )
        points = np.vstack([np.empty((0, 3)), *(comparison.source.compute_positions() for comparison in comparisons)])
    return points[np.isfinite(points).all(axis=1)]


def _reject_call(*arguments: object) -> NoReturn:
    raise AssertionError("sampling vertices must not write a file")
