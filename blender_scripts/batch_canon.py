"""Canonicalize files and directories, with this Blender importing and rendering them.

    blender -b -P batch_canon.py -- INPUT... --out DIR [options]

All that follows `--` goes to `canon run`, so `-- --help` lists the options. The exit status is that of `canon run`.
"""

import os
import subprocess
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

import bpy

ROOT = Path(__file__).resolve().parents[1]  # a checkout, or the installed extension
USAGE_EXIT_STATUS = 2
NO_ENGINE_MESSAGE = """Canon's engine is not installed. Do one of these:
  - Install the add-on's zip for this platform, and enable it.
  - Run `make setup` in a checkout of Canon.
  - Set CANON_PYTHON to a Python that has Canon installed."""


def import_location_module() -> Any:
    """Import the add-on's `engine_client.location` from a checkout or an installed extension, enabled or not."""
    spec = ModuleSpec("canon_batch_script", loader=None)
    spec.submodule_search_locations = [str(ROOT / "canon_addon"), str(ROOT / "canon_core"), str(ROOT)]
    sys.modules[spec.name] = module_from_spec(spec)
    try:
        return import_module(f"{spec.name}.engine_client.location")
    except ModuleNotFoundError:
        raise FileNotFoundError("batch_canon.py must be run from a checkout of Canon or the installed add-on") from None


def find_engine(location: Any) -> tuple[Path, dict[str, str]]:
    """Return the interpreter and the variables that the add-on would use, or else those of the checkout."""
    preferences: Any = bpy.context.preferences
    canon_addons = (addon for addon in preferences.addons if addon.module.endswith(".canon"))
    paths = [os.environ.get("CANON_PYTHON"), *(getattr(addon.preferences, "python", "") for addon in canon_addons)]
    path: Path | str | None = next(filter(None, paths), None)
    if path is None:
        directories = bpy.utils.user_resource("EXTENSIONS"), bpy.utils.resource_path("LOCAL")
        if variables := location.find_bundled_variables(*directories):
            return location.find_blender_python(), variables
        if not (path := ROOT / ".venv").exists():
            raise FileNotFoundError(NO_ENGINE_MESSAGE)
    python = location.resolve_python(path)
    if error := location.check_python(python):
        raise FileNotFoundError(f"{error}. {NO_ENGINE_MESSAGE}")
    return python, {}


def main(arguments: list[str]) -> int:
    """Run `canon run` with `arguments` in the engine's Python, and return its exit status."""
    try:
        location = import_location_module()
        python, variables = find_engine(location)
    except OSError as error:
        print(f"canon: {error}", file=sys.stderr)
        return USAGE_EXIT_STATUS
    blender_option = ["--blender", bpy.app.binary_path] if bpy.app.binary_path else []
    command = [*location.build_python_command(python, "canon_core"), "run", *blender_option, *arguments]
    status = subprocess.run(command, env=location.build_environment(variables)).returncode
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    # Blender exits with 0 when a script raises, but takes the status of sys.exit.
    sys.exit(main(sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []))
