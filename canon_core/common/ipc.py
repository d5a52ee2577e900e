"""Remote procedure calls to a child process, over its standard input and output.

The Blender server, batch workers, the layer scanner and the add-on's engine all use this protocol. Each message is one
line of JSON. The child first sends a handshake. It then answers each `{"method", "arguments"}` with `{"result"}`, or
with `{"error", "error_types"}`. Arrays are passed as .npy files in the child's temporary directory.

A child exits as soon as its input closes, even during a request, so it never outlives its parent.
"""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NoReturn

Message = dict[str, Any]

NO_WINDOW_FLAG = getattr(subprocess, "CREATE_NO_WINDOW", 0)  # on Windows, a child would open a console
TEMPORARY_DIRECTORY_VARIABLES = ("TMPDIR", "TEMP", "TMP")
_EXIT_TIMEOUT_SECONDS = 10  # from a child closing its output to its exit
_ARRAY_KEY = "$array"


class RemoteError(Exception):
    """The child's method raised an exception. `error_types` names its class and base classes."""

    def __init__(self, message: str, error_types: Sequence[str]) -> None:
        super().__init__(message)
        self.error_types = error_types


class ChildExitError(Exception):
    """The child exited without a response. The message is that of `describe_exit`."""


class RpcClient:
    """Starts `command` with the path of a new temporary directory as its last argument, and calls its methods.

    With `new_process_group`, the child does not receive the terminal's Ctrl+C, and `close` also kills its descendants.
    `stderr` is passed to `subprocess.Popen`. Any thread may call `close`.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] = os.environ,
        *,
        new_process_group: bool = False,
        stderr: IO[str] | int | None = None,
    ) -> None:
        self._directory = Path(tempfile.mkdtemp(prefix="canon-"))
        self._has_process_group = new_process_group
        self._handshake: Message | None = None
        self._is_closed, self._close_lock = False, threading.Lock()
        self.process = subprocess.Popen(
            [*command, str(self._directory)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            env={**environment, **dict.fromkeys(TEMPORARY_DIRECTORY_VARIABLES, str(self._directory))},
            start_new_session=new_process_group,
            creationflags=NO_WINDOW_FLAG,
        )
        self._lines = _start_line_reader(self.process.stdout)

    @property
    def has_exited(self) -> bool:
        """Whether the child has exited. An exit before the handshake is left for `read_handshake` to report."""
        return self._is_closed or (self._handshake is not None and self.process.poll() is not None)

    def read_handshake(self, timeout_seconds: float | None = None) -> Message:
        """Wait until the child has started, and return its first message. Raises as `call_method` does."""
        if self._handshake is None:
            self._handshake = self._receive_message(timeout_seconds)
        return self._handshake

    def call_method(self, method: str, arguments: Message, timeout_seconds: float | None = None) -> Any:
        """Call `method` in the child, and return its result.

        Raises:
            RemoteError: The method raised an exception. The child is still usable.
            ChildExitError: The child exited.
            TimeoutError: No response came within `timeout_seconds`. The child has been killed.
        """
        self.read_handshake()
        send_message(self.process.stdin, {"method": method, "arguments": arguments}, self._directory)
        return unwrap_response(self._receive_message(timeout_seconds))

    def close(self) -> None:
        """Kill the child and delete its temporary directory."""
        with self._close_lock:
            if self._is_closed:
                return
            self._is_closed = True
            if self._has_process_group:
                kill_process_group(self.process.pid)
            self.process.kill()
            self.process.wait()
            assert self.process.stdin is not None
            with contextlib.suppress(OSError):
                self.process.stdin.close()
            shutil.rmtree(self._directory, ignore_errors=True)

    def _receive_message(self, timeout_seconds: float | None) -> Message:
        try:
            if (line := self._lines.get(timeout=timeout_seconds)) is not None:
                return decode_message(line, self._directory)
            with contextlib.suppress(subprocess.TimeoutExpired):  # a kill would replace its exit status
                self.process.wait(_EXIT_TIMEOUT_SECONDS)
        except queue.Empty:
            self.close()
            raise TimeoutError(f"no response within the time limit of {timeout_seconds:g} s") from None
        except BaseException:  # after KeyboardInterrupt, the next call would receive this call's response
            self.close()
            raise
        self.close()
        self._lines.put(None)  # later calls fail in the same way
        raise ChildExitError(describe_exit(self.process.returncode))


class RpcServer:
    """The child's end. Redirects the standard streams, so create it before importing libraries that print.

    When the parent closes the pipe, it deletes `temporary_directory` and exits. With `kill_descendants`, which requires
    `new_process_group` in the client, it also kills the processes that it started.
    """

    def __init__(self, temporary_directory: Path | None = None, *, kill_descendants: bool = False) -> None:
        self._directory, self._kill_descendants = temporary_directory, kill_descendants
        # Private descriptors: libraries print to stdout, and on Windows a blocked read of stdin stalls DLL loading.
        requests, self._responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        with Path(os.devnull).open() as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)
        self._lines = _start_line_reader(requests, on_close=self._exit_process)

    def send_handshake(self, **fields: Any) -> None:
        """Tell the parent that this process has started."""
        self._responses.write(b"\n")  # ends any partial line that was printed before the redirection
        send_message(self._responses, fields)

    def serve_requests(self, handler: object, format_error: Callable[[Exception], str] = str) -> NoReturn:
        """Answer each request by calling the attribute of `handler` that it names."""
        while (line := self._lines.get()) is not None:
            try:
                request = decode_message(line, self._directory)
                response = {"result": getattr(handler, request["method"])(**request["arguments"])}
                send_message(self._responses, response, self._directory)
            except Exception as error:  # noqa: BLE001 - only this request fails
                error_types = [error_type.__name__ for error_type in type(error).__mro__]
                send_message(self._responses, {"error": format_error(error), "error_types": error_types})
        self._exit_process()

    def _exit_process(self) -> NoReturn:
        if self._directory is not None:
            shutil.rmtree(self._directory, ignore_errors=True)
        if self._kill_descendants:
            kill_process_group(os.getpid())
        os._exit(0)


def send_message(stream: IO[bytes] | None, message: Message, array_directory: Path | None = None) -> None:
    """Write `message` as one line. A closed pipe is ignored here, because the reader detects the peer's exit."""

    def encode_value(value: Any) -> object:
        if isinstance(value, Path):
            return str(value)
        import numpy as np  # slow to import, and most clients send no arrays

        if array_directory is None or not isinstance(value, np.ndarray):
            raise TypeError(f"a message cannot contain a value of type {type(value).__name__}")
        filename = f"{uuid.uuid4().hex}.npy"
        np.save(array_directory / filename, value, allow_pickle=False)
        return {_ARRAY_KEY: filename}

    line = f"{json.dumps(message, default=encode_value)}\n".encode()
    assert stream is not None
    with contextlib.suppress(OSError, ValueError):
        stream.write(line)
        stream.flush()


