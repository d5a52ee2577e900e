"""Bakes the root transforms and the node transforms of a static glTF file into its vertices."""

import copy
from collections.abc import Iterator, Mapping

import numpy as np

from canon_core.common.types import Array
from canon_core.formats import limits
from canon_core.formats.gltf import accessors
from canon_core.formats.gltf.accessors import AccessorUpdate
from canon_core.formats.gltf.document import TRIANGLES_MODE, GltfDocument, Json
from canon_core.formats.gltf.nodes import compute_local_matrix, iter_transform_channels, set_matrix
from canon_core.formats.protocol import BakeMode
from canon_core.formats.scene_graph import BakeError, NodeTree, is_same_matrix, plan_bake
from canon_core.geometry import affine

_MAX_COPY_BYTES = 2**30  # of vertex data, in the copies of meshes that several nodes share
# These extensions store nothing in mesh space. Any other might, and baking would leave that data untransformed.
_BAKE_SAFE_EXTENSIONS = (
    "KHR_materials_", "KHR_texture_", "EXT_texture_", "MSFT_texture_", "KHR_lights_punctual", "KHR_xmp",
    "KHR_mesh_quantization", "KHR_animation_pointer", "KHR_node_visibility", "EXT_mesh_features",
    "EXT_structural_metadata",
)  # fmt: skip

_MeshVariants = dict[int, list[tuple[Array, list[int]]]]
"""For each mesh, its distinct vertex matrices, each with the nodes that need it."""


def bake_transforms(
    document: GltfDocument, tree: NodeTree[int], transforms: Mapping[int, Array], bake_mode: BakeMode
) -> None:
    """Bake the root `transforms` (4, 4) into `document`, or raise `BakeError` without modifying it."""
    _check_static(document)
    nodes = document.get_items("nodes")
    local_matrices = dict(enumerate(map(compute_local_matrix, nodes)))
    mesh_nodes = {index for index, node in enumerate(nodes) if "mesh" in node}
    plan = plan_bake(tree, local_matrices, transforms, mesh_nodes, bake_mode)
    variants_by_mesh = _group_mesh_variants(nodes, plan.vertex_matrices)
    _check_mesh_variants(document, variants_by_mesh, bake_mode)
    updates: list[AccessorUpdate] = []
    for mesh_index, variants in variants_by_mesh.items():
        for variant_index, (matrix, node_indices) in enumerate(variants):
            mesh = document.get_item("meshes", mesh_index)
            if variant_index:
                copy_index = document.add_item("meshes", mesh := copy.deepcopy(mesh))
                for node_index in node_indices:
                    nodes[node_index]["mesh"] = copy_index
            if not is_same_matrix(matrix, np.eye(4)):
                for primitive in mesh["primitives"]:
                    updates += _iter_accessor_updates(document, primitive, matrix)
    accessors.apply_updates(document, updates, allow_external_buffers=True)
    for index, matrix in plan.local_matrices.items():
        if not is_same_matrix(matrix, local_matrices[index]):
            set_matrix(nodes[index], matrix)


def _check_static(document: GltfDocument) -> None:
    if document.get_items("skins"):
        raise BakeError("the file has a skeleton")
    if next(iter_transform_channels(document), None):
        raise BakeError("the file has animated nodes")
    for name in document.json.get("extensionsUsed", []):
        if not name.startswith(_BAKE_SAFE_EXTENSIONS):
            raise BakeError(f"the file uses the extension {name}")
    for node in document.get_items("nodes"):
        is_camera_or_light = "camera" in node or "KHR_lights_punctual" in node.get("extensions", {})
        if is_camera_or_light and ("mesh" in node or "children" in node):
            raise BakeError("a camera or a light shares its node with other objects")


def _group_mesh_variants(nodes: list[Json], vertex_matrices: Mapping[int, Array]) -> _MeshVariants:
    variants: dict[int, dict[bytes, tuple[Array, list[int]]]] = {}
    for index, matrix in vertex_matrices.items():
        key = (matrix + 0.0).round(12).astype(np.float32).tobytes()
        variants.setdefault(nodes[index]["mesh"], {}).setdefault(key, (matrix, []))[1].append(index)
    return {mesh_index: list(variant_by_key.values()) for mesh_index, variant_by_key in variants.items()}


def _check_mesh_variants(document: GltfDocument, variants_by_mesh: _MeshVariants, bake_mode: BakeMode) -> None:
    copy_bytes = 0
    for mesh_index, variants in variants_by_mesh.items():
        if len(variants) > 1 and bake_mode != "flat":
            raise BakeError("instances of one mesh would become copies")
        for primitive in document.get_item("meshes", mesh_index)["primitives"]:
            value_count = sum(map(document.get_element_count, primitive["attributes"].values()))
            copy_bytes += 12 * value_count * (len(variants) - 1)  # three float32 for each value
            for matrix, _ in variants:
                _check_primitive(document, primitive, matrix)
    if copy_bytes > _MAX_COPY_BYTES:
        raise BakeError(f"copies of instanced meshes need {copy_bytes:,} bytes, and the maximum is {_MAX_COPY_BYTES:,}")


def _check_primitive(document: GltfDocument, primitive: Json, matrix: Array) -> None:
    determinant, morph_targets = np.linalg.det(matrix), primitive.get("targets", [])
    if determinant < 0 and primitive.get("mode", TRIANGLES_MODE) > TRIANGLES_MODE:
        raise BakeError("a node mirrors a triangle strip or fan")
    if not affine.is_similarity(matrix) and any(target.keys() & {"NORMAL", "TANGENT"} for target in morph_targets):
        raise BakeError("a mesh whose morph targets have normals is scaled non-uniformly")
    is_scaled = abs(abs(determinant) - 1) > 10 * affine.FLOAT32_TOLERANCE
    if is_scaled and "KHR_materials_volume" in document.json.get("extensionsUsed", []):
        raise BakeError("the thickness in KHR_materials_volume depends on the node scale")


def _iter_accessor_updates(document: GltfDocument, primitive: Json, matrix: Array) -> Iterator[AccessorUpdate]:
    is_mirrored, base_attributes = np.linalg.det(matrix) < 0, primitive["attributes"]
    for attributes in (base_attributes, *primitive.get("targets", [])):
        transform_by_attribute = {
            "POSITION": affine.transform_points if attributes is base_attributes else affine.transform_vectors,
            "NORMAL": affine.transform_normals,
            "TANGENT": affine.transform_tangents,
        }
        for name, transform_values in transform_by_attribute.items():
            if name in attributes:
                values = accessors.read_accessor(document, attributes[name]).astype(np.float64)
                values[:, :3] = transform_values(matrix, values[:, :3])
                values[:, 3:] *= -1 if is_mirrored else 1  # the handedness of a tangent
                yield AccessorUpdate(attributes, name, values.astype("<f4"))
    if is_mirrored and primitive.get("mode", TRIANGLES_MODE) == TRIANGLES_MODE and "POSITION" in base_attributes:
        if "indices" not in primitive:
            limits.ROW_LIMIT.check_count(vertex_count := document.get_element_count(base_attributes["POSITION"]))
            primitive["indices"] = accessors.add_index_accessor(document, np.arange(vertex_count, dtype="<u4"))
        triangles = accessors.read_accessor(document, primitive["indices"]).reshape(-1, 3)
        yield AccessorUpdate(primitive, "indices", triangles[:, [0, 2, 1]].reshape(-1, 1))
