"""Divides this machine's cores, memory and GPUs among workers, without importing torch."""

import math
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from canon_core.common.ipc import NO_WINDOW_FLAG

WORKER_MEMORY_BYTES = 1 << 30  # an engine with the default model and its Blender process, rounded up
DETECTOR_MEMORY_BYTES = 3 << 30  # the same with a text-grounding detector loaded
WORKER_GPU_MEMORY_BYTES = 1 << 30  # a CUDA context and the model
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class WorkerResources:
    """The threads, GPU and core assigned to one worker."""

    thread_count: int
    gpu: str | None = None
    core: int | None = None
    """The CPU affinity. A worker and its Blender process run alternately, and are faster on the same core."""


def allocate_workers(
    worker_count: int | None, task_count: int, device: str, worker_memory_bytes: int
) -> list[WorkerResources]:
    """Return the resources of each worker: by default one worker per core, limited by memory and `task_count`."""
    gpus = _list_gpu_slots() if device in ("auto", "cuda") else []
    core_count, allowed_cores = count_usable_cores(), _get_allowed_cores()
    if worker_count is None:
        worker_count = min(core_count, _get_free_memory_bytes() // worker_memory_bytes, len(gpus) or core_count)
    worker_count = max(1, min(worker_count, task_count))
    thread_count = max(1, core_count // worker_count)
    cores = allowed_cores if len(allowed_cores) == worker_count else [None] * worker_count
    return [
        WorkerResources(thread_count, gpus[index % len(gpus)] if gpus else None, core)
        for index, core in enumerate(cores)
    ]


def get_spare_memory_bytes(worker_count: int, worker_memory_bytes: int) -> int:
    """Return the memory left for assets after the workers have started, at least half of the workers' own."""
    return max(_get_free_memory_bytes() - worker_count * worker_memory_bytes, worker_count * worker_memory_bytes // 2)


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the container's quota allow."""
    visible_count = len(_get_allowed_cores()) or os.cpu_count() or 1
    quota = _read_cgroup_limits("cpu.max") or _read_cgroup_limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(visible_count, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else visible_count


def _get_allowed_cores() -> list[int]:
    """Return the CPU affinity, or an empty list if the system has none."""
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def _get_free_memory_bytes() -> int:
    return min([psutil.virtual_memory().available, *_read_cgroup_limits("memory.max", "memory/memory.limit_in_bytes")])


def _read_cgroup_limits(*names: str) -> list[int]:
    """Return the numbers in the cgroup files `names`, skipping missing files and "no limit" (`max` or `-1`)."""
    tokens = []
    for name in names:
        with suppress(OSError):
            tokens += (CGROUP_DIRECTORY / name).read_text(encoding="ascii").split()
    return [int(token) for token in tokens if token.isdigit()]


def _list_gpu_slots() -> list[str]:
    """Return one GPU UUID for each worker that fits in the free NVIDIA memory, in round-robin order."""
    executable = shutil.which("nvidia-smi")
    if executable is None:
        return []
    query = [executable, "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits"]
    listing = subprocess.run(
        query, capture_output=True, text=True, check=False, stdin=subprocess.DEVNULL, creationflags=NO_WINDOW_FLAG
    ).stdout
    gpus = [fields for line in listing.splitlines() if len(fields := line.split(", ")) == 3 and fields[2].isdigit()]
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    slots = [
        (slot_index, uuid)
        for index, uuid, free_mebibytes in gpus
        if visible_devices is None or {index, uuid} & set(visible_devices.split(","))
        for slot_index in range((int(free_mebibytes) << 20) // WORKER_GPU_MEMORY_BYTES)
    ]
    return [uuid for _, uuid in sorted(slots)]
