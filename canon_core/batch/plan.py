"""Determines which assets are new or have changed since the last run."""

import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from canon_core.batch.database import ResultDatabase
from canon_core.batch.references import ReferenceFile, ReferenceResolver
from canon_core.batch.serialization import encode_json
from canon_core.batch.tasks import BatchJob, FileManifest, Task
from canon_core.common.version import __version__
from canon_core.errors import AssetError
from canon_core.formats.discovery import AssetFiles, Inventory
from canon_core.formats.fingerprints import compute_digest, fingerprint_file, refresh_fingerprints
from canon_core.formats.sidecar_files import find_sidecar_files
from canon_core.methods.multiview import BUILT_IN_HEAD_PATH
from canon_core.pipeline.output_names import find_ambiguous_names
from canon_core.pipeline.report import ReportStatus


class _PendingTask(NamedTuple):
    asset: AssetFiles
    reference: ReferenceFile | None
    is_solved: bool
    """Whether the stored poses are valid, as after a dry run or if only an output is missing."""


class RunPlan(Sequence[Task]):
    """The remaining tasks of a job, grouped by reference. The constructor invalidates stale results in `database`."""

    def __init__(
        self, job: BatchJob, inventory: Inventory, references: ReferenceResolver, database: ResultDatabase
    ) -> None:
        self._job, self._database, self._references = job, database, references
        file_names = [name for asset in inventory.assets for name in asset.files] if job.placement.format else []
        self._ambiguous_names = find_ambiguous_names(file_names)
        self._write_policy = job.create_write_policy(inventory.symlinks)
        self._config_digest = _compute_config_digest(job)
        self._related_files = _index_related_files(inventory)
        self._pending: list[_PendingTask] = []
        self._lock = threading.Lock()
        self.finished_counts: Counter[ReportStatus] = Counter()
        with database.begin_transaction():
            for asset in inventory.assets:
                self._plan_asset(asset, references.find_reference(asset))
            database.invalidate_results(pending.asset.name for pending in self._pending)
            database.invalidate_results(_find_removed_assets(job, inventory, database))
        self._pending.sort(key=lambda pending: pending.reference.name if pending.reference else "")

    def __len__(self) -> int:
        return len(self._pending)

    def __getitem__(self, index: int) -> Task:  # type: ignore[override]
        """Build a task on demand, because a million tasks with their poses would not fit in memory."""
        job, (asset, reference, is_solved) = self._job, self._pending[index]
        with self._lock:
            poses = self._database.get_stored_task(asset.name).task.poses if is_solved else {}
            overrides = self._database.get_overrides(asset.name)
        output_directory = None if job.dry_run else job.output_directory
        return Task(
            asset,
            job.options,
            job.placement,
            output_directory,
            poses,
            overrides,
            self._write_policy,
            reference,
            () if reference else self._references.category_references,
            ambiguous_names=tuple(name for name in asset.files if name in self._ambiguous_names),
        )

    def compute_cache_key(self, asset: AssetFiles, reference: ReferenceFile | None) -> str:
        """Return a digest of everything that a result depends on, except the content of the asset's files."""
        asset_key = [str(asset.root), str(asset.solved_file_count)]
        references = (reference,) if reference else self._references.category_references
        reference_key = [text for file in references for text in (file.name, file.digest)]
        asset_key += [name for name in asset.files if name in self._ambiguous_names]
        related_files = (name for file in asset.files for name in self._related_files.get(file, ()))
        return compute_digest(self._config_digest, *asset_key, *reference_key, *asset.files, *related_files)

    def _plan_asset(self, asset: AssetFiles, reference: ReferenceFile | None) -> None:
        cached = None if self._job.force else self._database.get_cached_result(asset.name)
        # Failures are always retried, because the cause may be transient, such as a lack of memory.
        if cached is None or cached.status == "failed" or cached.cache_key != self.compute_cache_key(asset, reference):
            self._pending.append(_PendingTask(asset, reference, is_solved=False))
            return
        manifest = cached.manifest
        inputs = None if _has_new_sidecar_files(asset, manifest) else refresh_fingerprints(asset.root, manifest.inputs)
        outputs = refresh_fingerprints(self._job.output_directory, manifest.outputs)
        if inputs is None or outputs is None or not cached.is_reported or not (outputs or self._job.dry_run):
            self._pending.append(_PendingTask(asset, reference, is_solved=inputs is not None))
            return
        self.finished_counts[cached.status] += 1
        if (inputs, outputs) != (manifest.inputs, manifest.outputs):  # only timestamps changed: avoid hashing again
            self._database.store_manifest(asset.name, FileManifest(inputs, outputs, manifest.has_missing_sidecars))


def _compute_config_digest(job: BatchJob) -> str:
    model_digests = [fingerprint_file(job.options.head or BUILT_IN_HEAD_PATH).digest]
    if job.options.library:
        from canon_core import reference_library

        model_digests.append(reference_library.compute_library_fingerprint())
    return compute_digest(__version__, encode_json([job.options, job.placement, job.setup.renderer]), *model_digests)


def _index_related_files(inventory: Inventory) -> dict[str, list[str]]:
    """Index files such as `chair.glb.meta` by the name that they extend. They can appear after the asset."""
    related_files: dict[str, list[str]] = {}
    for _, name in inventory.other_files:
        related_files.setdefault(name.rpartition(".")[0], []).append(name)
    return related_files


def _has_new_sidecar_files(asset: AssetFiles, manifest: FileManifest) -> bool:
    try:
        return manifest.has_missing_sidecars and not manifest.inputs.keys() >= set(find_sidecar_files(asset).files)
    except (AssetError, OSError):
        return True


def _find_removed_assets(job: BatchJob, inventory: Inventory, database: ResultDatabase) -> list[str]:
    """Return the stored assets that no longer exist. Existing assets of other input directories are kept."""
    names = {asset.name for asset in inventory.assets}
    input_paths = {path.resolve() for path in job.inputs}
    unlisted = ((name, Path(source)) for name, source in database.iter_sources() if name not in names)
    return [name for name, path in unlisted if not path.exists() or input_paths & {*path.resolve().parents, path}]
