"""Locates the engine's interpreter: Blender's own Python with the extension's wheels, or an existing environment."""

import os
import site
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..common.ipc import NO_WINDOW_FLAG

ADDON_DIRECTORY = Path(__file__).resolve().parents[1]
PYTHON_NAME = f"python{sys.version_info.major}.{sys.version_info.minor}"
ENVIRONMENT_PYTHON_PATHS = ("bin/python", "Scripts/python.exe", "python.exe")  # the last is conda's on Windows
CHECK_TIMEOUT_SECONDS = 10  # Blender is blocked meanwhile; the check imports no library and takes 0.1 s


@cache
def get_addon_version() -> str:
    """Return the version in the add-on's manifest."""
    return tomllib.loads((ADDON_DIRECTORY / "blender_manifest.toml").read_text(encoding="utf-8"))["version"]


def find_blender_python() -> Path:
    """Return Blender's interpreter. With a system Python, `sys.executable` is only the first match on the PATH."""
    python = Path(sys.prefix, "bin", PYTHON_NAME)
    return python if python.exists() else Path(sys.executable)


def find_bundled_variables(extensions_directory: str, resource_directory: str) -> dict[str, str] | None:
    """Return the variables with which Blender's Python imports the engine, or None if the wheels are not installed.

    Blender unpacks an enabled extension's wheels in `extensions_directory`. Its own `pxr` is in `resource_directory`.
    """
    wheels_directory = Path(extensions_directory, ".local", "lib", PYTHON_NAME, "site-packages")
    if not (wheels_directory / "canon_core" / "__init__.py").exists():
        return None
    library_directories = [Path(resource_directory, "python", "lib", name) for name in (PYTHON_NAME, "")]
    search_path = [wheels_directory, *(directory / "site-packages" for directory in library_directories)]
    return {
        "PYTHONPATH": os.pathsep.join(str(directory) for directory in search_path if directory.is_dir()),
        "PYTHONNOUSERSITE": "" if site.ENABLE_USER_SITE else "1",
    }


def resolve_python(path: Path | str) -> Path:
    """Return the interpreter of the environment in the directory `path`, or else `path` itself."""
    path = Path(path).expanduser()
    return next((path / name for name in ENVIRONMENT_PYTHON_PATHS if os.path.isfile(path / name)), path)  # noqa: PTH113


def check_python(python: Path) -> str | None:
    """Return the reason why `python` cannot run this version of the engine, or None."""
    if python.is_dir():
        return f"{python} is not a Python environment: it has no {' or '.join(ENVIRONMENT_PYTHON_PATHS[:2])}"
    try:
        process = subprocess.run(
            build_python_command(python, "canon_core.common.version"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=build_environment({}),
            timeout=CHECK_TIMEOUT_SECONDS,
            creationflags=NO_WINDOW_FLAG,
        )
    except OSError as error:
        return f"{python} could not be started: {error.strerror}"
    except subprocess.TimeoutExpired:
        return f"{python} did not respond within {CHECK_TIMEOUT_SECONDS} s"
    if process.returncode:
        return f"{python} does not have Canon"
    version = process.stdout.decode(errors="replace").strip()
    return (
        None if version == get_addon_version() else describe_version_mismatch(python, version or "of another version")
    )


def describe_version_mismatch(python: Path, version: str) -> str:
    """Return the error message for an engine whose `version` is not the add-on's."""
    return f"{python} has Canon {version}, and the add-on needs {get_addon_version()}"


def build_install_command() -> str:
    """Return the shell command that installs the bundled engine wheel, with PyTorch, in a new environment."""
    wheel = ADDON_DIRECTORY / "wheels" / f"canon_blender-{get_addon_version()}-py3-none-any.whl"
    return f'uv tool install --python 3.13 "canon-blender[transformers,openai] @ {wheel.as_uri()}"'


def build_python_command(python: Path | str, module: str) -> list[str]:
    """Return a command that runs `module`, ignoring the working directory. Run it with `build_environment`."""
    return [str(python), "-P", "-m", module]


def build_environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Return this process's environment with `variables`, and without the PYTHON* settings of another interpreter."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return {**inherited, "PYTHONUTF8": "1", **variables}
