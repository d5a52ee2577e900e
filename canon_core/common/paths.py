"""The directories of Canon's own files. `CANON_HOME` overrides both.

The defaults are those of the platformdirs package, which Blender does not include.
"""

import os
import sys
from pathlib import Path


def get_cache_directory() -> Path:
    """Return the directory for data that can be recomputed."""
    if home := os.environ.get("CANON_HOME"):
        return Path(home, "cache")
    if sys.platform == "win32":
        return get_data_directory() / "Cache"
    return _get_xdg_directory("XDG_CACHE_HOME", "Library/Caches" if sys.platform == "darwin" else ".cache")


def get_data_directory() -> Path:
    """Return the directory for user data, such as the reference library."""
    if home := os.environ.get("CANON_HOME"):
        return Path(home)
    if sys.platform == "win32":
        return Path(os.environ["LOCALAPPDATA"], "canon")
    default = "Library/Application Support" if sys.platform == "darwin" else ".local/share"
    return _get_xdg_directory("XDG_DATA_HOME", default)


def _get_xdg_directory(variable: str, default_under_home: str) -> Path:
    configured = Path(os.environ.get(variable, ""))
    return (configured if configured.is_absolute() else Path.home() / default_under_home) / "canon"
