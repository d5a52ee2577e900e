"""Inject faults into large runs, and compare each result byte for byte with an uninterrupted run.

The runs use `--square-only`, unless CANON_TEST_SOLVE is set. `pytest -s` shows the measurements.
"""

import os

import pytest

from benchmarks.performance import profile_run
from tests.support import fault_injection
from tests.support.batch import read_directory_files, write_asset_directory

FLAGS = [] if os.environ.get("CANON_TEST_SOLVE") else ["--square-only"]
CORRUPT_INTERVAL = 20
KILL_COUNT = 5


def run_baseline(directory, asset_count):
    """Return the input directory, the files of an uninterrupted run, and that run's profile."""
    inputs = write_asset_directory(directory / "in", asset_count, CORRUPT_INTERVAL, subdivisions=2)
    profile = profile_run(inputs, directory / "baseline", *FLAGS, expected_status=1)  # the corrupt files fail
    return inputs, read_directory_files(directory / "baseline"), profile


@pytest.mark.parametrize("asset_count", [1000])
def test_run_resumes_after_sigkill(tmp_path, asset_count):
    inputs, expected, profile = run_baseline(tmp_path, asset_count)
    for done_count in (asset_count // 10, asset_count // 2, asset_count):
        peak = max(sample.resident_megabytes for sample in profile.samples if sample.done_count <= done_count)
        print(f"peak resident memory up to asset {done_count}: {peak:.0f} MB")
    print(
        "assets done at each kill:",
        fault_injection.kill_and_resume(inputs, tmp_path / "out", FLAGS, asset_count, KILL_COUNT),
    )
    assert read_directory_files(tmp_path / "out") == expected


@pytest.mark.parametrize("asset_count", [100])
def test_run_resumes_after_full_disk(tmp_path, asset_count):
    if not fault_injection.has_mount_permission():
        pytest.skip("needs permission to mount a tmpfs")
    inputs, expected, _ = run_baseline(tmp_path, asset_count)
    free_bytes = sum(map(len, expected.values())) // 2
    # This compares the files itself, as they exist only in its mount namespace.
    message, written_count = fault_injection.run_on_full_disk(inputs, tmp_path / "disk", FLAGS, free_bytes, expected)
    print(f"after {written_count} complete outputs: {message}")
    assert written_count < len(expected)


@pytest.mark.parametrize("asset_count", [100])
def test_run_survives_node_failure(tmp_path, asset_count):
    pytest.importorskip("ray")
    inputs, expected, _ = run_baseline(tmp_path, asset_count)
    print(
        "assets done at the kill:",
        fault_injection.run_with_node_failure(inputs, tmp_path / "out", FLAGS, asset_count // 3),
    )
    assert read_directory_files(tmp_path / "out") == expected
