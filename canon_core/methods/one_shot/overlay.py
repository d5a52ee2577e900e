"""Convert detected parts to triangles and lines for a viewport. Unlike `visualization`, this needs no matplotlib."""

import numpy as np
from scipy.spatial import KDTree

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.subdivision import TARGET_EDGE_FRACTION, subdivide_long_edges
from canon_core.methods.one_shot.gaussian_alignment import Gaussians
from canon_core.methods.one_shot.segmentation import DetectedParts

OVERLAY_OPACITY = 0.75  # leaves the asset's shading visible
ELLIPSOID_STD_COUNT = 2.0  # the radius of the drawn ellipsoids, in standard deviations
ELLIPSE_SEGMENT_COUNT = 48


def build_parts_overlay(asset: LoadedAsset, parts: DetectedParts) -> dict[str, Array]:
    """Return `vertices` (V, 3), `faces`, RGBA `colors`, and line end points `rings` (N, 3) with RGBA `ring_colors`."""
    vertices = asset.mesh.vertices * asset.radius + asset.center
    max_edge_length = TARGET_EDGE_FRACTION * float(np.linalg.norm(np.ptp(vertices, axis=0)))
    vertices, faces = subdivide_long_edges(vertices, asset.mesh.faces, max_edge_length)
    opacity = OVERLAY_OPACITY * (parts.confidence.max(1) > 0)
    point_colors = np.column_stack([parts.colors[parts.confidence.argmax(1)], opacity])
    is_detected = parts.gaussians.mass > 0
    rings = build_ellipse_segments(parts.gaussians[is_detected])
    ring_colors = np.pad(parts.colors[is_detected], ((0, 0), (0, 1)), constant_values=1)
    return {
        "vertices": vertices.astype(np.float32),
        "faces": faces.astype(np.int32),
        "colors": point_colors[KDTree(parts.points).query(vertices)[1]].astype(np.float32),
        "rings": rings.reshape(-1, 3).astype(np.float32),
        "ring_colors": ring_colors.repeat(rings.shape[1], axis=0).astype(np.float32),
    }


def build_ellipse_segments(gaussians: Gaussians) -> Array:
    """Return the end points (S, n, 3) of line segments along the three principal ellipses of S Gaussians."""
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_SEGMENT_COUNT + 1).repeat(2)[1:-1]
    circle = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
    circles = np.concatenate([np.roll(circle, axis, axis=1) for axis in range(3)])
    variances, axes = np.linalg.eigh(gaussians.covariance)
    offsets = np.einsum("sij,sj,nj->sni", axes, np.sqrt(variances.clip(0)), circles)
    return gaussians.mean[:, None] + ELLIPSOID_STD_COUNT * offsets
