"""Batched iterative closest point (ICP), with anisotropic scaling along the target's axes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.correspondence.visibility import find_visible_points, sample_fibonacci_sphere
from canon_core.geometry.rotations import normalize_vectors

GRID_RESOLUTION = 48  # cells along the longest side of the approximate nearest-neighbor grid
GRID_MARGIN_CELLS = 6
VIEW_DIRECTIONS = sample_fibonacci_sphere(128)  # every direction is within 12° of one of these
VISIBLE_POINT_COUNT = 384  # target points that the source should cover


@dataclass(frozen=True, eq=False)
class OrientedPointCloud:
    """Points (N, 3), of which every prefix is a uniform sample, and unoriented normals (N, 3)."""

    points: Array
    normals: Array

    @cached_property
    def tree(self) -> KDTree:
        """The k-d tree of the points."""
        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def roughness(self) -> float:
        """The median distance from a point's tangent plane to its neighbor."""
        neighbors = self.points[self.tree.query(self.points[:256], [4])[1][:, 0]]
        return float(np.median(np.abs(np.einsum("nd,nd->n", neighbors - self.points[:256], self.normals[:256]))))

    @cached_property
    def _nearest_neighbor_grid(self) -> tuple[Array, float, Array]:
        cell_size = float(np.ptp(self.points, axis=0).max()) / GRID_RESOLUTION
        origin = self.points.min(0) - GRID_MARGIN_CELLS * cell_size
        cells = ((self.points - origin) / cell_size).astype(int)
        point_indices = np.full(cells.max(0) + GRID_MARGIN_CELLS + 1, -1)
        point_indices[tuple(cells.T)] = np.arange(len(cells))
        nearest = ndimage.distance_transform_edt(point_indices < 0, return_distances=False, return_indices=True)
        return origin, cell_size, point_indices[tuple(nearest)]

    @cached_property
    def _visible_indices(self) -> Array:
        return find_visible_points(self.points, VIEW_DIRECTIONS, VISIBLE_POINT_COUNT)

    def get_visible_indices(self, view_directions: Array) -> Array:
        """Return the indices (H, `VISIBLE_POINT_COUNT`) of points that are visible from `view_directions` (H, 3)."""
        return self._visible_indices[(view_directions @ VIEW_DIRECTIONS.T).argmax(1)]

    def find_nearest_indices(self, points: Array, exact: bool) -> Array:
        """Return the index of the nearest point to each of `points` (..., 3): from the tree if `exact`, or the grid."""
        if exact:
            return self.tree.query(points)[1]
        origin, cell_size, point_indices = self._nearest_neighbor_grid
        cells = np.moveaxis(((points - origin) / cell_size).astype(int), -1, 0)
        return point_indices.take(np.ravel_multi_index(tuple(cells), point_indices.shape, mode="clip"))


@dataclass(frozen=True, eq=False)
class IcpTransforms:
    """H transforms x ↦ scale * (rotation @ x) + translation, with shapes (H, 3), (H, 3, 3) and (H, 3).

    `visible_indices` (H, M) are the target points that the source should cover, and M may be 0. For a single-view scan,
    `view_directions` (H, 3) point to the camera in the source's axes. Otherwise they are zero.
    """

    rotations: Array
    scales: Array
    translations: Array
    visible_indices: Array
    view_directions: Array

    def __getitem__(self, indices: Array | slice) -> "IcpTransforms":
        return IcpTransforms(*(values[indices] for values in vars(self).values()))

    def concatenate_with(self, other: "IcpTransforms") -> "IcpTransforms":
        """Return these transforms followed by `other`."""
        return IcpTransforms(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.rotations)


@dataclass(frozen=True, eq=False)
class PointPairs:
    """Nearest-neighbor pairs (H, P, 3): `forward_count` from the source to the target, then those in reverse."""

    rotated_points: Array
    rotated_normals: Array
    offsets: Array
    target_normals: Array
    forward_count: int

    @cached_property
    def distances(self) -> Array:
        """The point-to-point distances (H, P)."""
        return np.sqrt(np.einsum("hpd,hpd->hp", self.offsets, self.offsets))

    @cached_property
    def plane_distances(self) -> Array:
        """The signed point-to-plane distances (H, P)."""
        return np.einsum("hpd,hpd->hp", self.offsets, self.target_normals)

    @cached_property
    def cosines(self) -> Array:
        """The cosines (H, P) between paired normals."""
        return np.einsum("hpd,hpd->hp", self.rotated_normals, self.target_normals)

    def compute_inlier_scores(self, kernel_width: float, sample_spacing: float) -> Array:
        """Return Gaussian scores (H, P) from 0 to 1, ignoring tangential distances up to `sample_spacing`."""
        excess_distances = np.maximum(self.distances - sample_spacing, 0)
        return np.exp(-(self.plane_distances**2 + excess_distances**2) / kernel_width**2)


