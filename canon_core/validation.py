"""Checks of parameter values. Each error names the parameter, its value and the allowed values."""

import os
from collections.abc import Sequence
from numbers import Real

from canon_core.errors import UsageError


def check_parameter(name: str, value: object, is_valid: bool, allowed_values: str) -> None:
    """Raise UsageError unless `is_valid`. `allowed_values` completes the phrase "must be"."""
    if not is_valid:
        raise UsageError(f"{name} must be {allowed_values}, not {value!r}")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise UsageError unless `value` is in `choices`."""
    check_parameter(name, value, value in choices, f"one of {', '.join(map(repr, choices))}")


def check_optional_path(name: str, value: object) -> None:
    """Raise UsageError unless `value` is a path or None."""
    check_parameter(name, value, value is None or isinstance(value, str | os.PathLike), "a path or None")


def is_number(value: object) -> bool:
    """Return whether `value` is a real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)
