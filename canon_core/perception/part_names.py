"""Resolves the names of the parts that indicate a category's orientation: typed, built in, or from a language model."""

import re
import tomllib
from functools import cache
from importlib.resources import files

from canon_core.errors import UsageError
from canon_core.perception.part_validation import normalize_name, normalize_part_names

DEFAULT_LANGUAGE_MODEL = "gpt-6.1-terra"


def resolve_part_names(
    parts: str | None = None, category: str | None = None, ask: bool = False, model: str = DEFAULT_LANGUAGE_MODEL
) -> tuple[str, ...]:
    """Return the part names for the flags --parts, --category and --ask, or (). Only `ask` uses the network."""
    if parts is not None:
        if category is not None or ask:
            raise UsageError("pass --parts or --category, but not both")
        return parse_part_names(parts)
    if category is None:
        if ask:
            raise UsageError("--ask requires --category")
        return ()
    if ask:
        from canon_core.perception.language_model import request_part_names  # importing openai takes a second

        return request_part_names(category, model)
    if names := get_built_in_part_names(category):
        return names
    raise UsageError(
        f"Canon has no part names for {category!r}: type them with --parts, or add --ask to ask a language model"
    )


def parse_part_names(text: str) -> tuple[str, ...]:
    """Split `text` at commas, semicolons, periods and line breaks, and normalize the names."""
    return normalize_part_names(re.split(r"[,;.\r\n，；、。]", text))


def get_built_in_part_names(category: str) -> tuple[str, ...]:
    """Return the built-in, model-written names for `category`, or (). "Chairs" and "office_chair" match "chair"."""
    words = normalize_name(category).replace("-", " ").split()
    for start in range(len(words)):
        noun = " ".join(words[start:])
        for singular in (noun, noun.removesuffix("s"), noun.removesuffix("es")):
            if singular in _load_category_table():
                return _load_category_table()[singular]
    return ()


@cache
def _load_category_table() -> dict[str, tuple[str, ...]]:
    rows = tomllib.loads(files(__package__).joinpath("part_names.toml").read_text(encoding="utf-8"))
    return {category.strip(): tuple(names) for synonyms, names in rows.items() for category in synonyms.split(",")}
