"""Parse the vertices, faces and objects of an OBJ file, one block of lines at a time."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from canon_core.common import name_rules
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import numeric_text
from canon_core.formats.mesh_data import PolygonMesh, concatenate_blocks

_VERTEX_PATTERN = re.compile(rb"\n[ \t]*v(?=\s)([^\n#]*)")
_FACE_PATTERN = re.compile(rb"\n[ \t]*f(?=\s)([^\n#]*)")
_INDEX_SUFFIX_PATTERN = re.compile(rb"/\S*")
_STATEMENT_PATTERN = re.compile(rb"\n[ \t]*(vn|[vfl])(?=\s)([^\n#]*)|\n[ \t]*([og])(?=\s)([^\n]*)")


@dataclass(frozen=True, eq=False)
class ObjectTable:
    """The top-level objects, and the index of the one that owns each vertex (V,), normal (N,) and face (F,), or -1."""

    names: list[str]
    vertex_owners: Array
    normal_owners: Array
    face_owners: Array


def read_normalized_blocks(path: Path) -> Iterator[bytes]:
    """Yield blocks that start and end with a line feed, and have no other line terminators and no continued lines."""
    for block in numeric_text.read_line_blocks(path):
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if b"\\\n" in block:
            block = re.sub(rb"(?m)^[ \t]*#(?!MRGB).*", b"", block).replace(b"\\\n", b" ")
        yield b"\n" + block.removeprefix(BOM_UTF8) + b"\n"


def read_polygons(path: Path) -> PolygonMesh:
    """Read and validate the geometry, in file axes. It has colors only if every vertex has one."""
    vertices, colors, sizes, corners, vertex_count = [], [], [], [], 0
    for block in read_normalized_blocks(path):
        table = _parse_vertices(block)
        face_sizes, corner_indices = _parse_faces(block, vertex_count)
        sizes.append(face_sizes)
        corners.append(corner_indices)
        if len(table):
            vertex_count += len(table)
            vertices.append(table[:, :3].copy())
            colors.append(table[:, 3:].astype(np.float32))
    has_colors = all(block_colors.shape[1] == 3 for block_colors in colors)
    polygons = PolygonMesh(
        concatenate_blocks(vertices, np.float64, 3),
        concatenate_blocks(sizes, np.int32),
        concatenate_blocks(corners, np.int32),
        np.clip(np.nan_to_num(concatenate_blocks(colors, np.float32, 3)), 0, 1) if has_colors else None,
    )
    polygons.check_geometry()
    return polygons


def read_objects(path: Path) -> ObjectTable:
    """Read the objects named by `o`, or by `g` if the file has no `o`. Those that share a vertex or normal merge."""
    has_objects = any(re.search(rb"\n[ \t]*o\s", block) for block in read_normalized_blocks(path))
    object_keyword = b"o" if has_objects else b"g"
    index_by_name: dict[bytes, int] = {}
    owners: dict[bytes, list[int]] = {b"v": [], b"vn": []}
    usages: dict[bytes, list[tuple[int, int]]] = {b"v": [], b"vn": []}  # pairs of a row index and an object index
    object_name, face_owners = b"", []
    statements = chain.from_iterable(map(_STATEMENT_PATTERN.findall, read_normalized_blocks(path)))
    for keyword, arguments, name_keyword, name in statements:
        if name_keyword == object_keyword:
            object_name = name.strip()
        elif keyword in owners:
            owners[keyword].append(-1)
        elif keyword:
            object_index = index_by_name.setdefault(object_name, len(index_by_name))
            if keyword == b"f":
                face_owners.append(object_index)
            for fields in (corner.split(b"/") for corner in arguments.split()):
                for kind, number in zip(owners, map(int, filter(None, fields[::2])), strict=False):
                    usages[kind].append((number - 1 if number > 0 else len(owners[kind]) + number, object_index))
    return _group_objects([name.decode(errors="replace") for name in index_by_name], owners, usages, face_owners)


def _group_objects(
    names: list[str], owners: dict[bytes, list[int]], usages: dict[bytes, list[tuple[int, int]]], face_owners: list[int]
) -> ObjectTable:
    linked_pairs = set()
    for kind, row_owners in owners.items():
        for row_index, object_index in usages[kind]:
            if row_owners[row_index] not in (-1, object_index):
                linked_pairs.add((row_owners[row_index], object_index))
            row_owners[row_index] = object_index
    groups = name_rules.group_objects(names, linked_pairs)
    remap = np.full(len(names) + 1, -1)  # the last entry maps -1 to itself
    for group_index, members in enumerate(groups.values()):
        remap[members] = group_index
    return ObjectTable(list(groups), remap[owners[b"v"]], remap[owners[b"vn"]], remap[face_owners])


def _parse_vertices(block: bytes) -> Array:
    """Return rows (N, 6) if every vertex has a color, and otherwise (N, 3)."""
    rows = [line.split() for line in _VERTEX_PATTERN.findall(block)]
    min_length = min(map(len, rows), default=3)
    if min_length < 3:
        raise AssetError(numeric_text.SHORT_LINE_MESSAGE)
    width = 6 if min_length >= 6 else 3
    return numeric_text.parse_numbers([token for row in rows for token in row[:width]]).reshape(-1, width)


def _parse_faces(block: bytes, previous_vertex_count: int) -> tuple[Array, Array]:
    """Return the corner count of each face (F,), and their concatenated zero-based vertex indices."""
    lines = _FACE_PATTERN.findall(block)
    # Indices start at 1, so 0 can terminate each face.
    tokens = _INDEX_SUFFIX_PATTERN.sub(b"", b" 0 ".join([*lines, b""])).split()
    numbers = np.fromiter(map(int, tokens), np.int32, len(tokens))
    sizes = np.diff(np.flatnonzero(numbers == 0), prepend=-1).astype(np.int32) - 1
    if len(sizes) != len(lines):
        raise AssetError("a face uses vertex 0, but OBJ indices start at 1")
    indices = numbers[numbers != 0]
    if (indices < 0).any():  # a negative index is relative to the last vertex before its face
        vertex_offsets = [match.start() for match in _VERTEX_PATTERN.finditer(block)]
        face_offsets = [match.start() for match in _FACE_PATTERN.finditer(block)]
        vertex_counts = np.repeat(previous_vertex_count + np.searchsorted(vertex_offsets, face_offsets), sizes)
        indices = np.where(indices < 0, vertex_counts + indices + 1, indices)
    return sizes, indices - 1
