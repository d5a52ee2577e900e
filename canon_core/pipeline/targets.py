"""Split an asset into the targets whose poses are solved, and convert each pose to the transform that is written.

"World" axes are those in which Blender imports the file. "Solver" axes are world axes rotated so that an input that
is correct for its convention is in the canonical pose.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canon_core import formats
from canon_core.common.placement import RELATIVE_TOLERANCE, compute_pivot, compute_scale_and_translation
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.conventions import ConventionFrames, compute_convention_frames, compute_export_rotation
from canon_core.formats.discovery import AssetFiles
from canon_core.geometry.affine import WORLD_FROM_Y_UP, is_identity, make_affine
from canon_core.methods.constraints import has_map_coordinates
from canon_core.options import Placement
from canon_core.pose import Alternative, Pose
from canon_core.sources import Assembly, RotatedSource, Snapshot, Source

if TYPE_CHECKING:
    from canon_core.engine import Engine


@dataclass(frozen=True, eq=False)
class PlacedPose:
    """A pose as the report states it: a rotation (3, 3), a transform (4, 4) and alternatives, all in world axes."""

    rotation: Array
    transform: Array
    alternatives: tuple[Alternative, ...]


@dataclass(frozen=True, eq=False)
class SolveTarget:
    """A whole asset, or the top-level object `name`. The methods take the `vertices` (V, 3) of the loaded `source`."""

    name: str | None
    imported_source: Source
    frames: ConventionFrames
    placement: Placement
    origin: Array | None
    """(3,), in world axes. None for an object without an origin of its own."""

    @property
    def source(self) -> Source:
        """The geometry in solver axes."""
        return _rotate_source(self.imported_source, self.frames.solver_from_world)

    def place_pose(self, pose: Pose, vertices: Array, scale: float | None = None) -> PlacedPose:
        """Convert `pose` from solver axes to world axes, and add the pivot, scale and translation."""
        is_unrotated = is_identity(pose.rotation) and not self.placement.turn_maps
        if is_unrotated and has_map_coordinates(vertices, self.frames.solver_from_world.T):
            return PlacedPose(np.eye(3), np.eye(4), ())
        return PlacedPose(
            self._convert_to_world(pose.rotation),
            self.compute_transform(pose.rotation, vertices, scale),
            tuple(replace(other, rotation=self._convert_to_world(other.rotation)) for other in pose.alternatives),
        )

    def compute_transform(self, rotation: Array, vertices: Array, scale: float | None = None) -> Array:
        """Return the transform (4, 4) in world axes, for the `rotation` (3, 3) from solver to canonical axes.

        `scale` is the result of `sizing.compute_real_scale`.
        """
        placement, world_from_canonical = self.placement, self.frames.world_from_canonical
        pivot, world_rotation = self.compute_pivot(vertices), self._convert_to_world(rotation)
        world_pivot = self.frames.solver_from_world.T @ pivot
        rotation_about_pivot = make_affine(world_rotation, world_pivot - world_rotation @ world_pivot)
        if not (placement.is_on_floor or placement.is_centered or placement.size or placement.height):
            return rotation_about_pivot
        canonical_pivot, rotated = world_from_canonical.T @ world_pivot, vertices @ rotation.T
        low, high = (corner - rotation @ pivot + canonical_pivot for corner in (rotated.min(0), rotated.max(0)))
        if placement.height:
            if high[2] - low[2] <= RELATIVE_TOLERANCE * (high - low).max():
                raise AssetError("the asset is flat, so --height cannot scale it: use --size")
            scale = placement.height / (high[2] - low[2])
        size = None if isinstance(placement.size, str) else placement.size
        size = size if scale is None else scale * float((high - low).max())
        scale, translation = compute_scale_and_translation(
            low, high, canonical_pivot, size=size, center=placement.is_centered, floor=placement.is_on_floor
        )
        return make_affine(scale * np.eye(3), world_from_canonical @ translation) @ rotation_about_pivot

    def compute_pivot(self, vertices: Array) -> Array:
        """Return the point (3,) that the rotation keeps fixed, in solver axes."""
        origin = None if self.origin is None else self.frames.solver_from_world @ self.origin
        return compute_pivot(vertices.min(axis=0), vertices.max(axis=0), origin)

    def _convert_to_world(self, rotation: Array) -> Array:
        return self.frames.world_from_canonical @ rotation @ self.frames.solver_from_world + 0.0  # avoids -0.0


@contextmanager
def open_solve_targets(asset: AssetFiles, placement: Placement, engine: "Engine") -> Iterator[list[SolveTarget]]:
    """Yield one target, or with `placement.each` one for each top-level object. They are valid inside the block."""
    paths = asset.paths[: asset.solved_file_count]
    frames = compute_output_frames(paths[0], placement)
    whole_asset = SolveTarget(None, Assembly(paths) if len(paths) > 1 else paths[0], frames, placement, np.zeros(3))
    if not placement.each or len(asset.files) > 1:
        yield [whole_asset]
        return
    with tempfile.TemporaryDirectory(prefix="canon-objects-") as directory:
        with formats.open_format(paths[0]) as file_format:
            top_objects = file_format.split_objects(paths[0], Path(directory), engine.blender_client.run_blend_job)
            world_from_file = file_format.read_world_from_file(paths[0])
        targets = []
        for top_object in top_objects:
            origin = None if top_object.origin is None else world_from_file @ top_object.origin
            targets.append(SolveTarget(top_object.name, top_object.source, frames, placement, origin))
        yield targets or [whole_asset]


def make_snapshot_target(snapshot: Snapshot, placement: Placement) -> SolveTarget:
    """Return the target of an asset from the add-on, which is in Blender's axes and is exported to a new file."""
    frames = ConventionFrames(np.eye(3), _compute_world_from_canonical(placement))
    return SolveTarget(None, snapshot, frames, placement, np.zeros(3))


def compute_output_frames(path: Path, placement: Placement) -> ConventionFrames:
    """Return the frames of the input `path`. If it is converted, the convention applies only to the new format."""
    if placement.format is None:
        return compute_convention_frames(path, placement)
    input_axes = Placement(input_up=placement.input_up, input_front=placement.input_front)
    solver_from_world = compute_convention_frames(path, input_axes).solver_from_world
    return ConventionFrames(solver_from_world, _compute_world_from_canonical(placement))


def get_reference_source(path: Path, placement: Placement) -> Source:
    """Return a reference in solver axes. These differ from world axes for a splat, or under `--input-up`."""
    if formats.get_format_name(path) in formats.SCENE_FORMATS:
        return path
    input_axes = Placement(input_up=placement.input_up, input_front=placement.input_front)
    return _rotate_source(path, compute_convention_frames(path, input_axes).solver_from_world)


def _compute_world_from_canonical(placement: Placement) -> Array:
    world_from_file = np.eye(3) if placement.format in ("usd", "blend") else WORLD_FROM_Y_UP  # as Blender exports
    return compute_export_rotation(formats.FORMAT_BY_SUFFIX[f".{placement.format}"], world_from_file, placement)


def _rotate_source(source: Source, rotation: Array) -> Source:
    return source if is_identity(rotation) else RotatedSource(source, rotation)
