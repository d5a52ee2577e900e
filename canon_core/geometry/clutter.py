"""Detect geometry that is irrelevant to an asset's pose: ground, backdrops, enclosing boxes and fragments."""

import numpy as np
from scipy import ndimage, sparse

from canon_core.common.types import Array
from canon_core.geometry.directions import find_normal_modes
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import normalize_vectors

GRID_RESOLUTION = 20  # cells along the longest side: a gap of two cells separates components
OUTLIER_AREA_FRACTION = 0.02  # of the area
GROUND_ROUGHNESS_FRACTION = 0.07  # of the ground's radius
# Minimum width of the ground, relative to the object on it. A table top is a closed slab, and is rarely three times as
# wide as its base; an open sheet under an object is rarely part of that object.
SHEET_OVERHANG_RATIO, SLAB_OVERHANG_RATIO = 1.15, 3.0
BACKDROP_SIZE_RATIO = 2.5  # minimum radius of a backdrop, relative to the remaining geometry


def label_connected_components(mesh: TriangleMesh) -> tuple[Array, Array]:
    """Label faces (F,) by spatial connectivity on a voxel grid. Also return each label's fraction of the area."""
    points = mesh.principal_axes @ np.concatenate([mesh.vertices, mesh.surface_samples.points]).T
    points -= points.min(1, keepdims=True)
    cells = tuple((points * (GRID_RESOLUTION / points.max())).astype(np.intp))
    is_occupied = np.zeros((GRID_RESOLUTION + 1,) * 3, bool)
    is_occupied[cells] = True
    grid, label_count = ndimage.label(is_occupied, np.ones((3, 3, 3)))
    if label_count == 1:
        return np.zeros(len(mesh.faces), int), np.ones(1)
    labels = grid[cells] - 1
    corner_labels = labels[mesh.faces]  # a long, thin face can span empty cells
    sample_labels = np.stack(
        [labels[len(mesh.vertices) :], *corner_labels[mesh.surface_samples.face_indices, :2].T], axis=1
    )
    triples = np.concatenate([corner_labels[np.ptp(corner_labels, axis=1) > 0], sample_labels])
    face_labels = _label_graph_components(triples, label_count)[corner_labels[:, 0]]
    return face_labels, np.bincount(face_labels, mesh.areas) / mesh.areas.sum()


def find_outlier_components(mesh: TriangleMesh) -> Array:
    """Return a mask (F,) of the small components that are disconnected from the main one."""
    labels, area_fractions = label_connected_components(mesh)
    is_small = area_fractions < OUTLIER_AREA_FRACTION
    return is_small[labels] & (area_fractions[is_small].sum() < 0.2)


def has_multiple_objects(mesh: TriangleMesh) -> bool:
    """Return whether `mesh` has at least three components, each with less than half of the area."""
    area_fractions = label_connected_components(mesh)[1]
    return bool(np.count_nonzero(area_fractions) >= 3 and area_fractions.max() < 0.5)


def find_ground_faces(mesh: TriangleMesh, has_oriented_normals: bool = True) -> Array:
    """Return a mask (F,) of a floor or terrain patch that supports the rest of `mesh`.

    Pass `has_oriented_normals=False` for a surfel mesh, whose face winding is arbitrary.
    """
    empty_mask = np.zeros(len(mesh.faces), bool)
    points = mesh.surface_samples.points[:1024] - mesh.centroid
    radius = np.linalg.norm(points, axis=1).max()
    normal = find_normal_modes(mesh.surface_samples, bandwidth_radians=np.radians(30), max_count=1)[0]
    heights = points @ normal
    sorted_heights = np.sort(heights)
    band_ends = np.searchsorted(sorted_heights, sorted_heights + 2 * GROUND_ROUGHNESS_FRACTION * radius)
    band_start = sorted_heights[(band_ends - np.arange(1024)).argmax()]
    roughness = GROUND_ROUGHNESS_FRACTION * radius
    is_in_band = np.abs(heights - band_start - roughness) <= 1.001 * roughness
    side_counts = np.sum(~is_in_band & (heights < band_start)), np.sum(~is_in_band & (heights > band_start))
    if is_in_band.mean() < 0.2 or min(side_counts) > 0.1 * sum(side_counts) + 20:
        return empty_mask
    welded_faces = np.unique(mesh.vertices.astype(np.float32).view("V12").ravel(), return_inverse=True)[1][mesh.faces]
    face_labels = _label_graph_components(welded_faces, welded_faces.max() + 1)[welded_faces[:, 0]]
    component_mask = (
        face_labels == np.bincount(face_labels[mesh.surface_samples.face_indices[:1024][is_in_band]]).argmax()
    )
    if _is_ground_surface(mesh, component_mask, has_oriented_normals):
        return component_mask
    if len(mesh.faces) < 10_000:  # only scans join the ground and the object in one surface
        return empty_mask
    band_center, normal = points[is_in_band].mean(0), np.linalg.eigh(np.cov(points[is_in_band].T))[1][:, 0]
    tolerance = max(4 * np.median(np.abs((points[is_in_band] - band_center) @ normal)), 0.004 * radius)
    ground_mask = (np.abs((mesh.vertices - mesh.centroid - band_center) @ normal) < tolerance)[mesh.faces].any(1)
    if ground_mask.all() or tolerance > 2 * GROUND_ROUGHNESS_FRACTION * radius:
        return empty_mask
    labels, area_fractions = label_connected_components(mesh.select_faces(~ground_mask))
    ground_mask[~ground_mask] = area_fractions[labels] < OUTLIER_AREA_FRACTION  # peaks of the terrain
    return (
        ground_mask
        if _is_ground_surface(mesh, ground_mask, has_oriented_normals, SLAB_OVERHANG_RATIO / 2)
        else empty_mask
    )


