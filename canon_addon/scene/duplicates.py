"""Find the assets that are duplicates of each other, placed with different headings."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from .assets import SceneAsset, has_geometry
from .rotations import compute_inverse_heading, extract_orientation, is_same_pose, matrix_to_rows

KEY_DECIMALS = 3  # coarser than the rounding errors of a duplicated transform


def find_placed_duplicates(assets: Iterable[SceneAsset]) -> set[SceneAsset]:
    """Return the assets whose heading is deliberate, because it differs from that of a duplicate among `assets`.

    Duplicates share their data, or have the same local bounds and differ only by a rotation about the vertical axis.
    """
    groups: dict[Hashable, list[SceneAsset]] = defaultdict(list)
    for asset in assets:
        members: list[Any] = [member for member in asset.members if has_geometry(member)]
        local_up = extract_orientation(asset.roots[0].matrix_world).row[2]
        bounds = frozenset(_round_values([*member.bound_box[0], *member.bound_box[6]]) for member in members)
        groups[frozenset(member.data or member.instance_collection for member in members)].append(asset)
        if all(member.data for member in members):  # a collection instance has no bounds
            groups[bounds, _round_values(local_up[:])].append(asset)
    return {asset for group in groups.values() if _has_different_headings(group) for asset in group}


def _round_values(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(round(value, KEY_DECIMALS) for value in values)


def _has_different_headings(assets: list[SceneAsset]) -> bool:
    first, *others = (compute_inverse_heading(asset.roots[0].matrix_world) for asset in assets)
    return not all(is_same_pose(matrix_to_rows(first), other) for other in others)
