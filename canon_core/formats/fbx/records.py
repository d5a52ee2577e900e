"""The record tree of an FBX file, in either encoding. An unmodified record is written back with its original bytes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from canon_core.common.types import Array

ARRAY_DTYPES = {"f": "<f4", "d": "<f8", "i": "<i4", "l": "<i8", "b": "u1", "c": "u1"}  # by FBX type code
NAME_SEPARATOR = b"\x00\x01"  # between an object's name and its class; ASCII files write `Class::Name`


@dataclass(eq=False, slots=True)
class FbxRecord:
    """A named list of values. `type_codes` has one letter for each value. An array is stored as its decoder."""

    name: bytes
    type_codes: str = ""
    values: list[Any] = field(default_factory=list)
    children: list["FbxRecord"] | None = None
    """None if the record has no block."""
    raw_values: bytes | memoryview | None = None
    """The original bytes of the values; None once they are modified."""
    leading_text: bytes | None = None
    """ASCII only: the whitespace and comments before the name."""
    closing_text: bytes | None = None
    """ASCII only: the text after the last child, including the closing brace."""

    def iter_children(self, name: bytes) -> Iterator["FbxRecord"]:
        """Yield the children called `name`."""
        return (child for child in self.children or () if child.name == name)

    def find_child(self, name: bytes) -> "FbxRecord | None":
        """Return the first child called `name`, or None."""
        return next(self.iter_children(name), None)

    def get_child(self, name: bytes) -> "FbxRecord":
        """Return the first child called `name`, or raise `KeyError`."""
        child = self.find_child(name)
        if child is None:
            raise KeyError(name.decode())
        return child

    def find_property(self, name: bytes) -> "FbxRecord | None":
        """Return the last property called `name`, or None. Its values are the name, type, label, flags and data."""
        return next((record for record in reversed(self.list_properties()) if record.values[0] == name), None)

    def list_properties(self) -> list["FbxRecord"]:
        """Return the record's own properties, in file order."""
        return [record for block in self.iter_children(b"Properties70") for record in block.iter_children(b"P")]

    def add_child(self, child: "FbxRecord") -> "FbxRecord":
        """Append `child` and return it."""
        if self.children is None:
            self.children, self.raw_values = [], None  # in ASCII, the raw values include the opening brace
        self.children.append(child)
        return child

    def set_values(self, type_codes: str, values: list[Any]) -> None:
        """Replace the values, which marks the record as modified."""
        self.type_codes, self.values, self.raw_values = type_codes, values, None

    def decode_array(self) -> Array:
        """Return the flat array that is the record's only value."""
        return self.values[0]()

    def set_array(self, type_code: str, values: Array) -> None:
        """Replace the values by one flattened array."""
        flat_values = np.asarray(values, ARRAY_DTYPES[type_code]).ravel()
        self.set_values(type_code, [lambda: flat_values])

    def copy_tree(self) -> "FbxRecord":
        """Return a copy of the record and its descendants."""
        children = None if self.children is None else [child.copy_tree() for child in self.children]
        return replace(self, values=list(self.values), children=children)
