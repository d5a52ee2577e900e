"""Handles the prims that refer to the world: dome lights, which stay, and joint anchors, which follow their body."""

from collections.abc import Mapping

import numpy as np
from pxr import Gf, Usd, UsdPhysics
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.usd.stage import has_geometry, iter_prims, to_local_space
from canon_core.geometry.affine import SimilarityTransform, transform_points


def is_environment(prim: Usd.Prim) -> bool:
    """Return whether `prim` is a dome light, which is the background of the asset and no part of it."""
    return prim.GetTypeName() in ("DomeLight", "DomeLight_1") and not has_geometry(prim)


def transform_joint_anchors(stage: Usd.Stage, transforms: Mapping[Usd.Prim, Array]) -> None:
    """Where the root `transforms` (4, 4) move only one body of a joint, move the joint's other frame with it."""
    transform_by_path = {prim.GetPath(): matrix for prim, matrix in transforms.items()}

    def find_transform(body: Usd.Prim) -> Array | None:
        return next(
            (transform_by_path[path] for path in body.GetPath().GetPrefixes() if path in transform_by_path), None
        )

    for joint in (prim for prim in iter_prims(stage.GetPseudoRoot()) if prim.IsA(UsdPhysics.Joint)):
        bodies = [_get_body(joint, side) for side in (0, 1)]
        for side, body in enumerate(bodies):
            transform = find_transform(bodies[1 - side])
            if transform is not None and find_transform(body) is None:
                _transform_joint_frame(joint, side, to_local_space(body, transform))


def _get_body(joint: Usd.Prim, side: int) -> Usd.Prim:
    """Return the prim in whose space the joint's frame `side` is. Without a body, that is the pseudo-root."""
    stage, targets = joint.GetStage(), joint.GetRelationship(f"physics:body{side}").GetTargets()
    return (targets and stage.GetPrimAtPath(targets[0])) or stage.GetPseudoRoot()


def _transform_joint_frame(joint: Usd.Prim, side: int, transform: Array) -> None:
    if joint.IsInstanceProxy():
        raise AssetError(f"{joint.GetPath()} cannot be transformed: it is anchored to the world inside an instance")
    position, orientation = joint.GetAttribute(f"physics:localPos{side}"), joint.GetAttribute(f"physics:localRot{side}")
    position.Set(Gf.Vec3f(*transform_points(transform, np.array(position.Get(), np.float64)).tolist()))
    old_rotation = Rotation.from_quat([*orientation.Get().GetImaginary(), orientation.Get().GetReal()])
    x, y, z, w = (Rotation.from_matrix(SimilarityTransform.from_matrix(transform).rotation) * old_rotation).as_quat()
    orientation.Set(Gf.Quatf(float(w), float(x), float(y), float(z)))
