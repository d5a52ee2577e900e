"""Validates a glTF file, and builds a temporary copy without the features that some Blender versions cannot import."""

import json
from codecs import BOM_UTF8
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np

from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.gltf import accessors
from canon_core.formats.gltf.document import TRIANGLES_MODE, GltfDocument, Json, has_decimal_integers
from canon_core.formats.gltf.nodes import build_node_tree
from canon_core.formats.gltf.splats import replace_splats_with_points
from canon_core.formats.mesh_data import check_finite

_DRACO_EXTENSION = "KHR_draco_mesh_compression"
_RENDERED_PREFIXES = ("POSITION", "TEXCOORD_", "COLOR_", "JOINTS_", "WEIGHTS_")  # of vertex attribute names


def normalize_document(document: GltfDocument) -> bool:
    """Validate `document` and make it importable, in place. Return whether Blender needs a copy of the file."""
    _check_size(document)
    steps = (_decode_meshopt, _decode_draco, replace_splats_with_points, _strip_unsupported_data, _drop_missing_images)
    modifications = [apply_step(document) for apply_step in steps]
    _check_geometry(document)
    uri_items = document.get_items("buffers") + document.get_items("images")
    has_exact_uris = all(_has_exact_uri(document, item) for item in uri_items)
    return any(modifications) or not has_exact_uris or not _is_importable_json(bytes(document.text))


def make_uris_absolute(document: GltfDocument, temporary_directory: Path) -> None:
    """Replace the URIs by absolute paths, extracting embedded buffers into `temporary_directory`."""
    for index, buffer in enumerate(document.get_items("buffers")):
        link = document.get_link(buffer, is_required=True)
        buffer_path = link.find_file() if link else None
        if document.is_embedded(index):
            buffer_path = temporary_directory / f"{index}.bin"
            buffer_path.write_bytes(document.get_buffer(index))
        buffer["uri"] = _path_to_uri(buffer_path)
    for image in document.get_items("images"):
        if link := document.get_link(image):
            image["uri"] = _path_to_uri(link.find_file())


def get_default_scene_roots(document: GltfDocument) -> list[int]:
    """Return the roots of the default scene or, if that has no mesh, of the first scene that has one."""
    tree = build_node_tree(document)
    mesh_roots = {tree.root_by_node[index] for index, node in enumerate(document.get_items("nodes")) if "mesh" in node}
    scenes = [document.get_item("scenes", document.json.get("scene", 0)), *document.get_items("scenes")]
    return next((scene["nodes"] for scene in scenes if mesh_roots.intersection(scene.get("nodes", []))), tree.roots)


def extract_subscene(document: GltfDocument, roots: list[int]) -> Json:
    """Return the JSON with one scene of `roots`. Other nodes are emptied, because Blender imports them too."""
    root_by_node, selected_roots = build_node_tree(document).root_by_node, set(roots)
    nodes = [
        node if root_by_node[index] in selected_roots else {key: node[key] for key in node.keys() & {"children"}}
        for index, node in enumerate(document.get_items("nodes"))
    ]
    return document.json | {"nodes": nodes, "scenes": [{"nodes": roots}], "scene": 0, "animations": []}


def save_copy(content: Json, path: Path) -> Path:
    """Write `content` as UTF-8 JSON and return `path`."""
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8", errors="replace")
    return path


def _path_to_uri(path: Path | None) -> str:
    return quote(path.absolute().as_posix(), safe="/:", errors="surrogateescape") if path else ""


def _is_importable_json(text: bytes) -> bool:
    is_utf8 = text.isascii() or text.decode(errors="ignore").encode() == text
    return is_utf8 and not (text.startswith(BOM_UTF8) or b"\0" in text or has_decimal_integers(text))


def _has_exact_uri(document: GltfDocument, item: Json) -> bool:
    link = document.get_link(item)
    return link is None or link.find_file() == link.base_directory.absolute() / unquote(item["uri"])


def _check_size(document: GltfDocument) -> None:
    build_node_tree(document)  # checks the node count and the depth
    meshes = document.get_items("meshes")
    mesh_face_counts = [sum(_count_faces(document, primitive) for primitive in mesh["primitives"]) for mesh in meshes]
    object_count = face_count = 0
    for node in (node for node in document.get_items("nodes") if "mesh" in node):
        document.get_item("meshes", node["mesh"])  # validates the index
        instance_count = max(map(document.get_element_count, accessors.get_instance_accessors(node)), default=1)
        object_count += instance_count
        face_count += instance_count * mesh_face_counts[node["mesh"]]
    if not face_count:
        raise AssetError("the file has no geometry")
    limits.OBJECT_LIMIT.check_count(object_count)
    limits.SCENE_FACE_LIMIT.check_count(face_count)


