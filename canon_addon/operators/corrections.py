"""The operators that correct a pose manually. None of them needs the engine."""

from dataclasses import replace
from typing import Any

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatVectorProperty, IntProperty
from bpy.types import Context, Event
from bpy_extras import view3d_utils
from mathutils import Matrix, Vector

from ..errors import OperationError
from ..scene import apply_pose, assets, object_state, raycast, rotations
from ..scene.asset_roots import find_related_roots, find_result_root
from ..scene.assets import SceneAsset
from ..scene.object_state import PlacementOptions, PoseChoice, PoseResult
from ..scene.rotations import FRONT, UP
from . import base, summaries

SNAP_DEGREES = 30.0  # on a round surface, a normal within this angle of an axis snaps to it
PLANE_SNAP_DEGREES = 1.0  # the error of a plane fit to a rough surface
MIN_HORIZONTAL_COMPONENT = 0.1  # of a unit normal, for it to define a heading


class CorrectionOperator(bpy.types.Operator):
    """An undoable operator on the selected assets."""

    bl_options = {"REGISTER", "UNDO"}

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Select an asset")
        return bool(context.selected_objects)

    def apply_correction(self, selected_assets: list[SceneAsset], rotation: Matrix) -> set[Any]:
        """Rotate each asset by `rotation` (3, 3), reapply its recorded placement, and mark its pose as approved."""
        if not selected_assets:
            return base.report_result(self, base.JobResult("The selection has no geometry", "ERROR"))
        return self.apply_rotations(dict.fromkeys(selected_assets, rotation))

    def apply_rotations(self, rotation_by_asset: dict[SceneAsset, Matrix]) -> set[Any]:
        """Like `apply_correction`, with a separate rotation (3, 3) for each asset."""
        updates = []
        for asset, rotation in rotation_by_asset.items():
            record = object_state.read_record(asset.roots[0])
            approved_orientation = rotations.matrix_to_rows(
                rotation @ rotations.extract_orientation(asset.roots[0].matrix_world)
            )
            pose_result = replace(
                (record and record.pose_result) or PoseResult(),
                needs_review=False,
                approved_orientation=approved_orientation,
            )
            placement = replace(record.placement, size=None) if record else PlacementOptions()
            updates.append(apply_pose.PoseUpdate(asset, rotation, pose_result, placement))
        report = apply_pose.apply_pose_updates(updates)
        if report.errors or report.skipped:
            rotated_count = len(updates) - len(report.errors)
            message = f"{rotated_count} rotated" if rotated_count else ""
            return base.report_result(self, summaries.summarize_results(message, report.errors, skipped=report.skipped))
        return {"FINISHED"}


class CANON_OT_turn(CorrectionOperator):
    """Rotate the selected assets by exactly 90° or 180°"""

    bl_idname = "canon.turn"
    bl_label = "Quarter Turn"

    axis: EnumProperty(name="Axis", items=[(axis, axis, f"The world's {axis} axis") for axis in "XYZ"], default="Z")
    quarters: IntProperty(name="Quarter Turns", default=1, min=-2, max=2)

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return f"Rotate the selected assets by exactly {90 * properties.quarters}° about {properties.axis}"

    def execute(self, context: Context) -> set[Any]:
        rotation = rotations.make_axis_rotation(self.axis, self.quarters)
        return self.apply_correction(assets.collect_recorded_assets(context.selected_objects), rotation)


