"""Read and transform Wavefront OBJ files. Only the first three numbers of `v` and `vn` lines change."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.formats import numeric_text
from canon_core.formats.mesh_data import PolygonMesh, check_finite
from canon_core.formats.obj import mtl
from canon_core.formats.obj.parser import read_normalized_blocks, read_objects, read_polygons
from canon_core.formats.protocol import BlenderCall, EditRequest, TopLevelObject
from canon_core.formats.scene_graph import resolve_root_transforms
from canon_core.formats.sidecar_links import FileLink
from canon_core.geometry.affine import WORLD_FROM_Y_UP, transform_normals, transform_points
from canon_core.sources import Mesh

_VERTEX_PATTERN = numeric_text.VectorLinePattern(b"v")
_NORMAL_PATTERN = numeric_text.VectorLinePattern(b"vn")
_MTLLIB_PATTERN = re.compile(rb"\n[ \t]*mtllib[^\n]*")

_RowTransform = Callable[[Array], Array]


def prepare_import(path: Path, temporary_directory: Path) -> Path | Mesh:
    """Validate the file. Return a normalized copy, or arrays if it is too large or too far from the origin."""
    polygons = read_polygons(path)
    if not polygons.is_importable:
        return polygons.to_mesh(WORLD_FROM_Y_UP)
    copy_path = temporary_directory / "normalized.obj"
    libraries = dict.fromkeys(filter(None, map(FileLink.find_file, mtl.find_libraries(path))))
    copy_path.with_suffix(".mtl").write_bytes(b"".join(mtl.normalize_library(library, path) for library in libraries))
    with copy_path.open("wb") as file:
        file.write(b"mtllib normalized.mtl")
        for block in read_normalized_blocks(path):
            file.write(mtl.escape_invalid_utf8(_MTLLIB_PATTERN.sub(b"", block)))
    return copy_path


def read_world_from_file(path: Path) -> Array:
    """Return the rotation (3, 3) from Y-up, which Blender's importer assumes."""
    return WORLD_FROM_Y_UP


def find_links(path: Path) -> list[FileLink]:
    """Return the links to material libraries and to their textures."""
    library_links = mtl.find_libraries(path)
    libraries = filter(None, map(FileLink.find_file, library_links))
    return library_links + [link for library in libraries for link in mtl.find_textures(library, path)]


def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Return the objects that have faces. OBJ stores no origins."""
    polygons, table = read_polygons(path), read_objects(path)
    top_objects, corner_owners = [], np.repeat(table.face_owners, polygons.face_sizes)
    for index, name in enumerate(table.names):
        vertex_indices, corners = np.unique(polygons.corner_indices[corner_owners == index], return_inverse=True)
        if len(vertex_indices):
            colors = None if polygons.colors is None else polygons.colors[vertex_indices]
            face_sizes = polygons.face_sizes[table.face_owners == index]
            mesh = PolygonMesh(polygons.vertices[vertex_indices], face_sizes, corners, colors).to_mesh(WORLD_FROM_Y_UP)
            top_objects.append(TopLevelObject(name, mesh, None))
    return top_objects


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the file with transformed positions and normals, and all other bytes unchanged."""
    transform_vertex_rows, transform_normal_rows = _make_row_transforms(edit)
    with edit.target.open("wb") as target:
        for block in numeric_text.read_line_blocks(edit.source):
            transformed = _VERTEX_PATTERN.rewrite_vectors(block, transform_vertex_rows)
            target.write(_NORMAL_PATTERN.rewrite_vectors(transformed, transform_normal_rows))
    return []


def _make_row_transforms(edit: EditRequest) -> tuple[_RowTransform, _RowTransform]:
    """Return a function for the vertices and one for the normals. Each must receive its rows in file order."""
    if isinstance(edit.transform, np.ndarray):
        return partial(_transform_finite_points, edit.transform), partial(transform_normals, edit.transform)
    table = read_objects(edit.source)
    indices_by_name = {name: [index] for index, name in enumerate(table.names)}
    matrices = resolve_root_transforms(edit.transform, [], lambda: indices_by_name)
    return (
        _make_per_object_transform(_transform_finite_points, matrices, table.vertex_owners),
        _make_per_object_transform(transform_normals, matrices, table.normal_owners),
    )


def _transform_finite_points(matrix: Array, points: Array) -> Array:
    check_finite(points)
    return transform_points(matrix, points)


def _make_per_object_transform(
    apply_matrix: Callable[[Array, Array], Array], matrices: dict[int, Array], owners: Array
) -> _RowTransform:
    def transform_rows(rows: Array) -> Array:
        nonlocal owners
        row_owners, owners = owners[: len(rows)], owners[len(rows) :]
        for index in matrices.keys() & set(row_owners.tolist()):
            rows[row_owners == index] = apply_matrix(matrices[index], rows[row_owners == index])
        return rows

    return transform_rows
