"""Executes tasks for workers and the gallery: wraps `process_asset` with file fingerprints and a reference cache."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from canon_core.assets.reference import Reference
from canon_core.batch.known_pose import write_known_pose
from canon_core.batch.references import ReferenceFile
from canon_core.batch.tasks import FileManifest, Task, TaskResult, is_part_based, make_failure_result
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.formats import limits
from canon_core.formats.fingerprints import FileFingerprint, compute_digest, fingerprint_file, get_file_size
from canon_core.formats.sidecar_files import find_sidecar_files
from canon_core.formats.staging import translate_disk_full_errors
from canon_core.methods.multiview.head import load_head
from canon_core.methods.multiview.reference_features import get_reference_features
from canon_core.options import Options, Placement
from canon_core.pipeline.process_asset import process_asset
from canon_core.pipeline.targets import get_reference_source

REFERENCE_CACHE_SIZE = 4  # tasks arrive grouped by their directory's reference, and each entry holds a mesh
# Changes to other sidecar files, such as textures, do not invalidate an override.
GEOMETRY_SIDECAR_SUFFIXES = (".bin", ".blend", ".usd", ".usda", ".usdc", ".usdz")


class TaskRunner:
    """Executes tasks on one engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._warm_up = functools.cache(engine.warm_up)
        self._get_cached_reference = functools.lru_cache(REFERENCE_CACHE_SIZE)(self._load_reference)

    def prepare_task(self, task: Task) -> None:
        """Load the models and the reference of `task`, which do not count toward its time limit."""
        if _is_model_required(task):
            self._warm_up(with_dino=is_part_based(task.options))
            if task.reference is not None:
                self._get_cached_reference(task.reference, task.placement, task.options)

    def process_task(self, task: Task) -> TaskResult:
        """Return the result of `task`, with status `failed` for a bad asset. Raise errors that affect all assets."""
        try:
            with translate_disk_full_errors():
                if task.known_pose:
                    return TaskResult(write_known_pose(self._engine, task, task.known_pose))
                return self._process_and_fingerprint(task)
        except (AssetError, OSError) as error:
            return make_failure_result(task, str(error))

    def _process_and_fingerprint(self, task: Task) -> TaskResult:
        asset = task.asset
        limits.BYTE_LIMIT.check_count(max(map(get_file_size, asset.paths)))  # before hashing, which could take minutes
        # Fingerprint before reading, so that a file saved during processing counts as changed in the next run.
        inputs = _fingerprint_files(asset.root, asset.files)
        sidecars = find_sidecar_files(asset)
        inputs |= _fingerprint_files(asset.root, sidecars.source_names)
        find_reference = functools.partial(self._find_category_reference, task) if task.category_references else None
        geometry_digest = _compute_geometry_digest(task, inputs)
        result = process_asset(self._engine, task, self._get_reference(task), geometry_digest, find_reference)
        outputs = _fingerprint_files(task.output_directory, result.output_names) if task.output_directory else {}
        record = replace(result.record, notes=tuple(dict.fromkeys([*result.record.notes, *sidecars.notes])))
        manifest = FileManifest(inputs, outputs, has_missing_sidecars=bool(sidecars.notes))
        return TaskResult(record, result.poses, result.override_context, manifest)

    def _get_reference(self, task: Task) -> Reference | None:
        if not (_is_model_required(task) or task.placement.size == "reference"):
            return None
        if task.reference is None:
            if is_part_based(task.options) and not (task.options.library or task.category_references):
                raise AssetError("part detection needs a reference, and no parent directory is named after one")
            return None
        return self._open_reference(task, task.reference)

    def _find_category_reference(self, task: Task, category: str) -> Reference | None:
        file = next((file for file in task.category_references if file.category == category), None)
        return None if file is None else self._open_reference(task, file)

    def _open_reference(self, task: Task, file: ReferenceFile) -> Reference:
        reference = self._get_cached_reference(file, task.placement, task.options)
        if isinstance(reference, str):
            raise AssetError(reference)
        return reference

    def _load_reference(self, file: ReferenceFile, placement: Placement, options: Options) -> Reference | str:
        """Return the reference, or its error message so that a failure is cached too."""
        try:
            reference = self._engine.reference(get_reference_source(file.path, placement), file.name)
            if options.method == "auto":  # render while Blender has it loaded, which saves two imports
                get_reference_features(reference, load_head(options.head), self._engine.encoder)
            return reference
        except AssetError as error:
            message = f"the reference {file.name} cannot be used: {error}"
            if file.is_only_reference:
                raise UsageError(message) from None
            return message


def _is_model_required(task: Task) -> bool:
    return not task.known_pose and not task.poses and task.options.constraint != "square-only"


def _fingerprint_files(directory: Path, names: Iterable[str]) -> dict[str, FileFingerprint]:
    return {name: fingerprint_file(directory / name) for name in names}


def _compute_geometry_digest(task: Task, inputs: dict[str, FileFingerprint]) -> str:
    names = (name for name in inputs if name in task.asset.files or name.lower().endswith(GEOMETRY_SIDECAR_SUFFIXES))
    placement = task.placement  # the input axes determine how the reference is read
    reference = f"{task.reference.digest} {placement.input_up} {placement.input_front}" if task.reference else ""
    return compute_digest(reference, *(inputs[name].digest for name in names))
