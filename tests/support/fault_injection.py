"""Injects faults into `canon run`: SIGKILL, a full disk and the loss of a cluster node."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from tests.support.batch import (
    BackgroundProcess,
    collect_run_events,
    read_directory_files,
    read_report,
    run_cli,
    start_run,
    wait_until,
)

WORKER_MODULE = "canon_core.batch.worker"


def kill_and_resume(
    inputs: Path, output_directory: Path, flags: list[str], asset_count: int, kill_count: int, seed: int = 0
) -> list[int]:
    """Send SIGKILL at random moments, then let the run finish. Return the record count after each kill."""
    rng = np.random.default_rng(seed)
    record_counts = []
    for done_count in sorted(rng.integers(1, asset_count * 3 // 4, kill_count)):
        with start_run(inputs, "--out", output_directory, *flags) as run:
            run.wait_for_progress(done_count)
            time.sleep(rng.uniform(0, 0.03))
            run.process.kill()
            run.wait_for_clean_exit()
        record_counts.append(len(read_report(output_directory)))
    collect_run_events(inputs, "--out", output_directory, *flags)
    return record_counts


def has_mount_permission() -> bool:
    command = ["unshare", "--map-root-user", "--mount", "mount", "-t", "tmpfs", "none", tempfile.gettempdir()]
    return bool(shutil.which("unshare")) and subprocess.run(command, capture_output=True, check=False).returncode == 0


def run_on_full_disk(
    inputs: Path, mount_point: Path, flags: list[str], free_bytes: int, expected: dict[str, bytes]
) -> tuple[str, int]:
    """Run onto a real file system with `free_bytes` bytes free, then again with enough.

    Return the first run's message and the number of assets that it wrote.
    """
    size_bytes = 3 * sum(map(len, expected.values())) + (4 << 20)
    mount = f'mount -t tmpfs -o size={size_bytes} none "$0" && echo mounted && exec sleep 1d'
    mount_point.mkdir()
    with BackgroundProcess(["unshare", "--map-root-user", "--mount", "sh", "-c", mount, mount_point]) as namespace:
        assert namespace.process.stdout.readline()
        prefix = ("nsenter", f"--target={namespace.process.pid}", "--user", "--mount", "--preserve-credentials")
        disk = Path(f"/proc/{namespace.process.pid}/root{mount_point}")
        (disk / "filler").write_bytes(bytes(size_bytes - free_bytes))
        result = run_cli("run", inputs, "--out", mount_point / "out", *flags, prefix=prefix)
        assert result.returncode == 1 and "the disk is full" in result.stderr, result.stderr
        assert "Traceback" not in result.stderr
        written = read_directory_files(disk / "out")
        if written.pop("report.jsonl", None):
            assert all(record["output"] in written for record in read_report(disk / "out").values() if record["output"])
        assert all(expected[name] == data for name, data in written.items() if "/.canon-" not in name)
        (disk / "filler").unlink()
        collect_run_events(inputs, "--out", mount_point / "out", *flags, prefix=prefix)
        assert read_directory_files(disk / "out") == expected
    return result.stderr.strip(), len(written)


@contextlib.contextmanager
def start_two_node_cluster() -> Iterator[tuple[str, dict[str, str], psutil.Process]]:
    """Start an offline Ray cluster on loopback. Yield its address, a client environment, and node 2's raylet."""
    with tempfile.TemporaryDirectory(prefix="ray") as directory:
        # Without this file the head queries cloud metadata services, even with usage statistics disabled.
        Path(directory, "ray_bootstrap_config.yaml").write_text("{}")
        environment = os.environ | {
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "HOME": directory,
            "RAY_TMPDIR": directory,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # otherwise the head reports that statistics are disabled
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # use loopback, and look up no external address
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "500",  # detect a lost node in seconds
        }
        with BackgroundProcess(
            [sys.executable, "-P", Path(__file__).with_name("ray_nodes.py")], environment
        ) as cluster:
            address, raylet = cluster.process.stdout.readline().split()
            yield address, environment, psutil.Process(int(raylet))


def run_with_node_failure(inputs: Path, output_directory: Path, flags: list[str], done_count: int) -> int:
    """Run on two nodes, and kill one during a task. Return the report's record count at that time."""
    with (
        start_two_node_cluster() as (address, environment, raylet),
        start_run(inputs, "--out", output_directory, "--cluster", address, *flags, env=environment) as run,
    ):
        run.wait_for_progress(done_count)
        worker = wait_until(lambda: _find_node_worker(raylet), "the second node to take an asset")
        for process in (worker.parent(), raylet):
            process.kill()
        record_count = len(read_report(output_directory))
        assert list(run.iter_events())[-1]["event"] == "end"
        wait_until(lambda: not worker.is_running() or worker.status() == "zombie", "the lost node's worker to end")
    return record_count


def _find_node_worker(raylet: psutil.Process) -> psutil.Process | None:
    with contextlib.suppress(psutil.NoSuchProcess):
        return next((child for child in raylet.children(recursive=True) if WORKER_MODULE in child.cmdline()), None)
    return None
