"""Subdivide large faces, so that vertex colors can vary across them."""

import numpy as np

from canon_core.common.types import Array

TARGET_EDGE_FRACTION = 0.02  # of the diagonal: about the spacing of the surface samples
MAX_FACE_COUNT = 150_000  # subdivision stops here, to keep the viewport responsive


def subdivide_long_edges(vertices: Array, faces: Array, max_edge_length: float) -> tuple[Array, Array]:
    """Bisect the longest edge of each face until none exceeds `max_edge_length`. Return the vertices and faces."""
    while len(faces) < MAX_FACE_COUNT:
        lengths = np.linalg.norm(vertices[faces] - vertices[np.roll(faces, -1, axis=1)], axis=2)
        is_split = lengths.max(1) > max_edge_length
        if not is_split.any():
            break
        order = (lengths[is_split].argmax(1)[:, None] + np.arange(3)) % 3
        start, end, opposite = np.take_along_axis(faces[is_split], order, axis=1).T
        midpoint = len(vertices) + np.arange(len(start))
        vertices = np.concatenate([vertices, (vertices[start] + vertices[end]) / 2])
        halves = np.column_stack([start, midpoint, opposite, midpoint, end, opposite]).reshape(-1, 3)
        faces = np.concatenate([faces[~is_split], halves])
    return vertices, faces
