"""The operators that estimate canonical poses: Canonicalize, its redo helper, and Fix Local Axes."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import bpy
from bpy.props import StringProperty
from bpy.types import Context, Event
from mathutils import Matrix

from .. import engine_requests, engine_session, properties, widgets
from ..engine_requests import SolveRequest, SolveResponse
from ..errors import OperationError
from ..progress import Steps
from ..scene import apply_pose, assets, duplicates, local_axes, object_state, rotations, sizing
from ..scene.assets import AssetHandle, SceneAsset
from ..scene.object_state import PlacementOptions, PoseChoice, PoseResult
from ..scene.rotations import ROUNDING_TOLERANCE, compute_max_difference, extract_orientation, matrix_to_rows
from . import base, summaries
from .base import JobResult

ResponseByHandle = dict[AssetHandle, SolveResponse | OperationError]


@dataclass
class RedoCache:
    """The selection and the responses of the last Canonicalize, so that a redo does not need the engine."""

    scene_uid: int = 0
    selected_uids: list[int] = field(default_factory=list)
    responses: dict[tuple[SolveRequest, bool], ResponseByHandle] = field(default_factory=dict)
    pending_request: tuple[tuple[SolveRequest, bool], list[AssetHandle]] | None = None


_redo_cache = RedoCache()


class SelectionJob(base.SceneJob):
    """A scene job that needs a selection."""

    @classmethod
    def get_poll_error(cls, context: Context) -> str | None:
        return super().get_poll_error(context) or (None if context.selected_objects else "Select an asset")


class OBJECT_OT_canonicalize(properties.OptionProperties, SelectionJob):
    """Stand the selected assets upright and rotate them to face front"""

    bl_idname = "object.canonicalize"
    bl_label = "Canonicalize"
    bl_options = {"REGISTER", "UNDO"}

    reference: StringProperty(**properties.REFERENCE_PROPERTY_TEXT)

    def invoke(self, context: Context, event: Event) -> set[Any]:
        properties.copy_scene_options(self, context.scene)
        return super().invoke(context, event)

    def draw(self, context: Context) -> None:
        properties.draw_main_options(self.layout, self, context.scene)
        header, body = self.layout.panel("canon_redo_options", default_closed=True)
        header.label(text="Options")
        if body is not None:
            properties.draw_advanced_options(body, self)

    def run_steps(self, context: Context) -> Steps[JobResult]:
        global _redo_cache
        if not self.options.is_repeat:
            _redo_cache = RedoCache(
                context.scene.session_uid, [member.session_uid for member in context.selected_objects]
            )
        objects = assets.index_objects_by_uid()
        handles = _collect_handles(
            [objects[uid] for uid in _redo_cache.selected_uids if uid in objects], self.reference, self.as_one
        )
        keep_headings = len(handles) > 1 and self.keep_headings and not (self.keep_up or self.reference)
        request = properties.build_solve_request(self, context.scene, keep_headings)
        if request.method == "paper" and not (request.reference or request.library):
            raise OperationError("The Parts method needs a reference")
        size_mode = properties.get_size_mode(self)
        if size_mode == "REFERENCE" and not request.reference:
            raise OperationError("Size is set to Reference, but there is no reference")
        key = (request, self.as_one)
        if key not in _redo_cache.responses:
            if self.options.is_repeat:
                _redo_cache.pending_request = key, handles
                bpy.app.timers.register(_invoke_pending_request)
                return JobResult("")
            _redo_cache.responses[key] = yield from engine_requests.solve_assets(
                engine_session.get_connection(), handles, request
            )
        placement = properties.build_placement(self)
        if size_mode == "REFERENCE":
            reference_size = sizing.measure_longest_side(engine_requests.find_reference(request.reference))
            placement = replace(placement, size=reference_size)
        return _apply_responses(_redo_cache.responses[key], keep_headings, placement, size_mode, self.size)

    def execute(self, context: Context) -> set[Any]:
        if not self.options.is_repeat:
            return super().execute(context)
        # After a canceled redo, Blender would restore the old result but keep showing the new option values.
        super().execute(context)
        return {"FINISHED"}


class CANON_OT_reconsider(base.SceneJob):
    """Solve the redo panel's pending request in the background, and then redo"""

    bl_idname = "canon.reconsider"
    bl_label = "Reconsider"
    bl_options = {"INTERNAL"}

    def run_steps(self, context: Context) -> Steps[JobResult]:
        if _redo_cache.pending_request is not None:
            (key, handles), _redo_cache.pending_request = _redo_cache.pending_request, None
            _redo_cache.responses[key] = yield from engine_requests.solve_assets(
                engine_session.get_connection(), handles, key[0]
            )
            bpy.app.timers.register(_redo_last_operator)
        return JobResult("")


