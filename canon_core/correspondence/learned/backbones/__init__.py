"""Networks that embed each point of a cloud.

A backbone is a module of this package, selected by its name. It defines `Backbone`, a `torch.nn.Module` without
constructor arguments that maps upright clouds (B, N, 3) with a diagonal of 1 to embeddings (B, N, `EMBEDDING_SIZE`).
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from canon_core.errors import UsageError

if TYPE_CHECKING:
    from torch import nn

EMBEDDING_SIZE = 128


def list_backbones() -> list[str]:
    """Return the backbone names, without importing torch."""
    return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def validate_backbone_name(name: str) -> None:
    """Raise UsageError if `name` is not a backbone."""
    if name not in list_backbones():
        raise UsageError(f"there is no backbone {name!r}: Canon has {' and '.join(list_backbones())}")


def build_backbone(name: str) -> "nn.Module":
    """Return the backbone `name` with random weights."""
    validate_backbone_name(name)
    return importlib.import_module(f"{__name__}.{name}").Backbone()
