"""Group objects into assets, and refer to assets across undo steps and deletions."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import bpy
from bpy.types import Object
from mathutils import Matrix

from ..errors import OperationError
from . import object_state
from .asset_roots import find_related_roots, iterate_ancestors
from .rotations import ROUNDING_TOLERANCE, MatrixRows, compute_max_difference, matrix_to_rows

GEOMETRY_TYPES = {"MESH", "CURVE", "SURFACE", "META", "FONT", "CURVES", "POINTCLOUD"}

ObjectAdjacency: TypeAlias = dict[Object, list[Object]]


@dataclass(frozen=True)
class SceneAsset:
    """Objects that move as one. `roots` are those whose parent is not among the `members`."""

    roots: tuple[Object, ...]
    members: tuple[Object, ...]

    @property
    def name(self) -> str:
        return self.roots[0].name

    def create_handle(self) -> "AssetHandle":
        """Return a handle that stays valid while Blender processes events."""
        members = frozenset(member.session_uid for member in self.members)
        roots = tuple(root.session_uid for root in self.roots)
        return AssetHandle(self.name, roots, members, matrix_to_rows(self.roots[0].matrix_world.to_3x3()))


@dataclass(frozen=True)
class AssetHandle:
    """An asset as plain values. A reference to an object would dangle after an undo or a deletion."""

    name: str
    root_uids: tuple[int, ...]
    member_uids: frozenset[int]
    axes: MatrixRows

    def resolve_members(self, objects: dict[int, Object]) -> SceneAsset:
        """Look the asset up in `index_objects_by_uid()`. Raise if one of its objects was deleted."""
        if not self.member_uids <= objects.keys():
            deleted = "the asset" if self.root_uids[0] not in objects else "a part of the asset"
            raise OperationError(f"{deleted} was deleted during the operation")
        return SceneAsset(
            tuple(objects[uid] for uid in self.root_uids), tuple(objects[uid] for uid in sorted(self.member_uids))
        )

    def resolve_asset(self, objects: dict[int, Object]) -> SceneAsset:
        """Like `resolve_members`, but also raise if the asset was rotated. Translation is allowed."""
        asset, axes = self.resolve_members(objects), Matrix(self.axes)
        if compute_max_difference(asset.roots[0].matrix_world.to_3x3(), axes) > ROUNDING_TOLERANCE * axes.median_scale:
            raise OperationError("the asset was rotated during the operation")
        return asset


def index_objects_by_uid() -> dict[int, Object]:
    """Map `session_uid` to object for the current scene."""
    return {member.session_uid: member for member in bpy.context.scene.objects}


def collect_assets(selected: Iterable[Object], as_one: bool = False) -> list[SceneAsset]:
    """Return the assets that `selected` refers to: a part stands for its prop, and a rig includes what it deforms.

    With `as_one`, the single asset is exactly `selected` and its descendants. Assets without geometry are omitted.
    """
    from .props import expand_selection

    bpy.context.view_layer.update()  # a script may have changed transforms since the last evaluation
    children, skins = _build_adjacency()
    selected = [
        root for member in selected for root in (children[member] if object_state.is_parent_empty(member) else [member])
    ]
    props = [tuple(selected)] if as_one else expand_selection(selected, children)
    prop_links: ObjectAdjacency = defaultdict(list)
    for prop in props:
        for root, next_root in pairwise(prop):
            prop_links[root].append(next_root)
            prop_links[next_root].append(root)
    members = _find_reachable(
        [root for prop in props for root in prop], lambda member: [*children[member], *skins[member]]
    )
    member_set = set(members)

    def get_neighbors(member: Object) -> list[Object]:
        return [
            *children[member],
            *skins[member],
            *prop_links[member],
            *([member.parent] if member.parent in member_set else []),
        ]

    groups, visited = [], set()
    for start in members:
        if start not in visited:
            groups.append(_find_reachable([start], get_neighbors))
            visited.update(groups[-1])
    assets = [_build_asset(group) for group in groups if any(map(has_geometry, group))]
    return sorted(assets, key=lambda asset: asset.name)


def collect_recorded_assets(selected: Iterable[Object]) -> list[SceneAsset]:
    """Return the assets like `collect_assets`, but keep together the objects that were recorded as one asset."""
    groups: dict[str, list[Object]] = {}
    ungrouped: list[Object] = []
    for member in selected:
        owner = next((ancestor for ancestor in iterate_ancestors(member) if ancestor.canon_record), member)
        record = object_state.read_record(owner)
        if record and record.group:
            if record.group not in groups:
                groups[record.group] = find_related_roots(owner)
            groups[record.group].append(owner)
        else:
            ungrouped.append(owner)
    grouped = [asset for group in groups.values() for asset in collect_assets(group, as_one=True)]
    grouped_members = {member for asset in grouped for member in asset.members}
    return grouped + collect_assets(member for member in ungrouped if member not in grouped_members)


def has_geometry(member: Object) -> bool:
    """Return whether `member` has geometry of its own or instances a collection."""
    return member.type in GEOMETRY_TYPES or (
        member.instance_type == "COLLECTION" and member.instance_collection is not None
    )


def _build_asset(members: list[Object]) -> SceneAsset:
    member_set = set(members)
    roots = sorted((member for member in members if member.parent not in member_set), key=lambda member: member.name)
    return SceneAsset(tuple(roots), tuple(sorted(members, key=lambda member: member.session_uid)))


def _build_adjacency() -> tuple[ObjectAdjacency, ObjectAdjacency]:
    """Return the child and the armature links in one pass: `Object.children` searches the whole file on each call."""
    children: ObjectAdjacency = defaultdict(list)
    skins: ObjectAdjacency = defaultdict(list)
    objects = set(bpy.context.scene.objects)
    for member in objects:
        if member.parent is not None:
            children[member.parent].append(member)
        for modifier in member.modifiers:
            if isinstance(modifier, bpy.types.ArmatureModifier) and (rig := modifier.object) and rig in objects:
                skins[member].append(rig)
                skins[rig].append(member)
    return children, skins


def _find_reachable(starts: list[Object], get_neighbors: Callable[[Object], list[Object]]) -> list[Object]:
    visited = dict.fromkeys(starts)
    stack = list(visited)
    while stack:
        unvisited = [member for member in dict.fromkeys(get_neighbors(stack.pop())) if member not in visited]
        visited.update(dict.fromkeys(unvisited))
        stack += unvisited
    return list(visited)
