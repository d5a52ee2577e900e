"""Starts the Blender server, sends it requests, and restarts it after a crash or a timeout."""

import importlib.util
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from canon_core.common import ipc
from canon_core.errors import AssetError, UsageError
from canon_core.options import Setup
from canon_core.rendering.blender_executable import MIN_BLENDER_VERSION, find_blender

STARTUP_TIMEOUT_SECONDS = 120  # allows for a cold start from a slow disk with a virus scanner
_SCENE_CLEARING_METHODS = ("load_asset", "run_blend_job")


class BlenderClient:
    """A background Blender that starts on first use.

    Callers record in `loaded_asset` what they loaded. It is reset to None whenever Blender's scene is lost.
    """

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.loaded_asset: object | None = None
        self._server: ipc.RpcClient | None = None
        self._resources = ExitStack()

    def start_process(self) -> ipc.RpcClient:
        """Start Blender unless it is running, without waiting for it, and return its client."""
        if self._server is None or self._server.has_exited:
            self.close()
            command = _build_command(self.setup)
            # A Blender executable has its own Python and numpy.
            environment = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME")}
            self._log = self._resources.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            self._server = ipc.RpcClient(command, environment | {"OPENBLAS_NUM_THREADS": "1"}, stderr=self._log)
            self._resources.callback(self._server.close)
        return self._server

    def send_request(self, method: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of `blender_server.server.BlenderSession`. Values are JSON types, paths or arrays."""
        server = self.start_process()
        self._check_started(server)
        if method in _SCENE_CLEARING_METHODS:
            self.loaded_asset = None
        try:
            return server.call_method(method, arguments, self.setup.time_limit)
        except ipc.RemoteError as error:
            raise AssetError(str(error)) from None
        except ipc.ChildExitError as error:
            raise AssetError(f"Blender crashed ({error})") from None
        except TimeoutError as error:
            raise AssetError(f"Blender sent {error}") from None
        finally:
            if server.has_exited:
                self.close()

    def run_blend_job(self, **arguments: Any) -> dict[str, Any]:
        """Inspect or transform a .blend file. See `blender_server.blend_writer.writer.run_blend_job`."""
        return self.send_request("run_blend_job", **arguments)

    def close(self) -> None:
        """Kill Blender. The next request starts it again."""
        self._server = self.loaded_asset = None
        self._resources.close()

    def _check_started(self, server: ipc.RpcClient) -> None:
        try:
            version = server.read_handshake(STARTUP_TIMEOUT_SECONDS)["blender_version"]
        except (ipc.ChildExitError, TimeoutError) as error:
            self._log.seek(0)
            last_log_line = self._log.read().strip().rpartition("\n")[2]
            raise UsageError(f"Blender 4.2 or later could not be started ({error}): {last_log_line}") from None
        if version < MIN_BLENDER_VERSION:
            self.close()
            raise UsageError(f"Canon needs Blender 4.2 or later, not {'.'.join(map(str, version))}")


def _build_command(setup: Setup) -> list[str]:
    script = str(Path(__file__).parents[1] / "blender_server/bootstrap.py")
    if setup.blender is None and importlib.util.find_spec("bpy") is not None:
        return [sys.executable, "-P", script]
    executable = find_blender() if setup.blender is None else shutil.which(setup.blender)
    if executable is None:
        raise UsageError(f"{setup.blender} is not a Blender executable")
    options = ["--background", "--factory-startup", "--disable-autoexec", "--offline-mode", "-noaudio"]
    return [executable, *options, "--python-exit-code", "1", "--python", script, "--"]
