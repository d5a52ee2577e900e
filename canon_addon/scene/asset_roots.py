"""Find the roots of the recorded asset that an object belongs to."""

from collections.abc import Iterator
from typing import Any

import bpy

from . import object_state


def iterate_ancestors(member: Any) -> Iterator[Any]:
    """Yield `member`, and then its ancestors from the nearest to the farthest."""
    while member is not None:
        yield member
        member = member.parent


def find_result_root(member: Any) -> Any:
    """Return the object that stores the `PoseResult` of the asset of `member`, or None if it has no record."""
    while member is not None:
        record = object_state.read_record(member)
        if record is not None:
            roots = [member] if record.pose_result else find_related_roots(member)
            return next(filter(object_state.read_pose_result, roots), member)
        rigs = (
            modifier.object
            for modifier in member.modifiers
            if modifier.type == "ARMATURE" and modifier.object != member
        )
        member = member.parent or next((rig for rig in rigs if rig and rig.canon_record), None)
    return None


def find_related_roots(root: Any) -> list[Any]:
    """Return all roots of the asset of `root`. Duplicates copy the group id, so the selection disambiguates them."""
    record = object_state.read_record(root)
    if record is None or not record.group:
        return [root]
    group = [
        member
        for member in bpy.context.scene.objects
        if (member_record := object_state.read_record(member)) and member_record.group == record.group
    ]
    if sum(object_state.read_pose_result(member) is not None for member in group) > 1:
        return [member for member in group if member == root or member.select_get()]
    return group
