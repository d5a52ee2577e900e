"""Define the catalogs and tags of assets in Blender's Asset Browser."""

import re
import uuid
from collections.abc import Iterable

CATALOG_FILE_NAME = "blender_assets.cats.txt"
PREVIEW_SIZE_PIXELS = 128  # the size of Blender's own previews
REVIEW_TAG = "needs review"
UNCATEGORIZED_CATALOG = "Uncategorized"
_CATALOG_NAMESPACE = uuid.UUID("6f1d0c52-8a3e-4b7d-9c41-2e5b7a90d3f6")  # fixed, so that all libraries share their ids
_CONTROL_CHARACTERS = r"\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff"
_WINDOWS_DEVICE_PATTERN = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.IGNORECASE)
_MAX_STEM_BYTES = 200  # leaves room for suffixes within the usual limit of 255


def get_catalog_name(category: str | None) -> str:
    """Return the name of the catalog of `category`, without the separators of a catalog definition file."""
    return re.sub(rf"[{_CONTROL_CHARACTERS}:/\\]", " ", category or "").strip().capitalize() or UNCATEGORIZED_CATALOG


def get_catalog_id(category: str | None) -> str:
    """Return the UUID of the catalog of `category`."""
    return str(uuid.uuid5(_CATALOG_NAMESPACE, get_catalog_name(category)))


def list_asset_tags(category: str | None, needs_review: bool) -> list[str]:
    """Return the tags of an asset."""
    return ["canon", *([category] if category else []), *([REVIEW_TAG] if needs_review else [])]


def add_catalog_definitions(text: str, categories: Iterable[str | None]) -> str:
    """Return the catalog definition file `text`, which may be empty, with a line for each missing category."""
    name_by_id = {get_catalog_id(category): get_catalog_name(category) for category in categories}
    lines = sorted(f"{key}:{name}:{name}\n" for key, name in name_by_id.items() if key not in text)
    if not lines:
        return text
    return (text.rstrip("\n") if text.strip() else "VERSION 1") + "\n" + "".join(lines)


def sanitize_file_stem(name: str) -> str:
    """Return an object's `name` as one file name component that is valid on every operating system."""
    stem = re.sub(rf'[{_CONTROL_CHARACTERS}<>:"/\\|?*]', "_", name)
    stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip(". ") or "asset"
    return f"_{stem}" if _WINDOWS_DEVICE_PATTERN.fullmatch(stem) else stem