def is_message(line: str) -> bool:
    """Return whether `line` is a message, and not output from before the redirection, such as Blender's banner."""
    return line.startswith(('{"', "{}"))


def decode_message(line: str, array_directory: Path | None = None) -> Message:
    """Parse `line`, loading and deleting the array files that it names."""

    def decode_object(fields: Message) -> object:
        if array_directory is None or fields.keys() != {_ARRAY_KEY}:
            return fields
        import numpy as np

        path = array_directory / fields[_ARRAY_KEY]
        array = np.load(path, allow_pickle=False)
        path.unlink()
        return array

    return json.loads(line, object_hook=decode_object)


def unwrap_response(response: Message) -> Any:
    """Return the result in `response`, or raise its `RemoteError`."""
    if "error" in response:
        raise RemoteError(response["error"], response["error_types"])
    return response["result"]


def describe_exit(exit_code: int) -> str:
    """Describe a `Popen.returncode`, as in "exit status 1" or "terminated by signal: Killed"."""
    return f"terminated by signal: {signal.strsignal(-exit_code)}" if exit_code < 0 else f"exit status {exit_code}"


def describe_exception(error: Exception) -> str:
    """Describe an unexpected exception in one line, with the file and line that raised it."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}: {error}"


def kill_process_group(pid: int) -> None:
    """Kill the process `pid`, which leads its process group and may be the caller, with its descendants."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, creationflags=NO_WINDOW_FLAG)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # the group has already exited
            os.killpg(pid, signal.SIGKILL)


def _start_line_reader(
    stream: IO[bytes] | None, on_close: Callable[[], None] = lambda: None
) -> queue.SimpleQueue[str | None]:
    """Queue the complete message lines of `stream` on a daemon thread, followed by None at the end of the stream."""
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read_lines() -> None:
        assert stream is not None
        with contextlib.suppress(OSError), stream:
            for raw_line in stream:
                if is_message(line := raw_line.decode(errors="replace")) and line.endswith("\n"):
                    lines.put(line)
        on_close()
        lines.put(None)

    threading.Thread(target=read_lines, daemon=True).start()
    return lines
