"""Computes the polygons of a convex hull with bmesh."""

import math

import bmesh
import numpy as np

from canon_core.common.types import Array

MAX_COPLANAR_RADIANS = math.radians(0.5)  # above the rounding error of a flat face, below the angles of a curved one


def compute_hull_polygons(points: Array) -> dict[str, Array]:
    """Return the convex hull of `points` (N, 3), with coplanar triangles merged.

    `corners` (C, 3) lists the corners of each polygon in order, and `corner_counts` (P,) their number per polygon.
    """
    mesh = bmesh.new()
    try:
        for point in points.tolist():
            mesh.verts.new(point)
        bmesh.ops.convex_hull(mesh, input=mesh.verts[:])
        mesh.normal_update()
        coplanar_edges = [edge for edge in mesh.edges if edge.calc_face_angle(math.pi) < MAX_COPLANAR_RADIANS]
        bmesh.ops.dissolve_edges(mesh, edges=coplanar_edges)
        mesh.verts.index_update()
        vertices = np.array([vertex.co[:] for vertex in mesh.verts]).reshape(-1, 3)
        polygons = [[vertex.index for vertex in face.verts] for face in mesh.faces]
    finally:
        mesh.free()
    corners = vertices[[index for polygon in polygons for index in polygon]]
    return {"corners": corners, "corner_counts": np.array(list(map(len, polygons)), int)}
