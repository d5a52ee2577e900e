"""Reads and writes the JSON and the buffers of a glTF or GLB file."""

import base64
import json
import re
import struct
from codecs import BOM_UTF8
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.sidecar_links import FileLink

Json: TypeAlias = dict[str, Any]

TRIANGLES_MODE = 4  # the default `mode` of a primitive; strips and fans have higher values
_MAGIC = b"glTF"
_BINARY_CHUNK_TYPE = b"BIN\0"
_DATA_URI_PREFIX = "data:application/octet-stream;base64,"


@dataclass(frozen=True)
class _GlbChunk:
    chunk_type: bytes
    offset: int
    length: int


class GltfDocument:
    """An editable glTF or GLB file. Buffers load on first use; `modified_buffers` has the indices of edited ones."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._chunks = _read_chunk_headers(path)
        self.text = self._read_chunk(self._chunks[0]) if self._chunks else path.read_bytes()
        self.json = _parse_json(self.text)
        self.modified_buffers: set[int] = set()
        self._buffers: dict[int, bytearray] = {}

    def get_items(self, array_name: str) -> list[Json]:
        """Return a top-level array of the JSON, such as `nodes`, or an empty list if it is absent."""
        return self.json.get(array_name, [])

    def get_item(self, array_name: str, index: Any) -> Json:
        """Return an element of a top-level array, validating an `index` that comes from the file."""
        if type(index) is not int or not 0 <= index < len(self.get_items(array_name)):
            raise AssetError(f"the file refers to {array_name}[{index!r}], which does not exist")
        return self.json[array_name][index]

    def add_item(self, array_name: str, item: Json) -> int:
        """Append `item` to a top-level array and return its index."""
        self.json.setdefault(array_name, []).append(item)
        return len(self.json[array_name]) - 1

    def get_element_count(self, accessor_index: int) -> int:
        """Return the number of elements that an accessor declares."""
        return self.get_item("accessors", accessor_index)["count"]

    def list_primitives(self) -> list[Json]:
        """Return the primitives of all meshes."""
        return [primitive for mesh in self.get_items("meshes") for primitive in mesh["primitives"]]

    def get_link(self, item: Json, is_required: bool = False) -> FileLink | None:
        """Return the link to the external file of a buffer or an image. Some exporters do not escape the URI."""
        uri = item.get("uri")
        if uri is None or uri.startswith("data:"):
            return None
        decoded, literal = (FileLink(self.path.parent, name, is_required) for name in (unquote(uri), uri))
        return literal if decoded != literal and not decoded.find_file() and literal.find_file() else decoded

    def get_buffer(self, index: int) -> bytearray:
        """Return the mutable content of a buffer."""
        if index not in self._buffers:
            entry = self.get_item("buffers", index)
            data = self._load_buffer(index, entry)
            if len(data) < entry["byteLength"]:
                raise AssetError(f"buffer {index} is truncated: it has {len(data):,} of {entry['byteLength']:,} bytes")
            self._buffers[index] = data
        return self._buffers[index]

    def add_buffer_view(self, data: bytes) -> int:
        """Append `data` to an embedded buffer, as other files may share an external one. Return the view's index."""
        buffers = self.get_items("buffers")
        if buffers and self._is_glb_buffer(0):
            index = 0
        elif buffers and _has_data_uri(buffers[-1]):
            index = len(buffers) - 1
        else:
            index = self.add_item("buffers", {"uri": _DATA_URI_PREFIX, "byteLength": 0})
        buffer = self.get_buffer(index)
        offset = len(buffer) + -len(buffer) % 4
        buffer += bytes(offset - len(buffer)) + data
        self.get_item("buffers", index)["byteLength"] = len(buffer)
        self.modified_buffers.add(index)
        return self.add_item("bufferViews", {"buffer": index, "byteOffset": offset, "byteLength": len(data)})

    def is_embedded(self, index: int) -> bool:
        """Return whether a buffer is the GLB binary chunk or a data URI."""
        return self._is_glb_buffer(index) or _has_data_uri(self.get_item("buffers", index))

    def save_file(self, target: Path) -> None:
        """Write the file with its original container, indentation and newlines. The caller writes external buffers."""
        for index in self.modified_buffers:
            if _has_data_uri(entry := self.get_item("buffers", index)):
                entry["uri"] = _DATA_URI_PREFIX + base64.b64encode(self.get_buffer(index)).decode()
        indent = re.search(rb"\{\r?\n([ \t]*)", self.text[:100])
        separators = None if indent else (",", ":")
        text = json.dumps(self.json, ensure_ascii=False, indent=indent and indent[1].decode(), separators=separators)
        data = text.replace("\n", "\r\n" if indent and b"\r" in indent[0] else "\n").encode(errors="surrogateescape")
        if self._chunks:
            self._save_glb(target, data + b" " * (-len(data) % 4))
        else:
            target.write_bytes(data + self.text[len(self.text.rstrip()) :])

    def _save_glb(self, target: Path, json_bytes: bytes) -> None:
        chunks = [(b"JSON", bytearray(json_bytes))]
        for index, chunk in enumerate(self._chunks[1:]):
            is_modified = index in self.modified_buffers and self._is_glb_buffer(index)
            chunks.append((chunk.chunk_type, self.get_buffer(0) if is_modified else self._read_chunk(chunk)))
        length = 12 + sum(8 + len(data) + -len(data) % 4 for _, data in chunks)
        with target.open("wb") as file:
            file.write(struct.pack("<4sII", _MAGIC, 2, length))
            for chunk_type, data in chunks:
                padding = bytes(-len(data) % 4)
                file.writelines([struct.pack("<I4s", len(data) + len(padding), chunk_type), data, padding])

    def _is_glb_buffer(self, index: int) -> bool:
        has_binary_chunk = len(self._chunks) > 1 and self._chunks[1].chunk_type == _BINARY_CHUNK_TYPE
        return index == 0 and has_binary_chunk and "uri" not in self.get_item("buffers", 0)

    def _load_buffer(self, index: int, entry: Json) -> bytearray:
        if self._is_glb_buffer(index):
            return self._read_chunk(self._chunks[1])
        if "uri" not in entry:
            raise AssetError(f"buffer {index} has no data")
        link = self.get_link(entry, is_required=True)
        if link is None:
            return bytearray(base64.b64decode(entry["uri"].partition(",")[2]))
        buffer_path = link.find_file()
        if buffer_path is None:
            reason = "is not a local file, and Canon does not download files" if link.is_remote else "is missing"
            raise AssetError(f"buffer {link.raw_path!r} {reason}")
        limits.BYTE_LIMIT.check_count(buffer_path.stat().st_size + sum(map(len, self._buffers.values())))
        return bytearray(buffer_path.read_bytes())

    def _read_chunk(self, chunk: _GlbChunk) -> bytearray:
        data = bytearray(chunk.length)
        with self.path.open("rb") as file:
            file.seek(chunk.offset)
            file.readinto(data)
        return data