class CANON_OT_fix_local_axes(SelectionJob):
    """Rotate the mesh data so that its local Z is up and its local -Y is front. No object that uses it moves"""

    bl_idname = "canon.fix_local_axes"
    bl_label = "Fix Local Axes"
    bl_options = {"UNDO"}

    def run_steps(self, context: Context) -> Steps[JobResult]:
        request = properties.build_solve_request(context.scene.canon, context.scene, keep_heading=True)
        if context.scene.canon.as_one:
            objects = assets.index_objects_by_uid()
            selected = [
                handle.resolve_asset(objects)
                for handle in _collect_handles(context.selected_objects, request.reference, True)
            ]
        else:
            selected = _exclude_reference(assets.collect_recorded_assets(context.selected_objects), request.reference)
        unique_assets = local_axes.deduplicate_by_mesh(sorted(selected, key=lambda asset: not _is_approved(asset)))
        if not unique_assets:
            raise OperationError("Select a mesh")
        approved_handles = [asset.create_handle() for asset in unique_assets if _is_approved(asset)]
        handles = [asset.create_handle() for asset in unique_assets if not _is_approved(asset)]
        responses: ResponseByHandle = {}
        if handles:
            responses = yield from engine_requests.solve_assets(engine_session.get_connection(), handles, request)
        resolved, errors = engine_requests.resolve_handles(responses)
        solved = {
            asset: rotations.snap_to_world_axes(response.candidates[0].rotation, asset.roots[0].matrix_world)
            for asset, response in resolved.items()
        }
        objects = assets.index_objects_by_uid()
        fixed_count, fix_errors = local_axes.fix_local_axes(
            {handle.resolve_asset(objects): Matrix.Identity(3) for handle in approved_handles} | solved
        )
        review_names = [
            asset.name
            for asset, response in resolved.items()
            if not response.candidates[0].is_confident and asset not in fix_errors
        ]
        message = f"Fixed the axes of {widgets.format_count(fixed_count, 'mesh', 'meshes')}" if fixed_count else ""
        if not (message or errors or fix_errors):
            message = "The local axes are already correct"
        message += summaries.format_review_hint(review_names, "those of ")
        return summaries.summarize_results(message, errors | fix_errors, warn=bool(review_names))


def _collect_handles(selected: list[Any], reference: str, as_one: bool) -> list[AssetHandle]:
    excluded = set(engine_requests.find_reference(reference).members) if reference else set()
    selected_assets = assets.collect_assets((member for member in selected if member not in excluded), as_one)
    selected_assets = [asset for asset in selected_assets if not excluded.issuperset(asset.members)]
    if not selected_assets:
        raise OperationError(
            "Select an asset other than the reference" if excluded else "The selection has no geometry"
        )
    return [asset.create_handle() for asset in selected_assets]


def _exclude_reference(selected: list[SceneAsset], reference: str) -> list[SceneAsset]:
    return [asset for asset in selected if reference not in (member.name for member in asset.members)]


def _is_approved(asset: SceneAsset) -> bool:
    """Return whether the asset is still in the pose that the user approved."""
    pose_result = object_state.read_pose_result(asset.roots[0])
    return bool(pose_result and pose_result.is_approved_pose(asset.roots[0].matrix_world))


