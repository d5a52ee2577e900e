"""Renders an asset in a pose, on a floor grid with an arrow that points to the front."""

import io

import numpy as np
from PIL import Image, ImageDraw

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.rendering.views import fit_orthographic_camera

SUPERSAMPLING_FACTOR = 2
# RGBA, visible on both the light and the dark page.
FLOOR_COLOR, GRID_COLOR, ARROW_COLOR = (128, 136, 148, 56), (128, 136, 148, 170), (84, 170, 24, 255)
GRID_CELL_COUNT = 4
FLOOR_MARGIN = 0.08  # of the asset's largest extent
# The arrow's outline, in the same unit, from the center of the floor's front edge. The front is -Y.
ARROW_OUTLINE = np.array([[-5, 0], [-5, -10], [-14, -10], [0, -28], [14, -10], [5, -10], [5, 0]]) / 100


def render_pose_image(
    asset: LoadedAsset, canonical_from_shape: Array, camera_from_canonical: Array, size_pixels: int
) -> bytes:
    """Return a square PNG image with a transparent background. Both rotations are (3, 3)."""
    corners, grid_points, arrow = (
        points @ canonical_from_shape for points in _build_floor(asset.hull_vertices @ canonical_from_shape.T)
    )
    visible_points = np.concatenate([asset.hull_vertices, corners, arrow])
    camera = fit_orthographic_camera(camera_from_canonical @ canonical_from_shape, visible_points)
    views = asset.render_views([camera], SUPERSAMPLING_FACTOR * size_pixels)
    pixels = np.dstack([views.compute_shaded_images()[0], views.mask[0]])
    foreground = Image.fromarray((255 * pixels).round().astype(np.uint8))

    def project_points(points: Array) -> list[float]:
        return list(map(float, views.project_points(points)[0].ravel()))

    floor = Image.new("RGBA", foreground.size)
    drawing, line_width = ImageDraw.Draw(floor), SUPERSAMPLING_FACTOR
    drawing.polygon(project_points(corners), FLOOR_COLOR)
    for end_points in grid_points.reshape(-1, 2, 3):
        drawing.line(project_points(end_points), GRID_COLOR, line_width)
    drawing.polygon(project_points(arrow), ARROW_COLOR)
    drawing.line(project_points(arrow), ARROW_COLOR, 2 * line_width)  # keeps it visible edge-on

    # The whole asset is above the floor, so the camera's side of the floor determines the drawing order.
    is_seen_from_below = camera_from_canonical[2, 2] < -1e-9
    image = Image.alpha_composite(*((foreground, floor) if is_seen_from_below else (floor, foreground)))
    buffer = io.BytesIO()
    image.reduce(SUPERSAMPLING_FACTOR).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def _build_floor(points: Array) -> tuple[Array, Array, Array]:
    """Return the floor's corners, the end points of its grid lines and the arrow, each (N, 3), under `points`."""
    low, high = points.min(0), points.max(0)
    extent = (high - low).max()
    (left, front), (right, back) = low[:2] - FLOOR_MARGIN * extent, high[:2] + FLOOR_MARGIN * extent
    corners = [(left, front), (right, front), (right, back), (left, back)]
    grid = [(x, y) for x in np.linspace(left, right, GRID_CELL_COUNT + 1) for y in (front, back)]
    grid += [(x, y) for y in np.linspace(front, back, GRID_CELL_COUNT + 1) for x in (left, right)]
    arrow = extent * ARROW_OUTLINE + [(left + right) / 2, front]
    return (
        np.insert(corners, 2, low[2], axis=1),
        np.insert(grid, 2, low[2], axis=1),
        np.insert(arrow, 2, low[2], axis=1),
    )
