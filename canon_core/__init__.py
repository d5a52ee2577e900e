"""Rotate any 3D asset to stand upright and face front. Names that need numpy are imported on first use."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from canon_core.common.version import __version__ as __version__
from canon_core.errors import AssetError, CanonError, UsageError
from canon_core.options import Options, Placement, Setup

if TYPE_CHECKING:
    from canon_core.api import canonicalize, create_asset_library, export_asset, load_reference
    from canon_core.engine import Engine
    from canon_core.pose import Pose
    from canon_core.sources import Mesh

__all__ = [
    "AssetError", "CanonError", "Engine", "Mesh", "Options", "Placement", "Pose", "Setup", "UsageError",
    "canonicalize", "create_asset_library", "export_asset", "load_reference",
]  # fmt: skip

# These libraries read their opt-out variable when they load, so it is set before any module of this package imports
# them. Child processes inherit it. A non-empty value that the user has set is kept.
_TELEMETRY_OPT_OUTS = {
    "ORT_DISABLE_TELEMETRY": "1",  # onnxruntime uploads events and stores a device id
    "HF_HUB_DISABLE_TELEMETRY": "1",  # the hub client adds details of the environment to its requests
    "DISABLE_SAFETENSORS_CONVERSION": "1",  # transformers sends a model's name to a conversion service
    "RAY_USAGE_STATS_ENABLED": "0",
}
os.environ.update({name: value for name, value in _TELEMETRY_OPT_OUTS.items() if not os.environ.get(name)})

_MODULES = {
    **dict.fromkeys(("canonicalize", "create_asset_library", "export_asset", "load_reference"), "api"),
    "Engine": "engine",
    "Pose": "pose",
    "Mesh": "sources",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
