"""Simulate a single-view depth scan, for the tests and benchmarks of `canon register`."""

from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.rendering.views import Camera
from canon_core.sources import Mesh

RESOLUTION = 128
CAMERA_DISTANCE_RADII = 3.5
DEPTH_NOISE_RADII = 0.002


def simulate_depth_scan(
    engine: Engine, source: Path | Mesh, rng: np.random.Generator, camera_rotation: Array | None = None
) -> TriangleMesh:
    """Triangulate a noisy depth image of `source`, without faces across depth edges. The default view is random."""
    asset = engine.open(source)
    if camera_rotation is None:
        camera_rotation = sample_random_rotation(rng)
    tangent = 1 / np.sqrt(CAMERA_DISTANCE_RADII**2 - 1)
    depth = asset.render_views([Camera(camera_rotation, CAMERA_DISTANCE_RADII, tangent)], RESOLUTION).depth[0]
    ranges = np.where(np.isfinite(depth), depth, 9) + CAMERA_DISTANCE_RADII
    ranges = ranges + rng.normal(0, DEPTH_NOISE_RADII, depth.shape)
    x, y = np.meshgrid(*[((np.arange(RESOLUTION) + 0.5) * 2 / RESOLUTION - 1) * tangent] * 2)
    points = np.stack([x * ranges, -y * ranges, CAMERA_DISTANCE_RADII - ranges], -1).reshape(-1, 3) @ camera_rotation
    cells = np.arange(RESOLUTION**2).reshape(RESOLUTION, RESOLUTION)[:-1, :-1].ravel()[:, None]
    faces = np.concatenate([cells + np.array([0, RESOLUTION, 1]), cells + np.array([1, RESOLUTION, RESOLUTION + 1])])
    is_valid = np.isfinite(depth).ravel()[faces].all(1) & (np.ptp(ranges.ravel()[faces], axis=1) < 10 / RESOLUTION)
    return TriangleMesh(points * asset.radius + asset.center, faces).select_faces(is_valid)
