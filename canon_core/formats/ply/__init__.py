"""Read and transform PLY meshes, point clouds and Gaussian splats, as text and in both byte orders."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.mesh_data import PolygonMesh, check_finite, concatenate_blocks
from canon_core.formats.ply import compressed, splat
from canon_core.formats.ply.body import RowBatch, iter_row_batches
from canon_core.formats.ply.header import PlyElement, PlyHeader, read_header
from canon_core.formats.protocol import EditRequest, get_file_transform, read_world_from_file, split_objects
from canon_core.formats.sidecar_links import FileLink, decode_path
from canon_core.geometry.affine import FLOAT32_TOLERANCE, transform_normals, transform_points
from canon_core.sources import Mesh

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

# How to transform the properties <prefix>x, <prefix>y and <prefix>z of any element. `view_p`, `vp_` and the axes
# describe the camera that scanners and MeshLab record.
_TRANSFORM_BY_PREFIX = {
    **dict.fromkeys(("", "view_p", "vp_"), transform_points),
    **dict.fromkeys(("n", "normal_", "tangent_", "x_axis", "y_axis", "z_axis"), transform_normals),
}
_COLOR_PROPERTIES = (("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"))
_FACE_ELEMENTS = ("face", "tristrips")
_FACE_INDEX_PROPERTIES = ("vertex_indices", "vertex_index")
_TEXTURE_PATTERN = re.compile(rb"[\r\n]comment[ \t]+TextureFile[ \t]+([^\r\n]+)", re.IGNORECASE)


def is_splat_file(path: Path) -> bool:
    """Return whether the vertices of `path` are Gaussian splats, plain or compressed."""
    header = read_header(path)
    return compressed.is_compressed_header(header) or splat.is_splat_element(header.vertex_element)


def prepare_import(path: Path, temporary_directory: Path) -> Path | Mesh:
    """Validate the file and return its geometry. Splats become a point cloud."""
    header = read_header(path)
    if compressed.is_compressed_header(header):
        return compressed.read_point_cloud(path, header)
    if splat.is_splat_element(header.vertex_element):
        return splat.read_point_cloud(path, header)
    return drop_invalid_points(read_polygons(path, header)).prepare_import(temporary_directory)


def drop_invalid_points(polygons: PolygonMesh) -> PolygonMesh:
    """Return a point cloud without its non-finite rows, which mark a depth camera's gaps. A mesh is unchanged."""
    is_finite = np.isfinite(polygons.vertices).all(axis=1)
    if len(polygons.face_sizes) or is_finite.all() or not is_finite.any():
        return polygons
    colors = None if polygons.colors is None else polygons.colors[is_finite]
    return replace(polygons, vertices=polygons.vertices[is_finite], colors=colors)


def find_links(path: Path) -> list[FileLink]:
    """Return the links in `TextureFile` comments."""
    names = _TEXTURE_PATTERN.findall(read_header(path).raw)
    return [FileLink(path.parent, decode_path(name.strip())) for name in names]


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the file with transformed points, directions and splats, and all other bytes unchanged."""
    header, transform = read_header(edit.source), get_file_transform(edit)
    if compressed.is_compressed_header(header):
        return compressed.write_transformed(edit.source, header, transform, edit.target)
    vertex = header.vertex_element
    has_faces = any(element.name in _FACE_ELEMENTS and element.row_count for element in header.elements)
    splat_transform = splat.create_splat_transform(vertex, transform) if splat.is_splat_element(vertex) else None
    with edit.target.open("wb") as target, np.errstate(invalid="ignore", over="ignore"):  # clouds have non-finite rows
        target.write(header.raw)
        for rows in iter_row_batches(edit.source, header, write_block=target.write):
            if rows.element is vertex and splat_transform is not None:
                splat_transform.transform_columns(rows)
            elif rows.element is vertex and has_faces:
                check_finite(rows.get_columns("x", "y", "z"))
            for prefix, apply_matrix in _TRANSFORM_BY_PREFIX.items():
                names = [prefix + axis for axis in "xyz"]
                if rows.element.has_scalars(*names):
                    values = apply_matrix(transform, rows.get_columns(*names))
                    rows.set_columns(names, _round_integer_columns(rows.element, names, values))
    return []


def _round_integer_columns(element: PlyElement, names: list[str], values: Array) -> Array:
    """Round the columns of integer properties, as in voxel exports. Reject values that their type cannot hold."""
    for name, column in zip(names, values.T, strict=True):
        dtype = element.properties[name].dtype
        if dtype.kind != "f":
            rounded = np.clip(np.rint(column), np.iinfo(dtype).min, np.iinfo(dtype).max)
            if not np.abs(rounded - column).max() < FLOAT32_TOLERANCE:
                raise AssetError(f"the property {name} is an integer and cannot hold the result: save it as float")
            column[:] = rounded
    return values


def read_polygons(path: Path, header: PlyHeader) -> PolygonMesh:
    """Return all rows of the vertex and face elements, without validating them."""
    vertex = header.vertex_element
    color_names = next((names for names in _COLOR_PROPERTIES if vertex.has_scalars(*names)), None)
    vertices, colors, sizes, corners = [], [], [], []
    for rows in iter_row_batches(path, header):
        if rows.element is vertex:
            vertices.append(rows.get_columns("x", "y", "z"))
            if color_names:
                colors.append(rows.get_columns(*color_names).astype(np.float32))
        elif rows.element.name in _FACE_ELEMENTS:
            lengths, indices = _read_faces(rows)
            sizes.append(lengths.astype(np.int32))
            corners.append(np.clip(np.nan_to_num(indices, nan=-1), -1, 2**31 - 1).astype(np.int32))
    return PolygonMesh(
        concatenate_blocks(vertices, np.float64, 3),
        concatenate_blocks(sizes, np.int32),
        concatenate_blocks(corners, np.int32),
        _normalize_colors(colors, vertex.properties[color_names[0]].dtype) if color_names else None,
    )


def _normalize_colors(blocks: list[Array], stored_dtype: np.dtype) -> Array:
    colors = concatenate_blocks(blocks, np.float32, 3)
    is_unit_range = stored_dtype.kind == "f" and not colors.max(initial=0) > 1
    max_value = 65535 if stored_dtype.itemsize == 2 else 1 if is_unit_range else 255
    return np.clip(np.nan_to_num(colors / max_value), 0, 1)


def _read_faces(rows: RowBatch) -> tuple[Array, Array]:
    name = next((name for name in _FACE_INDEX_PROPERTIES if name in rows.element.properties), None)
    if name is None:
        raise AssetError(f"the element {rows.element.name} has no property {_FACE_INDEX_PROPERTIES[0]}")
    lengths, indices = rows.read_lists(name)
    if rows.element.name == "face":
        return lengths, indices
    strips = np.insert(indices.astype(np.int64), np.cumsum(lengths), -1)  # -1 starts a new strip
    triangles = np.column_stack([strips[:-2], strips[1:-1], strips[2:]])
    triangles = triangles[(triangles >= 0).all(axis=1)]
    return np.full(len(triangles), 3), triangles.ravel()
