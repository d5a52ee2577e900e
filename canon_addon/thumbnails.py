"""Pose thumbnails. They are kept in memory only, to keep .blend files small."""

import base64
import hashlib
import math
import zlib
from typing import Any

import bpy.utils.previews

_encoded_thumbnails: dict[str, str] = {}
_previews: Any = None


def store_thumbnail(encoded: str) -> str:
    """Store an image in the encoding of the engine's `encode_thumbnail`, and return its key."""
    key = hashlib.sha1(encoded.encode(), usedforsecurity=False).hexdigest()[:16]
    _encoded_thumbnails[key] = encoded
    return key


def get_icon_id(key: str) -> int:
    """Return the icon id of a thumbnail, or 0 if `key` is from an earlier Blender session."""
    if key not in _encoded_thumbnails:
        return 0
    if key not in _previews:
        write_preview(_previews.new(key), _encoded_thumbnails[key])
    return _previews[key].icon_id


def write_preview(preview: Any, encoded: str) -> None:
    """Set the image of an `ImagePreview` from the encoding of the engine's `encode_thumbnail`."""
    pixels = memoryview(zlib.decompress(base64.b64decode(encoded))).cast("i")
    preview.image_size = (math.isqrt(len(pixels)),) * 2
    preview.image_pixels.foreach_set(pixels)


def register() -> None:
    """Create the preview collection."""
    global _previews
    _previews = bpy.utils.previews.new()


def unregister() -> None:
    """Release all thumbnails."""
    bpy.utils.previews.remove(_previews)
    _encoded_thumbnails.clear()
