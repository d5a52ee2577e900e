"""Implements Align to Active and Transfer to Selected. Points are in the space of each asset's snapshot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from canon_core.common.types import Array
from canon_core.correspondence.matching import match_shapes
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.correspondence.registration import register_shapes
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.mesh import TriangleMesh
from canon_core.options import Options

WEIGHT_LEVEL_COUNT = 1024  # weights are quantized, because Blender needs one call per distinct weight of a group


def compute_alignment(source: PreparedShape, target: PreparedShape) -> dict[str, Any]:
    """Register `source` to `target`: `rotation` and `scale` act about `source_point`, which moves to `target_point`."""
    registration = register_shapes(source, target)
    return {
        "rotation": registration.rotation.tolist(),
        "scale": registration.scale,
        "source_point": registration.source_anchor.tolist(),
        "target_point": registration.target_anchor.tolist(),
        "is_confident": registration.confidence >= Options.threshold,
    }


def transfer_attributes(source: PreparedShape, target: PreparedShape, arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Transfer vertex weights and the positions of empties from `source` to `target`.

    `arrays` holds the source's `empties` (E, 3), `vertices`, `faces` and `weights` (rows of vertex, group and weight),
    and the target's `points` (P, 3). The result holds the target's `weights` and `empties`, the rotation and scale
    between the shapes as `linear` (3, 3), and `is_confident`.
    """
    matching, weights, empties = match_shapes(source, target), np.empty((0, 3)), arrays["empties"]
    if len(arrays["weights"]) and len(arrays["points"]):
        mesh = TriangleMesh(arrays["vertices"], arrays["faces"])
        weights = _interpolate_weights(mesh, arrays["weights"], matching.reverse.transfer_points(arrays["points"]))
    return {
        "weights": weights[weights[:, 2] > 0],
        "empties": matching.transfer_points_with_offsets(empties) if len(empties) else empties,
        "linear": matching.pair.source_from_target.T * matching.pair.size_ratio,
        "is_confident": matching.pair.confidence >= Options.threshold,
    }


def _interpolate_weights(mesh: TriangleMesh, weights: Array, points: Array) -> Array:
    """Return rows of point, group and weight, interpolated where `mesh` is closest to `points` (P, 3)."""
    closest = ClosestPointQuery(mesh)(points)
    corners = np.arange(len(points)).repeat(3), mesh.faces[closest.face_indices].ravel()
    barycentric = sparse.csr_array((closest.barycentric_weights.ravel(), corners), (len(points), len(mesh.vertices)))
    vertices, groups = weights[:, :2].T.astype(int)
    vertex_weights = sparse.csr_array((weights[:, 2], (vertices, groups)), (len(mesh.vertices), groups.max() + 1))
    result = (barycentric @ vertex_weights).tocoo()
    return np.column_stack([result.row, result.col, (result.data * WEIGHT_LEVEL_COUNT).round() / WEIGHT_LEVEL_COUNT])
