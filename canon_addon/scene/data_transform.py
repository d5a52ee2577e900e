"""Transform object data, including the attributes that Blender's own `transform` leaves unchanged.

Import this module lazily: numpy takes longer to load than the rest of the add-on.
"""

from collections.abc import Sequence
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix
from numpy.typing import NDArray

from ..common import splats
from ..errors import OperationError

SIMILARITY_TOLERANCE = 1e-4  # above the rounding error of float32 object matrices
NATIVE_HARMONIC_PREFIX = "radiance:sh_"
ATTRIBUTE_LAYOUTS = {"FLOAT": ("value", 1), "FLOAT_VECTOR": ("vector", 3), "QUATERNION": ("value", 4)}
"""The RNA property and the component count of each attribute data type."""


def transform_data(data: Any, matrix: Matrix, object_name: str) -> None:
    """Apply `matrix` (4, 4) to a mesh, curve or point cloud. `object_name` is for error messages."""
    affine = np.array(matrix)
    if isinstance(data, bpy.types.Mesh | bpy.types.PointCloud):
        _transform_splats(data, affine[:3, :3], object_name)
        _transform_point_normals(data, affine[:3, :3])
    if isinstance(data, bpy.types.Mesh):
        _transform_mesh(data, matrix)
    elif not isinstance(data, bpy.types.PointCloud):
        if matrix.is_negative:
            raise OperationError(f'"{object_name}" has a negative scale, so applying it would invert its normals')
        data.transform(matrix, shape_keys=True)
    elif positions := data.attributes.get("position"):
        _write_attribute(positions, _read_attribute(positions) @ affine[:3, :3].T + affine[:3, 3])
        if radii := data.attributes.get("radius"):
            _write_attribute(radii, _read_attribute(radii) * np.cbrt(abs(matrix.determinant())))


def _transform_mesh(mesh: Any, matrix: Matrix) -> None:
    """Transform `mesh`. Under a mirroring `matrix` (4, 4), also reverse the winding, so that faces point outward."""
    linear, normals = np.array(matrix)[:3, :3], None
    scales = np.linalg.svd(linear, compute_uv=False)
    # Custom normals are stored relative to the faces, so they follow only a rotation and a uniform scale.
    if mesh.has_custom_normals and (matrix.is_negative or np.ptp(scales) > SIMILARITY_TOLERANCE * scales[0]):
        normals = np.empty((len(mesh.loops), 3), np.float32)
        mesh.corner_normals.foreach_get("vector", normals.ravel())
    mesh.transform(matrix, shape_keys=True)
    if matrix.is_negative:
        mesh.flip_normals()
    if normals is not None:
        normals = (normals[_compute_flipped_corner_order(mesh)] if matrix.is_negative else normals) @ np.linalg.inv(
            linear
        )
        mesh.normals_split_custom_set(normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30))


def _compute_flipped_corner_order(mesh: Any) -> NDArray[Any]:
    """Return the old index of each corner after `flip_normals`, which keeps the first corner of each face."""
    counts = np.empty(len(mesh.polygons), np.int32)
    mesh.polygons.foreach_get("loop_total", counts)
    starts = np.repeat(counts.cumsum() - counts, counts)
    return starts + (starts - np.arange(len(starts))) % np.repeat(counts, counts)


class _AttributeColumns:
    """Present attribute components as `splats.Columns`. `sources` maps a column to (attribute name, component)."""

    def __init__(self, data: Any, sources: dict[str, tuple[str, int]]) -> None:
        self._attributes, self._sources = data.attributes, sources

    def get_columns(self, *names: str) -> NDArray[Any]:
        sources = (self._sources[name] for name in names)
        return np.column_stack([_read_attribute(self._attributes[name])[:, index] for name, index in sources])

    def set_columns(self, names: Sequence[str], values: NDArray[Any]) -> None:
        for column_name, column in zip(names, values.T, strict=True):
            name, index = self._sources[column_name]
            components = _read_attribute(self._attributes[name])
            components[:, index] = column
            _write_attribute(self._attributes[name], components)


def _transform_splats(data: Any, linear: NDArray[Any], object_name: str) -> None:
    is_native = getattr(data, "type", None) == "GAUSSIAN_SPLAT"  # Blender 5.3 and later
    sources = _map_native_columns(data) if is_native else {name: (name, 0) for name in data.attributes.keys()}  # noqa: SIM118
    is_splat = "rot_0" in sources if is_native else splats.has_splat_columns(sources)
    if not is_splat or np.array_equal(linear, np.eye(3)):
        return
    scale = float(np.cbrt(np.linalg.det(linear)))
    rotation = linear / scale
    if scale < 0 or np.abs(rotation.T @ rotation - np.eye(3)).max() > SIMILARITY_TOLERANCE:
        raise OperationError(f'"{object_name}" has a negative or non-uniform scale, which its splats cannot take on')
    scale = 1.0 if abs(scale - 1) < SIMILARITY_TOLERANCE else scale
    try:
        transform = splats.SplatTransform(sources, rotation, scale)
    except ValueError as error:
        raise OperationError(f'the splats of "{object_name}" cannot be rotated: {error}') from None
    for name in () if is_native else transform.column_names:
        if (data_type := data.attributes[name].data_type) != "FLOAT":
            raise OperationError(
                f'the splat attribute "{name}" of "{object_name}" has type {data_type}, expected FLOAT'
            )
    with np.errstate(invalid="ignore", over="ignore"):  # trainers write non-finite rows
        transform.transform_columns(_AttributeColumns(data, sources))
    if is_native and scale != 1 and (scales := data.attributes.get("scale")):  # linear, unlike PLY's logarithms
        _write_attribute(scales, _read_attribute(scales) * scale)


def _map_native_columns(data: Any) -> dict[str, tuple[str, int]]:
    """Map PLY property names to the attributes of a native splat, which has one RGB vector for each coefficient."""
    sources = {f"rot_{index}": ("rotation", index) for index in range(4) if "rotation" in data.attributes}
    count = 0
    while f"{NATIVE_HARMONIC_PREFIX}{count}" in data.attributes:
        count += 1
    for channel, index in np.ndindex(3, count):
        sources[f"{splats.HARMONIC_PREFIX}{channel * count + index}"] = f"{NATIVE_HARMONIC_PREFIX}{index}", channel
    return sources


def _transform_point_normals(data: Any, linear: NDArray[Any]) -> None:
    """Transform the generic attribute in which the PLY importer stores the normals of a file without faces."""
    attribute = data.attributes.get("normal")
    if attribute is not None and attribute.data_type == "FLOAT_VECTOR":
        normals = _read_attribute(attribute)
        transformed = normals @ np.linalg.inv(linear)
        old_lengths, new_lengths = (np.linalg.norm(array, axis=1, keepdims=True) for array in (normals, transformed))
        _write_attribute(attribute, transformed * old_lengths / np.where(new_lengths > 0, new_lengths, 1))


def _read_attribute(attribute: Any) -> NDArray[Any]:
    property_name, component_count = ATTRIBUTE_LAYOUTS[attribute.data_type]
    values = np.empty((len(attribute.data), component_count), np.float32)
    attribute.data.foreach_get(property_name, values.ravel())
    return values


def _write_attribute(attribute: Any, values: NDArray[Any]) -> None:
    attribute.data.foreach_set(ATTRIBUTE_LAYOUTS[attribute.data_type][0], values.astype(np.float32).ravel())
