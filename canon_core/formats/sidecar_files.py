"""Find an asset's sidecar files: the textures, buffers, layers and import settings that must be copied with it."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats.discovery import AssetFiles
from canon_core.formats.relinking import can_relink
from canon_core.formats.sidecar_links import FileLink
from canon_core.formats.staging import is_reserved_name

_IMPORT_SETTINGS_SUFFIXES = (".meta", ".import")  # Unity's and Godot's, which hold the identifiers that scenes refer to
_IMAGE_SUFFIXES = (".bmp", ".dds", ".exr", ".hdr", ".jpeg", ".jpg", ".ktx2", ".png", ".tga", ".tif", ".tiff", ".webp")
_MISSING_NOTE, _OUTSIDE_NOTE = " is missing", " is outside the input directory, and was not copied"
_REMOTE_NOTE = " is not a local file, and was not fetched"


@dataclass(frozen=True)
class SidecarFiles:
    """Files relative to the asset's input directory, and a note on each link that was not followed."""

    files: tuple[str, ...]
    notes: tuple[str, ...]
    moved_textures: dict[str, str]
    """The output name of each texture above the directory of a direct input, by its name such as `../maps/a.png`."""
    new_paths: dict[str, str]
    """The replacement of each stored path that refers to a moved texture."""

    @property
    def source_names(self) -> tuple[str, ...]:
        """All files that are read, relative to the input directory."""
        return (*self.files, *self.moved_textures)


def find_sidecar_files(asset: AssetFiles) -> SidecarFiles:
    """Follow the links of `asset`, and those of its layers and libraries, within its input directory.

    A file that was given directly may also have its textures anywhere below the parent of its directory.
    """
    root = asset.root.resolve()
    _check_no_external_symlink(asset, root)
    moved_textures: dict[str, str] = {}
    new_paths: dict[str, str] = {}
    names, notes = dict.fromkeys(asset.files), []
    pending = [root / name for name in asset.files]
    while pending:
        path = pending.pop()
        for link in _read_links(path, root, asset.name):
            linked_files = link.find_files()
            if asset.is_direct_input and path in asset.paths and _are_movable_textures(linked_files, path, root):
                for file in linked_files:
                    output_name = file.relative_to(root.parent).as_posix()
                    moved_textures[f"../{output_name}"] = output_name
                directory = os.path.relpath(root / linked_files[0].parent.relative_to(root.parent), link.base_directory)
                new_paths[link.raw_path] = Path(directory, PureWindowsPath(link.raw_path).name).as_posix()
                continue
            internal_files = [file for file in linked_files if is_inside_directory(file, root)]
            if not linked_files or len(internal_files) < len(linked_files):
                notes.append(_describe_skipped_link(link, path, exists=bool(linked_files)))
            for file in internal_files:
                name = file.relative_to(root).as_posix()
                if name not in names and file.suffix.lower() in formats.FORMAT_BY_SUFFIX:
                    if formats.get_format_name(path) not in formats.LAYERED_FORMATS:
                        continue  # a separate asset, whose output a copy would replace
                    pending.append(file)
                names[name] = None
    names |= dict.fromkeys(_find_import_settings(root, list(names)))
    asset_names = set(asset.files)
    files = tuple(name for name in names if name not in asset_names and not is_reserved_name(name))
    _check_no_name_conflict(asset, files)
    return SidecarFiles(files, tuple(dict.fromkeys(notes)), moved_textures, new_paths)


def is_skipped_link_note(note: str) -> bool:
    """Return whether the report note `note` says that a linked file is absent from the output."""
    return note.endswith((_MISSING_NOTE, _OUTSIDE_NOTE, _REMOTE_NOTE))


def is_inside_directory(file: Path, root: Path) -> bool:
    """Return whether `file` is below `root`, both before and after symbolic links are resolved."""
    return file.is_relative_to(root) and file.resolve().is_relative_to(root)


def _check_no_external_symlink(asset: AssetFiles, root: Path) -> None:
    is_from_directory = asset.input_roots and not asset.is_direct_input
    for name in asset.files if is_from_directory else ():
        target = (root / name).resolve()
        if not any(target.is_relative_to(input_root) for input_root in asset.input_roots):
            advice = "pass the link itself as an input to follow it"
            raise AssetError(f"{name} is a symbolic link to a file outside the input directory: {advice}")


def _are_movable_textures(files: list[Path], linking_file: Path, root: Path) -> bool:
    """Return whether `files` are images next to `root`, whose output names are free and whose links can be edited."""
    return bool(files and can_relink(linking_file)) and all(
        file.suffix.lower() in _IMAGE_SUFFIXES
        and is_inside_directory(file, root.parent)
        and not file.is_relative_to(root)
        and not is_reserved_name(name := file.relative_to(root.parent).as_posix())
        and not (root / name).exists()
        for file in files
    )


def _read_links(path: Path, root: Path, asset_name: str) -> list[FileLink]:
    try:
        with formats.open_format(path) as file_format:
            return list(dict.fromkeys(file_format.find_links(path)))
    except AssetError as error:
        name = path.relative_to(root).as_posix()
        raise error if name == asset_name else AssetError(f"{name}: {error}") from None


def _describe_skipped_link(link: FileLink, linking_file: Path, exists: bool) -> str:
    if link.is_remote:
        return repr(link.raw_path) + _REMOTE_NOTE
    if not exists:
        return repr(link.raw_path) + _MISSING_NOTE
    # A layer or a library with an absolute path still resolves. A buffer's bytes could leak into the output.
    still_resolves = link.is_absolute and formats.get_format_name(linking_file) in formats.LAYERED_FORMATS
    if link.is_required and not still_resolves:
        advice = "pass a directory that contains both as the input"
        raise AssetError(f"the asset requires {link.raw_path!r}, which is outside its input directory: {advice}")
    return repr(link.raw_path) + _OUTSIDE_NOTE


def _find_import_settings(root: Path, names: list[str]) -> Iterator[str]:
    """Yield the import settings of the files `names` and of their parent directories."""
    directories = {str(directory) for name in names for directory in PurePosixPath(name).parents[:-1]}
    for name in (owner + suffix for owner in (*names, *sorted(directories)) for suffix in _IMPORT_SETTINGS_SUFFIXES):
        if (root / name).is_file() and is_inside_directory(root / name, root):
            yield name


def _check_no_name_conflict(asset: AssetFiles, names: tuple[str, ...]) -> None:
    for other_root in (root for root in asset.input_roots if root != asset.root):
        for name in names:
            other_path = other_root / name
            if other_path.is_file() and not filecmp.cmp(asset.root / name, other_path, shallow=False):
                raise AssetError(f"the sidecar file {name} differs from {other_path}: run the two inputs separately")
