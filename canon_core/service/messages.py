"""The types of the add-on's request arguments, and their validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import msgspec
import numpy as np

from canon_core.sources import Snapshot

Result = TypeVar("Result")


@dataclass(frozen=True)
class SnapshotMessage:
    """The fields of a `Snapshot`, with `anchors` as pairs of an object name and a matrix (4, 4)."""

    path: Path
    objects: tuple[str, ...]
    frame: int
    anchors: list[tuple[str, list[list[float]]]]

    def to_snapshot(self) -> Snapshot:
        """Return the source that the engine opens."""
        return Snapshot(self.path, self.objects, self.frame, {name: np.array(rows) for name, rows in self.anchors})


@dataclass(frozen=True)
class ReferenceMessage:
    """A reference in the user's scene."""

    snapshot: SnapshotMessage
    name: str


def convert_value(value: object, value_type: Any) -> Any:
    """Convert a JSON value to `value_type`. Raises `msgspec.ValidationError` if it does not match."""
    return msgspec.convert(value, value_type, dec_hook=lambda _, text: Path(text))


def convert_arguments(method: Callable[..., Result]) -> Callable[..., Result]:
    """Decorate a remote method, so that its JSON arguments are converted to their annotated types."""
    types = get_type_hints(method)

    @wraps(method)
    def call_method(self: object, **arguments: object) -> Result:
        return method(self, **{name: convert_value(value, types[name]) for name, value in arguments.items()})

    return call_method
