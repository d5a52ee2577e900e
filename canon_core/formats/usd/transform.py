"""Transforms a USD stage: by a transform op on its topmost prims, or by baking into its points."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdSkel

from canon_core.common import name_rules
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.protocol import BakeMode, FileTransform
from canon_core.formats.scene_graph import BakeError, NodeTree, is_same_matrix, plan_bake, resolve_root_transforms
from canon_core.formats.usd.mesh_bake import bake_mesh
from canon_core.formats.usd.stage import (
    compute_world_matrix,
    find_top_prim,
    has_geometry,
    iter_prims,
    list_variant_specs,
    to_local_space,
)
from canon_core.formats.usd.world_anchors import is_environment, transform_joint_anchors

_OP_NAME = "xformOp:transform:canon"
_OP_ORDER_ATTRIBUTE = UsdGeom.Tokens.xformOpOrder
_RESET_OP = UsdGeom.XformOpTypes.resetXformStack


def find_root_transforms(stage: Usd.Stage, transform: FileTransform) -> dict[Usd.Prim, Array]:
    """Return the transform (4, 4) of each topmost prim that `transform` moves."""
    roots = (prim for prim in _iter_transformable_prims(find_top_prim(stage)) if not is_environment(prim))
    return resolve_root_transforms(transform, roots, lambda: find_top_objects(stage))


def find_top_objects(stage: Usd.Stage) -> dict[str, list[Usd.Prim]]:
    """Return the prims of each top-level object, skipping the single root group that USD assets conventionally have."""
    top_prim = find_top_prim(stage)
    prims = list(filter(has_geometry, _iter_transformable_prims(top_prim)))
    while top_prim.IsPseudoRoot() and len(prims) == 1 and _is_static_group(prims[0]):
        prims = list(filter(has_geometry, _iter_transformable_prims(prims[0])))
    groups = name_rules.group_objects([prim.GetName() for prim in prims])
    return {name: [prims[index] for index in group] for name, group in groups.items()}


@contextmanager
def preserve_environment(stage: Usd.Stage) -> Iterator[None]:
    """Restore the world matrix that each dome light had before the block, at the first time code."""
    matrices = {prim: compute_world_matrix(prim) for prim in stage.Traverse() if is_environment(prim)}
    yield
    for prim, matrix in matrices.items():
        if not is_same_matrix(matrix, new_matrix := compute_world_matrix(prim)):
            _prepend_transform_op(prim, to_local_space(prim.GetParent(), matrix @ np.linalg.inv(new_matrix)))


def compose_root_transform(stage: Usd.Stage, transforms: Mapping[Usd.Prim, Array]) -> list[str]:
    """Premultiply the world matrix of each prim by its matrix (4, 4) in `transforms`. Return report notes."""
    transform_joint_anchors(stage, transforms)
    notes = []
    for root, transform in transforms.items():
        if not root.IsA(UsdGeom.Xformable):
            root.SetTypeName("Xform")
            notes.append(f"{root.GetPath()} was converted to an Xform to hold the transform")
        for prim in iter_prims(root):
            if prim.IsA(UsdGeom.Xformable) and UsdGeom.Xformable(prim).GetResetXformStack():
                _prepend_transform_op(prim, np.eye(4) if is_environment(prim) else transform)
            elif prim == root:
                _prepend_transform_op(root, to_local_space(root.GetParent(), transform))
    return notes


def bake_transforms(stage: Usd.Stage, transforms: Mapping[Usd.Prim, Array], bake_mode: BakeMode) -> None:
    """Bake the root `transforms` (4, 4) into `stage`, or raise `BakeError` without modifying it."""
    _check_static(stage)
    top_prim = find_top_prim(stage)
    transforms = {prim: to_local_space(top_prim, transform) for prim, transform in transforms.items()}
    parents: dict[Usd.Prim, Usd.Prim | None] = {}
    pending: list[Usd.Prim | None] = [None]
    while pending:
        parent = pending.pop()
        children = list(_iter_transformable_prims(parent or top_prim))
        parents |= dict.fromkeys(children, parent)
        pending += children
    if any(parents[prim] is not None for prim in transforms):
        raise BakeError("the transformed objects have a common parent")
    local_matrices = {prim: np.array(UsdGeom.Xformable(prim).GetLocalTransformation()).T for prim in parents}
    mesh_prims = {prim for prim in parents if prim.IsA(UsdGeom.Mesh)}
    plan = plan_bake(NodeTree(parents), local_matrices, transforms, mesh_prims, bake_mode)
    for prim, matrix in plan.vertex_matrices.items():
        if not is_same_matrix(matrix, np.eye(4)):
            bake_mesh(UsdGeom.Mesh(prim), matrix)
    for prim, matrix in plan.local_matrices.items():
        if not is_same_matrix(matrix, local_matrices[prim]):
            UsdGeom.Xformable(prim).MakeMatrixXform().Set(Gf.Matrix4d(matrix.T.tolist()))


def _iter_transformable_prims(parent: Usd.Prim) -> Iterator[Usd.Prim]:
    """Yield the topmost Xformable descendants, or the instance or the prim with variants that contains them."""
    for prim in parent.GetChildren():
        if prim.IsA(UsdGeom.Xformable):
            yield prim
        elif not (prim.IsInstance() or prim.HasVariantSets()):
            yield from _iter_transformable_prims(prim)
        elif any(descendant.IsA(UsdGeom.Xformable) for descendant in iter_prims(prim)):
            yield prim


def _is_static_group(prim: Usd.Prim) -> bool:
    is_group = prim.IsA(UsdGeom.Xform) and not prim.IsInstance()
    return is_group and not UsdGeom.Xformable(prim).TransformMightBeTimeVarying()


def _prepend_transform_op(prim: Usd.Prim, transform: Array) -> None:
    """Insert `transform` as the first, outermost op, or compose it into the op that an earlier edit inserted."""
    if prim.IsInstanceProxy():
        raise AssetError(f"{prim.GetPath()} cannot be transformed: it resets the transform stack inside an instance")
    if _has_variant_op_order(prim):
        raise AssetError(f"{prim.GetPath()} cannot be transformed: its xformOpOrder depends on a variant")
    op_order = UsdGeom.Xformable(prim).CreateXformOpOrderAttr()
    names = list(op_order.Get() or [])
    start = len(names) - names[::-1].index(_RESET_OP) if _RESET_OP in names else 0
    first_name = names[start] if start < len(names) else ""
    if first_name.startswith(_OP_NAME) and not prim.GetAttribute(first_name).GetNumTimeSamples():
        op = prim.GetAttribute(first_name)
        transform = transform @ np.array(op.Get()).T
    else:
        name = next(name for suffix in range(len(names) + 1) if (name := f"{_OP_NAME}{suffix or ''}") not in names)
        op = prim.CreateAttribute(name, Sdf.ValueTypeNames.Matrix4d, custom=False)
        op_order.Set([*names[:start], name, *names[start:]])
    op.Set(Gf.Matrix4d((transform.T + 0.0).tolist()))


def _has_variant_op_order(prim: Usd.Prim) -> bool:
    """Return whether authoring xformOpOrder on `prim` would override that of a variant, selected or not."""
    for spec in prim.GetPrimStack():
        if _OP_ORDER_ATTRIBUTE in spec.attributes:
            return bool(spec.path.ContainsPrimVariantSelection())
        if any(_OP_ORDER_ATTRIBUTE in variant.attributes for variant in list_variant_specs(spec)):
            return True
    return False


def _check_static(stage: Usd.Stage) -> None:
    if stage.GetRootLayer().subLayerPaths:
        raise BakeError("the file has sublayers")
    for prim in stage.Traverse():
        if prim.IsA(UsdSkel.Root) or prim.IsA(UsdSkel.Skeleton):
            raise BakeError("the file has a skeleton")
        if prim.HasAuthoredReferences() or prim.HasAuthoredPayloads() or prim.HasVariantSets() or prim.IsInstance():
            raise BakeError("the file has references, variants or instances")
        if any(attribute.GetNumTimeSamples() for attribute in prim.GetAuthoredAttributes()):
            raise BakeError("the file has animated attributes")
        if "Physics" in " ".join([prim.GetTypeName(), *prim.GetAppliedSchemas()]):
            raise BakeError("the file has physics schemas")
        if prim.IsA(UsdGeom.Xformable):
            if UsdGeom.Xformable(prim).GetResetXformStack():
                raise BakeError(f"{prim.GetPath()} resets the transform stack")
            if not (prim.IsA(UsdGeom.Mesh) or prim.IsA(UsdGeom.Xform)) and any(map(has_geometry, prim.GetChildren())):
                raise BakeError(f"{prim.GetPath()} contains geometry, and is neither an Xform nor a Mesh")
