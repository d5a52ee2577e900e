"""Writes one asset in a pose that is already known. This is the part of `canon apply` that runs in a worker."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from canon_core.common.types import Array
from canon_core.pipeline.report import ReportRecord
from canon_core.pipeline.request import WHOLE_ASSET_NAME, AssetRequest

if TYPE_CHECKING:
    from canon_core.engine import Engine


@dataclass(frozen=True, eq=False)
class KnownPose:
    """Either `transforms` (4, 4) in world axes by target name, or the `file_rotation` (3, 3) of a pose file."""

    transforms: dict[str, Array] = field(default_factory=dict)
    file_rotation: Array | None = None
    normalize: bool = False
    """With `file_rotation`: first center the asset on its mean vertex, and scale it into the unit sphere."""


def write_known_pose(engine: "Engine", request: AssetRequest, pose: KnownPose) -> ReportRecord:
    """Write `request.asset` in `pose`, or raise AssetError. The record has matrices only for a pose file."""
    # The parent process imports this module too, and starts faster without these.
    from canon_core.formats.conventions import read_file_axes
    from canon_core.formats.writer import write_asset
    from canon_core.geometry.affine import make_affine

    asset, transforms, record = request.asset, pose.transforms, ReportRecord(request.asset.name, "ok")
    if pose.file_rotation is not None:
        axes = read_file_axes(asset.paths[0])
        rotation, loaded_asset = axes @ pose.file_rotation @ axes.T, engine.open(asset.paths[0])
        transform = make_affine(rotation, loaded_asset.pivot - rotation @ loaded_asset.pivot)
        if pose.normalize:
            mean = loaded_asset.vertices.mean(axis=0)
            radius = np.linalg.norm(loaded_asset.vertices - mean, axis=1).max()
            transform = make_affine(rotation / radius) @ make_affine(translation=-mean)
        transforms = {WHOLE_ASSET_NAME: transform}
        record = replace(record, rotation=rotation, transform=transform, confidence=1.0, method="pose file")
    if request.output_directory is None:
        return record
    written = write_asset(
        asset,
        transforms.get(WHOLE_ASSET_NAME, transforms),
        request.output_directory,
        request.placement,
        engine.blender_client.run_blend_job,
        request.write_policy,
    )
    return replace(record, output=asset.name, notes=written.notes)
