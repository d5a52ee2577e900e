"""Read evaluated vertices, including the effect of modifiers, armatures and instancing.

Import this module lazily: numpy takes longer to load than the rest of the add-on.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import bpy
import numpy as np
from bpy.types import Object
from mathutils import Matrix, Vector
from numpy.typing import NDArray

from ..common.splat_attributes import read_visible_splats

CHUNK_VERTEX_COUNT = 2_000_000  # bounds memory use for any number of instances


@dataclass(frozen=True, eq=False)
class MeshInstances:
    """The same vertices (3, V) under several world matrices (n, 4, 4)."""

    vertices: NDArray[Any]
    matrices: NDArray[Any]
    splat_indices: NDArray[Any] | None = None
    """The visible vertices, if they are Gaussian splats."""

    def select_visible(self) -> "MeshInstances":
        """Return the instances without the splats that a viewer does not show as part of the asset."""
        if self.splat_indices is None:
            return self
        return MeshInstances(self.vertices[:, self.splat_indices], self.matrices)


@dataclass(frozen=True)
class VertexBounds:
    """The bounding box and the mean of a vertex set."""

    low: Vector
    high: Vector
    mean: Vector

    @property
    def center(self) -> Vector:
        return (self.low + self.high) / 2

    @property
    def bottom_center(self) -> Vector:
        return Vector((self.center.x, self.center.y, self.low.z))

    @property
    def diagonal(self) -> float:
        return (self.high - self.low).length

    def compute_distance(self, other: "VertexBounds") -> float:
        """Return the largest distance between corresponding corners and means."""
        return max((self.low - other.low).length, (self.high - other.high).length, (self.mean - other.mean).length)


def collect_instances(objects: Iterable[Object]) -> dict[Object, list[MeshInstances]]:
    """Return the evaluated geometry of `objects`, in one pass over the scene. Objects without any are omitted."""
    owners, vertices, splat_indices = set(objects), {}, {}
    matrices: dict[tuple[Object, int], list[Matrix]] = defaultdict(list)
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        evaluated: Any = instance.object
        owner = (instance.parent if instance.is_instance else evaluated).original
        if owner in owners and evaluated.type in ("MESH", "POINTCLOUD"):  # curves and text are also listed as meshes
            key = evaluated.data.as_pointer()
            if key not in vertices:
                vertices[key] = _read_positions(evaluated.data)
                splats = read_visible_splats(evaluated.data)
                splat_indices[key] = splats.indices if splats and len(splats.indices) else None
            matrices[owner, key].append(instance.matrix_world.copy())
    instances = defaultdict(list)
    for (owner, key), mesh_matrices in matrices.items():
        if vertices[key].size:
            instances[owner].append(MeshInstances(vertices[key], np.array(mesh_matrices), splat_indices[key]))
    return dict(instances)


def compute_bounds(instances: Iterable[MeshInstances], transform: Matrix) -> VertexBounds:
    """Return the bounds of `instances` after a world-space `transform` (4, 4)."""
    low, high, vertex_sum, vertex_count = np.full(3, np.inf), np.full(3, -np.inf), np.zeros(3), 0
    for rotated, translations in _iterate_transformed_chunks(instances, np.array(transform)):
        low = np.minimum(low, (rotated.min(2) + translations).min(0))
        high = np.maximum(high, (rotated.max(2) + translations).max(0))
        vertex_sum += (rotated.sum(2) + rotated.shape[2] * translations).sum(0)
        vertex_count += rotated[:, 0].size
    return VertexBounds(Vector(low), Vector(high), Vector(vertex_sum / vertex_count))  # type: ignore[arg-type]


def compute_max_displacement(before: list[MeshInstances], transform: Matrix, after: list[MeshInstances]) -> float:
    """Return the largest coordinate difference between `before` under `transform` (4, 4) and `after`."""
    shapes = [[(mesh.vertices.shape, len(mesh.matrices)) for mesh in meshes] for meshes in (before, after)]
    if shapes[0] != shapes[1]:
        return np.inf
    chunk_pairs = zip(
        _iterate_transformed_chunks(before, np.array(transform)),
        _iterate_transformed_chunks(after, np.eye(4)),
        strict=True,
    )
    return max(
        float(np.abs(expected - actual + (expected_offsets - actual_offsets)[..., None]).max())
        for (expected, expected_offsets), (actual, actual_offsets) in chunk_pairs
    )


def _iterate_transformed_chunks(
    instances: Iterable[MeshInstances], transform: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield float32 rotated vertices (n, 3, V) and, separately, the translations (n, 3), which need float64."""
    for mesh in instances:
        step = max(CHUNK_VERTEX_COUNT // mesh.vertices.shape[1], 1)
        for start in range(0, len(mesh.matrices), step):
            matrices = transform @ mesh.matrices[start : start + step]
            yield np.einsum("nij,jv->niv", matrices[:, :3, :3].astype(np.float32), mesh.vertices), matrices[:, :3, 3]


def _read_positions(data: Any) -> NDArray[Any]:
    attribute = data.attributes.get("position")
    values = np.empty((0 if attribute is None else len(attribute.data), 3), np.float32)
    if len(values):
        attribute.data.foreach_get("vector", values.ravel())
    return np.ascontiguousarray(values.T)