class CANON_OT_accept(CorrectionOperator):
    """Approve the pose of the selected assets. An unrotated asset that has probably fallen gets its best pose"""

    bl_idname = "canon.accept"
    bl_label = "Accept Pose"

    keep_pose: BoolProperty(name="Keep Pose", description="Approve the current pose in any case", options={"SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return "Approve the current pose of the selected assets" if properties.keep_pose else cls.__doc__ or ""

    def execute(self, context: Context) -> set[Any]:
        rotation_by_asset = {}
        for root in dict.fromkeys(filter(None, map(find_result_root, context.selected_objects))):
            record = object_state.read_record(root)
            if record is None or record.pose_result is None:
                continue
            index = None if self.keep_pose else record.pose_result.find_suggested_choice(root.matrix_world)
            if index is None:
                orientation = rotations.matrix_to_rows(rotations.extract_orientation(root.matrix_world))
                pose_result = replace(record.pose_result, needs_review=False, approved_orientation=orientation)
                object_state.write_record(root, replace(record, pose_result=pose_result))
            else:
                for asset in assets.collect_recorded_assets(find_related_roots(root)):
                    rotation_by_asset[asset] = _compute_choice_rotation(root, record.pose_result.choices[index])
        return self.apply_rotations(rotation_by_asset) if rotation_by_asset else {"FINISHED"}


class CANON_OT_choose(CorrectionOperator):
    """Use this pose"""

    bl_idname = "canon.choose"
    bl_label = "Choose Pose"
    bl_options = {"UNDO", "INTERNAL"}

    index: IntProperty(min=0)

    def execute(self, context: Context) -> set[Any]:
        root = find_result_root(context.active_object)
        pose_result = root and object_state.read_pose_result(root)
        if not (pose_result and self.index < len(pose_result.choices)):
            return base.report_result(self, base.JobResult("The active object has no such pose", "ERROR"))
        rotation = _compute_choice_rotation(root, pose_result.choices[self.index])
        return self.apply_correction(assets.collect_recorded_assets(find_related_roots(root)), rotation)


class CANON_OT_pick_side(CorrectionOperator):
    """Click on a selected asset to say which way a part of its surface should face"""

    bl_idname = "canon.pick_side"
    bl_label = "Pick a Side"
    bl_options = {"UNDO"}

    side: EnumProperty(
        name="Side",
        items=[
            ("DOWN", "This Face Down", "Click on the face that the asset should rest on"),
            ("FRONT", "This Side Front", "Click on the side that should face front. The asset stays upright"),
        ],
    )
    origin: FloatVectorProperty(description="The origin of the click's ray", options={"HIDDEN", "SKIP_SAVE"})
    direction: FloatVectorProperty(description="The direction of the click's ray", options={"HIDDEN", "SKIP_SAVE"})

    @classmethod
    def description(cls, context: Context, properties: Any) -> str:
        return properties.bl_rna.properties["side"].enum_items[properties.side].description

    def invoke(self, context: Context, event: Event) -> set[Any]:
        context.window.cursor_modal_set("EYEDROPPER")
        context.workspace.status_text_set(f"{self.description(context, self.properties)}. Esc cancels")
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[Any]:
        if event.value == "PRESS" and event.type in ("ESC", "RIGHTMOUSE"):
            self.cancel(context)
            return {"CANCELLED"}
        if event.value == "PRESS" and event.type == "LEFTMOUSE" and not event.alt:
            self.cancel(context)
            self.origin, self.direction = _compute_view_ray(context.window.screen, event.mouse_x, event.mouse_y)
            return self.execute(context)
        is_navigation = event.type.startswith(("MIDDLE", "WHEEL", "TRACKPAD", "NUMPAD", "NDOF", "TIMER", "LEFTMOUSE"))
        return {"PASS_THROUGH" if is_navigation else "RUNNING_MODAL"}

    def cancel(self, context: Context) -> None:
        context.window.cursor_modal_restore()
        context.workspace.status_text_set(None)

    def execute(self, context: Context) -> set[Any]:
        owners = {
            member: asset
            for asset in assets.collect_recorded_assets(context.selected_objects)
            for member in asset.members
        }
        direction = Vector(self.direction).normalized()
        hit = raycast.cast_ray(Vector(self.origin), direction, owners) if direction.length else None
        if hit is None:
            return base.report_result(self, base.JobResult("The click missed the selected assets", "CANCELLED"))
        normal = _snap_hit_normal(hit, owners[hit.owner], fits_plane=self.side == "DOWN")
        if self.side == "DOWN":
            rotation = rotations.compute_shortest_rotation(normal, -UP)
        elif normal.xy.length > MIN_HORIZONTAL_COMPONENT:
            rotation = rotations.compute_heading_rotation(normal, FRONT)
        else:  # the asset lies on its back or on its front
            rotation = rotations.compute_shortest_rotation(normal, FRONT)
        asset = owners[hit.owner]
        return self.apply_correction([asset], rotations.snap_to_world_axes(rotation, asset.roots[0].matrix_world))


class CANON_OT_restore(CorrectionOperator):
    """Restore the transforms that the selected assets had before Canon first moved them"""

    bl_idname = "canon.restore"
    bl_label = "Restore Original Pose"

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Canon has not moved the selection")
        selected: Any = context.selected_objects
        return any(member.canon_record or member.canon_carrier or find_result_root(member) for member in selected)

    def execute(self, context: Context) -> set[Any]:
        apply_pose.leave_edit_mode()
        roots = {root for member in context.selected_objects if (root := find_result_root(member)) is not None}
        members: set[Any] = {member for root in roots for member in find_related_roots(root)}
        members |= {member for asset in assets.collect_assets(context.selected_objects) for member in asset.members}
        restored_count, errors = 0, {}
        for target in [member for member in members if member.canon_record]:
            try:
                apply_pose.restore_original_pose(target)
                restored_count += 1
            except OperationError as error:
                errors[target] = error
        context.view_layer.update()
        return base.report_result(self, summaries.summarize_results("Restored" if restored_count else "", errors))


def _compute_choice_rotation(root: Any, choice: PoseChoice) -> Matrix:
    current = rotations.extract_orientation(root.matrix_world)
    return rotations.round_rotation(Matrix(choice.orientation) @ current.transposed())


def _snap_hit_normal(hit: raycast.RayHit, asset: SceneAsset, *, fits_plane: bool) -> Vector:
    """Return the hit's normal, snapped to an axis on a curved surface so that an aligned asset stays aligned.

    With `fits_plane`, a rough surface such as scanned ground gives the normal of a local plane.
    """
    from ..scene.plane_fit import fit_local_plane

    size = max(max(member.dimensions[:]) for member in asset.members) or 1
    is_flat = raycast.is_flat_surface(hit, size)
    if fits_plane and not is_flat and (normal := fit_local_plane(hit, set(asset.members), size)) is not None:
        axis = rotations.find_nearest_axis(normal)
        return axis if rotations.compute_angle_degrees(normal, axis) < PLANE_SNAP_DEGREES else normal
    axis = rotations.find_nearest_axis(hit.normal)
    axis_angle_degrees = rotations.compute_angle_degrees(hit.normal, axis)
    if axis_angle_degrees < raycast.MAX_COPLANAR_DEGREES:
        return axis
    has_record = object_state.read_record(asset.roots[0]) is not None
    return axis if has_record and axis_angle_degrees < SNAP_DEGREES and not is_flat else hit.normal


def _compute_view_ray(screen: Any, x: int, y: int) -> tuple[Vector, Vector]:
    """Return the ray (origin, direction) through a window pixel. The direction is zero outside all viewports."""
    for region in (region for area in screen.areas if area.type == "VIEW_3D" for region in area.regions):
        position = (x - region.x, y - region.y)
        if region.type == "WINDOW" and 0 <= position[0] < region.width and 0 <= position[1] < region.height:
            origin = view3d_utils.region_2d_to_origin_3d(region, region.data, position)
            return origin, view3d_utils.region_2d_to_vector_3d(region, region.data, position)
    return Vector(), Vector()


CLASSES = (CANON_OT_turn, CANON_OT_accept, CANON_OT_choose, CANON_OT_pick_side, CANON_OT_restore)
