"""The list of low-confidence assets. It is derived from the objects' records on each redraw."""

import itertools
from typing import Any

import bpy
from bpy.props import IntProperty
from bpy.types import Context

from .. import widgets
from ..scene import assets, object_state
from ..scene.asset_roots import find_related_roots, find_result_root
from .panels import SidebarPanel


def list_review_indices(objects: Any) -> list[int]:
    """Return the indices of the `objects` that need review, lowest confidence first."""
    results = (
        (index, object_state.read_pose_result(member)) for index, member in enumerate(objects) if member.canon_record
    )
    confidences = {index: result.confidence for index, result in results if result and result.needs_review}
    return sorted(confidences, key=confidences.__getitem__)


class CANON_UL_review(bpy.types.UIList):
    """The scene's objects, filtered and sorted by `list_review_indices`."""

    def draw_item(  # type: ignore[override]
        self, context: Context, layout: Any, data: Any, item: Any, icon: Any, active_data: Any, active_property: Any
    ) -> None:
        row = layout.split(factor=0.75)
        row.label(text=item.name, icon="OBJECT_DATA", translate=False)
        row.label(text=widgets.format_percent(object_state.read_pose_result(item).confidence))

    def draw_filter(self, context: Context, layout: Any) -> None:
        """Draw no filter controls: the order is fixed."""

    def filter_items(self, context: Context, data: Any, property: str) -> tuple[list[int], list[int]]:  # type: ignore[override]
        objects = getattr(data, property)
        ranks = {index: rank for rank, index in enumerate(list_review_indices(objects))}
        remaining_ranks = itertools.count(len(ranks))
        flags = [self.bitflag_filter_item * (index in ranks) for index in range(len(objects))]
        return flags, [ranks[index] if index in ranks else next(remaining_ranks) for index in range(len(objects))]


class CANON_PT_review(SidebarPanel):
    """The review list. It is hidden while empty."""

    bl_label = "To Review"
    bl_order = 1

    @classmethod
    def poll(cls, context: Context) -> bool:
        return bool(list_review_indices(context.scene.objects))

    def draw(self, context: Context) -> None:
        manager = context.window_manager
        self.layout.template_list("CANON_UL_review", "", context.scene, "objects", manager, "canon_reviewed", rows=3)


def _get_active_row(manager: Any) -> int:
    root = find_result_root(bpy.context.view_layer.objects.active)
    return -1 if root is None else bpy.context.scene.objects.find(root.name)


def _select_row(manager: Any, row: int) -> None:
    """Select the asset, and frame it in the viewport that the list is in."""
    context = bpy.context
    root = context.scene.objects[row]
    if context.mode != "OBJECT" or root.name not in context.view_layer.objects:
        return
    for member in context.selected_objects:
        member.select_set(False)
    for asset in assets.collect_recorded_assets(find_related_roots(root)):
        for member in (member for member in asset.members if member.visible_get()):
            member.select_set(True)
    context.view_layer.objects.active = root
    if context.area is not None and context.area.type == "VIEW_3D":
        with context.temp_override(region=widgets.get_main_region(context.area)):
            bpy.ops.view3d.view_selected()


def register() -> None:
    """Add `WindowManager.canon_reviewed`, the list's active row."""
    row = IntProperty(name="Asset", description="Select and frame this asset", get=_get_active_row, set=_select_row)
    bpy.types.WindowManager.canon_reviewed = row  # type: ignore[attr-defined]


def unregister() -> None:
    """Remove `WindowManager.canon_reviewed`."""
    del bpy.types.WindowManager.canon_reviewed  # type: ignore[attr-defined]


CLASSES = (CANON_UL_review, CANON_PT_review)
