"""Writes an edited root layer in the container and the encoding of its source file."""

import struct
import zipfile
from pathlib import Path

from pxr import Sdf, Tf

from canon_core.formats.staging import check_free_space
from canon_core.formats.usd import text
from canon_core.formats.usd.validation import CRATE_MAGIC, open_package

_ALIGNMENT_BYTES = 64  # USDZ requires this alignment for the data of each member
_LOCAL_HEADER_BYTES = 30  # before the name of a zip member
_PADDING_ID = 0x1986  # the zip extra field that USD's own tools use for padding


def save_root_layer(layer: Sdf.Layer, source: Path, target: Path) -> list[str]:
    """Write `target` as a copy of `source` whose root layer is `layer`. Return report notes."""
    if source.suffix.lower() != ".usdz":
        return _save_layer(layer, source.read_bytes(), target)
    with open_package(source) as package:
        notes = _save_layer(layer, package.read(package.infolist()[0]), target.with_suffix(".layer"))
        _repack_usdz(package, target.with_suffix(".layer"), target)
    return notes


def _save_layer(layer: Sdf.Layer, original: bytes, target: Path) -> list[str]:
    """Write `layer` in the encoding of `original`. USD selects the encoding by suffix, and .usd can be either."""
    if original.startswith(CRATE_MAGIC):
        _export_layer(layer, target.with_suffix(".usdc"), len(original)).replace(target)
        return []
    temporary_path, normalized = target.with_suffix(".draft.usda"), text.normalize_encoding(original)
    exported = _export_layer(layer, temporary_path, len(original)).read_bytes()
    patched = text.patch_properties(normalized, _reserialize_layer(normalized, temporary_path), exported)
    is_patch_exact = patched == exported or _reserialize_layer(patched, temporary_path) == exported
    target.write_bytes(patched if is_patch_exact else exported)
    notes = [] if normalized == original else ["the output is UTF-8 without a byte-order mark, as USD requires"]
    if not is_patch_exact and text.has_comments(normalized):
        notes.append("comments were not preserved, because USD had to rewrite the layer")
    return notes


def _reserialize_layer(content: bytes, temporary_path: Path) -> bytes:
    """Return a text layer as USD's writer formats it, or empty bytes if USD cannot parse it."""
    temporary_path.write_bytes(content)
    try:
        layer = Sdf.Layer.OpenAsAnonymous(str(temporary_path))
    except Tf.ErrorException:
        return b""
    return _export_layer(layer, temporary_path, len(content)).read_bytes()


def _export_layer(layer: Sdf.Layer, target: Path, expected_bytes: int) -> Path:
    try:
        layer.Export(str(target))
    except Tf.ErrorException:
        check_free_space(target, expected_bytes)
        raise
    return target


def _repack_usdz(package: zipfile.ZipFile, root_layer_path: Path, target: Path) -> None:
    with target.open("wb") as file, zipfile.ZipFile(file, "w") as output_package:
        output_package.comment = package.comment
        for index, member in enumerate(package.infolist()):
            entry = zipfile.ZipInfo(member.filename, member.date_time)
            entry.external_attr = member.external_attr
            padding = -(file.tell() + _LOCAL_HEADER_BYTES + len(member.filename.encode()) + 4) % _ALIGNMENT_BYTES
            entry.extra = struct.pack("<HH", _PADDING_ID, padding) + bytes(padding)
            output_package.writestr(entry, package.read(member) if index else root_layer_path.read_bytes())
