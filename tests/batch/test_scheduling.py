"""Task scheduling across cores, memory, GPUs and cluster nodes."""

import importlib.util
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from canon_core.batch import resources
from canon_core.batch.cluster import run_on_cluster
from canon_core.batch.pool import MemoryBudget, WorkStealingQueue
from canon_core.errors import UsageError
from canon_core.options import Setup
from tests.support import fault_injection
from tests.support.batch import read_directory_files


@given(task_count=st.integers(0, 200), worker_count=st.integers(1, 6), rng=st.randoms())
def test_queue_yields_each_task_once(task_count, worker_count, rng):
    task_queue, indices = WorkStealingQueue(task_count, worker_count), []
    while (index := task_queue.take_task_index(rng.randrange(worker_count))) is not None:
        indices.append(index)
    assert sorted(indices) == list(range(task_count))


def test_workers_of_equal_speed_do_not_steal():
    task_queue = WorkStealingQueue(6, 2)
    assert [task_queue.take_task_index(step % 2) for step in range(6)] == [0, 3, 1, 4, 2, 5]


def test_request_above_memory_budget_runs_alone():
    budget, order = MemoryBudget(10), []

    def reserve_all():
        with budget.reserve_bytes(1000):
            order.append("large")

    thread = threading.Thread(target=reserve_all)
    with budget.reserve_bytes(4), budget.reserve_bytes(6):
        thread.start()
        thread.join(0.05)
        order.append("small")
    thread.join()
    assert order == ["small", "large"]


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A machine with 64 visible cores and a cgroup quota of 8."""
    (tmp_path / "cpu.max").write_text("800000 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(resources, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path


def test_workers_are_pinned_only_if_they_use_all_cores(container, monkeypatch):
    monkeypatch.setattr(resources.os, "sched_getaffinity", lambda _: {5, 2})
    assert [worker.core for worker in resources.allocate_workers(None, 100, "cpu", 1)] == [2, 5]
    assert [worker.core for worker in resources.allocate_workers(1, 100, "cpu", 1)] == [None]


def test_worker_count_is_limited_by_cores_memory_and_tasks(container):
    assert resources.allocate_workers(None, 100, "auto", 1) == [resources.WorkerResources(1)] * 8
    assert resources.allocate_workers(None, 1, "auto", 1) == [resources.WorkerResources(8)]
    assert resources.allocate_workers(4, 100, "auto", 1) == [resources.WorkerResources(2)] * 4
    (container / "memory.max").write_text("2500\n")
    assert resources.allocate_workers(None, 100, "auto", 1000) == [resources.WorkerResources(4)] * 2


def test_workers_are_distributed_over_gpus_with_free_memory(container, monkeypatch):
    executable = container / "nvidia-smi"
    executable.write_text("#!/bin/sh\necho '0, GPU-a, 3100'; echo '1, GPU-b, 1100'; echo '2, GPU-c, 9000'\n")
    executable.chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    assert [worker.gpu for worker in resources.allocate_workers(None, 100, "auto", 1)] == [
        "GPU-a",
        "GPU-b",
        "GPU-a",
        "GPU-a",
    ]
    assert resources.allocate_workers(None, 100, "cpu", 1) == [resources.WorkerResources(1)] * 8


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the `cluster` extra")
def test_node_failure_does_not_change_output(baseline, tmp_path):
    inputs, expected, _ = baseline
    assert fault_injection.run_with_node_failure(inputs, tmp_path, ["--square-only"], done_count=4) < 24
    assert read_directory_files(tmp_path) == read_directory_files(expected)


def test_unreachable_cluster_address_is_rejected(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        causes = {f"127.0.0.1:{unused.getsockname()[1]}": "no Ray cluster is reachable", "6379": "HOST:PORT"}
        for cluster_address, cause in causes.items():
            with pytest.raises(UsageError, match=cause):
                next(run_on_cluster([], Setup(), cluster_address, None, tmp_path))