def find_point_pairs(
    source: OrientedPointCloud,
    target: OrientedPointCloud,
    transforms: IcpTransforms,
    point_count: int,
    exact: bool = False,
) -> PointPairs:
    """Pair up to `point_count` points of each cloud with their nearest neighbors, under each of `transforms`."""
    scales, translations = transforms.scales[:, None], transforms.translations[:, None]
    transposed = transforms.rotations.swapaxes(1, 2)
    sampled, visible = np.arange(min(point_count, len(source.points))), transforms.visible_indices[:, :point_count]
    forward = target.find_nearest_indices(source.points[sampled] @ transposed * scales + translations, exact)
    reverse = source.find_nearest_indices(
        (target.points[visible] - translations) / scales @ transforms.rotations, exact
    )
    source_indices = np.concatenate([np.broadcast_to(sampled, forward.shape), reverse], axis=1)
    target_indices = np.concatenate([forward, visible], axis=1)
    points = source.points.take(source_indices, 0) @ transposed
    normals = source.normals.take(source_indices, 0) @ transposed
    offsets = points * scales + translations - target.points.take(target_indices, 0)
    return PointPairs(points, normals, offsets, target.normals.take(target_indices, 0), len(sampled))


def run_gauss_newton_step(
    transforms: IcpTransforms,
    pairs: PointPairs,
    kernel_width: float,
    regularization: Array,
    point_to_point_weight: float = 0.3,
    normal_weight: float = 0.0,
) -> IcpTransforms:
    """Take one Gauss-Newton step on the point-to-plane distances, with a Geman-McClure kernel of `kernel_width`.

    `regularization` (6, 6) penalizes the rotation update and the log scales. `point_to_point_weight` adds the full
    distances. `normal_weight` adds the angles between normals, which aligns the flat faces of different objects.
    """
    squared_errors = pairs.plane_distances**2 + point_to_point_weight * pairs.distances**2
    weights = 1 / (1 + squared_errors / kernel_width**2) ** 2 / pairs.distances.shape[1]
    hessians, gradients = np.zeros((len(transforms), 9, 9)) + 1e-5 * np.eye(9), np.zeros((len(transforms), 9))
    for directions, residuals, term_weight in (
        (pairs.target_normals, pairs.plane_distances, 1.0),
        (normalize_vectors(pairs.offsets), pairs.distances, point_to_point_weight),
    ):
        scaled = directions * transforms.scales[:, None]
        jacobian = np.concatenate(
            [np.cross(pairs.rotated_points, scaled), scaled * pairs.rotated_points, directions], axis=2
        )
        weighted = (jacobian * (term_weight * weights)[..., None]).swapaxes(1, 2)
        hessians += weighted @ jacobian
        gradients += (weighted @ residuals[..., None])[..., 0]
    if normal_weight:
        weights = normal_weight * weights / (1 + (1 - pairs.cosines**2) / (2 * kernel_width) ** 2) ** 2
        weighted = (pairs.rotated_normals * weights[..., None]).swapaxes(1, 2)
        hessians[:, :3, :3] += weights.sum(1)[:, None, None] * np.eye(3) - weighted @ pairs.rotated_normals
        axes = np.cross(pairs.target_normals, pairs.rotated_normals)
        gradients[:, :3] += np.einsum("hp,hpd->hd", weights * pairs.cosines, axes)
    hessians[:, :6, :6] += regularization
    gradients[:, 3:6] += np.log(transforms.scales) @ regularization[3:, 3:]
    steps = -np.linalg.solve(hessians, gradients[..., None])[..., 0].clip(-0.4, 0.4)
    rotations = Rotation.from_rotvec(steps[:, :3]).as_matrix() @ transforms.rotations
    scales, translations = transforms.scales * np.exp(steps[:, 3:6]), transforms.translations + steps[:, 6:]
    return IcpTransforms(rotations, scales, translations, transforms.visible_indices, transforms.view_directions)
