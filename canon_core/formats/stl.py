"""Read and transform binary and text STL files. Headers, solid names and facet attribute bytes are preserved."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits, numeric_text
from canon_core.formats.mesh_data import PolygonMesh, check_finite, concatenate_blocks
from canon_core.formats.protocol import EditRequest, find_links, get_file_transform, read_world_from_file, split_objects
from canon_core.geometry.affine import transform_normals, transform_points
from canon_core.sources import Mesh

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

_HEADER_BYTES = 84  # 80 arbitrary bytes, then the facet count
_FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_BATCH_FACET_COUNT = 2**16  # bounds the size of temporary arrays
_VERTEX_PATTERN = numeric_text.VectorLinePattern(rb"(?i:vertex)")
_NORMAL_PATTERN = numeric_text.VectorLinePattern(rb"(?i:facet[ \t]+normal)")
_SPACED_KEYWORD_PATTERN = re.compile(rb"end[ \t]+(?=solid|loop)")
_TEXT_START_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*solid[^\0]*\Z", re.IGNORECASE)


def prepare_import(path: Path, temporary_directory: Path) -> Path | Mesh:
    """Validate the file. Return it, a binary copy, or arrays if it is too large or too far from the origin."""
    facet_count = count_binary_facets(path)
    if facet_count is None:
        corners = _read_text_facets(path)
    else:
        corners = np.fromfile(path, _FACET_DTYPE, facet_count, offset=_HEADER_BYTES)["corners"]
    vertices = corners.reshape(-1, 3)
    polygons = PolygonMesh(vertices, np.full(len(corners), 3, np.int32), np.arange(len(vertices), dtype=np.int32))
    polygons.check_geometry()
    if not polygons.is_importable:
        return polygons.to_mesh(np.eye(3))
    if path.stat().st_size == _HEADER_BYTES + len(corners) * _FACET_DTYPE.itemsize:
        return path
    facets = np.zeros(len(corners), _FACET_DTYPE)  # Blender parses a file of any other size as text, and strictly
    facets["corners"] = corners
    copy_path = temporary_directory / "binary.stl"
    copy_path.write_bytes(len(facets).to_bytes(4, "little").rjust(_HEADER_BYTES, b"\0") + facets.tobytes())
    return copy_path


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the file with transformed positions and normals, and all other bytes unchanged."""
    transform, facet_count = get_file_transform(edit), count_binary_facets(edit.source)
    if facet_count is None:
        _read_text_facets(edit.source)  # validates
        with edit.target.open("wb") as target:
            for block in numeric_text.read_line_blocks(edit.source):
                transformed = _VERTEX_PATTERN.rewrite_vectors(block, partial(transform_points, transform))
                target.write(_NORMAL_PATTERN.rewrite_vectors(transformed, partial(transform_normals, transform)))
        return []
    content = np.fromfile(edit.source, np.uint8)
    facets = np.frombuffer(content, _FACET_DTYPE, facet_count, _HEADER_BYTES)
    for start in range(0, facet_count, _BATCH_FACET_COUNT):
        batch = facets[start : start + _BATCH_FACET_COUNT]
        check_finite(batch["corners"])
        batch["corners"] = transform_points(transform, batch["corners"].reshape(-1, 3)).reshape(-1, 3, 3)
        batch["normal"] = transform_normals(transform, batch["normal"])
    edit.target.write_bytes(content.data)
    return []


def count_binary_facets(path: Path) -> int | None:
    """Return the facet count, or None for text. A binary header may start with `solid`, but its count has a NUL."""
    with path.open("rb") as file:
        first_bytes = file.read(_HEADER_BYTES + _FACET_DTYPE.itemsize)
    declared_count = int.from_bytes(first_bytes[80:_HEADER_BYTES], "little")
    stored_count = (path.stat().st_size - _HEADER_BYTES) // _FACET_DTYPE.itemsize
    if declared_count != stored_count and _TEXT_START_PATTERN.match(first_bytes):
        return None
    if declared_count > stored_count:
        raise AssetError(f"the file is truncated, or not an STL file: too short for {declared_count:,} facets")
    limits.ROW_LIMIT.check_count(declared_count)
    return declared_count or stored_count  # exporters that stream their facets leave the count at zero


def _read_text_facets(path: Path) -> Array:
    """Return the corners (F, 3, 3)."""
    blocks, facet_count, is_closed = [], 0, False
    for block in numeric_text.read_line_blocks(path):
        blocks.append(_VERTEX_PATTERN.read_vectors(block))
        text = _SPACED_KEYWORD_PATTERN.sub(b"end", block.lower())
        facet_count += text.count(b"endloop")
        is_closed = text.rfind(b"endsolid") > text.rfind(b"endloop") or (is_closed and b"endloop" not in text)
    vertices = concatenate_blocks(blocks, np.float64, 3)
    if not is_closed:
        raise AssetError("the file is truncated: `endsolid` is missing")
    if len(vertices) != 3 * facet_count:
        raise AssetError(f"the file has {len(vertices):,} `vertex` lines for {facet_count:,} facets, expected 3 each")
    check_finite(vertices)
    return vertices.reshape(-1, 3, 3)
