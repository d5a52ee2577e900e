"""Normalizes and validates part names."""

import re
from collections.abc import Iterable

from canon_core.errors import UsageError

MAX_PART_COUNT = 16  # each part adds a hypothesis per support pose, and useful lists have three to six
MAX_NAME_LENGTH = 60  # characters; OWLv2 reads only 16 tokens of a name


def normalize_part_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct normalized `names`. Raises `UsageError` if there are none, or if they exceed a limit."""
    distinct = tuple(dict.fromkeys(filter(None, map(normalize_name, names))))
    if not distinct:
        raise UsageError("the list of part names is empty")
    if len(distinct) > MAX_PART_COUNT:
        raise UsageError(f"{len(distinct)} part names are too many: the limit is {MAX_PART_COUNT}")
    if len(longest := max(distinct, key=len)) > MAX_NAME_LENGTH:
        raise UsageError(
            f"the part name {longest[:MAX_NAME_LENGTH]!r}... has {len(longest)} characters: "
            f"the limit is {MAX_NAME_LENGTH}"
        )
    return distinct


def normalize_name(text: str) -> str:
    """Return the words of `text` in lowercase, without punctuation, which Grounding DINO can read as a label's end."""
    return " ".join(re.findall(r"[^\W_]+(?:['-][^\W_]+)*", text.lower()))
