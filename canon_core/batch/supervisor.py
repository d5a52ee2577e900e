"""Runs tasks in one worker process, enforces their time limit, and restarts the worker when it exits."""

import contextlib
import os
import sys
import threading
from dataclasses import replace

from canon_core.batch.serialization import decode_json, encode_json
from canon_core.batch.tasks import Task, TaskResult, make_failure_result
from canon_core.common import ipc
from canon_core.errors import CanonError, UsageError
from canon_core.options import Setup

ATTEMPT_COUNT = 2  # a worker can be killed for reasons other than its asset, such as another process's memory use
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class WorkerSupervisor:
    """Owns a worker that is restricted to the CUDA device `gpu` and the CPU `core`, where these are given.

    One thread calls `process_task`. Any thread may call `close`.
    """

    def __init__(self, setup: Setup, gpu: str | None = None, core: int | None = None) -> None:
        self._setup = setup
        self._gpu, self._core = gpu, core
        self._worker: ipc.RpcClient | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def start_worker(self) -> ipc.RpcClient:
        """Start the worker unless it is running, without waiting for it, and return its client."""
        with self._lock:
            if self._is_closed:
                raise CanonError("the run has ended")
            if self._worker is not None and self._worker.has_exited:
                self._worker.close()
                self._worker = None
            self._worker = self._worker or _spawn_worker(self._setup, self._gpu, self._core)
            return self._worker

    def process_task(self, task: Task) -> TaskResult:
        """Run `task` within `setup.time_limit`. A timeout or a repeated worker exit gives a failure result."""
        arguments, timeout_seconds = {"task": encode_json(task)}, self._setup.time_limit
        for _ in range(ATTEMPT_COUNT):
            worker, is_prepared = self.start_worker(), False
            try:
                worker.call_method("prepare_task", arguments)
                is_prepared = True
                return decode_json(worker.call_method("process_task", arguments, timeout_seconds), TaskResult)
            except ipc.RemoteError as error:
                raise (UsageError if UsageError.__name__ in error.error_types else CanonError)(str(error)) from None
            except TimeoutError:
                return make_failure_result(task, f"processing exceeded the time limit of {timeout_seconds:g} s")
            except ipc.ChildExitError as error:
                exit_reason = str(error)
        if not is_prepared:
            raise CanonError(f"worker process could not be started ({exit_reason})")
        return make_failure_result(
            task, f"worker process exited in {ATTEMPT_COUNT} attempts ({exit_reason}); possible cause: out of memory"
        )

    def close(self) -> None:
        """Kill the worker and its Blender process. Later tasks raise `CanonError`."""
        with self._lock:
            self._is_closed = True
            if self._worker is not None:
                self._worker.close()


def _spawn_worker(setup: Setup, gpu: str | None, core: int | None) -> ipc.RpcClient:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES if setup.threads else (), str(setup.threads))
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # spin-waiting is several times slower on a loaded machine
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    # A short time limit applies to assets only: Blender still gets the default limit to load a reference.
    setup = replace(setup, time_limit=max(setup.time_limit, Setup.time_limit))
    command = [sys.executable, "-P", "-m", "canon_core.batch.worker", encode_json(setup)]
    worker = ipc.RpcClient(command, environment, new_process_group=True)
    if core is not None:
        with contextlib.suppress(OSError):  # pinning is optional, and the first call reports an exited worker
            os.sched_setaffinity(worker.process.pid, [core])
    return worker
