"""Implements `canon apply` and `canon export-poses`, which use known poses and load no model."""

import posixpath
import time
from collections import Counter
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np

from canon_core.batch.database import lock_migrated_directory
from canon_core.batch.known_pose import KnownPose
from canon_core.batch.pool import WorkerPool
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.report_file import ReportFile, read_report
from canon_core.batch.serialization import encode_json
from canon_core.batch.summary import RunSummary
from canon_core.batch.tasks import BatchJob, Task
from canon_core.common.types import Array
from canon_core.errors import AssetError, UsageError
from canon_core.formats.conventions import read_file_axes
from canon_core.formats.discovery import AssetFiles, Inventory, discover_assets
from canon_core.formats.guards import OutputFiles, prefix_asset_errors
from canon_core.formats.ownership import WritePolicy
from canon_core.formats.pose_files import (
    ROUNDING_TOLERANCE,
    PoseFile,
    PoseFileEntry,
    format_pose_file,
    project_to_scaled_rotation,
)
from canon_core.formats.staging import translate_disk_full_errors
from canon_core.formats.writer import copy_remaining_files, list_omitted_files
from canon_core.geometry.affine import SimilarityTransform, make_affine
from canon_core.options import Placement
from canon_core.pipeline.report import REPORT_FILE_NAME, ObjectResult, ReportRecord
from canon_core.pipeline.request import WHOLE_ASSET_NAME


@dataclass(frozen=True, eq=False)
class _PlannedAsset:
    """An asset, and its record in a report or else its pose file. `get_pose` raises AssetError for an invalid pose."""

    asset: AssetFiles
    get_pose: Callable[[], KnownPose]
    record: ReportRecord | None = None


def apply_poses(poses_path: Path, job: BatchJob, normalize: bool, progress: ProgressReporter) -> RunSummary:
    """Write the assets of `job` with the transforms in `poses_path`: a report, its directory, or a pose file.

    Only `bake` and `group` of `job.placement` are used. `normalize` centers each asset of a pose file on its mean
    vertex and scales it into the unit sphere.
    """
    start_time, poses_path = time.monotonic(), _resolve_poses_path(poses_path)
    job.check_output_directory()
    inventory = discover_assets(job.inputs, job.output_directory, job.placement.group)
    if poses_path.suffix.lower() == ".json":
        planned_assets = list(_plan_from_pose_file(PoseFile(poses_path), inventory, normalize))
    elif normalize:
        raise UsageError("--normalize is for pose files: a report contains the complete transform")
    else:
        planned_assets = list(_plan_from_report(read_report(poses_path), inventory))
    if not planned_assets:
        raise UsageError(f"{poses_path} has no pose for any asset in {', '.join(map(str, job.inputs))}")
    summary = RunSummary(job, len(planned_assets), 0, Counter())
    policy = job.create_write_policy([poses_path, *inventory.symlinks])
    report = ReportFile(job.output_directory, policy)
    writes_report = report.path.resolve() != poses_path.resolve()
    with lock_migrated_directory(job.output_directory), translate_disk_full_errors():
        if writes_report and not report.is_unrecorded_report():  # an unrecorded report may turn out to be identical
            report.check_replaceable()
        progress.report_start(summary)
        records_by_input = {}
        with closing(_write_assets(planned_assets, job, policy)) as finished_records:
            for record in finished_records:
                records_by_input[record.input] = record
                summary.add_record(record)
                progress.report_asset(summary, record)
        records = [records_by_input[planned.asset.name] for planned in planned_assets]
        if writes_report:
            earlier_records = read_report(report.path) if report.is_owned() else []
            merged_records = {record.input: record for record in (*earlier_records, *records)}
            report.write_lines(f"{encode_json(record)}\n".encode() for record in merged_records.values())
        if job.copy_rest:
            written = {name for record in records if record.output for name in record.files}
            unwritten = (AssetFiles(asset.root, tuple(set(asset.files) - written)) for asset in inventory.assets)
            summary.copied_count, summary.copy_conflicts = copy_remaining_files(
                inventory, job.output_directory, unwritten, policy
            )
    summary.omitted_files = list_omitted_files(inventory, job.output_directory)
    summary.elapsed_seconds = time.monotonic() - start_time
    return summary


def export_pose_file(report_path: Path, inputs: list[Path], target: Path, overwrite: bool = False) -> int:
    """Write a report's rotations to the pose file `target`, and return their count. `--each` results are skipped."""
    report_path = _resolve_poses_path(report_path)
    if target.suffix.lower() != ".json" or target.is_dir():
        raise UsageError(f"--out must be the name of a .json file, got {target}")
    roots, entries = _index_input_roots(discover_assets(inputs, target)), []
    records = _normalize_record_paths(read_report(report_path), roots)
    for record in (record for record in records if record.status != "failed" and not record.parts):
        try:
            rotation = _get_record_rotation(record)
        except AssetError as error:
            raise UsageError(f"{record.input}: {error}") from None
        for name in record.files or [record.input]:
            if name not in roots:
                raise UsageError(f"{name} is in the report, but not among the inputs")
            with prefix_asset_errors(name):
                axes, path = read_file_axes(roots[name] / name), PurePosixPath(name)
            category = PurePosixPath(record.reference or "").stem or (path.parts[:-1] or [roots[name].name])[0]
            entries.append(PoseFileEntry(category, path.stem, axes.T @ rotation @ axes))
    content = format_pose_file(entries)
    with OutputFiles([target], [report_path], overwrite).stage_files() as (staged_path,):
        staged_path.write_text(content, encoding="utf-8", newline="\n")
    return len(entries)


