"""The script that a Blender executable, or a Python with the bpy wheel, runs to start the server."""

import gc
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path


def _register_core_package() -> None:
    """Make `canon_core` importable by path, without running its `__init__`.

    Adding its parent directory to `sys.path` would expose the engine's numpy, which is built for another Python.
    """
    spec = ModuleSpec("canon_core", loader=None)
    spec.submodule_search_locations = [str(Path(__file__).resolve().parents[1])]
    sys.modules[spec.name] = module_from_spec(spec)


if __name__ == "__main__":
    _register_core_package()
    from canon_core.common.ipc import RpcServer

    temporary_directory = Path(sys.argv[-1])
    server = RpcServer(temporary_directory)  # before bpy, which prints when it is imported
    gc.disable()  # importing bpy creates many objects and no garbage
    from canon_core.blender_server.server import run_server

    gc.freeze()
    gc.enable()
    run_server(server, temporary_directory)
