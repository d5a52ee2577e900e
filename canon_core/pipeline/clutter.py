"""Select the vertices of an output file that `--remove-ground` deletes."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.affine import transform_points

BOX_MARGIN_RATIO = 0.02  # of the longest side; keeps the faint splats just outside an object's visible ones

ClutterSelector = Callable[[Array], Array]
"""Maps points (N, 3) of the transformed asset, in world axes, to a mask (N,) of those to remove."""


def make_clutter_selector(asset: LoadedAsset, transform: Array) -> tuple[ClutterSelector | None, str]:
    """Return a selector for `asset` after `transform` (4, 4), or None if nothing is to be removed, and a report note.

    A file's rows differ from `asset.vertices` in order and number, so each takes the label of the nearest vertex.
    """
    object_mask = asset.object_vertex_mask
    if object_mask.all() and not asset.is_point_cloud:  # a splat file has outliers that were never imported
        return None, "--remove-ground found no ground and no floaters"
    vertices = transform_points(transform, asset.vertices @ asset.source_from_world)

    def select_clutter(points: Array) -> Array:
        low, high = vertices[object_mask].min(axis=0), vertices[object_mask].max(axis=0)
        margin = BOX_MARGIN_RATIO * (high - low).max()
        is_kept = ((low - margin <= points) & (points <= high + margin)).all(axis=1)
        if not object_mask.all():
            is_kept[is_kept] = object_mask[KDTree(vertices, balanced_tree=False).query(points[is_kept])[1]]
        return ~is_kept

    if object_mask.all():
        return select_clutter, "--remove-ground found no ground"
    return select_clutter, f"removed the ground and floaters: {1 - np.mean(object_mask):.0%} of the vertices"
