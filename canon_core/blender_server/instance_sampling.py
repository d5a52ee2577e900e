"""Selects a subset of a scene's instances, so that memory does not grow with the product of instances and faces."""

import numpy as np

from canon_core.common.types import Array

MAX_SAMPLED_ELEMENT_COUNT = 2_500_000  # faces or points of all instances; the size above which a mesh is decimated
MAX_SAMPLED_INSTANCE_COUNT = 20_000  # each costs as much as a few hundred faces
_RANDOM_DIRECTION_COUNT = 128


def select_instances(centers: Array, radii: Array, element_counts: Array) -> Array:
    """Return the sorted indices of the instances to realize: all of them, if they are within the maximums.

    `centers` (N, 3) and `radii` (N,) are their bounding spheres. The outermost instances come first, which preserves
    the bounds of the scene. The others are drawn with a fixed seed and a probability in proportion to their area.
    """
    if len(centers) <= MAX_SAMPLED_INSTANCE_COUNT and element_counts.sum() <= MAX_SAMPLED_ELEMENT_COUNT:
        return np.arange(len(centers))
    rng = np.random.default_rng(0)
    directions = np.vstack([np.eye(3), -np.eye(3), rng.normal(size=(_RANDOM_DIRECTION_COUNT, 3))])
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ranks = rng.exponential(size=len(centers)) / np.maximum(radii, 1e-30) ** 2
    ranks[[int((centers @ direction + radii).argmax()) for direction in directions]] = -1
    order = np.argsort(ranks, kind="stable")[:MAX_SAMPLED_INSTANCE_COUNT]
    count = np.searchsorted(np.cumsum(element_counts[order]), MAX_SAMPLED_ELEMENT_COUNT, side="right")
    return np.sort(order[: max(count, np.count_nonzero(ranks < 0))])
