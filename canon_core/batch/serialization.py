"""Converts dataclasses to and from JSON, for worker pipes, the database and the report."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")

# The key in database version 1 of each field that has another name in the code, by class name and field path.
# A nested field must precede its parent.
STORED_KEYS = {
    "FileManifest": {"inputs": "read", "outputs": "written", "has_missing_sidecars": "gaps"},
    "PoseOverride": {"geometry_digest": "digest"},
    "StoredTask": {
        "task.asset.solved_file_count": "judged",
        "task.asset.input_roots": "roots",
        "task.reference.is_only_reference": "sole",
        "task.output_directory": "out",
        "task.overrides": "choices",
        "override_context.geometry_digest": "digest",
        "override_context.solver_from_world": "seen_from_world",
        "override_context": "basis",
    },
}


def encode_json(value: object) -> str:
    """Return `value` as one line of ASCII JSON."""
    fields = msgspec.to_builtins(value, enc_hook=_encode_custom_type)
    for path, stored_key in STORED_KEYS.get(type(value).__name__, {}).items():
        *parents, name = path.split(".")
        _rename_key(fields, parents, name, stored_key)
    # Unlike msgspec, `json` accepts file names that are not valid Unicode.
    return json.dumps(fields, separators=(",", ":"), allow_nan=False)


def decode_json(text: str | bytes, value_type: type[T]) -> T:
    """Parse `text` as a `value_type`. Raise ValueError or msgspec.ValidationError if it is not one."""
    fields = json.loads(text)
    for path, stored_key in reversed(STORED_KEYS.get(value_type.__name__, {}).items()):
        *parents, name = path.split(".")
        _rename_key(fields, parents, stored_key, name)
    return msgspec.convert(fields, value_type, dec_hook=_decode_custom_type)


def _rename_key(fields: Any, parents: list[str], old_key: str, new_key: str) -> None:
    for parent in parents:
        fields = fields[parent]
    if fields is not None:
        fields[new_key] = fields.pop(old_key)


def _encode_custom_type(value: Any) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else os.fspath(value)


def _decode_custom_type(value_type: type, value: Any) -> object:
    return Path(value) if value_type is Path else np.array(value, dtype=float)
