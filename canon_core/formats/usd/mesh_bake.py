"""Bakes a matrix into the attributes of a USD mesh."""

import re
from collections.abc import Callable

import numpy as np
from pxr import Usd, UsdGeom, Vt

from canon_core.common.types import Array
from canon_core.geometry.affine import transform_normals, transform_points, transform_tangents, transform_vectors

_RowTransform = Callable[[Array, Array], Array]

# Exporters often store these as plain float3[] or float4[], so the name takes precedence over the role of the type.
_TRANSFORM_BY_NAME_PATTERN: dict[str, _RowTransform] = {
    r"points": transform_points,
    r"(primvars:)?(normals?|N)": transform_normals,
    r"(primvars:)?(?i:(\w+[_:])?((bi)?tangents?[uv]?|binormals?)(_?\d+)?)": transform_tangents,
}
_TRANSFORM_BY_ROLE: dict[str, _RowTransform] = {
    "Point": transform_points,
    "Normal": transform_normals,
    "Vector": transform_vectors,
}


def bake_mesh(mesh: UsdGeom.Mesh, matrix: Array) -> None:
    """Apply `matrix` (4, 4) to the points and directions of `mesh`, keeping the type with which each is authored."""
    for attribute in mesh.GetPrim().GetAuthoredAttributes():
        if transform_rows := _find_row_transform(attribute):
            _transform_attribute(attribute, transform_rows, matrix)
    if np.linalg.det(matrix) < 0:  # a reflection reverses the winding of the faces
        is_right_handed = mesh.GetOrientationAttr().Get() == UsdGeom.Tokens.rightHanded
        mesh.GetOrientationAttr().Set(UsdGeom.Tokens.leftHanded if is_right_handed else UsdGeom.Tokens.rightHanded)
    points = np.array(mesh.GetPointsAttr().Get())
    if mesh.GetExtentAttr().HasAuthoredValue() and points.shape[1:] == (3,):
        mesh.GetExtentAttr().Set(Vt.Vec3fArray.FromNumpy(np.array([points.min(0), points.max(0)], np.float32)))
    ancestor = mesh.GetPrim()
    while ancestor:
        if ancestor.HasAttribute("extentsHint"):  # a cached bounding box, which readers recompute if it is absent
            ancestor.RemoveProperty("extentsHint")
        ancestor = ancestor.GetParent()


def _find_row_transform(attribute: Usd.Attribute) -> _RowTransform | None:
    patterns = (pattern for pattern in _TRANSFORM_BY_NAME_PATTERN if re.fullmatch(pattern, attribute.GetName()))
    return next(map(_TRANSFORM_BY_NAME_PATTERN.get, patterns), _TRANSFORM_BY_ROLE.get(attribute.GetRoleName()))


def _transform_attribute(attribute: Usd.Attribute, transform_rows: _RowTransform, matrix: Array) -> None:
    """Skip a value that is neither one vector nor an array of vectors. A fourth component is a handedness."""
    value = attribute.Get()
    values, is_vector = np.array(value), hasattr(value, "dimension")
    if values.dtype.kind != "f" or values.shape[0 if is_vector else 1 :] not in ((3,), (4,)):
        return
    rows = np.atleast_2d(values).astype(np.float64)
    rows[:, :3] = transform_rows(matrix, rows[:, :3])
    rows[:, 3:] *= np.sign(np.linalg.det(matrix))
    new_value = type(value)(*rows[0].tolist()) if is_vector else type(value).FromNumpy(rows.astype(values.dtype))
    spec = attribute.GetStage().GetRootLayer().GetAttributeAtPath(attribute.GetPath())
    if spec:
        spec.default = new_value  # unlike `Set`, this accepts a type that differs from the schema's
    else:
        attribute.Set(new_value)
