"""Cameras and render passes (base color, depth, normals). Shading is done here, so one render serves every use."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle

LIGHT_DIRECTION = (-0.12, 0.452, 0.884)  # in camera axes: from the upper left
AMBIENT_INTENSITY = 0.36
MIN_ALBEDO = 0.25  # keeps the shading of black surfaces visible
EDGE_DARKNESS = 0.65
EDGE_DEPTH_PIXELS = 1.2  # a depth discontinuity of this many pixel widths is drawn as a line
BACKGROUND_DEPTH_PIXELS = 1e4


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera that looks at `target` (3,) along its -Z axis, with +Y up in the image.

    Without `distance` it is orthographic, and `half_width` is half of the image width, which must contain the whole
    mesh. With `distance` it is perspective, and `half_width` is the tangent of half the field of view.
    """

    camera_from_shape: Array
    distance: float | None = None
    half_width: float = 1.0
    target: Array = field(default_factory=lambda: np.zeros(3))


def rotation_from_orbit(azimuth_degrees: float, elevation_degrees: float) -> Array:
    """Return `camera_from_shape` (3, 3) of an upright camera. Azimuth 0 shows the front (-Y), and 90 shows +X."""
    pitch = rotation_from_axis_angle(np.eye(3)[0], np.radians(elevation_degrees - 90))
    return pitch @ rotation_from_axis_angle(UP_AXIS, -np.radians(azimuth_degrees))


THREE_QUARTER_ROTATION = rotation_from_orbit(35, 25)  # shows the front, a side and the top


def fit_orthographic_camera(camera_from_shape: Array, points: Array, margin: float = 1.06) -> Camera:
    """Return the orthographic camera whose image is `margin` times the extent of `points` (N, 3)."""
    camera_points = camera_from_shape @ points.T
    low, high = camera_points.min(1), camera_points.max(1)
    half_width = margin * float((high - low)[:2].max()) / 2
    return Camera(camera_from_shape, None, half_width, (low + high) / 2 @ camera_from_shape)


def shade_passes(color: Any, relative_depth: Any, normal: Any) -> Any:
    """Return sRGB images (n, s, s, 3) from 0 to 1, with diffuse lighting, dark depth edges and a white background.

    The passes are those of `RenderedViews`, as numpy arrays or torch tensors, so that training uses the same shading.
    """
    last = relative_depth.shape[-1] - 1
    before, after = [0, *range(last)], [*range(1, last + 1), last]
    vertical_sum = relative_depth[:, before] + relative_depth[:, after]
    horizontal_sum = relative_depth[:, :, before] + relative_depth[:, :, after]
    second_difference = vertical_sum.clip(min=horizontal_sum) - 2 * relative_depth  # zero on a slope
    diffuse = abs(sum(normal[..., axis] * component for axis, component in enumerate(LIGHT_DIRECTION)))
    light = AMBIENT_INTENSITY + (1 - AMBIENT_INTENSITY) * diffuse
    light = light * (1 - EDGE_DARKNESS * (second_difference / EDGE_DEPTH_PIXELS - 0.5).clip(0, 1))
    albedo, is_background = MIN_ALBEDO + (1 - MIN_ALBEDO) * color, relative_depth >= BACKGROUND_DEPTH_PIXELS
    return (albedo * light[..., None] + is_background[..., None]).clip(0, 1)


@dataclass(frozen=True, eq=False)
class RenderedViews:
    """The passes of n square views, top row first.

    `color` (n, s, s, 3) is the sRGB base color, and `normal` (n, s, s, 3) is in camera axes. `depth` (n, s, s) is the
    distance behind the camera's target along the view axis, and is infinite on the background.
    """

    cameras: Sequence[Camera]
    color: Array
    depth: Array
    normal: Array

    @property
    def size(self) -> int:
        """The image width and height in pixels."""
        return self.depth.shape[-1]

    @property
    def mask(self) -> Array:
        """The foreground pixels (n, s, s)."""
        return np.isfinite(self.depth)

    @property
    def pixel_widths(self) -> Array:
        """The width (n,) of one pixel at each camera's target, in mesh units."""
        widths = [2 * camera.half_width * (camera.distance or 1) / self.size for camera in self.cameras]
        return np.array(widths, np.float32)

    @property
    def relative_depth(self) -> Array:
        """The depth (n, s, s) in pixel widths, with `BACKGROUND_DEPTH_PIXELS` on the background."""
        return np.minimum(self.depth / self.pixel_widths[:, None, None], np.float32(BACKGROUND_DEPTH_PIXELS))

    def compute_shaded_images(self) -> Array:
        """Return sRGB images (n, s, s, 3) from 0 to 1."""
        return shade_passes(self.color, self.relative_depth, self.normal)

    def project_points(self, points: Array) -> tuple[Array, Array]:
        """Return the column and row (n, P, 2) and the depth (n, P) of `points` (P, 3). Pixel i spans i to i + 1."""
        camera_points = np.stack([(points - camera.target) @ camera.camera_from_shape.T for camera in self.cameras])
        distances = np.array([camera.distance or np.inf for camera in self.cameras])
        scale = self.pixel_widths[:, None] * (1 - camera_points[..., 2] / distances[:, None])
        return camera_points[..., :2] * [1, -1] / scale[..., None] + self.size / 2, -camera_points[..., 2]

    def sample_images(self, images: Array, points: Array) -> Array:
        """Return the values (n, P, ...) of `images` (n, s, s, ...) at the projections of `points` (P, 3)."""
        pixels = self.project_points(points)[0].astype(int).clip(0, self.size - 1)
        return images[np.arange(len(pixels))[:, None], pixels[..., 1], pixels[..., 0]]

    def compute_visibility(self, points: Array) -> Array:
        """Return a mask (n, P) of the surface `points` (P, 3) within two pixel widths of the rendered depth."""
        pixels, depth = self.project_points(points)
        is_inside = ((pixels >= 0) & (pixels < self.size)).all(-1)
        return is_inside & (np.abs(depth - self.sample_images(self.depth, points)) < 2 * self.pixel_widths[:, None])
