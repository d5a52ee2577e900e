"""Reduce a mesh or a point cloud to a few area-weighted samples, and propose up axes from its dominant planes."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.geometry.directions import find_distinct_directions
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import find_perpendicular, normalize_vectors

SAMPLE_COUNT, GATE_SAMPLE_COUNT = 2048, 512
MAX_CLOUD_POINT_COUNT = 10_000  # the spacing then exceeds the noise of most scanners, which stabilizes the normals
QUERY_COUNT, NEIGHBOR_COUNT = 3072, 12
MAX_AXIS_COUNT = 7
MODE_BANDWIDTH_RADIANS, DISTINCT_AXIS_RADIANS = np.radians([16, 12])
PLANE_TOLERANCE = 0.06  # in units of `LayoutSamples.scale`


@dataclass(frozen=True, eq=False)
class LayoutSamples:
    """Surface `points` (N, 3), as `(position - center) / scale`, with unit `normals` (N, 3). Any prefix is uniform.

    The signs of the normals are arbitrary unless `is_oriented` is set.
    """

    points: Array
    normals: Array
    center: Array
    scale: float
    is_oriented: bool

    @classmethod
    def from_mesh(cls, mesh: TriangleMesh, count: int = SAMPLE_COUNT) -> "LayoutSamples":
        """Take `count` of the surface samples of `mesh`."""
        samples = mesh.normalized.surface_samples  # later stages reuse these
        return cls._normalize(mesh.centroid + mesh.radius * samples.points[:count], samples.normals[:count], True)

    @classmethod
    def from_points(cls, points: Array) -> "LayoutSamples":
        """Resample `points` (N, 3) to an even density, without isolated points, and estimate normals."""
        rng = np.random.default_rng(0)
        points = points[rng.choice(len(points), min(len(points), MAX_CLOUD_POINT_COUNT), replace=False)]
        distances, nearest = KDTree(points, balanced_tree=False).query(points[:QUERY_COUNT], NEIGHBOR_COUNT)
        neighbors = points[nearest]
        offsets = neighbors - neighbors.mean(1, keepdims=True)
        variances, axes = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)
        spacings = distances[:, -1] + 1e-30
        typical_spacing = np.quantile(spacings, 0.8)
        # A sparse point is kept only if its neighbors form a surface, as on the far wall of a laser scan.
        is_inlier = spacings < typical_spacing * np.where(variances[:, 0] < 0.05 * variances[:, 1], 4, 1.7)
        weights = np.minimum(spacings / typical_spacing, 1.5) ** 2 * is_inlier
        indices = rng.choice(len(weights), SAMPLE_COUNT, p=weights / weights.sum())
        return cls._normalize(points[indices], axes[indices, :, 0], False)

    @classmethod
    def _normalize(cls, points: Array, normals: Array, is_oriented: bool) -> "LayoutSamples":
        center = points.mean(0)
        scale = float(np.linalg.norm(points - center, axis=1).mean()) + 1e-30
        return cls((points - center) / scale, normals, center, scale, is_oriented)


def find_dominant_plane_normal(samples: LayoutSamples) -> Array:
    """Return the normal (3,) of the plane that is near the most samples. The plane may be rough."""
    points, normals = samples.points[:512], samples.normals[:64]
    distances = np.abs(points @ normals.T - np.einsum("nd,nd->n", points[:64], normals))
    is_inlier = distances[:, np.count_nonzero(distances < PLANE_TOLERANCE, axis=0).argmax()] < PLANE_TOLERANCE
    for _ in range(3):
        center = points[is_inlier].mean(0)
        offsets = points[is_inlier] - center
        normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
        is_inlier = np.abs((points - center) @ normal) < 1.5 * PLANE_TOLERANCE
    return normal


def propose_up_axes(samples: LayoutSamples) -> Array:
    """Return distinct axes (A, 3): the normals of the dominant planes, and the frames that complete them."""
    normals = samples.normals[:1024]
    modes = _find_broad_modes(normals)
    axes = [modes[0], find_dominant_plane_normal(samples), *modes[1:2], *find_wall_axes(normals, modes[0]), *modes[2:]]
    axes += [np.linalg.eigh(normals.T @ normals)[1][:, 0], *find_wall_axes(normals, modes[:2][-1])]
    refined = np.array([axis if index == 1 else _refine_axis(normals, axis) for index, axis in enumerate(axes)])
    return refined[find_distinct_directions(refined, DISTINCT_AXIS_RADIANS)[:MAX_AXIS_COUNT]]


def find_wall_axes(normals: Array, up: Array) -> Array:
    """Return the two axes (2, 3), right-handed with `up` (3,), along which most vertical surfaces face."""
    x_axis = find_perpendicular(up)
    y_axis = np.cross(up, x_axis)
    projected = normals @ x_axis + 1j * (normals @ y_axis)
    harmonics = (projected * projected) ** 2
    mean = harmonics.sum()
    for min_cosine in (0.5, 0.85):  # reject oblique surfaces
        mean = harmonics[(harmonics * mean.conjugate()).real >= min_cosine * np.abs(harmonics * mean)].sum() or mean
    first = np.cos(np.angle(mean) / 4) * x_axis + np.sin(np.angle(mean) / 4) * y_axis
    return np.stack([first, np.cross(up, first)])


def _find_broad_modes(normals: Array, max_count: int = 3) -> list[Array]:
    kernel = np.maximum(np.abs(normals[:128] @ normals[:512].T) - np.cos(MODE_BANDWIDTH_RADIANS), 0)
    modes: list[Array] = []
    while len(modes) < max_count and kernel.any():
        index = kernel.sum(1).argmax()
        modes.append(normalize_vectors((kernel[index] * np.sign(normals[:512] @ normals[index])) @ normals[:512]))
        kernel[:, np.abs(normals[:512] @ modes[-1]) > np.cos(1.5 * MODE_BANDWIDTH_RADIANS)] = 0
    return modes


def _refine_axis(normals: Array, axis: Array) -> Array:
    """Rotate `axis` (3,) so that nearly parallel and nearly perpendicular normals become exactly so, on average."""
    for bandwidth in (0.25, 0.18, 0.12):
        squared = (normals @ axis) ** 2
        weights = np.exp((squared - 1) / bandwidth**2) - 0.7 * np.exp(-squared / bandwidth**2)
        axis = np.linalg.eigh((normals.T * weights) @ normals + 2 * np.outer(axis, axis))[1][:, -1]
    return axis
