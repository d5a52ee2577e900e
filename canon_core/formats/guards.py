"""Validate and write the outputs of commands that produce single files, and attribute errors to their file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from canon_core.common.filesystem import open_staging_directory
from canon_core.common.paths import get_data_directory
from canon_core.errors import AssetError, UsageError
from canon_core.formats.ownership import Claim, OutputSource, OwnershipStore, WritePolicy
from canon_core.formats.staging import StagingArea


def check_outputs(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    """Raise `UsageError` if any of `outputs` cannot be written, or is one of `inputs`."""
    for output in outputs:
        if output.is_dir():
            raise UsageError(f"{output} is a directory, expected a file path")
        if parent_file := next((parent for parent in output.parents if parent.is_file()), None):
            raise UsageError(f"{output} cannot be written, because {parent_file} is not a directory")
        if not os.access(next(path for path in (output, *output.absolute().parents) if path.exists()), os.W_OK):
            raise UsageError(f"{output} cannot be written: permission is denied")
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise UsageError(f"the output would overwrite the input {output}: choose another --out")


class OutputFiles:
    """Files in one directory that a command derives from `source_paths`.

    Their ownership records are in Canon's data directory, so the user's directory gets no state directory.
    """

    def __init__(self, paths: Sequence[Path], source_paths: Sequence[Path], overwrite: bool = False) -> None:
        check_outputs(paths, source_paths)
        resolved_sources = [path.resolve() for path in source_paths]
        self._paths = paths
        self._source = OutputSource(", ".join(map(str, resolved_sources)))
        self._policy = WritePolicy(overwrite, tuple(path for path in resolved_sources if path.is_file()))
        self._store = OwnershipStore(paths[0].parent, get_data_directory() / "outputs")

    def check_replaceable(self) -> None:
        """Raise `OutputConflictError` before a slow computation, although its result might equal the existing file."""
        for path in self._paths:
            self._store.check_replaceable(path.name, Claim(self._source, digest="unknown"), self._policy)

    @contextmanager
    def stage_files(self) -> Iterator[list[Path]]:
        """Yield a temporary path for each output, and commit them all if the block succeeds."""
        first_path = self._paths[0]
        with guard_write(first_path), open_staging_directory(first_path.parent) as directory:
            staging_area = StagingArea(self._store, directory, self._policy)
            yield [staging_area.stage_file(path.name, self._source) for path in self._paths]
            staging_area.commit_files()


@contextmanager
def guard_write(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and convert an `OSError` in the block to a `UsageError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or path} cannot be written: {error.strerror}") from None


@contextmanager
def prefix_asset_errors(path: Path | str) -> Iterator[None]:
    """Prefix the message of an `AssetError` in the block with `path`."""
    try:
        yield
    except AssetError as error:
        raise AssetError(f"{path}: {error}") from error
