"""A child process that Blender can poll without blocking and without threads.

Its output goes to files that are read as they grow. Unlike with a pipe, reading never blocks on any platform, and the
child never stalls on a full buffer.
"""

import contextlib
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from ..common import ipc
from ..errors import EngineError
from . import location

MAX_EXIT_MESSAGE_LENGTH = 400  # characters that fit in an error popup


class ChildProcess:
    """Runs `command` with the additional variables in `environment`. `close` deletes its `temporary_directory`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] = {}) -> None:
        self._directory = tempfile.TemporaryDirectory(prefix="canon-", ignore_cleanup_errors=True)
        self.temporary_directory = Path(self._directory.name)
        self._output_offset = 0
        temporary_variables = dict.fromkeys(ipc.TEMPORARY_DIRECTORY_VARIABLES, str(self.temporary_directory))
        try:
            with (
                (self.temporary_directory / "stdout").open("wb") as output,
                (self.temporary_directory / "stderr").open("wb") as errors,
            ):
                self._popen = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=errors,
                    env=location.build_environment({**temporary_variables, **environment}),
                    start_new_session=True,
                    creationflags=ipc.NO_WINDOW_FLAG,
                )
        except OSError as error:
            self._directory.cleanup()
            raise EngineError(f"{command[0]} could not be started: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit_code(self) -> int | None:
        """The exit status, or None while the child runs."""
        return self._popen.poll()

    def send_message(self, message: ipc.Message) -> None:
        """Write `message` to the child's input."""
        ipc.send_message(self._popen.stdin, message)

    def poll_output(self) -> Iterator[list[str]]:
        """Yield the complete lines printed since the previous yield, often none, until the child exits."""
        is_running = True
        while is_running:
            is_running = self.exit_code is None  # checked before reading, so that the last lines are included
            with (self.temporary_directory / "stdout").open("rb") as output:
                output.seek(self._output_offset)
                complete_lines, newline, _ = output.read().rpartition(b"\n")
            self._output_offset += len(complete_lines + newline)
            yield complete_lines.decode(errors="replace").splitlines()

    def read_stderr(self) -> str:
        """Return all that the child has written to its standard error."""
        return (self.temporary_directory / "stderr").read_text(encoding="utf-8", errors="replace")

    def read_exit_message(self) -> str:
        """Return the signal that terminated the child, or else its last error line, or else its exit status."""
        exit_code = self._popen.wait()
        last_line = self.read_stderr().strip().rpartition("\n")[2][:MAX_EXIT_MESSAGE_LENGTH]
        return last_line if last_line and exit_code >= 0 else ipc.describe_exit(exit_code)

    def close(self) -> None:
        """Kill the child and its descendants."""
        if self.exit_code is None:
            ipc.kill_process_group(self._popen.pid)
            self._popen.wait()
        assert self._popen.stdin is not None
        with contextlib.suppress(OSError):
            self._popen.stdin.close()
        self._directory.cleanup()
