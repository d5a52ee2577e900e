"""Describe a mesh in a given frame by its stability, area distribution, horizontal surfaces and symmetry.

A descriptor has one block of features for each of the frame's six directions, followed by a coarse occupancy grid.
An octahedral rotation of the frame therefore only permutes it.
"""

from functools import cache

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.mirror_planes import score_mirror_planes
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, normalize_vectors
from canon_core.geometry.support_planes import SupportPlane

DESCRIPTOR_POINT_COUNT = 1024
PROFILE_BIN_COUNT = 8
CELLS_PER_AXIS = 5
BLOCK_SIZE = 3 * PROFILE_BIN_COUNT + 20
DESCRIPTOR_SIZE = 6 * BLOCK_SIZE + CELLS_PER_AXIS**3
FEATURE_GROUPS = np.concatenate(
    [np.tile(np.repeat([0, 1, 2], [13, 3 * PROFILE_BIN_COUNT, 7]), 6), np.full(CELLS_PER_AXIS**3, 3)]
)
"""The group of each feature: 0 for proportions and symmetry, 1 for profiles, 2 for contact, 3 for occupancy."""
SIGNED_AXES = np.concatenate([np.eye(3), -np.eye(3)])


def compute_descriptors(mesh: TriangleMesh, hull_vertices: Array, planes: list[SupportPlane], frames: Array) -> Array:
    """Return the descriptors (F, `DESCRIPTOR_SIZE`) of `mesh` in `frames` (F, 3, 3)."""
    frame_count, axes = len(frames), frames.reshape(-1, 3)
    coordinates, hull_positions, normal_cosines = (
        (axes @ vectors.T).astype(np.float32).reshape(frame_count, 3, -1)
        for vectors in (
            mesh.surface_samples.points[:DESCRIPTOR_POINT_COUNT],
            hull_vertices,
            mesh.surface_samples.normals[:DESCRIPTOR_POINT_COUNT],
        )
    )
    minimum, extent = hull_positions.min(2), np.ptp(hull_positions, axis=2) + 0.01
    positions = ((coordinates - minimum[..., None] + 0.005) / extent[..., None]).clip(0, 0.9999)
    hull_positions = (hull_positions - minimum[..., None] + 0.005) / extent[..., None]
    normal_cosines = np.abs(normal_cosines)
    axis_features = _compute_axis_features(mesh, axes, coordinates, extent, normal_cosines)
    profiles = _compute_profiles(positions, normal_cosines)
    forward_profiles, reverse_profiles = (
        profiles.reshape(frame_count, 3, -1),
        profiles[..., ::-1].reshape(frame_count, 3, -1),
    )
    blocks = [
        [
            axis_features,
            forward_profiles,
            _compute_contact_features(positions, hull_positions, normal_cosines),
            _compute_support_features(planes, -axes, extent),
        ],
        [
            axis_features,
            reverse_profiles,
            _compute_contact_features(1 - positions, 1 - hull_positions, normal_cosines),
            _compute_support_features(planes, axes, extent),
        ],
    ]
    direction_features = np.concatenate([np.concatenate(block, axis=2) for block in blocks], axis=1)
    cells = np.einsum("fkp,k->fp", (positions * CELLS_PER_AXIS).astype(int), [CELLS_PER_AXIS**2, CELLS_PER_AXIS, 1])
    occupancy = np.sqrt(_compute_histograms(cells, CELLS_PER_AXIS**3) / DESCRIPTOR_POINT_COUNT)
    return np.concatenate([direction_features.reshape(frame_count, -1), occupancy], axis=1, dtype=np.float32)


@cache
def get_descriptor_permutations() -> Array:
    """Return indices (24, `DESCRIPTOR_SIZE`) whose row t permutes a descriptor as octahedral rotation t does."""
    cells = np.indices((CELLS_PER_AXIS,) * 3).reshape(3, -1).T - (CELLS_PER_AXIS - 1) / 2
    rows = []
    for rotation in OCTAHEDRAL_ROTATIONS:
        blocks = (SIGNED_AXES @ rotation @ SIGNED_AXES.T).argmax(1)[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)
        grid = (cells @ rotation + (CELLS_PER_AXIS - 1) / 2) @ [CELLS_PER_AXIS**2, CELLS_PER_AXIS, 1]
        rows.append(np.concatenate([blocks.ravel(), 6 * BLOCK_SIZE + grid.round().astype(int)]))
    return np.array(rows)


def compute_descriptor_similarity(descriptor: Array, other: Array) -> Array:
    """Return the cosine (24, 4) between each rotated `descriptor` and `other`, within each of `FEATURE_GROUPS`."""
    source, target = (
        features[get_descriptor_permutations()] - features[get_descriptor_permutations()].mean(0)
        for features in (descriptor, other)
    )
    return np.stack(
        [
            normalize_vectors(source[:, group == FEATURE_GROUPS])
            @ normalize_vectors(target[0, group == FEATURE_GROUPS])
            for group in range(4)
        ],
        axis=1,
    )


