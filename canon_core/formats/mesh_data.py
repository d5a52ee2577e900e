"""Validate the geometry of a plain mesh file (OBJ, PLY, STL or OFF), and prepare it for import into Blender."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.sources import Mesh

MAX_IMPORTED_FACES = 2_500_000  # Blender needs about 400 bytes a face; a larger scan is decimated for rendering
DECIMATION_CELL_COUNT = 400  # along the longest side: finer than any view, and leaves under a million faces
MAX_OFFSET_RATIO = 1000  # of distance from the origin to size: beyond it, float32 keeps under four digits of the shape
_BATCH_ROW_COUNT = 1_000_000  # bounds the size of temporary arrays


@dataclass(frozen=True, eq=False)
class PolygonMesh:
    """Vertices (V, 3), corner counts of the faces (F,), their concatenated vertex indices, and sRGB colors (V, 3)."""

    vertices: Array
    face_sizes: Array
    corner_indices: Array
    colors: Array | None = None

    def check_geometry(self) -> None:
        """Raise `AssetError` if the mesh is empty, too large, not finite, or has a vertex index out of range."""
        vertex_count, indices = len(self.vertices), self.corner_indices
        if not vertex_count:
            raise AssetError("the file has no geometry")
        limits.ROW_LIMIT.check_count(max(vertex_count, len(self.face_sizes)))
        check_finite(self.vertices)
        if len(indices) and not 0 <= indices.min() <= indices.max() < vertex_count:
            raise AssetError("a face uses a vertex that does not exist: the file is truncated or damaged")

    @property
    def is_importable(self) -> bool:
        """Whether Blender can import the mesh without running out of memory or losing precision."""
        low, high = self.vertices.min(axis=0), self.vertices.max(axis=0)
        is_far = np.abs(low + high).max() / 2 > MAX_OFFSET_RATIO * (high - low).max()
        triangle_count = len(self.corner_indices) - 2 * len(self.face_sizes)
        return not is_far and max(len(self.vertices), triangle_count) <= MAX_IMPORTED_FACES

    def prepare_import(self, temporary_directory: Path) -> Path | Mesh:
        """Validate a mesh in world axes. Return arrays, or an OBJ file so that Blender triangulates concave faces."""
        self.check_geometry()
        if self.face_sizes.max(initial=0) > 3 and self.is_importable:
            return self._write_obj(temporary_directory / "polygons.obj")
        return self.to_mesh(np.eye(3))

    def to_mesh(self, world_from_file: Array) -> Mesh:
        """Return a triangle mesh under `world_from_file` (3, 3), decimated if it exceeds `MAX_IMPORTED_FACES`."""
        faces = self._triangulate_fans()
        if len(faces) > MAX_IMPORTED_FACES:
            faces = _decimate_faces(self.vertices, faces)
        return Mesh(self.vertices @ world_from_file.T, faces if len(faces) else None, self.colors)

    def _triangulate_fans(self) -> Array:
        if (self.face_sizes == 3).all():
            return self.corner_indices.reshape(-1, 3)
        triangle_counts = np.maximum(self.face_sizes - 2, 0)
        first = np.repeat(np.cumsum(self.face_sizes) - self.face_sizes, triangle_counts)
        second = first + 1 + concatenate_ranges(triangle_counts)
        return np.column_stack([self.corner_indices[corners] for corners in (first, second, second + 1)])

    def _write_obj(self, path: Path) -> Path:
        y_up_vertices = self.vertices[:, [0, 2, 1]] * [1, 1, -1]
        rows = y_up_vertices if self.colors is None else np.hstack([y_up_vertices, self.colors])
        tokens, offsets = (self.corner_indices + 1).astype(str).tolist(), [0, *np.cumsum(self.face_sizes).tolist()]
        with path.open("w", encoding="ascii") as file:
            np.savetxt(file, rows, "v" + " %.9g" * rows.shape[1])
            file.writelines(f"f {' '.join(tokens[start:end])}\n" for start, end in pairwise(offsets))
        return path


def check_finite(vertices: Array) -> None:
    """Raise `AssetError` if any coordinate is NaN or infinite."""
    if not np.isfinite(vertices).all():
        raise AssetError("the file has vertices that are NaN or infinite")


def concatenate_blocks(arrays: list[Array], dtype: type, *row_shape: int) -> Array:
    """Concatenate `arrays` (N, *row_shape) as `dtype`. An empty list gives zero rows."""
    return np.concatenate([np.empty((0, *row_shape), dtype), *arrays], dtype=dtype, casting="unsafe")


def concatenate_ranges(lengths: Array) -> Array:
    """Concatenate `arange(length)` for each of `lengths` (N,)."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _decimate_faces(vertices: Array, faces: Array) -> Array:
    """Merge the vertices in each grid cell into one of them, so that flat faces stay in their planes."""
    low, high = np.percentile(vertices[:: 1 + len(vertices) // _BATCH_ROW_COUNT], [0.1, 99.9], axis=0)
    cell_size = (high - low).max() / DECIMATION_CELL_COUNT or 1.0
    keys = np.zeros(len(vertices), np.int64)
    for axis in range(3):
        cell_indices = np.clip((vertices[:, axis] - low[axis]) / cell_size + 2**20, 0, 2**21 - 1).astype(np.int64)
        keys = keys * 2**21 + cell_indices
    _, first_vertices, vertex_cells = np.unique(keys, return_index=True, return_inverse=True)
    remap = first_vertices.astype(np.int32)[vertex_cells]
    batches = (remap[faces[start : start + _BATCH_ROW_COUNT]] for start in range(0, len(faces), _BATCH_ROW_COUNT))
    return np.concatenate([batch[(batch != np.roll(batch, 1, axis=1)).all(axis=1)] for batch in batches])