def has_decimal_integers(text: bytes | bytearray) -> bool:
    """Return whether the JSON writes integers as in `3.0`, which the specification allows and Blender rejects."""
    return bool(re.search(rb'"componentType"\s*:\s*\d+[.eE]', text))


def _has_data_uri(item: Json) -> bool:
    return item.get("uri", "").startswith("data:")


def _read_chunk_headers(path: Path) -> list[_GlbChunk]:
    """Return the chunks of a GLB file, or an empty list for plain JSON."""
    with path.open("rb") as file:
        header, file_size = file.read(12), path.stat().st_size
        if not header.startswith(_MAGIC):
            return []
        version, length = struct.unpack("<II", header[4:].ljust(8, b"\xff"))
        if version != 2 and len(header) == 12:
            raise AssetError(f"glTF version {version} is not supported; expected version 2")
        if length > file_size:
            raise AssetError(f"the file is truncated: it has {file_size:,} bytes, fewer than its GLB header declares")
        chunks: list[_GlbChunk] = []
        while file.tell() + 8 <= length:
            size, chunk_type = struct.unpack("<I4s", file.read(8))
            chunks.append(_GlbChunk(chunk_type, file.tell(), size))
            if file.seek(size, 1) > length or not chunk_type.strip(b"\0"):
                raise AssetError(f"the file is truncated or damaged: GLB chunk {len(chunks) - 1} has an invalid header")
    if not chunks or chunks[0].chunk_type != b"JSON":
        raise AssetError("the first chunk of the GLB file is not JSON")
    return chunks


def _parse_number(token: str) -> int | float:
    number = float(token)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _parse_json(text: bytes | bytearray) -> Json:
    decoded = text.removeprefix(BOM_UTF8).rstrip(b"\0").decode(errors="surrogateescape")
    try:
        content = json.loads(decoded, parse_float=_parse_number if has_decimal_integers(text) else float)
    except json.JSONDecodeError as error:
        raise AssetError(f"the file is truncated, or not a glTF file: invalid JSON ({error})") from None
    version = str(content["asset"]["version"])
    if not version.startswith("2"):
        raise AssetError(f"glTF version {version} is not supported; expected version 2")
    return content
