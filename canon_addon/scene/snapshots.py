"""Write an asset to a temporary .blend file for the engine."""

from pathlib import Path
from typing import Any

import bpy
from mathutils import Matrix

from ..errors import OperationError
from . import preconditions
from .asset_roots import iterate_ancestors
from .assets import SceneAsset, has_geometry
from .rotations import matrix_to_rows


def write_snapshot(
    asset: SceneAsset, path: Path, rotation: Matrix | None = None, all_members: bool = False
) -> dict[str, Any]:
    """Write `asset` to `path`, and return the fields of a `canon_core.sources.Snapshot` with `rotation` (3, 3).

    With `all_members`, it also lists the visible objects without geometry, all armatures, and their ancestors.
    """
    visible_members = [member for member in asset.members if has_geometry(member) and member.visible_get()]
    if not visible_members:
        raise OperationError("all objects of the asset are hidden")
    if all_members:
        needed = (member for member in asset.members if member.visible_get() or member.type == "ARMATURE")
        ancestors = {ancestor for member in needed for ancestor in iterate_ancestors(member)}
        visible_members = [member for member in asset.members if member in ancestors]
    for member in (*asset.roots, *visible_members):
        preconditions.check_local(member)
        if member.mode == "EDIT":
            member.update_from_editmode()
    try:
        bpy.data.libraries.write(str(path), {*asset.roots, *visible_members}, path_remap="ABSOLUTE")
    except OSError as error:
        raise OperationError(f"the snapshot {path} could not be written: {error}") from None
    # float32 coordinates are most precise near the origin.
    centering = Matrix.Translation(-asset.roots[0].matrix_world.translation)
    transform = centering if rotation is None else rotation.to_4x4() @ centering
    return {
        "path": str(path),
        "objects": [member.name for member in visible_members],
        "frame": bpy.context.scene.frame_current,
        "anchors": [(root.name, matrix_to_rows(transform @ root.matrix_world)) for root in asset.roots],
    }
