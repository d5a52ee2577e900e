"""The glTF and GLB editor. It edits the JSON, so extras, unknown extensions and compressed buffers are preserved."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from canon_core.common.types import Array
from canon_core.formats.gltf import import_copy, nodes
from canon_core.formats.gltf.bake import bake_transforms
from canon_core.formats.gltf.document import GltfDocument, Json
from canon_core.formats.gltf.root_transform import add_identity_parents, compose_root_transform
from canon_core.formats.protocol import BlenderCall, EditRequest, TopLevelObject
from canon_core.formats.scene_graph import bake_or_compose
from canon_core.formats.sidecar_links import FileLink
from canon_core.geometry.affine import WORLD_FROM_Y_UP


def prepare_import(path: Path, temporary_directory: Path) -> Path:
    """Validate the file. Return `path`, or a copy if Blender cannot import it or it has several scenes."""
    document = GltfDocument(path)
    has_several_scenes = len(document.get_items("scenes")) > 1
    if not import_copy.normalize_document(document) and not has_several_scenes:
        return path
    import_copy.make_uris_absolute(document, temporary_directory)
    if has_several_scenes:
        document.json = import_copy.extract_subscene(document, import_copy.get_default_scene_roots(document))
    return import_copy.save_copy(document.json, temporary_directory / "view.gltf")


def read_world_from_file(path: Path) -> Array:
    """Return the axis conversion (3, 3). glTF is always Y up and in meters."""
    return WORLD_FROM_Y_UP


def find_links(path: Path) -> list[FileLink]:
    """Return the links to external buffers, which are required, and to all other external files."""
    document = GltfDocument(path)
    links = [document.get_link(buffer, is_required=True) for buffer in document.get_items("buffers")]
    links += map(document.get_link, _find_uri_items(document.json | {"buffers": []}))
    return [link for link in links if link]


def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Write an importable copy of each top-level object into `temporary_directory`."""
    document, objects = GltfDocument(path), []
    roots_by_name = nodes.find_top_objects(document, nodes.build_node_tree(document))
    import_copy.normalize_document(document)
    import_copy.make_uris_absolute(document, temporary_directory)
    for index, (name, roots) in enumerate(roots_by_name.items()):
        subscene = import_copy.extract_subscene(document, roots)
        copy_path = import_copy.save_copy(subscene, temporary_directory / f"part{index}.gltf")
        origin = nodes.compute_local_matrix(document.get_item("nodes", roots[0]))[:3, 3]
        objects.append(TopLevelObject(name, copy_path, origin))
    return objects


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the transformed file and its modified external buffers, unless nothing changes. Return report notes."""
    document = GltfDocument(edit.source)
    tree = nodes.build_node_tree(document)
    transforms = nodes.find_root_transforms(document, tree, edit.transform)
    notes = bake_or_compose(
        edit,
        lambda: bake_transforms(document, tree, transforms, edit.bake_mode),
        lambda: compose_root_transform(document, transforms),
    )
    if not document.modified_buffers and document.json == GltfDocument(edit.source).json:
        return notes
    for index in sorted(document.modified_buffers):
        if not document.is_embedded(index):
            name = _find_unused_buffer_name(edit.source, index)
            edit.stage_sidecar(name).write_bytes(document.get_buffer(index))
            document.get_item("buffers", index)["uri"] = quote(name, errors="surrogateescape")
    document.save_file(edit.target)
    return notes


def replace_paths(path: Path, new_paths: Mapping[str, str]) -> None:
    """Replace the image URIs that are keys of `new_paths`, escaped or not, in place."""
    document = GltfDocument(path)
    for image in document.get_items("images"):
        uri = image.get("uri", "")
        if new_path := new_paths.get(unquote(uri)) or new_paths.get(uri):
            image["uri"] = quote(new_path, errors="surrogateescape")
    document.save_file(path)


def ensure_identity_root(path: Path) -> list[str]:
    """Edit `path` in place so that no scene has a single root node with a transform. Return report notes."""
    document = GltfDocument(path)
    if notes := add_identity_parents(document):
        document.save_file(path)
    return notes


def _find_uri_items(value: object) -> list[Json]:
    """Collect the URIs of images, and those in extensions: audio, light profiles and metadata schemas."""
    if isinstance(value, list):
        return [item for element in value for item in _find_uri_items(element)]
    if not isinstance(value, dict):
        return []
    children = [child for key, child in value.items() if key not in ("extras", "accessors", "bufferViews")]
    items = [{"uri": value[key]} for key in ("uri", "schemaUri") if isinstance(value.get(key), str)]
    return items + _find_uri_items(children)


def _find_unused_buffer_name(source: Path, buffer_index: int) -> str:
    """Return a name that no input file has, because another asset may share the original buffer."""
    names = (f"{source.name}.baked{buffer_index}.{suffix}.bin" for suffix in itertools.count(1))
    return next(name for name in names if not source.with_name(name).exists())
