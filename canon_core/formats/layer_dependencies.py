"""Finds the inputs that another input includes, as a USD layer or a linked .blend file.

Such a file is not processed as an asset, because its contents would be transformed twice.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from canon_core import formats
from canon_core.common import ipc
from canon_core.common.filesystem import replace_file
from canon_core.common.paths import get_cache_directory
from canon_core.errors import CanonError
from canon_core.formats.sidecar_links import FileLink

CACHE_VERSION = 2
_READ_TIMEOUT_SECONDS = 300  # per file: enough to decompress a file of the maximum size
_LAYERED_SUFFIXES = tuple(
    suffix for suffix, name in formats.FORMAT_BY_SUFFIX.items() if name in formats.LAYERED_FORMATS
)


def find_included_files(candidates: Mapping[Path, Sequence[str]]) -> set[tuple[Path, str]]:
    """Return the (directory, name) of each candidate that another one includes, directly or not.

    `candidates` holds relative file names by input directory. In a cycle, the first file is not counted as included.
    """
    dependencies = {
        root / name: paths
        for root, names in candidates.items()
        for name, paths in _find_dependencies(root, names).items()
    }
    if not dependencies:
        return set()
    referenced = {path for paths in dependencies.values() for path in paths}
    included: set[Path] = set()
    for start in sorted(dependencies, key=lambda path: (path in referenced, path)):
        pending, visited = [] if start in included else [start], {start}
        while pending:
            unvisited = set(dependencies.get(pending.pop(), ())) - visited
            visited |= unvisited
            pending += unvisited
        included |= visited - {start}
    return {(root, name) for root, names in candidates.items() for name in names if root / name in included}


def read_required_paths(path: str) -> list[str]:
    """Return the paths of the layers or libraries that the file requires, as it stores them."""
    with formats.open_format(Path(path)) as file_format:
        return [link.raw_path for link in file_format.find_links(Path(path)) if link.is_required]


def _find_dependencies(root: Path, names: Sequence[str]) -> dict[str, list[Path]]:
    """Return the files that each of `names` requires. Scans take minutes, so they are cached by size and timestamps."""
    names = [name for name in names if name.lower().endswith(_LAYERED_SUFFIXES)]
    if not names:
        return {}
    root_digest = hashlib.sha256(os.fsencode(root)).hexdigest()[:24]
    cache_path = get_cache_directory() / "includes" / f"{root_digest}-{CACHE_VERSION}.json"
    cached = _load_cache(cache_path)
    fingerprints = {}
    for name in names:
        with contextlib.suppress(OSError):  # reported when the asset is processed
            status = (root / name).stat()
            fingerprints[name] = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    stale_names = [name for name, fingerprint in fingerprints.items() if cached.get(name, [None])[0] != fingerprint]
    scanned = dict(zip(stale_names, _read_in_subprocess([root / name for name in stale_names]), strict=True))
    entries: dict[str, Any] = {
        name: [fingerprint, scanned[name]] if name in scanned else cached[name]
        for name, fingerprint in fingerprints.items()
    }
    if entries != cached:
        _store_cache(cache_path, entries)
    resolved = {
        name: [FileLink((root / name).parent, raw_path, True).find_file() for raw_path in raw_paths]
        for name, (_, raw_paths) in entries.items()
    }
    return {name: list(filter(None, paths)) for name, paths in resolved.items() if any(paths)}


def _read_in_subprocess(paths: list[Path]) -> list[list[str]]:
    """Call `read_required_paths` in a child process, because a malformed file can crash USD. A failure gives []."""
    results: list[list[str]] = []
    while len(results) < len(paths):
        with contextlib.closing(
            ipc.RpcClient([sys.executable, "-P", "-m", __name__], stderr=subprocess.DEVNULL)
        ) as child:
            try:
                child.read_handshake()
            except ipc.ChildExitError as error:
                raise CanonError(f"the process that scans the inputs for layers could not start ({error})") from None
            while len(results) < len(paths) and not child.has_exited:
                arguments = {"path": paths[len(results)]}
                try:
                    results.append(child.call_method("read_required_paths", arguments, _READ_TIMEOUT_SECONDS))
                except (ipc.RemoteError, ipc.ChildExitError, TimeoutError):
                    results.append([])
    return results


def _load_cache(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def _store_cache(path: Path, entries: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # the cache is optional
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(entries, file)
        replace_file(Path(file.name), path)


if __name__ == "__main__":
    server = ipc.RpcServer(Path(sys.argv[1]))
    server.send_handshake()
    server.serve_requests(sys.modules[__name__])