def _apply_responses(
    responses: ResponseByHandle,
    keep_headings: bool,
    placement: PlacementOptions,
    size_mode: str | None = None,
    size: float = 1.0,
) -> JobResult:
    resolved, errors = engine_requests.resolve_handles(responses)
    placed_duplicates = duplicates.find_placed_duplicates(resolved) if keep_headings else set()
    updates = [
        _add_size(
            _build_pose_update(asset, response, keep_headings, asset in placed_duplicates, placement),
            response,
            size_mode,
            size,
        )
        for asset, response in resolved.items()
    ]
    report = apply_pose.apply_pose_updates(updates)
    errors |= report.errors
    applied = [update for update in updates if update.asset not in errors]
    unrotated_count = sum(
        compute_max_difference(update.rotation, Matrix.Identity(3)) < ROUNDING_TOLERANCE for update in applied
    )
    review_count = sum(update.pose_result.needs_review for update in applied)
    if len(responses) == 1 and applied:
        text = f'"{applied[0].asset.name}" {"was not rotated" if unrotated_count else "was rotated"}'
        text += ", and needs review" if review_count else ": its pose is already correct" if unrotated_count else ""
    else:
        counts = {
            "rotated": len(applied) - unrotated_count,
            "left as placed" if keep_headings else "not rotated": unrotated_count,
            "to review": review_count,
        }
        text = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    if size_mode == "AUTO" and applied:
        text += f". Resized {sum(update.scale != 1 for update in applied)} of {len(applied)}"
    return summaries.summarize_results(text, errors, warn=bool(review_count), skipped=report.skipped)


def _build_pose_update(
    asset: SceneAsset, response: SolveResponse, keep_headings: bool, is_duplicate: bool, placement: PlacementOptions
) -> apply_pose.PoseUpdate:
    """Build the update of `asset`. If it `is_duplicate`, the heading of its root is also kept after a full rotation."""
    world = asset.roots[0].matrix_world
    keeps_root_heading = is_duplicate and not response.has_reference
    heading = rotations.compute_inverse_heading(world).transposed() if keeps_root_heading else Matrix.Identity(3)
    candidates = [
        replace(candidate, rotation=rotations.snap_to_world_axes(heading @ candidate.rotation, world))
        for candidate in response.candidates
    ]
    pose = response.placed_pose if keep_headings and response.placed_pose else candidates[0]
    rotation, orientation = rotations.snap_to_world_axes(pose.rotation, world), extract_orientation(world)
    choices = tuple(
        PoseChoice(matrix_to_rows(candidate.rotation @ orientation), candidate.confidence, candidate.thumbnail_key)
        for candidate in candidates
    )
    is_unrotated = compute_max_difference(rotation, Matrix.Identity(3)) < ROUNDING_TOLERANCE
    pose_result = PoseResult(
        pose.confidence,
        not pose.is_confident,
        choices,
        response.notes,
        unrotated_orientation=matrix_to_rows(orientation) if is_unrotated else None,
    )
    return apply_pose.PoseUpdate(asset, rotation, pose_result, placement)


def _add_size(
    update: apply_pose.PoseUpdate, response: SolveResponse, size_mode: str | None, size: float
) -> apply_pose.PoseUpdate:
    """Return `update` with the height or the estimated scale for `size_mode`, and with a note on the asset's size."""
    if size_mode not in (None, "AUTO"):
        return replace(update, height=size if size_mode == "HEIGHT" else None)
    scale, note = sizing.estimate_scale(response.longest_side, response.category, size_mode == "AUTO")
    notes = update.pose_result.notes + ((note,) if note else ())
    return replace(update, scale=scale, pose_result=replace(update.pose_result, notes=notes))


def _invoke_pending_request() -> None:
    if override := _find_viewport_context():
        with bpy.context.temp_override(**override):
            bpy.ops.canon.reconsider("INVOKE_DEFAULT")  # type: ignore[attr-defined]


def _redo_last_operator() -> None:
    """Redo Canonicalize, unless the user has run another operator since."""
    history, redo = bpy.context.window_manager.operators, cast(Any, bpy.ops.ed.undo_redo)
    if history and history[-1].bl_idname == OBJECT_OT_canonicalize.__name__ and (override := _find_viewport_context()):
        with bpy.context.temp_override(**override):
            if redo.poll():
                redo("EXEC_DEFAULT", True)  # True makes the redone operator push an undo step


def _find_viewport_context() -> dict[str, Any] | None:
    """Return a context override in the cached scene. Timers have no region, and a redo without one crashes Blender."""
    for window in bpy.context.window_manager.windows:
        for area in window.screen.areas:
            if area.type == "VIEW_3D" and window.scene.session_uid == _redo_cache.scene_uid:
                return {"window": window, "area": area, "region": widgets.get_main_region(area)}
    return None


CLASSES = (OBJECT_OT_canonicalize, CANON_OT_reconsider, CANON_OT_fix_local_axes)
