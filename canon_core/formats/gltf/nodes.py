"""The hierarchy, transforms and animation channels of glTF nodes. TRS stands for translation, rotation and scale."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.gltf.document import GltfDocument, Json
from canon_core.formats.protocol import FileTransform
from canon_core.formats.scene_graph import NodeTree, resolve_root_transforms
from canon_core.geometry.affine import decompose_rotation_scale, make_affine

DEFAULT_TRS = {"translation": [0, 0, 0], "rotation": [0, 0, 0, 1], "scale": [1, 1, 1]}
_POINTER_PATTERN = re.compile(r"/nodes/(\d+)/(\w+)")


@dataclass(frozen=True, eq=False)
class TransformChannel:
    """An animation channel that targets a node. `path` is a key of `DEFAULT_TRS`, and `json` is the channel itself."""

    node: int
    path: str
    animation: Json
    json: Json

    @property
    def sampler(self) -> Json:
        """The sampler that holds the keyframes."""
        return self.animation["samplers"][self.json["sampler"]]

    @property
    def is_cubic(self) -> bool:
        """Whether each keyframe is stored as an in-tangent, a value and an out-tangent."""
        return self.sampler.get("interpolation") == "CUBICSPLINE"


def build_node_tree(document: GltfDocument) -> NodeTree[int]:
    """Build the hierarchy of all nodes, identified by index."""
    parents: dict[int, int | None] = dict.fromkeys(range(len(document.get_items("nodes"))))
    for index, node in enumerate(document.get_items("nodes")):
        for child in node.get("children", []):
            document.get_item("nodes", child)  # validates the index
            if parents[child] is not None:
                raise AssetError(f"node {child} has two parents: nodes {parents[child]} and {index}")
            parents[child] = index
    return NodeTree(parents)


def find_root_transforms(document: GltfDocument, tree: NodeTree[int], transform: FileTransform) -> dict[int, Array]:
    """Return the transform (4, 4) of each root node that `transform` moves."""
    roots = _find_scene_roots(document, tree)
    return resolve_root_transforms(transform, roots, lambda: find_top_objects(document, tree))


def find_top_objects(document: GltfDocument, tree: NodeTree[int]) -> dict[str, list[int]]:
    """Return the root nodes of each top-level object. A mesh is grouped with its joints and its levels of detail."""
    nodes = document.get_items("nodes")
    skins = {index: document.get_item("skins", node["skin"]) for index, node in enumerate(nodes) if "skin" in node}
    linked_groups = [[index, *skin["joints"]] for index, skin in skins.items()]
    linked_groups += [[index, *_get_lod_nodes(node)] for index, node in enumerate(nodes) if _get_lod_nodes(node)]
    mesh_nodes = [index for index, node in enumerate(nodes) if "mesh" in node]
    used_roots = {tree.root_by_node[index] for group in (mesh_nodes, *linked_groups) for index in group}
    names = {root: nodes[root].get("name", "") for root in _find_scene_roots(document, tree) if root in used_roots}
    return tree.group_roots(names, linked_groups)


def find_joints(document: GltfDocument) -> set[int]:
    """Return the nodes that are a joint of any skin."""
    return {joint for skin in document.get_items("skins") for joint in skin["joints"]}


def iter_transform_channels(document: GltfDocument) -> Iterator[TransformChannel]:
    """Yield the TRS channels of all animations, including those that use KHR_animation_pointer."""
    for animation in document.get_items("animations"):
        for channel in animation["channels"]:
            target = channel["target"]
            pointer = target.get("extensions", {}).get("KHR_animation_pointer", {}).get("pointer", "")
            match = _POINTER_PATTERN.match(pointer)
            node, path = (int(match[1]), match[2]) if match else (target.get("node"), target["path"])
            if node is not None and path in DEFAULT_TRS:
                yield TransformChannel(node, path, animation, channel)


def compute_local_matrix(node: Json) -> Array:
    """Return the node's matrix (4, 4) relative to its parent."""
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    translation, rotation, scale = (np.array(node.get(*component), np.float64) for component in DEFAULT_TRS.items())
    return make_affine(Rotation.from_quat(rotation).as_matrix() * scale, translation)


def set_trs_component(node: Json, path: str, values: Array) -> None:
    """Set the translation, rotation or scale of `node`, omitting a default value as exporters do."""
    if np.allclose(values, DEFAULT_TRS[path], rtol=0, atol=1e-14):
        node.pop(path, None)
    else:
        node[path] = (values + 0.0).tolist()


def set_matrix(node: Json, matrix: Array) -> None:
    """Store `matrix` (4, 4), which must have no shear, in the representation that `node` uses: matrix or TRS."""
    if "matrix" in node and not np.allclose(matrix, np.eye(4), rtol=0, atol=1e-14):
        node["matrix"] = (matrix.T.ravel() + 0.0).tolist()
        return
    node.pop("matrix", None)
    rotation, scale = decompose_rotation_scale(matrix)
    set_trs_component(node, "translation", matrix[:3, 3])
    set_trs_component(node, "rotation", rotation.as_quat(canonical=True))
    set_trs_component(node, "scale", scale)


def _get_lod_nodes(node: Json) -> list[int]:
    return node.get("extensions", {}).get("MSFT_lod", {}).get("ids", [])


def _find_scene_roots(document: GltfDocument, tree: NodeTree[int]) -> list[int]:
    """Return the nodes without a parent, except levels of detail, which inherit the parent of the node they replace."""
    children = (document.get_item("nodes", index) for index, parent in tree.parents.items() if parent is not None)
    nested_lod_nodes = {index for child in children for index in _get_lod_nodes(child)}
    return [root for root in tree.roots if root not in nested_lod_nodes]
