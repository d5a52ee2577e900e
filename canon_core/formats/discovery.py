"""Find the assets among the inputs. Only the formats that can include other assets are opened."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from canon_core.errors import UsageError
from canon_core.formats import FORMAT_BY_SUFFIX
from canon_core.formats.asset_groups import group_files
from canon_core.formats.layer_dependencies import find_included_files
from canon_core.formats.ownership import RECORDS_DIRECTORY, SHARED_MARKER, STATE_DIRECTORY, OwnershipStore
from canon_core.options import Grouping

_IGNORED_NAMES = {STATE_DIRECTORY, ".git", ".hg", ".svn"}


@dataclass(frozen=True)
class AssetFiles:
    """Files that share one transform. Their names are relative to `root`, with forward slashes."""

    root: Path
    files: tuple[str, ...]
    solved_file_count: int = 1
    """How many leading files determine the pose. The others, such as LODs, only receive the transform."""
    input_roots: tuple[Path, ...] = ()
    """All input directories of the run, whose sidecar files must not replace each other."""
    is_direct_input: bool = False
    """Whether the primary file was given by its own path, so that no input directory bounds the asset."""

    @property
    def name(self) -> str:
        """The primary file, which identifies the asset in the report."""
        return self.files[0]

    @property
    def paths(self) -> tuple[Path, ...]:
        """The full paths of `files`."""
        return tuple(self.root / name for name in self.files)


@dataclass(frozen=True)
class Inventory:
    """All files of a run's inputs."""

    assets: tuple[AssetFiles, ...]
    other_files: tuple[tuple[Path, str], ...]
    """The input directory and the relative name of each file that is not an asset, including sidecar files."""
    symlinks: tuple[Path, ...] = ()
    """The inputs that are symbolic links, whose targets are inputs too."""


def discover_assets(inputs: Sequence[Path], output_directory: Path, grouping: Grouping = "names") -> Inventory:
    """List the files and directories `inputs`. Raise `UsageError` if outputs would replace inputs or each other."""
    symlinks: list[Path] = []
    names_by_root, other_files = _list_inputs(inputs, output_directory.resolve(), symlinks)
    all_roots = tuple(names_by_root)
    included_files = find_included_files(names_by_root)
    direct_paths = {path.parent.resolve() / path.name for path in inputs if not path.is_dir()}
    assets = []
    for root, names in names_by_root.items():
        groups = group_files(root, [name for name in names if (root, name) not in included_files], grouping)
        for files, solved_file_count in groups:
            assets.append(AssetFiles(root, files, solved_file_count, all_roots, root / files[0] in direct_paths))
    assets.sort(key=lambda asset: asset.name)
    return Inventory(tuple(assets), (*other_files, *sorted(included_files)), tuple(symlinks))


def _list_inputs(
    inputs: Sequence[Path], output_directory: Path, symlinks: list[Path]
) -> tuple[dict[Path, list[str]], list[tuple[Path, str]]]:
    """Return the asset files by input directory, and all other files. Append symbolic links to `symlinks`."""
    names_by_root: dict[Path, list[str]] = defaultdict(list)
    other_files: list[tuple[Path, str]] = []
    root_by_name: dict[str, Path] = {}
    for path in inputs:
        if not path.exists():
            raise UsageError(f"the input {path} does not exist")
        is_directory = path.is_dir()
        root = path.resolve() if is_directory else path.parent.resolve()
        for name in _walk_directory(root, output_directory, symlinks) if is_directory else [path.name]:
            if is_directory and not _is_asset_file(name):
                other_files.append((root, name))
            elif name not in root_by_name:
                root_by_name[name] = root
                names_by_root[root].append(name)
            elif (other_root := root_by_name[name]) != root:
                raise UsageError(f"two inputs would both be written to {name}: {other_root / name} and {root / name}")
        if output_directory.exists() and root.samefile(output_directory):
            raise UsageError(f"the output directory would overwrite the input {path}: choose another --out")
    _check_nested_inputs(names_by_root, other_files, output_directory)
    return dict(names_by_root), list(dict.fromkeys(other_files))


def _walk_directory(root: Path, output_directory: Path, symlinks: list[Path]) -> Iterator[str]:
    """Yield the files below `root`. A symbolic link to a directory is listed as a file, because it may form a cycle.

    Output directories are skipped. In one that also contains the user's files, only the outputs are skipped.
    """
    pending: list[tuple[str, str, tuple[OwnershipStore, ...]]] = [(str(root), "", ())]
    skipped_path = str(output_directory)
    while pending:
        directory, prefix, stores = pending.pop()
        try:
            with os.scandir(directory) as listing:
                entries = list(listing)
        except OSError as error:
            raise UsageError(f"the input directory {directory} cannot be read: {error.strerror}") from None
        if prefix and any(entry.name == STATE_DIRECTORY for entry in entries):
            if Path(directory, SHARED_MARKER).exists():
                stores = (*stores, OwnershipStore(Path(directory)))
            elif any(Path(directory, name).exists() for name in (RECORDS_DIRECTORY, "report.jsonl")):
                continue
        for entry in entries:
            if entry.name in _IGNORED_NAMES or entry.path == skipped_path:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append((entry.path, f"{prefix}{entry.name}/", stores))
            elif not any(_is_output(entry.path, store) for store in stores):
                if entry.is_symlink():
                    symlinks.append(Path(entry.path))
                yield prefix + entry.name


def _is_output(path: str, store: OwnershipStore) -> bool:
    return bool(store.read_claims(Path(path).relative_to(store.output_directory).as_posix()))


def _is_asset_file(name: str) -> bool:
    is_apple_double = posixpath.basename(name).startswith("._")  # macOS stores metadata so on other file systems
    return posixpath.splitext(name)[1].lower() in FORMAT_BY_SUFFIX and not is_apple_double


def _check_nested_inputs(
    names_by_root: dict[Path, list[str]], other_files: list[tuple[Path, str]], output_directory: Path
) -> None:
    """Reject outputs that would land in an input directory inside `output_directory`."""
    nested_roots = (root for root in names_by_root if root.is_relative_to(output_directory))
    prefixes = tuple(f"{root.relative_to(output_directory).as_posix()}/" for root in nested_roots)
    for name in chain(*names_by_root.values(), (name for _, name in other_files)):
        if name.startswith(prefixes):
            raise UsageError(
                f"{output_directory / name} would be written into an input directory: choose another --out"
            )
