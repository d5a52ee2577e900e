"""Samples the meshes and joints of a glTF file, in the rest pose and at the last keyframe of the root nodes."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from canon_core.common.types import Array
from canon_core.formats import readback
from canon_core.formats.gltf import accessors, nodes
from canon_core.formats.gltf.document import GltfDocument, Json
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import BASIS_POINTS, Comparison, Sample, select_indices
from canon_core.formats.sidecar_links import FileLink


class _StagedDocument(GltfDocument):
    """An output in the staging directory. Its new buffers are staged too, and the others resolve from the source."""

    def __init__(self, path: Path, edit: EditRequest) -> None:
        super().__init__(path)
        self._edit, self._source = edit, GltfDocument(edit.source)
        self._source_uris = {buffer.get("uri") for buffer in self._source.get_items("buffers")}

    def get_link(self, item: Json, is_required: bool = False) -> FileLink | None:
        if item["uri"] in self._source_uris or item["uri"].startswith("data:"):
            return self._source.get_link(item, is_required)
        staged_path = self._edit.stage_sidecar(unquote(item["uri"], errors="surrogateescape"))
        return FileLink(staged_path.parent, staged_path.name, is_required)


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield the source and output points of each sampled node, in each pose."""
    document = GltfDocument(edit.source)
    tree = nodes.build_node_tree(document)
    transforms = nodes.find_root_transforms(document, tree, edit.transform)
    # Only the joints position a skinned mesh.
    meshes = {index for index, node in enumerate(document.get_items("nodes")) if "mesh" in node and "skin" not in node}
    indices = readback.select_nodes(sorted(meshes | nodes.find_joints(document)))
    roots = {tree.root_by_node[index] for index in indices}
    source_samples = _sample_nodes(document, indices, roots)
    document = _StagedDocument(output_path, edit)  # releases the buffers of the source
    for (index, source), (_, output) in zip(source_samples, _sample_nodes(document, indices, roots), strict=True):
        yield Comparison(f"node {index}", transforms.get(tree.root_by_node[index], np.eye(4)), source, output)


def _sample_nodes(document: GltfDocument, indices: list[int], roots: Collection[int]) -> list[tuple[int, Sample]]:
    """Sample the nodes at `indices` in the rest pose and, if `roots` are animated, at their last keyframes."""
    tree, view_cache = nodes.build_node_tree(document), dict[int, memoryview]()
    points = {index: _sample_mesh(document, document.get_item("nodes", index), view_cache) for index in indices}
    last_pose: dict[int, Json] = {}
    for channel in (channel for channel in nodes.iter_transform_channels(document) if channel.node in roots):
        keyframes = accessors.read_accessor(document, channel.sampler["output"])
        last_pose.setdefault(channel.node, {})[channel.path] = keyframes[-2 if channel.is_cubic else -1]
    samples = []
    for pose in [{}, last_pose] if last_pose else [{}]:
        matrices = readback.compute_world_matrices(tree, indices, partial(_compute_local_matrix, document, pose))
        samples += [(index, Sample(points[index], matrices[index])) for index in indices]
    return samples


def _compute_local_matrix(document: GltfDocument, pose: dict[int, Json], index: int) -> Array:
    node = document.get_item("nodes", index) | pose.get(index, {})
    if not np.any(node.get("rotation", 1)):  # Blender imports a zero quaternion, and scipy rejects it
        del node["rotation"]
    return nodes.compute_local_matrix(node)


def _sample_mesh(document: GltfDocument, node: Json, view_cache: dict[int, memoryview]) -> Array:
    """Sample the first and the last primitive. Buffer views are cached, as a compressed one is decoded whole."""
    if "mesh" not in node:
        return BASIS_POINTS
    attribute_maps = (primitive["attributes"] for primitive in document.get_item("meshes", node["mesh"])["primitives"])
    position_accessors = [attributes["POSITION"] for attributes in attribute_maps if "POSITION" in attributes]
    selected = (position_accessors[index] for index in select_indices(len(position_accessors), 2))
    return np.vstack([np.empty((0, 3)), *(_sample_accessor(document, index, view_cache) for index in selected)])


def _sample_accessor(document: GltfDocument, index: int, view_cache: dict[int, memoryview]) -> Array:
    accessor = document.get_item("accessors", index)
    rows = select_indices(accessor["count"], readback.MESH_SAMPLE_COUNT)
    if "sparse" in accessor:
        return accessors.read_accessor(document, index)[rows]
    if "bufferView" not in accessor:  # Draco data, which is never edited
        return BASIS_POINTS
    view_index, dtype = accessor["bufferView"], accessors.get_dtype(accessor)
    if view_index not in view_cache:
        view_cache[view_index] = accessors.read_buffer_view(document, view_index)
    stride = document.get_item("bufferViews", view_index).get("byteStride") or 3 * dtype.itemsize
    data, offsets = view_cache[view_index], (accessor.get("byteOffset", 0) + row * stride for row in rows)
    points = np.array([np.frombuffer(data, dtype, 3, offset) for offset in offsets], float).reshape(-1, 3)
    return np.maximum(points / np.iinfo(dtype).max, -1) if accessor.get("normalized") else points
