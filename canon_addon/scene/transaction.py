"""Apply changes to assets, verify the evaluated result, and roll back each change that fails verification."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import bpy
from bpy.types import Object
from mathutils import Matrix

from ..errors import OperationError
from . import object_state, preconditions, transforms
from .assets import SceneAsset
from .rotations import ROUNDING_TOLERANCE, compute_max_difference, extract_orientation, matrix_to_rows

if TYPE_CHECKING:
    from .evaluated_geometry import MeshInstances

VERIFICATION_TOLERANCE = (
    2e-3  # relative to the object's size, or radians: above modifiers' rounding errors, not visible
)


@dataclass(frozen=True, eq=False)
class AssetChange:
    """A world-space `transform` (4, 4) for every vertex of an asset."""

    asset: SceneAsset
    transform: Matrix
    new_axes: dict[Object, Matrix] = field(default_factory=dict)
    """The old-from-new matrix (4, 4) of each object whose local axes change. Its data is transformed to compensate."""


def apply_changes(
    changes: Sequence[AssetChange], instances_before: "dict[Object, list[MeshInstances]]"
) -> dict[SceneAsset, OperationError]:
    """Apply each change atomically, and return the errors by asset. `instances_before` must cover all members."""
    from . import evaluated_geometry

    children = defaultdict(list)
    for member in bpy.data.objects if any(change.new_axes for change in changes) else ():
        children[member.parent].append(member)
    errors, transactions = {}, []
    with ExitStack() as rollback_on_exception:
        for change in changes:
            transaction = _Transaction(change, children)
            rollback_on_exception.push(transaction.rollback)
            try:
                transaction.apply_change()
                transactions.append(transaction)
            except OperationError as error:
                errors[change.asset] = error
                transaction.rollback.close()
        instances_after = evaluated_geometry.collect_instances(
            member for transaction in transactions for member in transaction.change.asset.members
        )
        for transaction in transactions:
            if mismatched := transaction.find_mismatch(instances_before, instances_after):
                errors[transaction.change.asset] = preconditions.explain_mismatch(
                    mismatched, transaction.change.asset, bool(transaction.change.new_axes)
                )
                transaction.rollback.close()
            else:
                transaction.commit_change()
    bpy.context.view_layer.update()
    return errors


class _Transaction:
    """One change. It transforms a copy of the data until the commit, because an inverse transform is not exact."""

    def __init__(self, change: AssetChange, children: dict[Any, list[Object]]) -> None:
        self.change, self._children = change, children
        self.rollback = ExitStack()
        self._temporary_copies = ExitStack()
        self._original_world_matrices = {member: member.matrix_world.copy() for member in change.asset.members}
        self._data_transforms: dict[Any, tuple[Matrix, str]] = {}

    def apply_change(self) -> None:
        self.rollback.push(self._temporary_copies)
        if self.change.transform != Matrix():
            for root in self.change.asset.roots:
                preconditions.check_movable(root)
                transforms.transform_object(root, self.change.transform, self.rollback)
        copies: dict[Any, Any] = {}
        for target, old_from_new in self.change.new_axes.items():
            preconditions.check_local_axes_editable(target, self._children[target])
            self._swap_data(target, old_from_new.inverted(), copies)
            transforms.set_basis(target, target.matrix_basis @ old_from_new, self.rollback)
            for child in self._children[target]:
                transforms.compensate_child(child, old_from_new, self.rollback)

    def find_mismatch(
        self, before: "dict[Object, list[MeshInstances]]", after: "dict[Object, list[MeshInstances]]"
    ) -> Any:
        """Return a member whose evaluated geometry differs from the expected geometry, or None."""
        from .evaluated_geometry import compute_bounds, compute_max_displacement

        transform = self.change.transform
        for member in filter(before.__contains__, self.change.asset.members):
            if member not in after:
                return member
            world = transform @ self._original_world_matrices[member] @ self.change.new_axes.get(member, Matrix())
            if (
                compute_max_difference(extract_orientation(world), extract_orientation(member.matrix_world))
                > VERIFICATION_TOLERANCE
            ):
                return member
            expected, actual = compute_bounds(before[member], transform), compute_bounds(after[member], Matrix())
            rounding_error = ROUNDING_TOLERANCE * max(
                expected.center.length, self._original_world_matrices[member].translation.length
            )
            tolerance = VERIFICATION_TOLERANCE * expected.diagonal + rounding_error
            if member.type != "META" and expected.compute_distance(actual) > tolerance:  # metaballs are remeshed
                return member
            # A bevel width or a shell thickness depends on the scale, but hardly affects the bounds.
            axes = self.change.new_axes.get(member, Matrix()).to_3x3()
            changes_scale = (
                compute_max_difference(axes.transposed() @ axes, Matrix.Identity(3)) > VERIFICATION_TOLERANCE
            )
            if (
                member.modifiers
                and changes_scale
                and compute_max_displacement(before[member], transform, after[member]) > tolerance
            ):
                return member
        return None

    def commit_change(self) -> None:
        from .data_transform import transform_data

        self._temporary_copies.close()
        self.rollback.pop_all()
        for data, (new_from_old, object_name) in self._data_transforms.items():
            transform_data(data, new_from_old, object_name)
            data.update_tag()
        for target, old_from_new in self.change.new_axes.items():
            if target.parent in self.change.new_axes:
                transforms.absorb_parent_inverse(target)
            transforms.normalize_identity_channels(target)
            _rebase_record(target, self._original_world_matrices[target], old_from_new)

    def _swap_data(self, target: Any, new_from_old: Matrix, copies: dict[Any, Any]) -> None:
        from .data_transform import transform_data

        data = target.data
        if data is None:
            return
        if data not in copies:
            self._data_transforms[data], copies[data] = (new_from_old, target.name), data.copy()
            self._temporary_copies.callback(bpy.data.batch_remove, [copies[data]])
            transform_data(copies[data], new_from_old, target.name)
        self._temporary_copies.callback(setattr, target, "data", data)
        target.data = copies[data]


def _rebase_record(target: Object, old_world: Matrix, old_from_new: Matrix) -> None:
    """Express the record of `target` in its new local axes."""
    record = object_state.read_record(target)
    if record is None:
        return
    original = replace(
        record.original, old_from_new=matrix_to_rows(Matrix(record.original.old_from_new) @ old_from_new)
    )
    pose_result = record.pose_result
    if pose_result is not None:
        axes_change = extract_orientation(old_world).transposed() @ extract_orientation(old_world @ old_from_new)
        choices = (
            replace(choice, orientation=matrix_to_rows(Matrix(choice.orientation) @ axes_change))
            for choice in pose_result.choices
        )
        approved, unrotated = (
            orientation and matrix_to_rows(Matrix(orientation) @ axes_change)
            for orientation in (pose_result.approved_orientation, pose_result.unrotated_orientation)
        )
        pose_result = replace(
            pose_result, choices=tuple(choices), approved_orientation=approved, unrotated_orientation=unrotated
        )
    object_state.write_record(target, replace(record, original=original, pose_result=pose_result))
