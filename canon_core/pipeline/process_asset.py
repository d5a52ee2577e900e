"""Take one asset from its input files to its output files: split, load, solve, place, write."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.errors import AssetError
from canon_core.formats.writer import write_asset
from canon_core.geometry.rotations import compute_frame_angle, compute_rotation_angle
from canon_core.pipeline.clutter import make_clutter_selector
from canon_core.pipeline.export import export_files
from canon_core.pipeline.report import ObjectResult, ReportRecord
from canon_core.pipeline.request import WHOLE_ASSET_NAME, AssetRequest, OverrideContext
from canon_core.pipeline.sizing import compute_real_scale
from canon_core.pipeline.targets import SolveTarget, open_solve_targets
from canon_core.pose import Alternative, Pose

ROUNDING_RADIANS = 1e-9  # rotations that are closer differ by floating-point error only
STALE_OVERRIDE_NOTE = "the pose set in review was ignored, because the asset or its reference has changed"

ReferenceFinder = Callable[[str], Reference | None]
"""Returns the reference of a category, if there is one."""


@dataclass(frozen=True, eq=False)
class ProcessedAsset:
    """The result of `process_asset`."""

    record: ReportRecord
    poses: dict[str, Pose]
    """The solver's result by target name, before any override or convention."""
    override_context: OverrideContext
    output_names: tuple[str, ...]
    """All files written, relative to the output directory."""


def process_asset(
    engine: Engine,
    request: AssetRequest,
    reference: Reference | None,
    geometry_digest: str,
    find_reference: ReferenceFinder | None = None,
) -> ProcessedAsset:
    """Solve the pose of `request.asset` and write the transformed files. Raise AssetError if the asset is unusable.

    An override in `request` replaces the solved pose only if it was made for `geometry_digest`. Without
    `reference`, `find_reference` selects one by the predicted category.
    """
    asset, placement = request.asset, request.placement
    poses, results, notes = {}, [], []
    select_clutter = None

    # Split: one target for the whole asset or, with `--each`, one for each top-level object.
    with open_solve_targets(asset, placement, engine) as targets:
        context = OverrideContext(geometry_digest, targets[0].frames.solver_from_world)
        for target in targets:
            name = target.name or WHOLE_ASSET_NAME

            # Load: import the geometry in background Blender.
            loaded_asset = engine.open(target.source)

            # Solve: estimate the rotation to the canonical pose.
            poses[name] = request.poses.get(name) or _solve_pose(
                engine, loaded_asset, request, reference, find_reference
            )
            notes += [*loaded_asset.notes, *poses[name].notes]

            # Place: apply the reviewer's override, then the convention, pivot, floor, center and size.
            history = context.get_history(request.overrides.get(name))
            if name in request.overrides and not history:
                notes.append(STALE_OVERRIDE_NOTE)
            pose = _apply_override(poses[name], history[-1]) if history else poses[name]
            size_reference = reference
            if placement.size == "reference" and reference is None and find_reference and pose.category:
                size_reference = find_reference(pose.category)
            scale, size_note = compute_real_scale(placement, loaded_asset, pose, size_reference)
            notes += [f"{name}: {size_note}" if name else size_note] if size_note else []
            vertices = loaded_asset.vertices
            vertices = vertices[loaded_asset.object_vertex_mask] if placement.remove_ground else vertices
            results.append(_place_target(target, pose, bool(history), vertices, scale))
            if placement.remove_ground:
                select_clutter, clutter_note = make_clutter_selector(loaded_asset, results[-1].transform)
                notes.append(clutter_note)
    record = _build_report_record(request, results, next(iter(poses.values())))

    # Write: edit the transform into a copy of each input file, which Blender then converts if requested.
    output_names: tuple[str, ...] = ()
    if request.output_directory is not None:
        transform = {part.name: part.transform for part in record.parts} or results[0].transform
        if placement.format or select_clutter:
            written = export_files(engine, request, transform, select_clutter)
        else:
            call_blender, policy = engine.blender_client.run_blend_job, request.write_policy
            written = write_asset(asset, transform, request.output_directory, placement, call_blender, policy)
        record, output_names = replace(record, output=written.outputs[0]), (*written.outputs, *written.sidecar_files)
        notes += written.notes
    return ProcessedAsset(replace(record, notes=tuple(dict.fromkeys(notes))), poses, context, output_names)


def _solve_pose(
    engine: Engine,
    asset: LoadedAsset,
    request: AssetRequest,
    reference: Reference | None,
    find_reference: ReferenceFinder | None,
) -> Pose:
    options, turn_maps = request.options, request.placement.turn_maps
    if reference is not None or find_reference is None:
        return engine.solve(asset, options, reference, turn_maps=turn_maps)
    default_method = replace(options, method="auto", library=False, parts=(), detector=None)
    first_pose = engine.solve(asset, default_method, turn_maps=turn_maps)
    reference = find_reference(first_pose.category) if first_pose.category else None
    if reference is None and options == default_method:
        return first_pose
    if reference is None and not options.library:
        raise AssetError("part detection needs a reference, and no parent directory or predicted category names one")
    pose = engine.solve(asset, options, reference, turn_maps=turn_maps)
    return replace(pose, category=first_pose.category, category_confidence=first_pose.category_confidence)


def _place_target(
    target: SolveTarget, pose: Pose, is_reviewed: bool, vertices: Array, scale: float | None
) -> ObjectResult:
    placed = target.place_pose(pose, vertices, scale)
    return ObjectResult(
        name=target.name or WHOLE_ASSET_NAME,
        status=pose.status,
        rotation=placed.rotation,
        transform=placed.transform,
        confidence=pose.confidence,
        alternatives=placed.alternatives,
        symmetry=pose.symmetry,
        snapped=pose.snapped,
        reviewed=is_reviewed,
        kind=pose.kind,
        category=pose.category,
        category_confidence=pose.category_confidence,
    )


def _apply_override(pose: Pose, rotation: Array) -> Pose:
    """Return `pose` with the reviewer's `rotation` (3, 3). The solver's rotation becomes an alternative."""
    candidates = (Alternative(pose.rotation, pose.confidence), *pose.alternatives)
    others = tuple(other for other in candidates if compute_rotation_angle(other.rotation, rotation) > ROUNDING_RADIANS)
    is_snapped = bool(pose.snapped and compute_frame_angle(pose.rotation, rotation) < ROUNDING_RADIANS)
    return replace(pose, rotation=rotation, confidence=1.0, status="ok", alternatives=others, snapped=is_snapped)


def _build_report_record(request: AssetRequest, results: list[ObjectResult], first_pose: Pose) -> ReportRecord:
    whole = results[0] if results[0].name == WHOLE_ASSET_NAME else None
    return ReportRecord(
        input=request.asset.name,
        status="ok" if all(result.status == "ok" for result in results) else "review",
        rotation=whole.rotation if whole else np.eye(3),
        transform=whole.transform if whole else np.eye(4),
        confidence=min(result.confidence for result in results),
        alternatives=whole.alternatives if whole else (),
        method=first_pose.method,
        detector=first_pose.detector,
        reference=first_pose.reference,
        head=first_pose.head,
        symmetry=whole.symmetry if whole else None,
        snapped=all(result.snapped for result in results),
        reviewed=all(result.reviewed for result in results),
        files=request.asset.files,
        parts=() if whole else tuple(results),
        placement=request.placement,
        kind=whole.kind if whole else "scene",
        category=whole.category if whole else None,
        category_confidence=whole.category_confidence if whole else 0.0,
    )
