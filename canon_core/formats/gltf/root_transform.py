"""Composes a transform into the root nodes of a glTF file and their keyframes, so that every node keeps its path."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from canon_core.common.splats import rotate_quaternions
from canon_core.common.types import Array
from canon_core.formats.gltf import accessors, nodes
from canon_core.formats.gltf.document import GltfDocument, Json
from canon_core.formats.scene_graph import WRAPPER_NAME, format_wrapper_note, is_same_matrix
from canon_core.geometry.affine import SimilarityTransform, transform_points, transform_vectors


def compose_root_transform(document: GltfDocument, transforms: Mapping[int, Array]) -> list[str]:
    """Premultiply each root node by its matrix (4, 4) in `transforms`. Return a note for each wrapper added."""
    channels = [channel for channel in nodes.iter_transform_channels(document) if channel.node in transforms]
    # Transformed cubic keyframes are exact by the specification, but importers refit the curve of each axis.
    cubic_roots = {channel.node for channel in channels if channel.is_cubic and channel.path != "scale"}
    wrapped_roots = cubic_roots - nodes.find_joints(document)
    notes = []
    for index, transform in transforms.items():
        node = document.get_item("nodes", index)
        if index in wrapped_roots:
            _add_wrapper(document, index, transform)
            notes.append(format_wrapper_note(node.get("name", f"node {index}"), "it has cubic animation curves"))
        elif "skin" not in node or "children" in node:  # only the joints position a skinned mesh
            _compose_node_transform(node, transform)
    _transform_keyframes(document, [channel for channel in channels if channel.node not in wrapped_roots], transforms)
    return notes


def add_identity_parents(document: GltfDocument) -> list[str]:
    """Add an untransformed parent to each transformed node that is the only root of a scene. Return report notes.

    assimp makes such a node the scene's root. RViz postmultiplies that root by its axis conversion, and Gazebo can
    drop its rotation.
    """
    lone_roots = {scene["nodes"][0] for scene in document.get_items("scenes") if len(scene.get("nodes", [])) == 1}
    notes = []
    for index in sorted(lone_roots):
        node = document.get_item("nodes", index)
        if not is_same_matrix(np.eye(4), nodes.compute_local_matrix(node)):
            _add_wrapper(document, index, np.eye(4))
            name = node.get("name", f"node {index}")
            notes.append(f"{name!r} has a new parent, {WRAPPER_NAME!r}, because ROS misreads a transformed root")
    return notes


def _transform_trs_values(path: str, values: Array, transform: Array) -> Array:
    if path == "translation":
        return transform_points(transform, values)
    similarity = SimilarityTransform.from_matrix(transform)
    return rotate_quaternions(similarity.rotation, values) if path == "rotation" else values * similarity.scale


def _compose_node_transform(node: Json, transform: Array) -> None:
    if "matrix" in node:
        nodes.set_matrix(node, transform @ nodes.compute_local_matrix(node))
        return
    for path, default in nodes.DEFAULT_TRS.items():
        values = _transform_trs_values(path, np.array(node.get(path, default), np.float64), transform)
        nodes.set_trs_component(node, path, np.clip(values, -1, 1) if path == "rotation" else values)


def _transform_keyframes(
    document: GltfDocument, channels: list[nodes.TransformChannel], transforms: Mapping[int, Array]
) -> None:
    animations, updates = document.get_items("animations"), []
    use_counts = Counter((id(animation), item["sampler"]) for animation in animations for item in animation["channels"])
    for channel in channels:
        transform, samplers = transforms[channel.node], channel.animation["samplers"]
        if channel.path == "scale" and SimilarityTransform.from_matrix(transform).scale == 1:
            continue
        if use_counts[sampler_key := (id(channel.animation), channel.json["sampler"])] > 1:
            use_counts[sampler_key] -= 1
            samplers.append(dict(channel.sampler))
            channel.json["sampler"] = len(samplers) - 1
        keyframes = accessors.read_accessor(document, channel.sampler["output"])
        values = _transform_trs_values(channel.path, keyframes, transform)
        if channel.is_cubic and channel.path == "translation":
            for tangents in (np.s_[0::3], np.s_[2::3]):  # tangents are not translated
                values[tangents] = transform_vectors(transform, keyframes[tangents])
        updates.append(accessors.AccessorUpdate(channel.sampler, "output", values.astype("<f4")))
    if updates:
        accessors.apply_updates(document, updates, allow_external_buffers=False)


def _add_wrapper(document: GltfDocument, index: int, transform: Array) -> None:
    """Add a parent that holds `transform`. The parent is not animated, so a later edit composes into it."""
    wrapper: Json = {"name": WRAPPER_NAME, "children": [index]}
    nodes.set_matrix(wrapper, transform)
    wrapper_index = document.add_item("nodes", wrapper)
    for scene in document.get_items("scenes"):
        if index in scene.get("nodes", []):
            scene["nodes"][scene["nodes"].index(index)] = wrapper_index
