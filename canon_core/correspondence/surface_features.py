"""Back-project patch features from rendered views to surface points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.geodesics import compute_geodesic_distances, sample_farthest_points
from canon_core.geometry.rotations import normalize_vectors
from canon_core.perception.fusion import average_over_views, sample_at_pixels
from canon_core.perception.patch_features import PATCH_PIXELS, PatchExtractor
from canon_core.rendering.views import fit_orthographic_camera, rotation_from_orbit

NODE_COUNT = 1024  # about 2.5% of the diagonal apart
CONTROL_POINT_COUNT = 160  # the first nodes, which are the centers of the deformation basis
PATCHES_PER_SIDE = 12
UNTEXTURED_GRAY = 0.7
# Azimuths and elevations. The set is mirror-symmetric, and the top view shows the interior of containers.
SIDE_VIEW_DEGREES = ((30, 20), (90, 15), (150, 20), (55, -35), (125, -35))
CAMERA_ROTATIONS = np.array(
    [rotation_from_orbit(side * azimuth, elevation) for azimuth, elevation in SIDE_VIEW_DEGREES for side in (-1, 1)]
    + [rotation_from_orbit(0, 88)]
)


@dataclass(frozen=True, eq=False)
class SurfaceFeatures:
    """Uniformly spaced visible `nodes` (N, 3), with unit `features` (N, 384).

    `normals` (N, 3) point toward the cameras that see a node, and are short on a sheet that is visible from both sides.
    """

    nodes: Array
    normals: Array
    features: Array

    @cached_property
    def control_distances(self) -> Array:
        """The geodesic distances (H, N) from the control points. A sparse graph keeps adjacent limbs separate."""
        control_indices = np.arange(min(CONTROL_POINT_COUNT, len(self.nodes)))
        return compute_geodesic_distances(self.nodes, control_indices, neighbor_count=7)


def compute_surface_features(
    asset: LoadedAsset, points: Array, normals: Array, canonical_from_shape: Array, extractor: PatchExtractor
) -> SurfaceFeatures:
    """Select nodes among `points` (N, 3), and average each one's features over the canonical views that see it."""
    cameras = [fit_orthographic_camera(view @ canonical_from_shape, asset.hull_vertices) for view in CAMERA_ROTATIONS]
    views = asset.render_views(cameras, extractor.get_view_size(PATCHES_PER_SIDE))
    is_visible = views.compute_visibility(points)
    if asset.is_point_cloud:  # overlapping surfels occlude each other's centers
        depth_offsets = views.project_points(points)[1] - views.sample_images(views.depth, points)
        is_visible |= depth_offsets < asset.mesh.sample_spacing / 2
    visible_indices = np.flatnonzero(is_visible.any(0))
    indices = visible_indices[sample_farthest_points(points[visible_indices], NODE_COUNT)]
    nodes, normals, is_visible = points[indices], normals[indices], is_visible[:, indices]
    # Objects of one category share their geometry, but not their colors.
    untextured = replace(views, color=np.full_like(views.color, UNTEXTURED_GRAY))
    patch_grids, pixels = extractor.extract_patches(untextured), views.project_points(nodes)[0] / PATCH_PIXELS
    features = average_over_views(sample_at_pixels(patch_grids, pixels), is_visible)
    view_signs = np.sign(CAMERA_ROTATIONS[:, 2] @ canonical_from_shape @ normals.T)
    normals = average_over_views(view_signs[..., None], is_visible) * normals
    # The mean feature identifies the object, not the part, so it is removed.
    return SurfaceFeatures(nodes, normals, normalize_vectors(features - features.mean(0)).astype(np.float32))
