"""Find an OBJ file's material libraries and their textures."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Mapping
from pathlib import Path

from canon_core.formats import numeric_text
from canon_core.formats.sidecar_links import FileLink, decode_path, encode_path

_MAX_LIBRARY_BYTES = 2**26  # a library of 100,000 materials; the rest of a larger file is ignored
_MAX_NAME_COUNT = 16  # candidate names on one line: more than MTL has options
_LIBRARY_PATTERN = re.compile(rb"mtllib[ \t]+([^\r\n]+)")
_OPTION_PATTERN = (
    rb"-(?:[ost]|mm)(?:[ \t]+[-+.\deE]+(?=\s)){1,3}|-(?:blend[uv]|bm|boost|cc|clamp|imfchan|texres|type)[ \t]+\S+"
)
_MAP_PATTERN = re.compile(
    rb"\s*(map_\w+|bump|disp|decal|refl|norm)(?:[ \t]+(?:%b))*[ \t]+(.+)" % _OPTION_PATTERN, re.IGNORECASE
)
_TRAILING_TEXT_PATTERN = re.compile(rb"[ \t](?:#|%b)" % _OPTION_PATTERN.replace(rb"(?=\s)", rb"(?!\S)"), re.IGNORECASE)
_RENDERED_MAPS = {b"map_kd": b"map_Kd", b"map_d": b"map_d"}  # base color and alpha, in the case that Blender requires


def find_libraries(obj_path: Path) -> list[FileLink]:
    """Return the links of the `mtllib` lines, and to the .mtl file with the same stem, which Blender also reads.

    A line holds either one name with spaces or several names.
    """
    lines = [
        match[1]
        for block in numeric_text.read_line_blocks(obj_path)
        for match in _LIBRARY_PATTERN.finditer(block)
        if block[max(match.start() - 80, 0) : match.start()].rstrip(b" \t")[-1:] in (b"", b"\n", b"\r", BOM_UTF8[-1:])
    ]
    links = []
    for line in dict.fromkeys(lines):
        line_link, word_links = _create_link(obj_path, line), [_create_link(obj_path, name) for name in line.split()]
        links += word_links if not line_link.find_file() and any(map(FileLink.find_file, word_links)) else [line_link]
    implicit_link = FileLink(obj_path.parent, f"{obj_path.stem}.mtl")
    return [*links, implicit_link] if implicit_link.find_file() else links


def find_textures(library: Path, obj_path: Path) -> list[FileLink]:
    """Return the texture links of `library`, which `obj_path` uses."""
    matches = filter(None, map(_MAP_PATTERN.match, _read_lines(library)))
    return [_resolve_texture(library, obj_path, match[2]) for match in matches]


def normalize_library(library: Path, obj_path: Path) -> bytes:
    """Return the content of `library` with only the textures that are rendered, and with absolute paths."""
    lines = []
    for line in _read_lines(library):
        match = _MAP_PATTERN.match(line)
        if not match:
            lines.append(escape_invalid_utf8(line))
        elif keyword := _RENDERED_MAPS.get(match[1].lower()):
            image = _resolve_texture(library, obj_path, match[2]).find_file()
            if image is not None:
                lines.append(keyword + line[match.end(1) : match.start(2)] + encode_path(image))
    return b"\n".join([*lines, b""])


def replace_paths(library: Path, new_paths: Mapping[str, str]) -> None:
    """Replace the texture paths in `library` that are keys of `new_paths`. A UTF-16 library becomes UTF-8."""
    lines = _read_content(library).splitlines(keepends=True)
    for index, line in enumerate(lines):
        if match := _MAP_PATTERN.match(line):
            for name in filter(new_paths.__contains__, _list_texture_names(match[2])):
                new_text = line[match.start(2) :].replace(encode_path(name), encode_path(new_paths[name]), 1)
                lines[index] = line[: match.start(2)] + new_text
    library.write_bytes(b"".join(lines))


def escape_invalid_utf8(data: bytes) -> bytes:
    """Escape the bytes that are not UTF-8, which Blender's Python cannot decode. Distinct names stay distinct."""
    return data if data.isascii() else data.decode(errors="backslashreplace").replace("\\x", "x").encode()


def _read_lines(library: Path) -> list[bytes]:
    return _read_content(library).splitlines()


def _read_content(library: Path) -> bytes:
    with library.open("rb") as file:
        content = file.read(_MAX_LIBRARY_BYTES)
    if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return content.decode("utf-16", "replace").encode()
    return content.removeprefix(BOM_UTF8)


def _list_texture_names(text: bytes) -> list[str]:
    """Return the names that `text` may mean: all of it, and its part before each trailing option or comment."""
    ends = [len(text), *reversed([match.start() for match in _TRAILING_TEXT_PATTERN.finditer(text)][:_MAX_NAME_COUNT])]
    return list(dict.fromkeys(_decode_name(text[:end]) for end in ends))


def _decode_name(name: bytes) -> str:
    return decode_path(name.strip().strip(b'"'))


def _create_link(linking_file: Path, name: bytes) -> FileLink:
    return FileLink(linking_file.parent, _decode_name(name))


def _resolve_texture(library: Path, obj_path: Path, text: bytes) -> FileLink:
    """Resolve the name in `text` from the library, or else from the OBJ file, because exporters use either."""
    directories = dict.fromkeys((library.parent, obj_path.parent))
    links = [FileLink(directory, name) for name in _list_texture_names(text) for directory in directories]
    return next(filter(FileLink.find_file, links), links[-1])
