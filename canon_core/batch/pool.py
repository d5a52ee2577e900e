"""Runs tasks on this machine's cores."""

import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from canon_core.batch import resources
from canon_core.batch.supervisor import WorkerSupervisor
from canon_core.batch.tasks import BatchJob, Task, TaskResult
from canon_core.formats.fingerprints import get_file_size

ResultBatches = Generator[list[tuple[Task, TaskResult]], None, None]
"""Batches of finished tasks, so that a fast run stores many results in one transaction."""

MEMORY_PER_FILE_BYTE = 40  # bytes of memory that a loaded asset needs per byte of a large binary mesh file


class WorkerPool:
    """The worker processes of a local run, each served by one thread."""

    def __init__(self, job: BatchJob) -> None:
        self._job = job
        self._supervisors: list[WorkerSupervisor] = []
        self._spare_memory_bytes = 0

    def start_workers(self, task_count: int) -> None:
        """Start the workers for `task_count` tasks, unless they are already running."""
        if self._supervisors:
            return
        options, setup = self._job.options, self._job.setup
        has_detector = options.parts or options.detector
        memory_bytes = resources.DETECTOR_MEMORY_BYTES if has_detector else resources.WORKER_MEMORY_BYTES
        workers = resources.allocate_workers(self._job.worker_count, task_count, setup.device, memory_bytes)
        self._spare_memory_bytes = resources.get_spare_memory_bytes(len(workers), memory_bytes)
        self._supervisors = [
            WorkerSupervisor(replace(setup, threads=worker.thread_count), worker.gpu, worker.core) for worker in workers
        ]
        for supervisor in self._supervisors:
            supervisor.start_worker()

    def run_tasks(self, tasks: Sequence[Task]) -> ResultBatches:
        """Execute `tasks`, and yield their results in order of completion."""
        self.start_workers(len(tasks))
        task_queue = WorkStealingQueue(len(tasks), len(self._supervisors))
        budget = MemoryBudget(self._spare_memory_bytes)
        finished: queue.SimpleQueue[tuple[Task, TaskResult] | Exception] = queue.SimpleQueue()

        def serve_worker(worker_index: int, supervisor: WorkerSupervisor) -> None:
            try:
                while (index := task_queue.take_task_index(worker_index)) is not None:
                    task = tasks[index]
                    file_bytes = sum(map(get_file_size, task.asset.paths[: task.asset.solved_file_count]))
                    with budget.reserve_bytes(MEMORY_PER_FILE_BYTE * file_bytes):
                        finished.put((task, supervisor.process_task(task)))
                supervisor.close()
            except Exception as error:  # noqa: BLE001 - raised again in the thread that reads the results
                finished.put(error)

        for arguments in enumerate(self._supervisors):
            threading.Thread(target=serve_worker, args=arguments, daemon=True).start()
        remaining_count = len(tasks)
        while remaining_count:
            batch = [finished.get(), *(finished.get() for _ in range(finished.qsize()))]
            remaining_count -= len(batch)
            yield [item for item in batch if not isinstance(item, Exception)]
            for item in batch:
                if isinstance(item, Exception):
                    raise item

    def close(self) -> None:
        """Kill all workers, including busy ones."""
        for supervisor in self._supervisors:
            supervisor.close()


class MemoryBudget:
    """A semaphore that counts bytes, which limits how many large assets are loaded at once."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes = self._available_bytes = total_bytes
        self._fifo_lock = threading.Lock()  # without FIFO order, small assets would starve a large one
        self._released = threading.Condition()

    @contextmanager
    def reserve_bytes(self, byte_count: int) -> Iterator[None]:
        """Block until `byte_count` bytes are available. A request above the total reserves the total."""
        reserved_bytes = min(byte_count, self._total_bytes)
        with self._fifo_lock, self._released:
            self._released.wait_for(lambda: self._available_bytes >= reserved_bytes)
            self._available_bytes -= reserved_bytes
        try:
            yield
        finally:
            with self._released:
                self._available_bytes += reserved_bytes
                self._released.notify()


class WorkStealingQueue:
    """Assigns a contiguous range of task indices to each worker, so that it loads few references."""

    def __init__(self, task_count: int, worker_count: int) -> None:
        self._ranges = [
            range(task_count * n // worker_count, task_count * (n + 1) // worker_count) for n in range(worker_count)
        ]
        self._lock = threading.Lock()

    def take_task_index(self, worker_index: int) -> int | None:
        """Return the worker's next index, or None. An idle worker steals the second half of the longest range."""
        with self._lock:
            ranges = self._ranges
            if not ranges[worker_index]:
                busiest = max(range(len(ranges)), key=lambda other: len(ranges[other]))
                half = len(ranges[busiest]) // 2
                ranges[busiest], ranges[worker_index] = ranges[busiest][:half], ranges[busiest][half:]
            indices = ranges[worker_index]
            ranges[worker_index] = indices[1:]
            return indices[0] if indices else None
