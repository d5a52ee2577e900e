"""Resolve the paths stored in an asset, whichever operating system wrote them. No network is accessed."""

import glob
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_REMOTE_PATTERN = re.compile(r"//|[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # a network share or a URL, but not a drive
_ABSOLUTE_PATTERN = re.compile(r"/|[a-z]:", re.IGNORECASE)
_TILE_PATTERN = re.compile(r"<UDIM>|<UVTILE>|#{2,}")  # placeholders for the numbers of texture tiles or frames


@dataclass(frozen=True)
class FileLink:
    """A path as an asset stores it, and the directory that it is relative to."""

    base_directory: Path
    raw_path: str
    is_required: bool = False
    """Whether geometry depends on the file: true for a buffer, a layer or a library, and false for a texture."""

    @property
    def is_remote(self) -> bool:
        """Whether the path is a URL or a network share."""
        return bool(_REMOTE_PATTERN.match(self._posix_path))

    @property
    def is_absolute(self) -> bool:
        """Whether the path is absolute on any operating system."""
        return bool(_ABSOLUTE_PATTERN.match(self._posix_path))

    def find_file(self) -> Path | None:
        """Return the first of `find_files`, or None."""
        return next(iter(self.find_files()), None)

    def find_files(self) -> list[Path]:
        """Return the regular files that the link resolves to: none, one, or the tiles of a texture.

        Like importers, this also looks for a texture by its file name in `base_directory`.
        """
        if self.is_remote or "\0" in self.raw_path:
            return []
        candidates = [self._posix_path]
        if not self.is_required:
            candidates.insert(0 if self.is_absolute else 1, PurePosixPath(self._posix_path).name)
        # macOS stores names in decomposed form (NFD), and treats both forms as equal.
        forms = ((path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))) for path in candidates)
        candidates = list(dict.fromkeys(path for paths in forms for path in paths))
        return next(filter(None, (_find_matching_files(self.base_directory / path) for path in candidates)), [])

    @property
    def _posix_path(self) -> str:
        return self.raw_path.replace("\\", "/")


def decode_path(raw_path: bytes) -> str:
    """Decode a path from the content of a file. Bytes that are not UTF-8 become surrogates, on every platform."""
    return raw_path.decode(errors="surrogateescape")


def encode_path(path: str | Path) -> bytes:
    """Invert `decode_path`."""
    return str(path).encode(errors="surrogateescape")


def _find_matching_files(path: Path) -> list[Path]:
    """Match tile placeholders, and ignore case as Windows and macOS do."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow symbolic links
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file() raises on a name that is too long
        return [path]
    root = next(parent for parent in (*path.parents, Path(path.anchor)) if os.path.isdir(parent))  # noqa: PTH112
    pattern = "*[0-9]".join(map(_make_case_insensitive_glob, _TILE_PATTERN.split(str(path.relative_to(root)))))
    return sorted(root / name for name in glob.glob(pattern, root_dir=root) if (root / name).is_file())  # noqa: PTH207


def _make_case_insensitive_glob(text: str) -> str:
    return "".join(f"[{c.lower()}{c.upper()}]" if c.lower() != c.upper() else glob.escape(c) for c in text)
