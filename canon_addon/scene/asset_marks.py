"""Mark assets for Blender's Asset Browser, with a preview, a catalog and tags."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import bpy

from .. import thumbnails
from ..common import catalog
from ..common.filesystem import open_staging_directory, replace_file
from ..errors import OperationError
from . import object_state, preconditions
from .assets import SceneAsset

UNASSIGNED_CATALOG_ID = "00000000-0000-0000-0000-000000000000"


def mark_asset(asset: SceneAsset, category: str | None, encoded_preview: str) -> None:
    """Mark the only object of `asset`, or a collection of its objects. The user's catalog and tags are kept."""
    for member in asset.members:
        preconditions.check_local(member)
        if member.override_library:
            raise OperationError(f'"{member.name}" is a library override. Make it local first')
    root: Any = asset.roots[0]
    members = {*asset.members, *(root.parent for root in asset.roots if object_state.is_parent_empty(root.parent))}
    data_block = root if len(members) == 1 else _ensure_collection(asset, members)
    data_block.asset_mark()
    metadata, pose_result = data_block.asset_data, object_state.read_pose_result(root)
    if metadata.catalog_id in (UNASSIGNED_CATALOG_ID, catalog.get_catalog_id(None)):
        metadata.catalog_id = catalog.get_catalog_id(category)
    if catalog.REVIEW_TAG in metadata.tags:
        metadata.tags.remove(metadata.tags[catalog.REVIEW_TAG])
    for tag in catalog.list_asset_tags(category, bool(pose_result and pose_result.needs_review)):
        metadata.tags.new(tag, skip_if_exists=True)
    thumbnails.write_preview(data_block.preview_ensure(), encoded_preview)


def add_catalogs(categories: Iterable[str | None]) -> None:
    """Add the missing catalogs of `categories` to the definition file that Blender reads for the saved .blend file."""
    path = _find_library_root(Path(bpy.data.filepath)) / catalog.CATALOG_FILE_NAME
    try:
        old_text = path.read_text(encoding="utf-8", errors="surrogateescape") if path.is_file() else ""
        if (new_text := catalog.add_catalog_definitions(old_text, categories)) != old_text:
            with open_staging_directory(path.parent) as directory:
                (directory / path.name).write_text(new_text, encoding="utf-8", errors="surrogateescape")
                replace_file(directory / path.name, path)
    except OSError as error:
        raise OperationError(f"the catalogs could not be written to {path}: {error.strerror}") from None


def register_library(directory: Path) -> None:
    """Add `directory` to the asset libraries in the preferences, unless it is in one already."""
    if not any(directory.resolve().is_relative_to(root) for root in _list_library_roots()):
        bpy.context.preferences.filepaths.asset_libraries.new(name=directory.name, directory=str(directory))
        bpy.context.preferences.is_dirty = True


def _ensure_collection(asset: SceneAsset, members: set[Any]) -> Any:
    """Return the marked collection of exactly `members`. A new one is not linked to the scene."""
    marked = (collection for collection in bpy.data.collections if collection.asset_data and not collection.library)
    collection: Any = next((collection for collection in marked if set(collection.all_objects) == members), None)
    if collection is None:
        collection = bpy.data.collections.new(asset.name)
        for member in members:
            collection.objects.link(member)
    collection.instance_offset = asset.roots[0].matrix_world.translation
    return collection


def _find_library_root(blend_path: Path) -> Path:
    return next(
        (root for root in _list_library_roots() if blend_path.resolve().is_relative_to(root)), blend_path.parent
    )


def _list_library_roots() -> list[Path]:
    libraries = bpy.context.preferences.filepaths.asset_libraries
    return [Path(library.path).resolve() for library in libraries if library.path]
