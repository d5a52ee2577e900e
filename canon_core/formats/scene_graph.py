"""Node trees of glTF, FBX and USD, and the format-independent part of transforming them.

A transform is either composed into the root nodes, or baked: multiplied into the vertices with the node transforms.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from canon_core.common import name_rules
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.protocol import BakeMode, EditRequest, FileTransform
from canon_core.geometry.affine import FLOAT32_TOLERANCE, is_identity, make_affine

Node = TypeVar("Node", bound=Hashable)

WRAPPER_NAME = "Canon"  # the parent node that is added when a root cannot hold the transform exactly


class BakeError(Exception):
    """Baking would change more than the pose. Raised before any modification; the message follows "because"."""


class NodeTree(Generic[Node]):
    """A forest of nodes. `parents` and `root_by_node` list each node after its parent."""

    def __init__(self, parents: Mapping[Node, Node | None]) -> None:
        limits.OBJECT_LIMIT.check_count(len(parents))
        self.children: dict[Node | None, list[Node]] = {node: [] for node in (None, *parents)}
        for node, parent in parents.items():
            self.children[parent].append(node)
        self.roots = self.children[None]
        self.root_by_node = {root: root for root in self.roots}
        level, depth = self.roots, 0
        while level:
            limits.DEPTH_LIMIT.check_count(depth := depth + 1)
            self.root_by_node |= {child: self.root_by_node[node] for node in level for child in self.children[node]}
            level = [child for node in level for child in self.children[node]]
        if len(self.root_by_node) < len(parents):
            raise AssetError("the node hierarchy contains a cycle")
        self.parents = {node: parents[node] for node in self.root_by_node}

    def include_ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        """Return `nodes` and all their ancestors."""
        selected = set(nodes)
        for node, parent in reversed(self.parents.items()):
            if node in selected and parent is not None:
                selected.add(parent)
        return selected

    def group_roots(self, names: Mapping[Node, str], linked_groups: Iterable[Iterable[Node]]) -> dict[str, list[Node]]:
        """Group the roots in `names` into top-level objects. A linked group has nodes, at any depth, of one object."""
        roots = list(names)
        root_indices = {root: index for index, root in enumerate(roots)}
        linked_roots = ([self.root_by_node[node] for node in group] for group in linked_groups)
        linked_indices = [[root_indices[root] for root in group if root in names] for group in linked_roots]
        groups = name_rules.group_objects(list(names.values()), linked_indices)
        return {name: [roots[index] for index in group] for name, group in groups.items()}


def resolve_root_transforms(
    transform: FileTransform, roots: Iterable[Node], get_top_objects: Callable[[], Mapping[str, Sequence[Node]]]
) -> dict[Node, Array]:
    """Return the transform (4, 4) of each root, omitting identities."""
    if isinstance(transform, np.ndarray):
        return {} if is_identity(transform) else dict.fromkeys(roots, transform)
    objects = get_top_objects()
    if unknown_names := transform.keys() - objects.keys():
        raise AssetError(f"the file has no top-level object named {min(unknown_names)!r}")
    return {root: matrix for name, matrix in transform.items() if not is_identity(matrix) for root in objects[name]}


@dataclass(frozen=True, eq=False)
class BakePlan(Generic[Node]):
    """The new parent-relative matrix (4, 4) of each node, and the matrix for the vertices of each mesh node."""

    local_matrices: dict[Node, Array]
    vertex_matrices: dict[Node, Array]


def plan_bake(
    tree: NodeTree[Node],
    local_matrices: Mapping[Node, Array],
    transforms: Mapping[Node, Array],
    mesh_nodes: Collection[Node],
    bake_mode: BakeMode,
) -> BakePlan[Node]:
    """Compute the matrices that clear the rotation and scale of `mesh_nodes` and their ancestors.

    Other nodes, such as cameras, lights and sockets, take the root `transforms` in their local matrices.
    """
    if not all(np.isfinite(matrix).all() for matrix in local_matrices.values()):
        raise AssetError("the transform of a node is NaN or infinite")
    cleared_nodes = tree.include_ancestors(mesh_nodes)
    has_one_root, at_origin = len(cleared_nodes.intersection(tree.roots)) == 1, set[Node]()
    world: dict[Node | None, Array] = {}
    baked_world: dict[Node | None, Array] = {None: np.eye(4)}
    plan: BakePlan[Node] = BakePlan({}, {})
    for node, parent in tree.parents.items():
        world[node] = (transforms.get(node, np.eye(4)) if parent is None else world[parent]) @ local_matrices[node]
        if node in cleared_nodes:
            shares_pivot = (
                has_one_root if parent is None else parent in at_origin and not local_matrices[node][:3, 3].any()
            )
            if bake_mode == "flat" or (bake_mode == "keep-child-pivots" and shares_pivot):
                at_origin.add(node)
            baked_world[node] = make_affine(translation=None if node in at_origin else world[node][:3, 3])
        if node in mesh_nodes:
            plan.vertex_matrices[node] = np.linalg.inv(baked_world[node]) @ world[node]
        if parent in baked_world:
            plan.local_matrices[node] = np.linalg.inv(baked_world[parent]) @ baked_world.get(node, world[node])
    if any(map(_is_singular, (*plan.local_matrices.values(), *plan.vertex_matrices.values()))):
        raise BakeError("the transform of a node is singular")
    if any(map(_is_sheared, plan.local_matrices.values())):
        raise BakeError("a node without a mesh would be sheared")
    return plan


def bake_or_compose(edit: EditRequest, bake: Callable[[], None], compose: Callable[[], list[str]]) -> list[str]:
    """Call `bake` if `edit` requests it and it is possible, and otherwise `compose`. Return notes for the report."""
    if edit.bake_mode == "no":
        return compose()
    try:
        bake()
    except BakeError as reason:
        return [f"not baked, because {reason}: the transform is stored in the nodes", *compose()]
    return []


def is_same_matrix(first: Array, second: Array) -> bool:
    """Return whether two matrices are equal up to float64 rounding."""
    return bool(np.allclose(first, second, rtol=0, atol=1e-12 * np.abs(first).max()))


def format_wrapper_note(name: str, reason: str) -> str:
    """Return the report note for a root that received a wrapper node."""
    return f"{name!r} has a new parent, {WRAPPER_NAME!r}, that holds the transform, because {reason}"


def _is_singular(matrix: Array) -> bool:
    lengths = np.linalg.norm(matrix[:3, :3], axis=0)
    return not abs(np.linalg.det(matrix[:3, :3])) > FLOAT32_TOLERANCE * lengths.prod()


def _is_sheared(matrix: Array) -> bool:
    axes = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    return bool(np.abs(axes.T @ axes - np.eye(3)).max() > 10 * FLOAT32_TOLERANCE)
