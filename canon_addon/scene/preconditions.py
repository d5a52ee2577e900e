"""Checks that raise an `OperationError`, in the user's terms, if an object cannot be modified."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from bpy.types import Object

from ..common.fcurves import is_transform_animated
from ..errors import OperationError
from .assets import SceneAsset

TRANSFORMABLE_DATA_TYPES = {"MESH", "CURVE", "SURFACE", "POINTCLOUD"}


def check_local(target: Object) -> None:
    """Raise if `target` is linked from a library."""
    if target.library is not None:
        raise OperationError(
            f'"{target.name}" is linked from {target.library.name}. Make a library override of it first'
        )


def check_data_local(target: Object) -> None:
    """Raise if the data of `target` is linked or is a library override."""
    if target.data is not None and (target.data.library or target.data.override_library):
        raise OperationError(f'the data of "{target.name}" is linked from a library')


def check_editable(target: Object) -> None:
    """Raise if `target` is linked or is a non-editable library override."""
    check_local(target)
    if target.override_library is not None and target.override_library.is_system_override:
        raise OperationError(f'"{target.name}" is a library override that is not editable')


def check_movable(target: Object) -> None:
    """Raise if `target` is not editable or has a singular transform."""
    check_editable(target)
    if not (target.matrix_world.determinant() and target.matrix_basis.determinant()):
        raise OperationError(f'"{target.name}" has a scale of zero')


def check_local_axes_editable(target: Any, children: Iterable[Object]) -> None:
    """Raise unless the data and the `children` of `target` can compensate for a change of its local axes."""
    check_movable(target)
    for child in children:
        check_editable(child)
    if is_transform_animated(target):
        raise OperationError(f'the keys or drivers of "{target.name}" depend on its local axes')
    if target.type == "ARMATURE" or any(modifier.type == "ARMATURE" for modifier in target.modifiers):
        raise OperationError(f'"{target.name}" is part of a rig, whose animation depends on its local axes')
    if target.instance_type != "NONE":
        raise OperationError(f'the instances of "{target.name}" depend on its local axes')
    if target.data is not None and target.type not in TRANSFORMABLE_DATA_TYPES:
        raise OperationError(f'the data of "{target.name}" cannot be transformed. Convert it to a mesh first')
    check_data_local(target)


def find_instancing_conflicts(assets: Sequence[SceneAsset]) -> dict[SceneAsset, OperationError]:
    """Return an error for each asset that another of `assets` instances, since the instance would rotate twice."""
    owners = {member: asset for asset in assets for member in asset.members}
    instancers = {member.instance_collection: member for member in owners if member.instance_type == "COLLECTION"}
    errors = {}
    for collection, instancer in instancers.items():
        for source in _iterate_instanced_objects(collection, set()):
            if owners.get(source, owners[instancer]) != owners[instancer]:
                errors[owners[source]] = OperationError(f'the instance "{instancer.name}" is also selected')
    return errors


def _iterate_instanced_objects(collection: Any, visited: set[Any]) -> Iterator[Object]:
    if collection is not None and collection not in visited:
        visited.add(collection)
        for member in collection.all_objects:
            yield member
            yield from _iterate_instanced_objects(member.instance_collection, visited)


def explain_mismatch(mismatched_object: Any, asset: SceneAsset, has_new_axes: bool) -> OperationError:
    """Return an error with the most likely reason why `mismatched_object` was not evaluated as expected."""
    members = [mismatched_object, *(member for member in asset.members if member != mismatched_object)]
    for member in members:
        for item, kind in _list_dependencies(member):
            if external_target := next(
                (target for target in _list_target_objects(item) if target not in asset.members), None
            ):
                return OperationError(
                    f'the {kind} "{item.name}" of "{member.name}" targets "{external_target.name}". '
                    "Disable it, or select both and use Selection as One"
                )
    for member in members:
        if member.rigid_body is not None:
            return OperationError(f'a rigid body simulation controls the transform of "{member.name}"')
        if names := [constraint.name for constraint in member.constraints if constraint.enabled]:
            return OperationError(f'the constraint "{names[0]}" overrides the transform of "{member.name}"')
    if names := [f'"{modifier.name}"' for modifier in mismatched_object.modifiers if modifier.show_viewport]:
        dependency = "its local axes" if has_new_axes else "its world transform"
        return OperationError(
            f'a modifier of "{mismatched_object.name}" ({", ".join(names)}) depends on {dependency}. Apply it first'
        )
    return OperationError(
        f'"{mismatched_object.name}" would change its shape, which depends on its axes or on a driver'
    )


def _list_dependencies(member: Any) -> list[tuple[Any, str]]:
    owners = [member, *(member.pose.bones if member.pose else ())]
    constraints = [(item, "constraint") for owner in owners for item in owner.constraints if item.enabled]
    return constraints + [(item, "modifier") for item in member.modifiers if item.show_viewport]


def _list_target_objects(item: Any) -> list[Object]:
    pointers = (rna_property.identifier for rna_property in item.bl_rna.properties if rna_property.type == "POINTER")
    return [value for name in pointers if isinstance(value := getattr(item, name), Object)]
