"""Select the geometry that is evidence of an asset's pose. Excluded geometry is still transformed with the asset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from canon_core.common.name_rules import find_lod_level, is_collider_name
from canon_core.common.types import Array
from canon_core.geometry import clutter
from canon_core.geometry.layout.estimation import Layout, estimate_cloud_layout, estimate_mesh_layout
from canon_core.geometry.layout.ground import find_faces_off_object
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.point_cloud import build_surfel_mesh

MAX_ENCLOSURE_COUNT = 4  # only the largest objects are tested as backdrops or enclosing boxes
GROUND_NOTE = "the ground under the asset was not used as evidence for its front"


@dataclass(frozen=True, eq=False)
class FilteredGeometry:
    """The selected geometry, and the origin of each of its F faces in the imported data.

    `source_indices` (F,) index the imported elements: the faces of each object, or its points if it has no faces.
    `source_corners` index the imported vertices. Their shape is (F, 3), or (F, 1) for a point cloud.
    `clutter_corners` are the corners of the ground and floaters that were removed.
    """

    mesh: TriangleMesh
    source_indices: Array
    source_corners: Array
    is_point_cloud: bool
    is_rigged: bool
    notes: tuple[str, ...]
    layout: Layout | None
    clutter_corners: Array


def filter_geometry(vertices: Array, faces: Array, objects: list[dict[str, Any]]) -> FilteredGeometry:
    """Remove hidden objects, colliders, LODs, enclosures, outliers and the ground, and estimate the layout.

    `objects` is the Blender server's table of the objects that `vertices` (V, 3) and `faces` (F, 3) concatenate.
    """
    face_counts, vertex_counts = (np.array([row[key] for row in objects]) for key in ("face_count", "vertex_count"))
    is_visible, notes = _select_visible_objects(objects), []
    if not is_visible.all():
        notes.append("colliders, lower levels of detail and hidden objects were not used as evidence")
    mesh, object_indices = TriangleMesh(vertices, faces), np.repeat(np.arange(len(objects)), face_counts)
    point_mask = np.repeat(is_visible & (face_counts == 0), vertex_counts)
    face_mask = is_visible[object_indices] & (mesh.areas > 0)
    # A scan is a point cloud even if it contains a marker or a scale bar with a few faces.
    is_point_cloud = bool(not face_mask.any() or point_mask.sum() > max(1000, 10 * face_mask.sum()))
    element_is_face = np.repeat(face_counts > 0, np.where(face_counts > 0, face_counts, vertex_counts))
    clutter_corners, layout = [], None
    if is_point_cloud:
        layout = estimate_cloud_layout(vertices[point_mask])
        mesh, point_indices = build_surfel_mesh(vertices[point_mask])
        element_mask = point_mask[np.repeat(face_counts == 0, vertex_counts)]
        source_indices = np.flatnonzero(~element_is_face)[element_mask][point_indices]
        corners = np.flatnonzero(point_mask)[point_indices, None]
    else:
        enclosure_mask = _find_enclosure_faces(mesh, object_indices, face_mask)
        if enclosure_mask.any():  # it may be the ground, or the shell of a room
            layout = estimate_mesh_layout(mesh.select_faces(face_mask))
            if layout is None or layout.class_name == "object":
                layout = None
                notes.append("a backdrop or an enclosing box was not used as evidence")
            else:
                enclosure_mask[:] = False
        face_mask &= ~enclosure_mask
        mesh, corners = mesh.select_faces(face_mask), faces[face_mask]
        source_indices = np.flatnonzero(element_is_face)[face_mask]

    def remove_faces(excluded: Array, note: str) -> None:
        nonlocal mesh, source_indices, corners
        if excluded.any():
            clutter_corners.append(corners[excluded])
            mesh, source_indices, corners = mesh.select_faces(~excluded), source_indices[~excluded], corners[~excluded]
            notes.append(note)

    # Later stages use the normalized mesh too, so they reuse its cached samples.
    remove_faces(clutter.find_outlier_components(mesh.normalized), "stray fragments were not used as evidence")
    if layout is None and not is_point_cloud:
        layout = estimate_mesh_layout(mesh)
    remove_faces(_find_ground_faces(mesh, layout, is_point_cloud), GROUND_NOTE)
    is_rigged = any(objects[index]["is_rigged"] for index in np.flatnonzero(is_visible))
    removed = np.concatenate([corners[:0], *clutter_corners])
    return FilteredGeometry(mesh, source_indices, corners, is_point_cloud, is_rigged, tuple(notes), layout, removed)


def find_object_vertices(vertices: Array, geometry: FilteredGeometry) -> Array:
    """Return a mask (V,) of the imported `vertices` that are neither ground nor floaters. A scene keeps them all."""
    mask = np.ones(len(vertices), bool)
    if geometry.layout and geometry.layout.class_name == "scene":
        return mask
    mask[geometry.clutter_corners] = False
    mask[geometry.source_corners] = True
    if not geometry.is_point_cloud:
        return mask
    # Only a subsample of a cloud has surfels. Each other point follows the nearest one, unless that is too far.
    indices = np.concatenate([geometry.source_corners, geometry.clutter_corners])[:, 0]
    max_distance = 2 * np.sqrt(geometry.mesh.areas.max())
    nearest = KDTree(vertices[indices]).query(vertices, distance_upper_bound=max_distance)[1]
    return nearest < len(geometry.source_corners)


def _find_ground_faces(mesh: TriangleMesh, layout: Layout | None, is_point_cloud: bool) -> Array:
    """Return a mask (F,) of the ground under a single object. The ground of a scene is part of the scene."""
    class_name = layout.class_name if layout else "object"
    if class_name in ("scene", "facade"):
        return np.zeros(len(mesh.faces), bool)
    mask = clutter.find_ground_faces(mesh.normalized, has_oriented_normals=not is_point_cloud)
    ground = layout.fit_ground(layout.best_index) if layout and class_name == "object_on_ground" else None
    if ground is None or (mask.any() and not is_point_cloud):  # a separate component needs no cut
        return mask
    return find_faces_off_object(mesh, ground)


def _select_visible_objects(objects: list[dict[str, Any]]) -> Array:
    """Return a mask of the objects that a viewer would show. A rule that would exclude all of them is skipped."""
    levels_by_object = (map(find_lod_level, row["names"]) for row in objects)
    lod_levels = np.array([next((level for level in levels if level is not None), -1) for levels in levels_by_object])
    is_visible = np.ones(len(objects), bool)
    for excluded in (
        np.array([row["is_hidden"] for row in objects]),
        np.array([any(map(is_collider_name, row["names"])) for row in objects]),
        lod_levels > 0,
        lod_levels > lod_levels.min(initial=lod_levels.max(), where=lod_levels >= 0),
    ):
        if (is_visible & ~excluded).any():
            is_visible &= ~excluded
    return is_visible


def _find_enclosure_faces(mesh: TriangleMesh, object_indices: Array, face_mask: Array) -> Array:
    """Return a mask (F,) of the faces of objects that are backdrops or boxes around all other objects."""
    object_areas = np.bincount(object_indices[face_mask], mesh.areas[face_mask])
    enclosure_mask = np.zeros(len(face_mask), bool)
    for object_index in np.argsort(-object_areas)[:MAX_ENCLOSURE_COUNT]:
        object_mask = face_mask & (object_indices == object_index)
        other_mask = face_mask & ~object_mask & ~enclosure_mask
        if not (object_mask.any() and other_mask.any()):
            continue
        if clutter.is_enclosure(mesh.select_faces(object_mask), mesh.select_faces(other_mask).vertices):
            enclosure_mask |= object_mask
    return enclosure_mask
