"""The .blend editor. Only Blender can write this format, so edits are delegated to `blender_server.blend_writer`."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from canon_core.common import name_rules
from canon_core.errors import AssetError
from canon_core.formats import SUFFIXES
from canon_core.formats.blend.blocks import LIBRARY_CODE, ExternalFile, read_metadata
from canon_core.formats.protocol import BlenderCall, EditRequest, TopLevelObject, read_world_from_file
from canon_core.formats.scene_graph import resolve_root_transforms
from canon_core.formats.sidecar_links import FileLink, decode_path
from canon_core.formats.staging import check_free_space
from canon_core.sources import Snapshot

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

_FRAME_NUMBER_PATTERN = re.compile(r"\d+(?=\.\w+$)")


def prepare_import(path: Path, temporary_directory: Path) -> Path:
    """Check that the file is complete and links no remote library, and return `path`."""
    for link in find_links(path):
        if link.is_remote and link.is_required:
            raise AssetError(f"library {link.raw_path!r} is not a local file, and Canon does not download files")
    return path


def find_links(path: Path) -> list[FileLink]:
    """Return the links to the files that are not packed into the .blend file."""
    return [_create_link(path, external_file) for external_file in read_metadata(path).external_files]


def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Return each top-level object as a selection of the file's objects."""
    objects = []
    for name, roots in _find_top_objects(prepare_import(path, temporary_directory), call_blender).items():
        member_names = tuple(member for root in roots for member in root["members"])
        objects.append(TopLevelObject(name, Snapshot(path, member_names), np.array(roots[0]["origin"])))
    return objects


def write_transformed(edit: EditRequest) -> list[str]:
    """Transform and save the file in Blender, unless nothing changes. Return report notes."""
    metadata = read_metadata(prepare_import(edit.source, edit.target.parent))

    def get_root_names() -> dict[str, list[str]]:
        objects = _find_top_objects(edit.source, edit.call_blender)
        return {name: [root["name"] for root in roots] for name, roots in objects.items()}

    if isinstance(edit.transform, np.ndarray):
        transform = edit.transform.tolist()
    else:
        root_transforms = resolve_root_transforms(edit.transform, [], get_root_names)
        transform = {root: matrix.tolist() for root, matrix in root_transforms.items()}
    try:
        return edit.call_blender(
            job="transform",
            source=str(edit.source.absolute()),
            target=str(edit.target.absolute()),
            transform=transform,
            bake_mode=edit.bake_mode,
            version=metadata.version,
            compress=metadata.is_compressed,
        )["notes"]
    except AssetError:
        check_free_space(edit.target, edit.source.stat().st_size)
        raise


def _create_link(path: Path, external_file: ExternalFile) -> FileLink:
    raw_path = decode_path(external_file.path.removeprefix(b"//"))  # Blender's prefix for a relative path
    # Geometry depends on libraries, and on 3D files such as a USD animation cache.
    is_required = external_file.block_code == LIBRARY_CODE or raw_path.lower().endswith(SUFFIXES)
    if external_file.is_sequence:
        raw_path = _FRAME_NUMBER_PATTERN.sub("##", raw_path)
    return FileLink(path.parent, raw_path, is_required)


def _find_top_objects(path: Path, call_blender: BlenderCall) -> dict[str, list[dict[str, Any]]]:
    response = call_blender(job="list_objects", source=str(path.absolute()))
    groups = name_rules.group_objects([root["name"] for root in response["roots"]], response["linked_groups"])
    return {name: [response["roots"][index] for index in group] for name, group in groups.items()}
