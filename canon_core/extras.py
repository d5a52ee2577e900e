"""Report a missing optional dependency as the extra that provides it."""

from collections.abc import Iterator
from contextlib import contextmanager

from canon_core.errors import UsageError

# For each extra in pyproject.toml: the feature that needs it, and the top-level modules that it provides.
EXTRAS = {
    "torch": ("training and learned embeddings", {"torch"}),
    "transformers": ("finding parts by name", {"torch", "transformers"}),
    "openai": ("requests to a language model", {"openai", "pydantic"}),
    "cluster": ("--cluster, on every node", {"ray"}),
}


class MissingExtraError(UsageError):
    """A feature needs an extra that is not installed."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Raise MissingExtraError if an import in the block fails because `extra` is not installed."""
    feature, module_names = EXTRAS[extra]
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in module_names:
            raise
        raise MissingExtraError(
            f"the `{extra}` extra is required for {feature}, and is not installed. In a clone of Canon, run "
            f'`uv tool install ".[{extra}]"` or `pip install ".[{extra}]"`. The `all` extra includes every extra'
        ) from None
