"""The add-on's non-blocking client of `canon_core.service`. The protocol is that of `common.ipc`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common import ipc
from ..errors import EngineError, OperationError
from ..progress import ProgressUpdate, Steps
from . import location
from .child_process import ChildProcess

MISSING_EXTRA_MESSAGE = (
    "Finding parts by name and asking a language model need more packages. "
    "Run the command in Canon's preferences, and set Existing Python"
)


@dataclass(frozen=True)
class LaunchConfig:
    """The parameters of an engine process. A change to any of them requires a new process."""

    python: Path
    setup: dict[str, str | None]
    """Fields of `canon_core.options.Setup`."""
    environment: dict[str, str] = field(default_factory=dict, repr=False)  # may contain an API key


class EngineConnection:
    """One engine process, reused between requests. It exits when its input closes, so it never outlives Blender."""

    def __init__(self, launch_config: LaunchConfig) -> None:
        self.launch_config = launch_config
        command = location.build_python_command(launch_config.python, "canon_core.service")
        self._child = ChildProcess([*command, json.dumps(launch_config.setup)], launch_config.environment)
        self._has_handshake = self._is_warm = False

    @property
    def temporary_directory(self) -> Path:
        """The directory for files that requests and responses refer to."""
        return self._child.temporary_directory

    @property
    def is_alive(self) -> bool:
        """Whether the engine process is running."""
        return self._child.exit_code is None

    def close(self) -> None:
        """Kill the engine process."""
        self._child.close()

    def warm_up(self) -> Steps[None]:
        """Load the models, once per process."""
        if not self._is_warm:
            yield from self.send_request("warm_up", ProgressUpdate("Loading the model"))
            self._is_warm = True

    def send_request(self, method: str, progress: ProgressUpdate, **arguments: Any) -> Steps[Any]:
        """Call a method of `canon_core.service.session.EngineSession`. Closing the generator kills the engine."""
        try:
            if not self._has_handshake:
                yield from self._read_handshake(ProgressUpdate("Starting the engine", progress.fraction))
            self._child.send_message({"method": method, "arguments": arguments})
            response = yield from self._read_message(progress)
        except BaseException:
            self.close()
            raise
        try:
            return ipc.unwrap_response(response)
        except ipc.RemoteError as error:
            if "MissingExtraError" in error.error_types:
                raise EngineError(MISSING_EXTRA_MESSAGE) from None
            is_fatal = "CanonError" in error.error_types and "AssetError" not in error.error_types
            raise (EngineError if is_fatal else OperationError)(str(error)) from None

    def _read_handshake(self, progress: ProgressUpdate) -> Steps[None]:
        version = (yield from self._read_message(progress))["version"]
        if version != location.get_addon_version():
            raise EngineError(location.describe_version_mismatch(self.launch_config.python, version))
        self._has_handshake = True

    def _read_message(self, progress: ProgressUpdate) -> Steps[ipc.Message]:
        for lines in self._child.poll_output():
            for line in lines:
                if ipc.is_message(line):
                    return ipc.decode_message(line)
            yield progress
        if self._has_handshake:
            raise EngineError(f"The engine process exited: {self._child.read_exit_message()}")
        raise EngineError(
            f"{self.launch_config.python} could not run Canon's engine: {self._child.read_exit_message()}"
        )