def _count_faces(document: GltfDocument, primitive: Json) -> int:
    """Count the triangles of a triangle list, and the vertices of any other primitive."""
    indices = [primitive.get("indices"), primitive["attributes"].get("POSITION")]
    count = max((document.get_element_count(index) for index in indices if index is not None), default=0)
    return -(-count // 3) if primitive.get("mode", TRIANGLES_MODE) == TRIANGLES_MODE else count


def _check_geometry(document: GltfDocument) -> None:
    """Reject invalid vertex indices, and non-finite positions, which Blender's importer would silently set to zero."""
    primitives = (primitive for primitive in document.list_primitives() if "POSITION" in primitive["attributes"])
    pairs = {(primitive["attributes"]["POSITION"], primitive.get("indices", -1)) for primitive in primitives}
    for position_accessor in {pair[0] for pair in pairs}:
        check_finite(accessors.read_accessor(document, position_accessor))
    for position_accessor, index_accessor in (pair for pair in pairs if pair[1] != -1):
        max_index = accessors.read_accessor(document, index_accessor).max(initial=0)
        if max_index >= (vertex_count := document.get_element_count(position_accessor)):
            raise AssetError(f"a face uses vertex index {max_index}, but its mesh has {vertex_count} vertices")


def _decode_meshopt(document: GltfDocument) -> bool:
    views = document.get_items("bufferViews")
    compressed_indices = [index for index, view in enumerate(views) if accessors.get_meshopt_extension(view)]
    for index in compressed_indices:
        document.add_buffer_view(bytes(accessors.read_buffer_view(document, index)))
        views[index].update(views.pop(), extensions={})
    return bool(compressed_indices)


def _decode_draco(document: GltfDocument) -> bool:
    """Decode Draco primitives, because few builds of Blender include the decoder."""
    primitives = [item for item in document.list_primitives() if _DRACO_EXTENSION in item.get("extensions", {})]
    if not primitives:
        return False
    import DracoPy

    for primitive in primitives:
        extension = primitive["extensions"].pop(_DRACO_EXTENSION)
        try:
            mesh = DracoPy.decode(bytes(accessors.read_buffer_view(document, extension["bufferView"])))
        except (DracoPy.FileTypeException, DracoPy.EncodingFailedException) as error:
            raise AssetError(f"the Draco data cannot be decoded: {error}") from None
        for name, identifier in extension["attributes"].items():
            accessor = dict(document.get_item("accessors", primitive["attributes"][name]))
            values = np.array(mesh.get_attribute_by_unique_id(identifier)["data"], accessors.get_dtype(accessor))
            accessors.append_values(document, accessor, values)
            primitive["attributes"][name] = document.add_item("accessors", accessor)
        if isinstance(mesh, DracoPy.DracoMesh):
            primitive.update(indices=accessors.add_index_accessor(document, mesh.faces), mode=TRIANGLES_MODE)
    return True


def _strip_unsupported_data(document: GltfDocument) -> bool:
    """Remove what Blender rejects: unknown required extensions, other versions than 2.0, and custom attributes."""
    primitives = document.list_primitives()
    has_custom_data = any(name.startswith("_") for primitive in primitives for name in primitive["attributes"])
    if not (has_custom_data or "extensionsRequired" in document.json or document.json["asset"]["version"] != "2.0"):
        return False
    document.json.pop("extensionsRequired", None)
    document.json["asset"] = {"version": "2.0"}
    for primitive in primitives:
        attributes = primitive["attributes"].items()
        primitive["attributes"] = {name: index for name, index in attributes if name.startswith(_RENDERED_PREFIXES)}
    return True


def _drop_missing_images(document: GltfDocument) -> bool:
    """Clear the textures whose image is missing, which would render pink or abort the import."""
    links = enumerate(map(document.get_link, document.get_items("images")))
    missing_images = {index for index, link in links if link and not link.find_file()}
    for texture in document.get_items("textures"):
        if any(item.get("source") in missing_images for item in (texture, *texture.get("extensions", {}).values())):
            texture.clear()
    return bool(missing_images)
