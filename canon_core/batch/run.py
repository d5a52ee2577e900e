"""Implements `canon run`: discover the assets, plan the tasks, execute them, and write the report."""

import shutil
import time
from contextlib import closing
from dataclasses import replace

from canon_core.batch.cluster import run_on_cluster
from canon_core.batch.database import ResultDatabase, lock_migrated_directory, open_result_database
from canon_core.batch.plan import RunPlan
from canon_core.batch.pool import ResultBatches, WorkerPool
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.references import ReferenceResolver
from canon_core.batch.report_file import ReportFile
from canon_core.batch.summary import RunSummary
from canon_core.batch.tasks import BatchJob, is_part_based
from canon_core.errors import UsageError
from canon_core.formats import SUFFIXES
from canon_core.formats.discovery import AssetFiles, Inventory, discover_assets
from canon_core.formats.ownership import STATE_DIRECTORY
from canon_core.formats.staging import STAGING_DIRECTORY


def run_batch(job: BatchJob, progress: ProgressReporter) -> RunSummary:
    """Process the assets of `job` that are new or have changed. The run can be resumed after any interruption.

    Each task goes to a worker process, which passes it through `TaskRunner` to `pipeline.process_asset`.
    """
    start_time = time.monotonic()
    job = _validate_job(job)
    references = ReferenceResolver(job.reference_path, job.reference_directory)
    inventory = discover_assets(job.inputs, job.output_directory, grouping=job.placement.group)
    if not inventory.assets:
        raise UsageError(f"found no assets ({', '.join(sorted(SUFFIXES))}) in {', '.join(map(str, job.inputs))}")
    references.check_not_overwritten(inventory, job.output_directory)
    with (
        lock_migrated_directory(job.output_directory),
        open_result_database(job.output_directory, create=True) as database,
        closing(WorkerPool(job)) as pool,
    ):
        report = ReportFile(job.output_directory, job.create_write_policy(inventory.symlinks))
        report.claim_appended_lines(database.read_report_lines)
        # An unrecorded report is no conflict if the run reproduces it, which is known only at the end.
        live_report = None if report.is_unrecorded_report() else report
        if live_report:
            live_report.check_replaceable()
        if job.cluster_address is None and (job.force or database.is_empty()):
            pool.start_workers(len(inventory.assets))  # all assets are pending, so workers can load during planning
        shutil.rmtree(job.output_directory / STAGING_DIRECTORY, ignore_errors=True)  # left by a killed run
        plan = RunPlan(job, inventory, references, database)
        if live_report:
            live_report.write_lines(database.read_report_lines())
        summary = RunSummary(job, len(inventory.assets), plan.finished_counts.total(), plan.finished_counts.copy())
        progress.report_start(summary)
        failed_assets = []
        if plan:
            failed_assets = _store_results(_run_tasks(job, plan, pool), plan, database, live_report, summary, progress)
        if plan or not live_report:
            report.claim_appended_lines(database.read_report_lines)
            report.write_lines(database.read_report_lines())
        if job.reference_directory is not None:
            unassigned = (asset for asset in inventory.assets if references.find_reference(asset) is None)
            summary.uncategorized_count = sum(database.get_record(asset.name).reference is None for asset in unassigned)
        if not job.dry_run:
            _handle_remaining_files(job, inventory, failed_assets, summary)
    summary.elapsed_seconds = time.monotonic() - start_time
    return summary


def _validate_job(job: BatchJob) -> BatchJob:
    """Return `job` with absolute paths, for the workers. Raise UsageError if no asset could succeed."""
    options, setup = job.options, job.setup
    if is_part_based(options) and not (job.reference_path or job.reference_directory or options.library):
        feature = "--method paper" if options.method == "paper" else "part detection"
        raise UsageError(f"{feature} needs a reference: pass --reference, --references or --library")
    if job.placement.size == "reference" and not (job.reference_path or job.reference_directory):
        raise UsageError("--size reference needs --reference or --references")
    if options.library and job.reference_path is not None:
        raise UsageError("pass either --reference or --library, not both")
    if options.head is not None and not options.head.is_file():
        raise UsageError(f"--head {options.head} does not exist")
    job.check_output_directory()
    if setup.blender is not None and shutil.which(setup.blender) is None:
        raise UsageError(f"--blender {setup.blender} is not a Blender executable")
    return replace(
        job,
        inputs=tuple(path.absolute() for path in job.inputs),
        output_directory=job.output_directory.absolute(),
        options=replace(options, head=options.head and options.head.absolute()),
        setup=setup if is_part_based(options) else replace(setup, device="cpu"),  # so that no worker waits for a GPU
    )


def _run_tasks(job: BatchJob, plan: RunPlan, pool: WorkerPool) -> ResultBatches:
    if job.cluster_address is None:
        return pool.run_tasks(plan)
    shared_path = job.output_directory / STATE_DIRECTORY
    return run_on_cluster(plan, job.setup, job.cluster_address, job.worker_count, shared_path)


def _store_results(
    batches: ResultBatches,
    plan: RunPlan,
    database: ResultDatabase,
    report: ReportFile | None,
    summary: RunSummary,
    progress: ProgressReporter,
) -> list[AssetFiles]:
    """Store the results as they arrive, and return the assets that failed."""
    failed_assets = []
    with closing(batches):
        for batch in batches:
            with database.begin_transaction():
                lines = [
                    database.store_result(plan.compute_cache_key(task.asset, task.reference), task, result)
                    for task, result in batch
                ]
            if report is not None:
                report.append_lines(lines)
            for task, result in batch:
                if result.record.status == "failed":
                    failed_assets.append(task.asset)
                summary.add_record(result.record)
                progress.report_asset(summary, result.record)
    return failed_assets


def _handle_remaining_files(job: BatchJob, inventory: Inventory, failed: list[AssetFiles], summary: RunSummary) -> None:
    from canon_core.formats.writer import copy_remaining_files, list_omitted_files

    if job.copy_rest:
        policy = job.create_write_policy(inventory.symlinks)
        summary.copied_count, summary.copy_conflicts = copy_remaining_files(
            inventory, job.output_directory, failed, policy
        )
    if job.placement.format is None:  # a conversion replaces the inputs and their sidecar files with other names
        summary.omitted_files = list_omitted_files(inventory, job.output_directory)
