"""The operators Align to Active and Transfer to Selected."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bpy.props import BoolProperty
from bpy.types import Context
from mathutils import Matrix, Vector

from .. import engine_requests, engine_session
from ..errors import OperationError
from ..progress import ProgressUpdate, Result, Steps
from ..scene import apply_pose, assets
from ..scene.assets import AssetHandle, SceneAsset
from ..scene.rotations import snap_to_world_axes
from ..scene.transaction import AssetChange, apply_changes
from ..widgets import format_count
from . import base, summaries
from .base import JobResult

RequestSender = Callable[..., Steps[Any]]
"""Sends a request for one pair of assets, given the request's name and its other arguments."""


class ActiveObjectJob(base.SceneJob):
    """A job that pairs the active object's asset with each other selected asset."""

    bl_options = {"UNDO"}

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        has_pair = context.active_object is not None and set(context.selected_objects) - {context.active_object}
        return super().get_poll_error(context) or (
            None if has_pair else "Select one or more assets, and then the active one"
        )


class CANON_OT_align_to_active(ActiveObjectJob):
    """Align the selected assets or scans with the active one, which is the same object or of the same category"""

    bl_idname = "canon.align_to_active"
    bl_label = "Align to Active"

    move: BoolProperty(
        name="Move", description="If off, each asset only rotates about its origin", default=True, options={"SKIP_SAVE"}
    )
    scale: BoolProperty(name="Scale", description="Also scale each asset to fit", options={"SKIP_SAVE"})

    def run_steps(self, context: Context) -> Steps[JobResult]:
        from ..scene.evaluated_geometry import collect_instances

        active, handles = _get_selection_handles(context)
        responses = yield from _request_pairs(
            active, handles, "Aligning", lambda _, send_request: send_request("compute_alignment")
        )
        apply_pose.leave_edit_mode()
        active_origin, changes = _resolve_active_asset(active).roots[0].matrix_world.translation, []
        resolved, errors = engine_requests.resolve_handles(responses)
        for asset, response in resolved.items():
            origin = asset.roots[0].matrix_world.translation
            source_point = origin + Vector(response["source_point"]) if self.move else origin
            target_point = active_origin + Vector(response["target_point"]) if self.move else origin
            rotation = snap_to_world_axes(Matrix(response["rotation"]), asset.roots[0].matrix_world)
            linear = rotation * (response["scale"] if self.scale else 1)
            transform = Matrix.Translation(target_point) @ linear.to_4x4() @ Matrix.Translation(-source_point)
            changes.append(AssetChange(asset, transform))
        errors |= apply_changes(changes, collect_instances(member for asset in resolved for member in asset.members))
        is_confident = {asset: response["is_confident"] for asset, response in resolved.items() if asset not in errors}
        message = f'Aligned {format_count(len(is_confident), "asset")} to "{active.name}"'
        return _summarize_matches(message, is_confident, errors)


class CANON_OT_transfer_to_selected(ActiveObjectJob):
    """Copy the active asset's vertex groups and child Empties to the corresponding points of the selected assets"""

    bl_idname = "canon.transfer_to_selected"
    bl_label = "Transfer to Selected"

    def run_steps(self, context: Context) -> Steps[JobResult]:
        import numpy as np

        from ..scene import attribute_transfer

        apply_pose.leave_edit_mode()
        active, handles = _get_selection_handles(context)
        transfer_data = yield from attribute_transfer.read_transfer_data(active)
        if not (transfer_data.group_names or transfer_data.empty_uids):
            raise OperationError(f'"{active.name}" has no vertex groups and no child Empties')

        def request_pair(
            asset: SceneAsset, send_request: RequestSender
        ) -> Steps[tuple[attribute_transfer.TransferTarget, dict[str, Any]]]:
            target = attribute_transfer.prepare_transfer_target(asset, transfer_data)
            path = engine_session.get_connection().temporary_directory / "transfer.npz"
            arrays: dict[str, Any] = {"points": target.points, **transfer_data.arrays}
            np.savez(path, **arrays)
            yield from send_request("transfer_attributes", path=str(path))
            with np.load(path) as file:
                return target, dict(file)

        responses = yield from _request_pairs(active, handles, "Matching", request_pair)
        apply_pose.leave_edit_mode()
        resolved, errors = engine_requests.resolve_handles(responses)
        is_confident = {}
        for asset, (target, result) in resolved.items():
            try:
                attribute_transfer.write_transfer_result(asset, transfer_data, target, result)
                is_confident[asset] = bool(result["is_confident"])
            except OperationError as error:
                errors[asset] = error
        counts = (
            (len(transfer_data.group_names), "vertex group", "vertex groups"),
            (len(transfer_data.empty_uids), "Empty", "Empties"),
        )
        description = " and ".join(format_count(*count) for count in counts if count[0])
        message = f"Transferred {description} to {format_count(len(is_confident), 'asset')}"
        return _summarize_matches(message, is_confident, errors)


def _get_selection_handles(context: Context) -> tuple[AssetHandle, list[AssetHandle]]:
    selected_assets = assets.collect_assets(filter(None, [context.active_object, *context.selected_objects]))
    active = next((asset for asset in selected_assets if context.active_object in asset.members), None)
    if active is None:
        raise OperationError(f'The active object "{context.active_object.name}" has no geometry')
    if len(selected_assets) == 1:
        raise OperationError("Select another asset besides the active one")
    return active.create_handle(), [asset.create_handle() for asset in selected_assets if asset is not active]


def _request_pairs(
    active: AssetHandle,
    handles: list[AssetHandle],
    progress_label: str,
    request_pair: Callable[[SceneAsset, RequestSender], Steps[Result]],
) -> Steps[dict[AssetHandle, Result | OperationError]]:
    engine = engine_session.get_connection()
    yield from engine.warm_up()
    with engine_requests.open_snapshot(engine, _resolve_active_asset(active)) as active_snapshot:

        def send_request(asset: SceneAsset, progress: ProgressUpdate, method: str, **arguments: Any) -> Steps[Any]:
            with engine_requests.open_snapshot(engine, asset) as snapshot:
                reference = {"snapshot": active_snapshot, "name": active.name}
                return (
                    yield from engine.send_request(method, progress, asset=snapshot, reference=reference, **arguments)
                )

        responses = yield from engine_requests.request_per_asset(
            handles, progress_label, lambda asset, progress: request_pair(asset, partial(send_request, asset, progress))
        )
    _resolve_active_asset(active)
    return responses


def _resolve_active_asset(active: AssetHandle) -> SceneAsset:
    try:
        return active.resolve_asset(assets.index_objects_by_uid())
    except OperationError as error:
        raise OperationError(f'"{active.name}" cannot be used as the active asset: {error}') from None


def _summarize_matches(
    message: str, is_confident: dict[SceneAsset, bool], errors: dict[Any, OperationError]
) -> JobResult:
    review_names = [asset.name for asset in is_confident if not is_confident[asset]]
    message = message + summaries.format_review_hint(review_names) if is_confident else ""
    return summaries.summarize_results(message, errors, warn=bool(review_names))


CLASSES = (CANON_OT_align_to_active, CANON_OT_transfer_to_selected)
