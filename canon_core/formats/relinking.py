"""Replace the texture paths that a file stores, for textures that have another location in the output directory."""

import importlib
from collections.abc import Mapping
from pathlib import Path

from canon_core import formats

# Each of these modules has a function `replace_paths(path, new_paths)`.
_MODULE_BY_SUFFIX = {".fbx": "fbx", ".glb": "gltf", ".gltf": "gltf", ".mtl": "obj.mtl"}
_MODULE_BY_SUFFIX |= dict.fromkeys((".usd", ".usda", ".usdc"), "usd")


def can_relink(asset_path: Path) -> bool:
    """Return whether `relink_file` can edit the texture paths of the asset. Those of an OBJ are in its MTL files."""
    return asset_path.suffix.lower() in (*_MODULE_BY_SUFFIX, ".obj")


def has_texture_paths(name: str) -> bool:
    """Return whether the file `name` itself stores texture paths that `relink_file` can edit."""
    return Path(name).suffix.lower() in _MODULE_BY_SUFFIX


def relink_file(path: Path, new_paths: Mapping[str, str]) -> None:
    """Edit `path` in place, replacing each stored path that is a key of `new_paths`."""
    module = importlib.import_module(f"{formats.__name__}.{_MODULE_BY_SUFFIX[path.suffix.lower()]}")
    module.replace_paths(path, new_paths)
