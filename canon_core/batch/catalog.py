"""Implements `canon catalog`: turn the outputs of a run into an asset library for Blender's Asset Browser."""

import tempfile
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from canon_core.batch.database import to_display_name
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.report_file import read_report
from canon_core.batch.serialization import encode_json
from canon_core.batch.summary import RunSummary
from canon_core.batch.tasks import BatchJob
from canon_core.common import catalog
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.formats.conventions import compute_convention_frames
from canon_core.formats.discovery import AssetFiles
from canon_core.formats.fingerprints import FileFingerprint, compute_digest, fingerprint_file
from canon_core.formats.ownership import Claim, OutputConflictError, OutputSource, OwnershipStore, WritePolicy
from canon_core.formats.sidecar_files import find_sidecar_files, is_inside_directory
from canon_core.formats.staging import lock_output_directory, open_staging_area, translate_disk_full_errors
from canon_core.geometry.affine import is_identity, make_affine
from canon_core.options import Placement, Setup
from canon_core.pipeline.export import prepare_export_source, run_export
from canon_core.pipeline.output_names import find_ambiguous_names, get_output_name
from canon_core.pipeline.report import REPORT_FILE_NAME, ReportRecord

_LIBRARY_PLACEMENT = Placement(format="blend")
_DEFINITIONS_SOURCE = OutputSource("the catalog definitions")  # several runs can share one library


@dataclass
class CatalogSummary(RunSummary):
    """The counts of `canon catalog`. `blender_version` is that of the written files, if there are any."""

    blender_version: str | None = None

    def format_closing_lines(self) -> list[str]:
        """Return how to open the library."""
        lines = [f"Library: {self.job.output_directory}. Add it in Preferences > File Paths > Asset Libraries."]
        if self.blender_version:
            lines.append(f"Written by Blender {self.blender_version}. For an older Blender, pass it as --blender.")
        return lines


def build_asset_library(
    run_directory: Path, library_directory: Path, setup: Setup, progress: ProgressReporter, overwrite: bool = False
) -> RunSummary:
    """Write one .blend file for each output in the report of `run_directory`, skipping those that are up to date."""
    start_time, run_directory = time.monotonic(), run_directory.resolve()
    records = _read_written_records(run_directory)
    job = BatchJob((run_directory,), library_directory.absolute(), setup=setup, overwrite=overwrite)
    job.check_output_directory()
    if library_directory.resolve() == run_directory:
        raise UsageError(f"the library would replace outputs in {run_directory}: choose another --out")
    policy, summary = job.create_write_policy(), CatalogSummary(job, len(records), 0, Counter())
    ambiguous_names = find_ambiguous_names([record.output or "" for record in records])
    with lock_output_directory(job.output_directory), translate_disk_full_errors(), Engine(setup) as engine:
        _write_definitions(job.output_directory, records, policy)
        progress.report_start(summary)
        for record in records:
            name = get_output_name(record.output or "", _LIBRARY_PLACEMENT, record.output in ambiguous_names)
            try:
                with translate_disk_full_errors():
                    _write_library_file(engine, run_directory, record, name, policy, summary)
                result = record
            except (AssetError, OSError) as error:
                result = replace(record, status="failed", error=f"{record.output}: {error}")
            summary.add_record(result)
            progress.report_asset(summary, result)
    summary.elapsed_seconds = time.monotonic() - start_time
    return summary


def _read_written_records(run_directory: Path) -> list[ReportRecord]:
    if not (run_directory / REPORT_FILE_NAME).is_file():
        raise UsageError(f"{run_directory} has no {REPORT_FILE_NAME}: pass the --out directory of a `canon run`")
    records = [record for record in read_report(run_directory / REPORT_FILE_NAME) if record.output]
    if not records:
        raise UsageError(f"the run into {run_directory} wrote no assets: was it a dry run?")
    return records


def _write_definitions(library_directory: Path, records: list[ReportRecord], policy: WritePolicy) -> None:
    """Add the missing catalogs. Existing definitions are kept, even with `--overwrite`."""
    path = library_directory / catalog.CATALOG_FILE_NAME
    old_text = path.read_text(encoding="utf-8", errors="surrogateescape") if path.is_file() else ""
    new_text = catalog.add_catalog_definitions(old_text, (record.category for record in records))
    if new_text != old_text:
        try:
            with open_staging_area(library_directory, policy) as staging_area:
                staged_path = staging_area.stage_file(path.name, _DEFINITIONS_SOURCE)
                staged_path.write_text(new_text, encoding="utf-8", errors="surrogateescape")
        except OutputConflictError as error:
            raise UsageError(f"{error}, which keeps its catalogs and adds Canon's") from None


def _write_library_file(
    engine: Engine, run_directory: Path, record: ReportRecord, name: str, policy: WritePolicy, summary: CatalogSummary
) -> None:
    assert record.output is not None
    path, library_directory = run_directory / record.output, summary.job.output_directory
    if ".." in PurePosixPath(record.output).parts or not is_inside_directory(path, run_directory):
        raise AssetError("the output is outside the directory of the report")
    source_names = (record.output, *find_sidecar_files(AssetFiles(run_directory, (record.output,))).files)
    digests = (fingerprint_file(run_directory / source_name).digest for source_name in source_names)
    state = compute_digest(encode_json(record), str(engine.setup.blender), *digests)
    source, store = OutputSource(str(path), FileFingerprint(digest=state)), OwnershipStore(library_directory)
    if any(claim.source == source for claim in store.find_valid_claims(name)):
        summary.skipped_count += 1
        return
    store.check_replaceable(name, Claim(source, digest="unknown"), policy)
    # The output has the axes of its convention, and an asset library has Blender's.
    rotation = compute_convention_frames(path, record.placement or Placement()).world_from_canonical.T
    metadata = {
        "name": catalog.sanitize_file_stem(to_display_name(PurePosixPath(record.input).stem)),
        "catalog_id": catalog.get_catalog_id(record.category),
        "tags": catalog.list_asset_tags(record.category, record.status == "review"),
        "description": to_display_name(record.input),
        "preview": engine.open(path).render_thumbnails([rotation], catalog.PREVIEW_SIZE_PIXELS)[0],
    }
    with (
        tempfile.TemporaryDirectory(prefix="canon-catalog-") as temporary,
        open_staging_area(library_directory, policy) as staging_area,
    ):
        response = run_export(
            engine,
            prepare_export_source(path, Path(temporary))[0],
            staging_area,
            name,
            source,
            allowed_directories=[run_directory, temporary],
            transform=make_affine(rotation).tolist(),
            bake_mode="no" if is_identity(rotation) else "keep-pivots",
            asset_metadata=metadata,
        )
    summary.blender_version = "{}.{}".format(*response["blender_version"])
