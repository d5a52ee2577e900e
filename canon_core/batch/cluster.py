"""Runs tasks on a Ray cluster whose nodes have the inputs and the output directory at the same paths."""

import functools
import logging
import socket
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from canon_core.batch.pool import ResultBatches
from canon_core.batch.serialization import decode_json, encode_json
from canon_core.batch.supervisor import WorkerSupervisor
from canon_core.batch.tasks import Task, TaskResult
from canon_core.common.version import __version__
from canon_core.errors import CanonError, UsageError
from canon_core.extras import require_extra
from canon_core.options import Setup

MAX_RETRY_COUNT = 10  # for lost nodes and Ray workers only: WorkerSupervisor handles a crash on an asset
QUEUED_TASKS_PER_CORE = 2  # keeps every core busy, and signals demand to an autoscaler
CONNECT_TIMEOUT_SECONDS = 10.0
POLL_INTERVAL_SECONDS = 1.0  # maximum wait for results before checking for new nodes
WORKERS_PER_GPU = 8  # rendering and geometry take most of an asset's time, so one worker leaves a GPU mostly idle


def run_on_cluster(
    tasks: Sequence[Task], setup: Setup, address: str, worker_count: int | None, shared_path: Path
) -> ResultBatches:
    """Execute `tasks` on the cluster at `address`. `shared_path` must exist on every node."""
    with redirect_stdout(sys.stderr):  # Ray prints node failures, which would corrupt the JSON progress lines
        yield from _run_tasks(_connect_cluster(address), tasks, setup, worker_count, shared_path)


def _run_tasks(
    ray: Any, tasks: Sequence[Task], setup: Setup, worker_count: int | None, shared_path: Path
) -> ResultBatches:
    try:
        # Without max_calls=0, Ray starts a new worker, which loads the model again, for each task that uses a GPU.
        remote_function = ray.remote(
            num_cpus=1, num_gpus=_get_gpu_fraction(ray, setup), max_retries=MAX_RETRY_COUNT, max_calls=0
        )(_process_remote_task)
        setup_json = encode_json(replace(setup, threads=1))
        pending = iter(tasks)
        running: dict[Any, Task] = {}
        while True:
            capacity = worker_count or QUEUED_TASKS_PER_CORE * max(1, int(ray.cluster_resources().get("CPU", 0)))
            for task in islice(pending, max(0, capacity - len(running))):
                running[remote_function.remote(__version__, str(shared_path), setup_json, encode_json(task))] = task
            if not running:
                return
            if ray.wait(list(running), timeout=POLL_INTERVAL_SECONDS)[0]:
                finished, _ = ray.wait(list(running), num_returns=len(running), timeout=0)
                yield [(running.pop(future), decode_json(ray.get(future), TaskResult)) for future in finished]
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, CanonError):
            raise cause from None
        raise CanonError(f"the cluster failed: {cause}. Run the same command to resume") from None
    finally:
        ray.shutdown()


def _connect_cluster(address: str) -> Any:
    if address != "auto":
        _check_reachable(address)
    with require_extra("cluster"):
        import ray
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UsageError(f"cannot join the Ray cluster at {address}: {error}") from None
    return ray


def _check_reachable(address: str) -> None:
    """Fail early: Ray retries a wrong address for minutes, and starts a new cluster for values such as `local`."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise UsageError(f"--cluster must be the HOST:PORT of a running Ray cluster or auto, got {address}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"no Ray cluster is reachable at {address}: {error}") from None


def _get_gpu_fraction(ray: Any, setup: Setup) -> float:
    uses_gpu = setup.device == "cuda" or (setup.device == "auto" and ray.cluster_resources().get("GPU"))
    return 1 / WORKERS_PER_GPU if uses_gpu else 0


def _process_remote_task(version: str, shared_path: str, setup_json: str, task_json: str) -> str:
    """Execute one task in a Ray worker, which reuses its supervisor, and thus the loaded model, across tasks."""
    if version != __version__:
        raise UsageError(f"a node has Canon {__version__}, and this machine has {version}")
    task = decode_json(task_json, Task)
    for path in (Path(shared_path), task.asset.root):
        if not path.exists():
            raise UsageError(
                f"{path} does not exist on a node: every node needs the same file system at the same paths"
            )
    return encode_json(_get_supervisor(setup_json).process_task(task))


@functools.cache
def _get_supervisor(setup_json: str) -> WorkerSupervisor:
    return WorkerSupervisor(decode_json(setup_json, Setup))
