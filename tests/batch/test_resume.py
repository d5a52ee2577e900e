"""A second run processes only the assets that are missing or have changed."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from PIL import Image

from canon_core.batch import plan
from canon_core.batch.database import open_result_database
from canon_core.batch.references import ReferenceResolver
from canon_core.batch.tasks import BatchJob
from canon_core.formats.discovery import discover_assets
from canon_core.options import Options, Placement
from tests.support import fault_injection
from tests.support.batch import (
    collect_processed_assets,
    collect_run_events,
    read_directory_files,
    read_report,
    run_cli,
    start_run,
    wait_until,
    write_block_mesh,
)

FLAGS = ["--square-only", "--jobs", "2"]
SQUARE_ONLY_OPTIONS = Options(constraint="square-only")
CORRUPT_NAMES = {"shelf2/0011.glb", "shelf2/0023.glb"}


def plan_tasks(inputs, output_directory, **settings):
    """Return, for each asset that a run would process, whether its pose is already stored."""
    job = BatchJob((inputs,), output_directory, **{"options": SQUARE_ONLY_OPTIONS, **settings})
    with open_result_database(output_directory) as database:
        tasks = plan.RunPlan(
            job,
            discover_assets(job.inputs, output_directory),
            ReferenceResolver(job.reference_path, job.reference_directory),
            database,
        )
        return {task.asset.name: bool(task.poses) for task in tasks}


def test_only_failures_are_retried(baseline_copy):
    assert plan_tasks(*baseline_copy).keys() == CORRUPT_NAMES


@pytest.mark.parametrize(
    "change",
    [
        {"options": Options(constraint="square-only", threshold=0.5)},
        {"placement": Placement(floor=True)},
        {"force": True},
    ],
)
def test_changed_options_invalidate_all_results(baseline_copy, change):
    assert list(plan_tasks(*baseline_copy, **change).values()) == [False] * 24


def test_changed_built_in_head_invalidates_all_results(baseline_copy, monkeypatch):
    monkeypatch.setattr(plan, "BUILT_IN_HEAD_PATH", baseline_copy[1] / "report.jsonl")
    assert len(plan_tasks(*baseline_copy)) == 24


def test_missing_and_corrupt_outputs_are_rewritten_without_solving(baseline, baseline_copy):
    inputs, output_directory = baseline_copy
    (output_directory / "shelf0/0000.stl").unlink()
    corrupt_path = output_directory / "shelf1/0001.ply"
    corrupt_path.write_bytes(bytes(corrupt_path.stat().st_size))
    (output_directory / "report.jsonl").write_text('{"input": "half a li')
    expected = {"shelf0/0000.stl": True, "shelf1/0001.ply": True} | dict.fromkeys(CORRUPT_NAMES, False)
    assert plan_tasks(inputs, output_directory) == expected
    assert collect_processed_assets(inputs, "--out", output_directory, "--overwrite", *FLAGS) == set(expected)
    assert read_directory_files(output_directory) == read_directory_files(baseline.output_directory)


def test_changes_are_detected_by_content(tmp_path):
    inputs, output_directory = tmp_path / "in", tmp_path / "out"
    for seed, name in enumerate(["touched.stl", "replaced.stl", "removed.stl", "textured.obj", "imported.stl"]):
        write_block_mesh(inputs / name, seed)
    reference = write_block_mesh(tmp_path / "reference.stl", 9)
    (inputs / "textured.obj").write_text("mtllib paint.mtl\n" + (inputs / "textured.obj").read_text())
    (inputs / "paint.mtl").write_text("newmtl paint\nmap_Kd paint.png\n")
    arguments = (inputs, "--out", output_directory, "--reference", reference, "--square-only", "-j", 1)
    collect_run_events(*arguments)

    (inputs / "touched.stl").touch()
    original_stat = (inputs / "replaced.stl").stat()
    os.utime(write_block_mesh(inputs / "replaced.stl", 7), ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    (inputs / "removed.stl").unlink()
    Image.new("RGB", (2, 2), "red").save(inputs / "paint.png")
    (inputs / "imported.stl.meta").write_text("guid: 1")
    assert collect_processed_assets(*arguments) == {"replaced.stl", "textured.obj", "imported.stl"}
    assert list(read_report(output_directory)) == ["imported.stl", "replaced.stl", "textured.obj", "touched.stl"]
    assert {"paint.png", "imported.stl.meta"} < set(read_directory_files(output_directory))

    assert not plan_tasks(inputs, output_directory, reference_path=reference)
    Image.new("RGB", (2, 2), "blue").save(inputs / "paint.png")
    assert plan_tasks(inputs, output_directory, reference_path=reference) == {"textured.obj": False}
    assert len(plan_tasks(inputs, output_directory, reference_path=write_block_mesh(reference, 8))) == 4


def test_dry_run_leaves_asset_pending_and_keeps_other_records(baseline_copy, tmp_path):
    _, output_directory = baseline_copy
    extra = write_block_mesh(tmp_path / "extra.stl", 0)
    collect_run_events(extra, "--out", output_directory, "--dry-run", *FLAGS)
    assert len(read_report(output_directory)) == 25
    assert read_report(output_directory)["extra.stl"]["output"] is None
    assert not (output_directory / "extra.stl").exists()
    assert not plan_tasks(extra, output_directory, dry_run=True)
    assert plan_tasks(extra, output_directory) == {"extra.stl": True}


def test_sigkill_loses_nothing_and_leaves_no_process(baseline, tmp_path):
    inputs, expected, _ = baseline
    record_counts = fault_injection.kill_and_resume(inputs, tmp_path, FLAGS, asset_count=24, kill_count=2)
    assert 0 < record_counts[0] < 24
    assert read_directory_files(tmp_path) == read_directory_files(expected)


@pytest.fixture
def default_sigint():
    """Give child processes the default SIGINT disposition. A background shell ignores it, which they would inherit."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_concurrent_run_is_rejected_and_sigint_exits_cleanly(baseline, tmp_path, default_sigint):
    with start_run(baseline.inputs, "--out", tmp_path, *FLAGS) as run:
        run.wait_for_progress(1)
        run.process.send_signal(signal.SIGSTOP)
        second = run_cli("run", baseline.inputs, "--out", tmp_path, *FLAGS)
        run.process.send_signal(signal.SIGINT)
        run.process.send_signal(signal.SIGCONT)
        run.wait_for_clean_exit()
    assert second.returncode == 2
    assert "another run is using" in second.stderr
    assert run.process.returncode == 130
    assert 0 < len(plan_tasks(baseline.inputs, tmp_path)) < 24


