"""Partition an object hierarchy into props. An Empty can be either the root of one prop or a container of several.

Objects under an Empty belong to one prop unless a clear gap separates them, so an ambiguous group is never split.
Import this module lazily: numpy takes longer to load than the rest of the add-on.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from bpy.types import Object
from numpy.typing import NDArray

from . import evaluated_geometry, object_state
from .asset_roots import iterate_ancestors

CONTACT_MARGIN = 0.1  # the largest gap within a prop, as a fraction of the diameter of the larger neighbor
FRAGMENT_RATIO = 1 / 3  # a component below this fraction of a neighbor's diameter may be a detached part of it
FRAGMENT_MARGIN = 0.25  # replaces `CONTACT_MARGIN` for such a component
PROJECTION_CHUNK_SIZE = 65_536  # vertices

_LATTICE = [axis for axis in itertools.product(range(-2, 3), repeat=3) if axis > (0, 0, 0) and math.gcd(*axis) == 1]
AXES = np.array(_LATTICE) / np.linalg.norm(_LATTICE, axis=1, keepdims=True)
"""(49, 3) separating axes. Bounds along them fit a rotated object much more tightly than its bounding box."""

Children = Mapping[Object, list[Object]]
Prop = tuple[Object, ...]
"""The roots of one prop."""


def expand_selection(selected: Sequence[Object], children: Children) -> list[Prop]:
    """Return the props that `selected` refers to. `children` has a list for every object in the scene."""
    ancestors = {ancestor for member in selected for ancestor in iterate_ancestors(member.parent)}
    prop_by_root = _find_props([member for member in ancestors if member.parent is None], children)
    props: list[Prop] = []
    for member in selected:
        lineage = list(iterate_ancestors(member))
        if any(ancestor in prop_by_root for ancestor in lineage):
            root = next(ancestor for ancestor in lineage if ancestor in prop_by_root or ancestor.canon_record)
            props.append(prop_by_root.get(root, (root,)))
            continue
        contained = {prop_by_root[node] for node in _iterate_subtree(member, children) if node in prop_by_root}
        is_container = len(contained) > 1 and member in ancestors and object_state.read_record(member) is None
        props += contained if is_container else [(member,)]
    return list(dict.fromkeys(props))


def _find_props(hierarchy_roots: list[Object], children: Children) -> dict[Object, Prop]:
    """Map each root of each prop below `hierarchy_roots` to its prop."""
    prop_by_root: dict[Object, Prop] = {root: (root,) for root in hierarchy_roots if not _is_grouping_node(root)}
    grouping_roots = [root for root in hierarchy_roots if root not in prop_by_root]
    members = [member for root in grouping_roots for member in _iterate_subtree(root, children)]
    instances_by_object = evaluated_geometry.collect_instances(members) if members else {}
    for hierarchy_root in grouping_roots:
        bounds = {}
        for unit in _iterate_units(hierarchy_root, children):
            if arrays := [
                array
                for node in _iterate_subtree(unit, children)
                for array in _project_bounds(node, instances_by_object)
            ]:
                bounds[unit] = np.max(arrays, axis=0)
        for roots in _find_component_roots(_label_components(bounds)):
            prop = roots if len(roots) > 1 else (_skip_wrappers(roots[0], children, bounds),)
            prop_by_root |= dict.fromkeys(prop, prop)
    return prop_by_root


def _is_grouping_node(member: Any) -> bool:
    """Whether `member` has no surface and deforms nothing: an Empty, a light, a camera or a motion path."""
    if member.type == "CURVE":
        return not (member.data.bevel_depth or member.data.bevel_object or member.data.extrude or member.modifiers)
    return member.type in ("EMPTY", "LIGHT", "CAMERA") and member.instance_type == "NONE"


def _iterate_subtree(root: Object, children: Children) -> Iterator[Object]:
    stack = [root]
    while stack:
        yield (member := stack.pop())
        stack += children[member]


def _iterate_units(root: Object, children: Children) -> Iterator[Object]:
    """Yield the roots of the subtrees that are never split: the leaves, and the topmost objects with geometry."""
    stack = [root]
    while stack:
        member = stack.pop()
        if children[member] and _is_grouping_node(member):
            stack += children[member]
        else:
            yield member


def _project_bounds(
    member: Any, instances_by_object: Mapping[Object, list[evaluated_geometry.MeshInstances]]
) -> Iterator[NDArray[Any]]:
    """Yield bounds (2, 49) of pieces of `member`: the maximum along each of `AXES`, and along its opposite."""
    instances = instances_by_object.get(member, [])
    if not instances and member.type == "MESH" and member.data.vertices:  # hidden, so not evaluated
        instances = [evaluated_geometry.MeshInstances(np.array(member.bound_box).T, np.array([member.matrix_world]))]
    for mesh in instances:
        for matrix in mesh.matrices:
            axes, offsets = (AXES @ matrix[:3, :3]).astype(np.float32), AXES @ matrix[:3, 3]
            for start in range(0, mesh.vertices.shape[1], PROJECTION_CHUNK_SIZE):
                distances = axes @ mesh.vertices[:, start : start + PROJECTION_CHUNK_SIZE]
                yield np.array([distances.max(axis=1) + offsets, -distances.min(axis=1) - offsets])


def _are_in_contact(bounds: NDArray[Any], other_bounds: NDArray[Any]) -> NDArray[Any]:
    """Compare `bounds` (2, 49) with each of `other_bounds` (N, 2, 49)."""
    gaps = -(bounds[::-1] + other_bounds).min(axis=(1, 2))
    diameter, other_diameters = bounds.sum(axis=0).max(), other_bounds.sum(axis=1).max(axis=1)
    smaller, larger = np.minimum(diameter, other_diameters), np.maximum(diameter, other_diameters)
    return gaps <= np.where(smaller < FRAGMENT_RATIO * larger, FRAGMENT_MARGIN, CONTACT_MARGIN) * larger


def _connect_bounds(bounds: NDArray[Any]) -> NDArray[Any]:
    """Return, for each of `bounds` (N, 2, 49), the first index in its connected component under contact."""
    labels, unvisited = np.empty(len(bounds), int), np.arange(len(bounds))
    while len(unvisited):
        label, stack, unvisited = unvisited[0], [unvisited[0]], unvisited[1:]
        while stack:
            index = stack.pop()
            labels[index] = label
            is_neighbor = _are_in_contact(bounds[index], bounds[unvisited])
            stack += list(unvisited[is_neighbor])
            unvisited = unvisited[~is_neighbor]
    return labels


def _cluster_bounds(bounds: NDArray[Any]) -> NDArray[Any]:
    """Connect `bounds` (N, 2, 49), and then the components as wholes, which have larger margins than their pieces."""
    first_indices, labels = np.unique(_connect_bounds(bounds), return_inverse=True)
    component_bounds = bounds[first_indices]
    np.maximum.at(component_bounds, labels, bounds)
    return first_indices[_connect_bounds(component_bounds)][labels]


def _label_components(bounds: Mapping[Object, NDArray[Any]]) -> dict[Object, Object]:
    """Label each unit with one unit of its connected component under contact.

    Assets that Canon transformed separately stay separate, even where that left them in contact.
    """
    units_by_asset = defaultdict(list)
    for unit in bounds:
        units_by_asset[_get_recorded_asset(unit)].append(unit)
    labels: dict[Object, Object] = {}
    for units in units_by_asset.values():
        indices = _cluster_bounds(np.array([bounds[unit] for unit in units]))
        labels |= {unit: units[index] for unit, index in zip(units, indices, strict=True)}
    return labels


def _get_recorded_asset(member: Object) -> Object | str | None:
    """Return the root, or the group id, of the asset as part of which Canon last transformed `member`."""
    for ancestor in iterate_ancestors(member):
        if record := object_state.read_record(ancestor):
            return record.group or ancestor
    return None


def _find_component_roots(labels: Mapping[Object, Object]) -> Iterable[Prop]:
    """Return, for each component, the roots of the largest subtrees that contain no other component."""
    subtree_labels = defaultdict(set)
    for unit, label in labels.items():
        for ancestor in iterate_ancestors(unit):
            subtree_labels[ancestor].add(label)
    roots = defaultdict(list)
    for member, member_labels in subtree_labels.items():
        if len(member_labels) == 1 and (member.parent is None or len(subtree_labels[member.parent]) > 1):
            roots[next(iter(member_labels))].append(member)
    return map(tuple, roots.values())


def _skip_wrappers(root: Object, children: Children, bounds: Mapping[Object, NDArray[Any]]) -> Object:
    """Descend from `root` past the Empties that hold one branch with geometry, and no light or socket near it."""
    while root not in bounds and object_state.read_record(root) is None:
        units = {
            child: [unit for unit in _iterate_units(child, children) if unit in bounds] for child in children[root]
        }
        branches = [child for child in units if units[child]]
        if len(branches) > 1:
            break
        branch_bounds = np.array([bounds[unit] for unit in units[branches[0]]])
        origins = (AXES @ np.array(child.matrix_world.translation) for child in units if not units[child])
        if any(_are_in_contact(np.array([origin, -origin]), branch_bounds).any() for origin in origins):
            break
        root = branches[0]
    return root
