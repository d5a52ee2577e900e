"""Summarize the results for several assets in one message."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OperationError
from .base import JobResult

MAX_LISTED_ERRORS = 3  # what fits the status bar; the rest is printed to the system console


def summarize_results(
    success_message: str,
    errors: Mapping[Any, OperationError],
    warn: bool = False,
    skipped: Mapping[Any, str] | None = None,
    error_label: str = "is unchanged",
) -> JobResult:
    """Combine `success_message`, which is empty if all assets failed, with `errors` and the `skipped` options.

    The keys of both mappings have a `name`.
    """
    lines = [f'"{asset.name}" {error_label}: {error}' for asset, error in errors.items()]
    lines += [f'For "{asset.name}", skipped {message}' for asset, message in (skipped or {}).items()]
    if overflow_lines := lines[MAX_LISTED_ERRORS:]:
        print("\n".join(overflow_lines))
        lines[MAX_LISTED_ERRORS:] = [f"The system console names {len(overflow_lines)} more"]
    level = "ERROR" if not success_message else "WARNING" if lines or warn else "INFO"
    return JobResult(". ".join(filter(None, [success_message, *lines])), level)


def format_review_hint(names: Sequence[str], prefix: str = "") -> str:
    """Return a sentence to append that lists the low-confidence assets `names`, or "" if there are none."""
    return f". Check {prefix}{', '.join(names[:MAX_LISTED_ERRORS])}: the confidence is low" if names else ""