def is_enclosure(mesh: TriangleMesh, other_points: Array) -> bool:
    """Return whether `mesh` is a backdrop behind, or a plain box around, `other_points` (N, 3)."""
    if is_open_sheet(mesh) and _compute_radius(mesh.vertices) > BACKDROP_SIZE_RATIO * _compute_radius(other_points):
        return True
    if len(mesh.faces) != 12:
        return False
    normals = normalize_vectors(mesh.area_vectors)
    cosines = np.abs(normals @ normals.T)
    if np.minimum(cosines, 1 - cosines).max() > 1e-3:
        return False
    box_coordinates, inner_coordinates = mesh.vertices @ normals.T, other_points @ normals.T
    tolerance = 1e-3 * np.ptp(box_coordinates, axis=0).max()
    is_inside = (inner_coordinates.min(0) > box_coordinates.min(0) - tolerance).all() and (
        inner_coordinates.max(0) < box_coordinates.max(0) + tolerance
    ).all()
    # Panels and decals that are coplanar with the sides do not count as contents.
    depths = np.minimum(inner_coordinates - box_coordinates.min(0), box_coordinates.max(0) - inner_coordinates).min(1)
    return bool(is_inside and np.mean(depths > 10 * tolerance) > 0.2)


def _is_ground_surface(
    mesh: TriangleMesh, face_mask: Array, has_oriented_normals: bool, min_sheet_overhang: float = SHEET_OVERHANG_RATIO
) -> bool:
    if face_mask.all() or not mesh.areas[~face_mask].any():
        return False
    ground, remainder = mesh.select_faces(face_mask), mesh.select_faces(~face_mask)
    ground_points, object_points = (
        (part.vertices - ground.centroid) @ ground.principal_axes.T for part in (ground, remainder)
    )
    if np.ptp(ground_points[:, 2]) > 4 * GROUND_ROUGHNESS_FRACTION * _compute_radius(ground_points):
        return False
    penetration_depth = min(object_points[:, 2].max(), -object_points[:, 2].min())
    if penetration_depth > np.ptp(ground_points[:, 2]) + 0.05 * np.ptp(object_points[:, 2]):
        return False
    is_open = has_oriented_normals and is_open_sheet(ground)
    if not is_open and np.ptp(object_points[:, 2]) < np.ptp(ground_points[:, 2]):  # lettering on a flat object
        return False
    overhang = (
        min_sheet_overhang if is_open else SLAB_OVERHANG_RATIO if has_oriented_normals else SLAB_OVERHANG_RATIO / 2
    )
    angles = np.linspace(0, np.pi, 12, endpoint=False)
    ground_widths, object_widths = (
        np.ptp(points[:, :2] @ [np.cos(angles), np.sin(angles)], axis=0) for points in (ground_points, object_points)
    )
    # A wing or a screen is also much wider than its attachments, but those barely protrude from it.
    is_protruding = (
        np.ptp(object_points[:, 2]) > max(2 * np.ptp(ground_points[:, 2]), 0.03 * object_widths.max())
        or (ground_widths > 1.4 * object_widths).all()
    )
    return bool(
        (ground_widths > overhang * object_widths).all() and is_protruding and not has_multiple_objects(remainder)
    )


def is_open_sheet(mesh: TriangleMesh) -> bool:
    """Return whether the mean normal is long: 0 for a closed surface, 0.5 for a dome, 0.7 for a floor with a wall."""
    return bool(np.linalg.norm(mesh.area_vectors.sum(0)) > 0.62 * mesh.areas.sum())


def _compute_radius(points: Array) -> float:
    return float(np.linalg.norm(points - points.mean(0), axis=1).max())


def _label_graph_components(triples: Array, node_count: int) -> Array:
    """Label the connected components of a graph in which each row of `triples` (N, 3) connects three nodes."""
    edges = (triples[:, :2].ravel(), triples[:, 1:].ravel())
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), shape=(node_count, node_count))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