def _compute_axis_features(
    mesh: TriangleMesh, axes: Array, coordinates: Array, extent: Array, normal_cosines: Array
) -> Array:
    """Return the features (F, 3, 13) that do not depend on the sign of an axis."""
    unique_indices, inverse = np.unique((np.abs(axes @ axes.T) > 1 - 1e-6).argmax(1), return_inverse=True)
    mirror_scores = score_mirror_planes(mesh, axes[unique_indices])[inverse].reshape(-1, 3, 2)
    second_moments = coordinates @ coordinates.swapaxes(1, 2) / DESCRIPTOR_POINT_COUNT + 1e-6 * np.eye(3)
    deviation = np.sqrt(np.einsum("fkk->fk", second_moments))
    correlation = np.abs(second_moments / deviation[..., None] / deviation[:, None]).sum(2) - 1
    columns = [
        extent,
        np.log(extent),
        deviation,
        np.sqrt(np.abs(correlation)),
        *(np.sqrt(np.mean(normal_cosines > np.cos(np.radians(degrees)), axis=2)) for degrees in (0.7, 3, 12)),
        *(np.sqrt(np.mean(normal_cosines < np.sin(np.radians(degrees)), axis=2)) for degrees in (0.7, 3, 12)),
        normal_cosines.mean(2),
    ]
    return np.concatenate([np.stack(columns, axis=2), mirror_scores], axis=2)


def _compute_profiles(positions: Array, normal_cosines: Array) -> Array:
    """Return the area, horizontal area and width of the slices along each axis, as (F, 3, 3, `PROFILE_BIN_COUNT`)."""
    slices = (positions * PROFILE_BIN_COUNT).astype(int)
    squares = (positions - 0.5) ** 2
    area = _compute_histograms(slices, PROFILE_BIN_COUNT)
    horizontal_area = _compute_histograms(slices, PROFILE_BIN_COUNT, normal_cosines > 0.95)
    width = _compute_histograms(slices, PROFILE_BIN_COUNT, squares.sum(1, keepdims=True) - squares) / (area + 1)
    return np.sqrt(
        np.stack([area / DESCRIPTOR_POINT_COUNT, horizontal_area / DESCRIPTOR_POINT_COUNT, np.abs(width)], axis=2)
    )


def _compute_contact_features(positions: Array, hull_positions: Array, normal_cosines: Array) -> Array:
    """Return the centroid height, the horizontal area at the bottom and two sizes of the contact region (F, 3, 4)."""
    spans = []
    for tolerance in (0.01, 0.06):
        is_in_contact = (hull_positions < hull_positions.min(2, keepdims=True) + tolerance)[:, :, None]
        lateral_positions = np.stack([np.roll(hull_positions, 1, axis=1), np.roll(hull_positions, 2, axis=1)], axis=2)
        spans.append(
            np.sqrt(
                (
                    np.where(is_in_contact, lateral_positions, 0).max(3)
                    - np.where(is_in_contact, lateral_positions, 1).min(3)
                ).prod(2)
            )
        )
    return np.stack(
        [positions.mean(2), np.sqrt(np.mean((positions < 0.03) & (normal_cosines > 0.95), axis=2)), *spans], axis=2
    )


def _compute_support_features(planes: list[SupportPlane], down_directions: Array, extent: Array) -> Array:
    """Return the area of the support plane below each direction, that of nearby ones, and its margin (F, 3, 3)."""
    if not planes:
        return np.zeros((len(extent), 3, 3))
    normals, areas, margins = (
        np.array(column) for column in zip(*((plane.normal, plane.area, plane.margin) for plane in planes), strict=True)
    )
    cosines = down_directions @ normals.T
    is_aligned, is_near = cosines > np.cos(np.radians(1.2)), cosines > np.cos(np.radians(7))
    cross_section = (extent.prod(1, keepdims=True) / extent).ravel()
    columns = [is_aligned @ areas / cross_section, is_near @ areas / cross_section, (is_aligned * margins).max(1)]
    return np.sqrt(np.stack(columns, axis=1)).reshape(-1, 3, 3)


def _compute_histograms(bins: Array, bin_count: int, weights: Array | None = None) -> Array:
    """Return one histogram for each row of `bins` (..., N)."""
    row_count = bins.size // bins.shape[-1]
    flat_bins = (bins.reshape(row_count, -1) + bin_count * np.arange(row_count)[:, None]).ravel()
    return np.bincount(flat_bins, None if weights is None else weights.ravel(), row_count * bin_count).reshape(
        *bins.shape[:-1], bin_count
    )
