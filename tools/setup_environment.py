"""Create the development environment with uv, or an environment that holds one bpy release.

It runs on any Python from 3.9, with the standard library alone.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK_FILE = ROOT / "requirements.lock"
UV_DIRECTORY = ROOT / ".uv"
TORCH_CPU_INDEX_URL = "https://download.pytorch.org/whl/cpu"  # CANON_TORCH_INDEX overrides it
BPY_PYTHON_VERSION = "3.11"  # embedded in Blender 4.2 to 5.0


def get_locked_version(package: str) -> str:
    """Return the version of `package` in the lock file."""
    return re.findall(rf"^{package}==(\S+)", LOCK_FILE.read_text(encoding="utf-8"), re.MULTILINE)[0]


def get_executable(environment: Path, name: str) -> Path:
    """Return the path of the program `name` in a virtual environment."""
    return environment / (f"Scripts/{name}.exe" if os.name == "nt" else f"bin/{name}")


def ensure_uv() -> str:
    """Return the uv on the PATH, or install the locked version into UV_DIRECTORY."""
    installed = shutil.which("uv")
    if installed and subprocess.run([installed, "--version"], capture_output=True).returncode == 0:
        return installed
    executable = get_executable(UV_DIRECTORY, "uv")
    if not executable.exists():
        if subprocess.run([sys.executable, "-m", "venv", UV_DIRECTORY]).returncode:
            sys.exit(f"{sys.executable} cannot create a virtual environment. Install its venv module, or install uv.")
        pip = [get_executable(UV_DIRECTORY, "python"), "-m", "pip", "--disable-pip-version-check", "--quiet"]
        subprocess.run([*pip, "install", f"uv=={get_locked_version('uv')}"], check=True)
    return str(executable)


def create_environment(uv: str, environment: Path, python_version: str) -> None:
    """Create `environment` unless it has `python_version`. uv downloads an interpreter only if none is installed."""
    python = get_executable(environment, "python")
    if python.exists():
        version_output = subprocess.run([python, "--version"], capture_output=True, text=True).stdout
        if version_output.startswith(f"Python {python_version}."):
            return
    # pyenv's shims run only the selected version, so uv is also given the directories of the others.
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    pyenv_directories = sorted(pyenv_root.glob(f"versions/{python_version}.*/bin"))
    search_path = os.pathsep.join([*map(str, pyenv_directories), os.environ.get("PATH", "")])
    command = [uv, "venv", "--quiet", "--clear", "--no-project", "--python", python_version, str(environment)]
    subprocess.run(command, env={**os.environ, "PATH": search_path}, check=True)


def install_project(install_command: list[str]) -> None:
    """Install Canon in editable mode with all extras, and torch's CPU build on Linux without a GPU."""
    has_nvidia_gpu = shutil.which("nvidia-smi") or Path("/proc/driver/nvidia").exists()
    if sys.platform == "linux" and not has_nvidia_gpu:  # only the default build for Linux includes CUDA
        index_url = os.environ.get("CANON_TORCH_INDEX") or TORCH_CPU_INDEX_URL
        cpu_build = ["--no-deps", "--default-index", index_url, f"torch=={get_locked_version('torch')}+cpu"]
        if subprocess.run([*install_command, *cpu_build], capture_output=True).returncode:
            print(f"No CPU build of torch from {index_url}: installing the default build (3 GB)", flush=True)
    # As constraints, the pins do not add the CUDA libraries to an installed CPU build of torch.
    project = ["--constraints", LOCK_FILE.name, "--compile-bytecode", "--editable", ".[all,dev]"]
    subprocess.run([*install_command, *project], cwd=ROOT, check=True)


def main() -> None:
    """Parse the arguments, create the environment and install into it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", help="the environment's directory, relative to the checkout")
    parser.add_argument("--bpy", metavar="MAJOR.MINOR", help="install this bpy release and pytest, and not Canon")
    arguments = parser.parse_args()
    environment, uv = ROOT / arguments.directory, ensure_uv()
    project_python_version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
    print(f"Installing into {environment}", flush=True)
    is_older_bpy = arguments.bpy and [int(number) for number in arguments.bpy.split(".")] < [5, 1]
    create_environment(uv, environment, BPY_PYTHON_VERSION if is_older_bpy else project_python_version)
    install_command = [uv, "pip", "install", "--quiet", "--python", str(environment)]
    if arguments.bpy:
        requirements = [f"bpy=={arguments.bpy}.*", f"pytest=={get_locked_version('pytest')}"]
        requirements += ["numpy<2"] if is_older_bpy else []
        subprocess.run([*install_command, *requirements], check=True)
    else:
        install_project(install_command)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"Setup failed: `{' '.join(map(str, error.cmd))}` exited with status {error.returncode}")
