"""Approximate geodesic distances by shortest paths in a nearest-neighbor graph of surface samples."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from scipy.spatial import KDTree

from canon_core.common.types import Array

GRAPH_POINT_COUNT, NEIGHBOR_COUNT = 2048, 20  # as in the paper's mean geodesic error


def compute_geodesic_distances(points: Array, source_indices: Array, neighbor_count: int = NEIGHBOR_COUNT) -> Array:
    """Return the distances (S, N) from `points[source_indices]` to all `points` (N, 3).

    Disconnected components are joined at their closest points, so every distance is finite.
    """
    return dijkstra(_build_neighbor_graph(points, neighbor_count), directed=False, indices=source_indices)


def sample_farthest_points(points: Array, max_count: int) -> Array:
    """Return the indices of up to `max_count` distinct `points` (N, 3), by farthest point sampling."""
    coordinates = np.ascontiguousarray(points.T)
    indices, squared_distances = [0], np.full(len(points), np.inf)
    while len(indices) < max_count:
        squared_distances = np.minimum(
            squared_distances, ((coordinates - coordinates[:, indices[-1], None]) ** 2).sum(0)
        )
        if not squared_distances.any():
            break
        indices.append(int(squared_distances.argmax()))
    return np.array(indices)


def _build_neighbor_graph(points: Array, neighbor_count: int) -> sparse.csr_array:
    nearest = KDTree(points).query(points, min(neighbor_count + 1, len(points)))[1].reshape(len(points), -1)
    edges = np.column_stack([np.arange(len(points)).repeat(nearest.shape[1]), nearest.ravel()])
    while True:
        lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1) + 1e-12  # zero would be no edge
        graph = sparse.csr_array((lengths, tuple(edges.T.astype(np.int32))), shape=(len(points),) * 2)
        component_count, labels = connected_components(graph, directed=False)
        if component_count == 1:
            return graph
        bridges = np.sort([_find_connecting_edge(points, labels == label) for label in range(component_count)], axis=1)
        edges = np.concatenate([edges, np.unique(bridges, axis=0)])


def _find_connecting_edge(points: Array, is_inside: Array) -> tuple[int, int]:
    """Return the indices of the closest pair of points with one inside the component and one outside."""
    inside_indices, outside_indices = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
    distances, nearest = KDTree(points[outside_indices]).query(points[inside_indices])
    return inside_indices[distances.argmin()], outside_indices[nearest[distances.argmin()]]