def test_task_of_killed_worker_is_retried(baseline, tmp_path):
    with start_run(baseline.inputs, "--out", tmp_path, *FLAGS) as run:
        run.wait_for_progress(2)
        run.find_processes(fault_injection.WORKER_MODULE)[0].kill()
        run.wait_for_clean_exit()
    assert read_directory_files(tmp_path) == read_directory_files(baseline.output_directory)


def test_timeout_fails_one_asset_and_run_continues(tmp_path):
    for name in ("a.stl", "b.stl"):
        write_block_mesh(tmp_path / "in" / name, 0)
    with start_run(tmp_path / "in", "--out", tmp_path / "out", "--square-only", "-j", 1, "--time-limit", 10) as run:
        wait_until(lambda: run.find_processes("blender_server"), "the Blender process")[0].suspend()
        run.wait_for_clean_exit()
    records = read_report(tmp_path / "out")
    assert records["a.stl"]["error"] == "a.stl: processing exceeded the time limit of 10 s"
    assert records["b.stl"]["output"] == "b.stl"


def test_run_resumes_after_full_disk(baseline, tmp_path):
    if not fault_injection.has_mount_permission():
        pytest.skip("needs a mount namespace, for a small file system")
    _, written_count = fault_injection.run_on_full_disk(
        baseline.inputs, tmp_path / "disk", FLAGS, 250_000, read_directory_files(baseline.output_directory)
    )
    assert 0 < written_count < 22


def test_unreadable_database_is_rejected(baseline_copy):
    inputs, output_directory = baseline_copy
    path = output_directory / ".canon/ledger.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert "schema version 99" in run_cli("run", inputs, "--out", output_directory).stderr
    os.truncate(path, 5000)
    assert "is corrupt" in run_cli("run", inputs, "--out", output_directory).stderr
    shutil.copyfile(output_directory / "report.jsonl", path)
    assert "is corrupt" in run_cli("run", inputs, "--out", output_directory).stderr
