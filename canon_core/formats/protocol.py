"""Define the interface of a format module. Matrices and points are in the file's own axes and units."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.sidecar_links import FileLink
from canon_core.options import BakeMode as BakeMode
from canon_core.sources import Mesh, Source

FileTransform: TypeAlias = Array | Mapping[str, Array]
"""A similarity transform (4, 4) for the whole file, or one for each `TopLevelObject` by name."""

BlenderCall: TypeAlias = Callable[..., dict[str, Any]]
"""`BlenderClient.run_blend_job`, which edits .blend files in the Blender process."""


@dataclass(frozen=True, eq=False)
class TopLevelObject:
    """An object with a `name` that is unique in its file, a `source` that holds only it, and its `origin` (3,)."""

    name: str
    source: Source
    origin: Array | None


@dataclass(frozen=True, eq=False)
class EditRequest:
    """A request to write `source` to `target` under `transform`. Sidecar files resolve from `source`."""

    source: Path
    target: Path
    transform: FileTransform
    bake_mode: BakeMode
    stage_sidecar: Callable[[str], Path]
    """Returns the path at which to write a new sidecar file with the given name."""
    call_blender: BlenderCall


class FileFormat(Protocol):
    """The functions of a format module. A format of plain meshes may import the three defaults below."""

    def prepare_import(self, path: Path, temporary_directory: Path) -> Path | Mesh:
        """Validate the file, and return what Blender is to import."""

    def read_world_from_file(self, path: Path) -> Array:
        """Return the change of axes and units (3, 3) that Blender's importer applies."""

    def find_links(self, path: Path) -> list[FileLink]:
        """Return the file's links to other files."""

    def split_objects(self, path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
        """Return the file's top-level objects."""

    def write_transformed(self, edit: EditRequest) -> list[str]:
        """Write `edit.target`, unless it would equal the source. Return notes for the report."""


def read_world_from_file(path: Path) -> Array:
    """Return the identity, for a format that Blender imports without conversion."""
    return np.eye(3)


def find_links(path: Path) -> list[FileLink]:
    """Return no links, for a self-contained format."""
    return []


def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Return no objects, for a format that holds one mesh."""
    return []


def get_file_transform(edit: EditRequest) -> Array:
    """Return the transform (4, 4) of the whole file, for a format that holds one mesh."""
    if not isinstance(edit.transform, np.ndarray):
        raise AssetError("the format has no separate objects to transform")
    return edit.transform
