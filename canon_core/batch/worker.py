"""The worker process of a batch run. `supervisor` starts it and calls its methods through `common.ipc`."""

import gc
import sys
from pathlib import Path

from canon_core.batch.serialization import decode_json, encode_json
from canon_core.batch.task_runner import TaskRunner
from canon_core.batch.tasks import Task, make_failure_result
from canon_core.common import ipc
from canon_core.engine import Engine
from canon_core.errors import CanonError
from canon_core.formats.staging import translate_disk_full_errors
from canon_core.options import Setup


class WorkerSession:
    """The worker's remote methods. Tasks and results are JSON text. An exception in a method ends the whole run."""

    def __init__(self, setup: Setup) -> None:
        self._runner = TaskRunner(Engine(setup))

    def prepare_task(self, task: str) -> None:
        """Load the models and the reference that `task` needs. This does not count toward the asset's time limit."""
        with translate_disk_full_errors():
            self._runner.prepare_task(decode_json(task, Task))

    def process_task(self, task: str) -> str:
        """Return the `TaskResult` of `task`."""
        decoded_task = decode_json(task, Task)
        try:
            return encode_json(self._runner.process_task(decoded_task))
        except CanonError:
            raise
        except MemoryError:
            message = "not enough memory to process the asset"
        except Exception as error:  # noqa: BLE001 - a bug fails one asset, not the run
            message = ipc.describe_exception(error)
        return encode_json(make_failure_result(decoded_task, message))


if __name__ == "__main__":
    server = ipc.RpcServer(Path(sys.argv[2]), kill_descendants=True)
    session = WorkerSession(decode_json(sys.argv[1], Setup))
    gc.freeze()  # excludes the imported modules from garbage collection
    server.send_handshake()
    server.serve_requests(session, lambda error: str(error) if isinstance(error, CanonError) else repr(error))
