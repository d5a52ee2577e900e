"""Read asset files, and transform them by editing the original so that nothing else in it changes.

`discovery` finds the assets among the inputs, `conventions` relates their axes to the canonical ones, and `writer`
writes and verifies the outputs. Importing this package loads no format's libraries.

To add a format, write a module that implements `protocol.FileFormat` and one of the same name in `readback`, and list
its suffix in `FORMAT_BY_SUFFIX`. `off` is the smallest example.
"""

import importlib
import stat
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, cast

from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.staging import is_disk_full

if TYPE_CHECKING:
    from canon_core.formats.protocol import FileFormat
    from canon_core.sources import Mesh

FORMAT_BY_SUFFIX = {
    ".blend": "blend",
    ".fbx": "fbx",
    ".glb": "gltf",
    ".gltf": "gltf",
    ".obj": "obj",
    ".off": "off",
    ".ply": "ply",
    ".splat": "splat",
    ".spz": "spz",
    ".stl": "stl",
    ".usd": "usd",
    ".usda": "usd",
    ".usdc": "usd",
    ".usdz": "usd",
}
SUFFIXES = tuple(FORMAT_BY_SUFFIX)
SCENE_FORMATS = ("blend", "fbx", "gltf", "usd")  # these have nodes and animation, and declare their axes
LAYERED_FORMATS = ("blend", "usd")  # these can include other asset files

# What a parser raises if a field of an untrusted file is missing, of the wrong type or out of range.
_PARSE_ERRORS = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, EOFError, struct.error, zlib.error


def prepare_import(path: Path, temporary_directory: Path) -> "Path | Mesh":
    """Validate `path`, and return what Blender is to import: the file, a copy in `temporary_directory`, or arrays."""
    with open_format(path) as file_format:
        return file_format.prepare_import(path, temporary_directory)


def is_splat_file(path: Path) -> bool:
    """Return whether `path` holds only Gaussian splats: a .splat or .spz file, or a plain or compressed splat PLY."""
    if get_format_name(path) != "ply":
        return get_format_name(path) in ("splat", "spz")
    from canon_core.formats import ply

    with open_format(path):
        return ply.is_splat_file(path)


def get_format_name(path: PurePath) -> str:
    """Return the name of the module that handles the suffix of `path`."""
    if path.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise AssetError(f"the file type {path.suffix!r} is unknown; Canon reads {', '.join(SUFFIXES)}")
    return FORMAT_BY_SUFFIX[path.suffix.lower()]


@contextmanager
def open_format(path: Path) -> Iterator["FileFormat"]:
    """Yield the module that handles `path`, and convert I/O and parse errors in the block to `AssetError`."""
    try:
        file_format = cast("FileFormat", importlib.import_module(f"{__name__}.{get_format_name(path)}"))
    except ModuleNotFoundError as error:
        raise AssetError(f"reading {path.suffix} files needs the Python package {error.name}") from error
    try:
        _check_file(path)
        yield file_format
    except OSError as error:
        if is_disk_full(error):
            raise
        raise AssetError(f"{error.strerror}: {error.filename}" if error.filename else str(error)) from error
    except RecursionError:
        raise AssetError("the data is nested too deeply") from None
    except _PARSE_ERRORS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise AssetError(f"the file is not a valid {path.suffix[1:].upper()} file: {cause}") from error


def _check_file(path: Path) -> None:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise AssetError("the path is not a regular file")
    if not status.st_size:
        raise AssetError("the file is empty")
    limits.BYTE_LIMIT.check_count(status.st_size)
    with path.open("rb") as file:
        first_bytes = file.read(32)
    if first_bytes.startswith(b"version https://git-lfs"):
        raise AssetError("the file is a Git LFS pointer, not the asset: run `git lfs pull`")
    if first_bytes.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise AssetError("the file is UTF-16 text, which its format does not allow: save it as UTF-8")
