"""Convert a point cloud to surfels (small tangent triangles), so that later stages can treat it as a mesh."""

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.geometry.mesh import TriangleMesh

MAX_SURFEL_COUNT = 25_000  # each surfel is then about a pixel wide in a view
NEIGHBOR_COUNT = 10
SURFEL_RADIUS_SCALE = 1.25  # times the farthest neighbor's distance: sixfold coverage, which leaves no holes
OUTLIER_SPACING_RATIO = 5  # times the median spacing


def build_surfel_mesh(points: Array) -> tuple[TriangleMesh, Array]:
    """Return one surfel for each inlier of a subsample of `points` (N, 3), and the indices of those points."""
    sample_count = min(len(points), MAX_SURFEL_COUNT)
    indices = np.sort(np.random.default_rng(0).choice(len(points), sample_count, replace=False))
    indices = indices[np.sort(np.unique(points[indices], axis=0, return_index=True)[1])]
    if len(indices) <= NEIGHBOR_COUNT:
        raise AssetError(
            f"the asset has no faces with any area and too few points: {len(indices)} distinct points, "
            f"but a surface needs {NEIGHBOR_COUNT + 1}"
        )
    points = points[indices]
    distances, nearest = KDTree(points, balanced_tree=False).query(points, NEIGHBOR_COUNT + 1)
    offsets = points[nearest] - points[nearest].mean(1, keepdims=True)
    axes = np.linalg.eigh(offsets.swapaxes(1, 2) @ offsets)[1]
    axes *= np.where(np.einsum("ndk,nd->nk", axes, offsets[:, -1]) < 0, -1, 1)[:, None]  # equivariant signs
    angles = np.arange(3) * 2 * np.pi / 3
    radii = SURFEL_RADIUS_SCALE * distances[:, -1]
    corner_directions = np.cos(angles)[:, None] * axes[:, None, :, 2] + np.sin(angles)[:, None] * axes[:, None, :, 1]
    is_inlier = radii < OUTLIER_SPACING_RATIO * np.median(radii)
    corners = (points[:, None] + radii[:, None, None] * corner_directions)[is_inlier]
    return TriangleMesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3)), indices[is_inlier]
