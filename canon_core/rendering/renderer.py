"""Import and render assets in the Blender server. Orthographic views share one render, as instances in a row.

An empty pixel costs Cycles half as much as a covered one, so each view in the row is cropped to the mesh's bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR

from canon_core.common.color import GAMMA
from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.rendering.blender_client import BlenderClient
from canon_core.rendering.views import Camera, RenderedViews

MAX_WIDTH_PIXELS = 8192  # of one render; every graphics card supports it
MIN_SIDE_PIXELS = 4  # Blender's minimum resolution
ROLL_90_DEGREES = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.float32)  # the camera roll that equals `np.rot90`


@dataclass(frozen=True, eq=False)
class RenderScene:
    """A `mesh` inside the unit sphere, whose faces use the materials of elements `source_indices` (F,) of `members`."""

    members: list[dict[str, Any]]
    mesh: TriangleMesh
    source_indices: Array


@dataclass(frozen=True, eq=False)
class _CropRegion:
    """The pixels that the mesh can cover in a view, after `roll_count` 90° rolls that make the region narrow."""

    camera: Camera
    roll_count: int
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def from_camera(cls, camera: Camera, size: int, vertices: Array) -> "_CropRegion":
        if camera.distance is not None:
            return cls(camera, 0, 0, 0, size, size)
        projection = camera.camera_from_shape[:2] / camera.half_width
        projected = projection @ vertices.T
        (left, bottom), (right, top) = np.stack([projected.min(1), projected.max(1)]) - projection @ camera.target
        roll_count = int(right - left > top - bottom)
        corners = np.array([[-top, -right], [-bottom, -left]] if roll_count else [[left, -top], [right, -bottom]])
        first, last = ((corners + 1) * size / 2).astype(int).clip(0, size - 1).tolist()
        return cls(camera, roll_count, first[0], first[1], last[0] - first[0] + 1, last[1] - first[1] + 1)

    @property
    def roll_matrix(self) -> Array:
        return np.linalg.matrix_power(ROLL_90_DEGREES, self.roll_count)

    def crop_image(self, image: Array) -> Array:
        """Return a writable view of this region of `image` (s, s, ...)."""
        return np.rot90(image, self.roll_count)[self.top : self.top + self.height, self.left : self.left + self.width]


class Renderer:
    """Track which scene Blender holds, and import a scene again if another one has replaced it."""

    def __init__(self, blender_client: BlenderClient) -> None:
        self._client = blender_client
        self._prepared_scene: RenderScene | None = None

    def import_members(self, members: list[dict[str, Any]]) -> dict[str, Any]:
        """Replace Blender's scene with `members`. Return the vertices, the faces and the table of objects."""
        imported = self._client.send_request("load_asset", members=members)
        self._client.loaded_asset, self._prepared_scene = members, None
        return imported

    def compute_hull(self, points: Array) -> tuple[Array, Array]:
        """Return the concatenated corners (N, 3) of the convex hull's polygons, and each polygon's corner count."""
        response = self._client.send_request("compute_hull", points=points)
        return response["corners"], response["corner_counts"]

    def get_vertex_groups(self, scene: RenderScene) -> dict[str, Array]:
        """Return each vertex group's weights (V,) at the imported vertices."""
        self._ensure_imported(scene)
        response = self._client.send_request("get_vertex_groups")
        return dict(zip(response["names"], response["weights"], strict=True))

    def render_scene(self, scene: RenderScene, cameras: Sequence[Camera], size: int) -> RenderedViews:
        """Render `scene` from each camera, at `size` pixels square."""
        self._ensure_imported(scene)
        mesh = scene.mesh
        if self._prepared_scene is not scene:
            self._client.send_request(
                "set_render_mesh", vertices=mesh.vertices, faces=mesh.faces, source_indices=scene.source_indices
            )
            self._prepared_scene = scene
        regions = [_CropRegion.from_camera(camera, size, mesh.vertices) for camera in cameras]
        row_length = max(MAX_WIDTH_PIXELS // size, 1) if all(camera.distance is None for camera in cameras) else 1
        color, normal = np.zeros((2, len(cameras), size, size, 3), np.float32)
        depth = np.full((len(cameras), size, size), np.inf, np.float32)
        for start in range(0, len(regions), row_length):
            for index, passes in enumerate(self._render_row(regions[start : start + row_length], size), start):
                for images, pixels in zip((color, depth, normal), passes, strict=True):
                    regions[index].crop_image(images[index])[:] = pixels
        return RenderedViews(cameras, color, depth, normal)

    def _ensure_imported(self, scene: RenderScene) -> None:
        if self._client.loaded_asset is not scene.members:
            self.import_members(scene.members)

    def _render_row(self, regions: Sequence[_CropRegion], size: int) -> list[tuple[Array, Array, Array]]:
        """Return the color, depth and normals of each region. An uncropped orthographic view is 2 units wide."""
        first_camera, pixel_width = regions[0].camera, 2 / size
        is_perspective = first_camera.distance is not None
        scales = [1 if is_perspective else 1 / region.camera.half_width for region in regions]
        distance = first_camera.distance or 2 * max(scales) + 1
        *starts, width = np.cumsum([0, *(region.width for region in regions)]).tolist()
        width, height = max(width, MIN_SIDE_PIXELS), max(MIN_SIDE_PIXELS, *(region.height for region in regions))
        matrices = np.tile(np.eye(4), (len(regions), 1, 1))
        for region, scale, start, matrix in zip(regions, scales, starts, matrices, strict=True):
            x, y = start - region.left + (size - width) / 2, region.top + (height - size) / 2
            matrix[:3, :3] = scale * region.roll_matrix @ region.camera.camera_from_shape
            matrix[:3, 3] = [x * pixel_width, y * pixel_width, -distance] - matrix[:3, :3] @ region.camera.target
        response = self._client.send_request(
            "render_views",
            instance_matrices=matrices,
            resolution=[width, height],
            extent=2 * float(first_camera.half_width) if is_perspective else width * pixel_width,
            is_perspective=is_perspective,
            renderer=self._client.setup.renderer,
            thread_count=self._client.setup.threads or 0,
        )
        channels = _read_channels(Path(response["path"]))
        color = np.stack([channels[f"Combined.{name}"] for name in "RGB"], -1).clip(1e-6, 1) ** np.float32(1 / GAMMA)
        depth = np.where(channels["Combined.A"] < 0.5, np.float32(np.inf), channels["Depth.Z"] - np.float32(distance))
        normal = np.stack([channels[f"Normal.{axis}"] for axis in "XYZ"], -1)
        passes = []
        for region, scale, start in zip(regions, scales, starts, strict=True):
            crop = np.s_[: region.height, start : start + region.width]
            passes.append((color[crop], depth[crop] / scale, normal[crop] @ region.roll_matrix))
        return passes


def _read_channels(path: Path) -> dict[str, Array]:
    """Return the EXR channels by names such as `Depth.Z`. Blender 5 writes one part per pass, and 4.x a single part."""
    with OpenEXR.File(str(path), separate_channels=True) as file:
        return {name.partition(".")[2]: data.pixels for part in file.parts for name, data in part.channels.items()}
