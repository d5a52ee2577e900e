"""Assigns a reference file to each asset."""

import functools
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from canon_core.errors import AssetError, UsageError
from canon_core.formats import SUFFIXES
from canon_core.formats.discovery import AssetFiles, Inventory
from canon_core.formats.fingerprints import compute_digest, fingerprint_file
from canon_core.formats.sidecar_files import find_sidecar_files


@dataclass(frozen=True)
class ReferenceFile:
    """A reference's path, and the digest of that file and its sidecar files."""

    path: Path
    digest: str
    is_only_reference: bool
    """Whether it was given with `--reference`, so that no asset can succeed without it."""

    @property
    def name(self) -> str:
        """The file name."""
        return self.path.name

    @property
    def category(self) -> str:
        """The normalized file stem."""
        return _normalize_name(self.path.stem)


class ReferenceResolver:
    """Resolves `--reference` (`file`) or `--references` (`directory`). Files are hashed on first use."""

    def __init__(self, file: Path | None, directory: Path | None) -> None:
        if file is not None and directory is not None:
            raise UsageError("pass either --reference or --references, not both")
        self._single_path = None if file is None else _validate_reference_path(file)
        self._path_by_category = {} if directory is None else _index_categories(directory)
        self._find_cached_path = functools.cache(self._find_nearest_category)
        self._describe_cached = functools.cache(_describe_reference)

    def find_reference(self, asset: AssetFiles) -> ReferenceFile | None:
        """Return the single reference, or that of the nearest parent directory that is named after a category."""
        path = self._single_path
        if self._path_by_category:
            path = self._find_cached_path(asset.root, asset.name.rpartition("/")[0])
        return None if path is None else self._describe_cached(path, path is self._single_path)

    @functools.cached_property
    def category_references(self) -> tuple[ReferenceFile, ...]:
        """All files of `--references`."""
        return tuple(self._describe_cached(path, False) for path in self._path_by_category.values())

    def check_not_overwritten(self, inventory: Inventory, output_directory: Path) -> None:
        """Raise UsageError if an output would replace a reference or one of its sidecar files."""
        output_directory = output_directory.resolve()
        paths = [path.resolve() for path in (self._single_path, *self._path_by_category.values()) if path is not None]
        files = (
            (path.parent / name).resolve()
            for path in paths
            if path.is_relative_to(output_directory)
            for name in _list_asset_files(AssetFiles(path.parent, (path.name,), 1))
        )
        protected = {
            file.relative_to(output_directory).as_posix() for file in files if file.is_relative_to(output_directory)
        }
        for asset in inventory.assets if protected else ():
            if conflicts := protected.intersection(_list_asset_files(asset)):
                path = output_directory / min(conflicts)
                raise UsageError(f"the reference file {path} would be overwritten: copy it out of the output directory")

    def _find_nearest_category(self, root: Path, directory: str) -> Path | None:
        names = map(_normalize_name, reversed((root / directory).parts))
        return next((self._path_by_category[name] for name in names if name in self._path_by_category), None)


def _validate_reference_path(path: Path) -> Path:
    if path.is_dir():
        raise UsageError(f"the reference {path} is a directory: for one reference per category, use --references")
    if not path.exists():
        raise UsageError(f"the reference {path} does not exist")
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"the reference {path} has an unknown format (expected {', '.join(sorted(SUFFIXES))})")
    return path


def _index_categories(directory: Path) -> dict[str, Path]:
    if not directory.is_dir():
        raise UsageError(
            f"--references must be a directory of <category>.<ext> files, but {directory} is not a directory"
        )
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() in SUFFIXES and path.is_file() and not path.name.startswith("."):
            category = _normalize_name(path.stem)
            if category in paths:
                raise UsageError(f"{paths[category]} and {path} are both references for {path.stem}: keep one")
            paths[category] = path
    if not paths:
        raise UsageError(
            f"{directory} contains no references: expected files named <category>.<ext>, such as chair.glb"
        )
    return paths


def _describe_reference(path: Path, is_only_reference: bool) -> ReferenceFile:
    path = path.absolute()
    try:
        sidecar_files = find_sidecar_files(AssetFiles(path.parent, (path.name,), 1)).files
    except AssetError:  # the worker that loads the reference reports the error
        return ReferenceFile(path, "", is_only_reference)
    digests = (fingerprint_file(path.parent / name).digest for name in (path.name, *sidecar_files))
    return ReferenceFile(path, compute_digest(*digests), is_only_reference)


def _list_asset_files(asset: AssetFiles) -> tuple[str, ...]:
    """Return the asset's files and, if it can be parsed, its sidecar files."""
    try:
        return *asset.files, *find_sidecar_files(asset).files
    except AssetError:
        return asset.files


def _normalize_name(name: str) -> str:
    """Normalize case and Unicode composition, which differ between file systems."""
    return unicodedata.normalize("NFC", name).casefold()
