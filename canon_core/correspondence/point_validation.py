"""Validate that points lie on a shape, and diagnose wrong axes or units."""

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.errors import UsageError
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS

MAX_DISTANCE_FRACTION = 0.1  # of the diagonal; manually placed landmarks lie up to 0.07 off the surface
ON_SURFACE_DISTANCE_FRACTION = 0.02  # of the diagonal, as a mean distance
MIN_DIAGNOSIS_POINT_COUNT = 6  # fewer points than this may fit other axes by chance
UNIT_SCALES = np.array([1, 1000, 1e-3, 100, 0.01, 10, 0.1, 25.4, 1 / 25.4, 0.0254, 1 / 0.0254, 0.3048, 1 / 0.3048])
# The usual mistakes first: Y up for Z up, the reverse, and Y and Z exchanged.
AXIS_CONVERSIONS = np.array(
    [np.eye(3), WORLD_FROM_Y_UP, WORLD_FROM_Y_UP.T, np.eye(3)[[0, 2, 1]], *OCTAHEDRAL_ROTATIONS[1:]]
)


class OffSurfaceError(UsageError):
    """Points do not lie on their shape. `index` identifies the farthest one."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


def validate_points_on_surface(prepared_shape: PreparedShape, points: Array, world_from_file: Array) -> None:
    """Raise OffSurfaceError unless `points` (P, 3), in the file's axes and units, lie on `prepared_shape`."""
    vertices = prepared_shape.asset.vertices
    diagonal = float(np.linalg.norm(np.ptp(vertices, axis=0)))
    surface_points = prepared_shape.to_world(prepared_shape.points)
    tree = KDTree(np.concatenate([surface_points, vertices[:: len(vertices) // 8192 + 1]]))

    def compute_distances(points: Array, **query_options: float) -> Array:
        return tree.query(points @ world_from_file.T, workers=-1, **query_options)[0] / diagonal

    distances, samples = compute_distances(points), points[:: len(points) // 48 + 1]
    converted = UNIT_SCALES[:, None, None, None] * (samples @ AXIS_CONVERSIONS.swapaxes(1, 2))
    mean_distances = compute_distances(converted, distance_upper_bound=MAX_DISTANCE_FRACTION * diagonal).mean(-1)
    sizes = UNIT_SCALES * np.linalg.norm(np.ptp(samples @ world_from_file.T, axis=0)) / diagonal
    # Points that are scaled to almost zero fit any surface through the origin.
    mean_distances[1:][sizes[1:] < 0.1] = np.inf
    is_near_best = mean_distances <= 1.2 * mean_distances.min() + 0.002
    unit_index, axes_index = np.unravel_index(np.argmax(is_near_best), mean_distances.shape)
    has_conversion = mean_distances[unit_index, axes_index] < ON_SURFACE_DISTANCE_FRACTION and (
        unit_index or axes_index
    )
    is_degenerate = sizes[0] < 0.03 and unit_index
    is_misfit = mean_distances[0, 0] > max(ON_SURFACE_DISTANCE_FRACTION, 4 * mean_distances[unit_index, axes_index])
    is_misread = has_conversion and len(points) >= MIN_DIAGNOSIS_POINT_COUNT and (is_degenerate or is_misfit)
    if distances.max() <= MAX_DISTANCE_FRACTION and not is_misread:
        return
    far_count = int((distances > MAX_DISTANCE_FRACTION).sum())
    cause = f"the point is {distances.max():.0%} of the diagonal away from {prepared_shape.name}"
    cause += f", and {far_count - 1:,} more are over {MAX_DISTANCE_FRACTION:.0%} away" if far_count > 1 else ""
    hint = "Are the points in the wrong axes or units? They must be in the file's own"
    if has_conversion:
        conversion, scale = AXIS_CONVERSIONS[axes_index], UNIT_SCALES[unit_index]
        order = ", ".join(f"{'-' * int(row.sum() < 0)}{'xyz'[np.abs(row).argmax()]}" for row in conversion)
        changes = [f"read as ({order})"] * bool(axes_index) + [f"multiplied by {scale:.4g}"] * bool(unit_index)
        hint += f", and they fit its surface when {' and '.join(changes)}"
    cause = cause if far_count else f"the points do not fit {prepared_shape.name}"
    raise OffSurfaceError(f"{cause}. {hint}", int(distances.argmax()))