def _resolve_poses_path(poses: Path) -> Path:
    path = poses / REPORT_FILE_NAME if poses.is_dir() else poses
    if not path.is_file():
        raise UsageError(f"{path} does not exist")
    return path


def _index_input_roots(inventory: Inventory) -> dict[str, Path]:
    return {name: asset.root for asset in inventory.assets for name in asset.files}


def _plan_from_report(records: list[ReportRecord], inventory: Inventory) -> Iterator[_PlannedAsset]:
    """Yield only names among the inputs, so that a report cannot refer to any other file."""
    assets = {name: asset for asset in inventory.assets for name in asset.files}
    for record in _normalize_record_paths(records, assets):
        if asset := assets.get(record.input):
            names = dict.fromkeys([record.input, *record.files])
            files = tuple(name for name in names if name in assets and assets[name].root == asset.root)
            yield _PlannedAsset(replace(asset, files=files, solved_file_count=1), partial(_get_pose, record), record)


def _normalize_record_paths(records: list[ReportRecord], input_names: Container[str]) -> list[ReportRecord]:
    """Accept `./a.glb` and backslashes, unless an input has that literal name. Of duplicate records, the last wins."""

    def normalize_path(name: str) -> str:
        return name if name in input_names else posixpath.normpath(name.replace("\\", "/"))

    normalized = (
        replace(record, input=normalize_path(record.input), files=tuple(map(normalize_path, record.files)))
        for record in records
    )
    return list({record.input: record for record in normalized}.values())


def _get_pose(record: ReportRecord) -> KnownPose:
    part_transforms = {part.name: _validate_transform(part) for part in record.parts}
    return KnownPose(part_transforms or {WHOLE_ASSET_NAME: _validate_transform(record)})


def _plan_from_pose_file(poses: PoseFile, inventory: Inventory, normalize: bool) -> Iterator[_PlannedAsset]:
    def get_pose(name: str) -> KnownPose:
        matrix = make_affine(project_to_scaled_rotation(poses.find_entry(name).rotation))
        return KnownPose(file_rotation=SimilarityTransform.from_matrix(matrix).rotation, normalize=normalize)

    return (_PlannedAsset(asset, partial(get_pose, asset.name)) for asset in inventory.assets if asset.name in poses)


def _write_assets(
    planned_assets: list[_PlannedAsset], job: BatchJob, policy: WritePolicy
) -> Generator[ReportRecord, None, None]:
    """Write the assets on worker processes, each within the time limit. Yield records in order of completion."""
    reported_records: dict[Task, ReportRecord | None] = {}
    for planned in planned_assets:
        asset, record = planned.asset, planned.record
        if record and record.status == "failed":
            yield record
            continue
        placement = replace((record and record.placement) or Placement(), format=None, remove_ground=False)
        placement = placement if job.placement.bake is None else replace(placement, bake=job.placement.bake)
        try:
            pose = planned.get_pose()
        except AssetError as error:
            yield ReportRecord(asset.name, "failed", error=f"{asset.name}: {error}", files=asset.files)
            continue
        task = Task(asset, job.options, placement, job.output_directory, write_policy=policy, known_pose=pose)
        reported_records[task] = record
    if not reported_records:
        return
    with closing(WorkerPool(job)) as pool:
        for task, result in chain.from_iterable(pool.run_tasks(list(reported_records))):
            yield _merge_records(task, reported_records[task] or result.record, result.record)


def _merge_records(task: Task, known: ReportRecord, written: ReportRecord) -> ReportRecord:
    if written.status == "failed":
        return replace(written, method=None)
    notes = tuple(dict.fromkeys(known.notes + written.notes))
    return replace(known, output=written.output, files=task.asset.files, placement=task.placement, notes=notes)


def _get_record_rotation(record: ReportRecord) -> Array:
    """Return the record's rotation (3, 3). A record that a user wrote may have only `transform`."""
    if record.rotation is not None and record.rotation.shape == (3, 3):
        return project_to_scaled_rotation(record.rotation)
    return SimilarityTransform.from_matrix(_validate_transform(record)).rotation


def _validate_transform(result: ReportRecord | ObjectResult) -> Array:
    transform, rotation = result.transform, result.rotation
    if transform is None or transform.shape != (4, 4):
        raise AssetError("the report record has no 4×4 transform")
    if not np.array_equal(transform[3], [0, 0, 0, 1]):
        raise AssetError("the last row of the transform is not 0, 0, 0, 1: the translation belongs in the last column")
    exact = make_affine(project_to_scaled_rotation(transform[:3, :3]), transform[:3, 3])
    expected = SimilarityTransform.from_matrix(exact).rotation
    if rotation is not None and not (
        rotation.shape == (3, 3) and np.allclose(rotation, expected, atol=ROUNDING_TOLERANCE)
    ):
        raise AssetError("the rotation and the transform of the report record disagree: change both")
    return exact
