"""Find and start a Blender executable, with the extension's zip, generated models and a virtual display."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from canon_core.synthetic import generate_model

REPOSITORY_ROOT = Path(__file__).parents[2]
IN_BLENDER_DIRECTORY = REPOSITORY_ROOT / "tests/addon/in_blender"
MODEL_COUNTS = {"chair": 1, "couch": 5, "table": 1, "car": 1}
SCREEN_SIZE_PIXELS = (1280, 900)


def find_blender_executable() -> Path | None:
    """Return the first Blender 4.2 or later of: BLENDER, the one from tools/install_blender.sh, and the PATH."""
    for name in filter(None, (os.environ.get("BLENDER"), user_cache_path("canon-tests") / "blender", "blender")):
        if executable := shutil.which(name):
            output = subprocess.run([executable, "--version"], capture_output=True, text=True).stdout
            version = re.search(r"Blender (\d+)\.(\d+)", output)
            if version and (int(version[1]), int(version[2])) >= (4, 2):
                return Path(executable)
    return None


def build_test_data(directory: Path) -> Path:
    """Write the extension's zip, without wheels, and the generated models to `directory`."""
    runpy.run_path(str(REPOSITORY_ROOT / "tools" / "build_addon.py"))["write_archive"](directory / "canon-test.zip")
    for category, count in MODEL_COUNTS.items():
        for seed in range(count):
            mesh = generate_model(category, seed).mesh
            np.savez(
                directory / f"{category}{seed}.npz", vertices=mesh.vertices, faces=mesh.faces, colours=mesh.colours
            )
    return directory


def make_blender_environment(data_directory: Path, home: Path) -> dict[str, str]:
    """Return the variables for a Blender with an empty configuration in `home`, and this Python as its engine."""
    (home / "blender").mkdir(parents=True)
    return os.environ | {
        "BLENDER_USER_RESOURCES": str(home / "blender"),
        "TMPDIR": str(home),  # where Blender leaves quit.blend
        "CANON_HOME": str(home / "canon"),
        "CANON_PYTHON": sys.executable,
        "CANON_TEST_DATA": str(data_directory),
    }


@contextmanager
def start_virtual_display() -> Iterator[str]:
    """Start Xvfb, and yield the name of its display."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "{}x{}x24".format(*SCREEN_SIZE_PIXELS), "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()


def run_in_window(
    blender: Path, script: Path, environment: dict[str, str], *flags: str, timeout_seconds: float = 600
) -> str:
    """Run a `script` that drives a real window with `addon_window`, and return its output."""
    with start_virtual_display() as display:
        command = [
            blender,
            "--enable-event-simulate",
            "-noaudio",
            "-p",
            "0",
            "0",
            *map(str, SCREEN_SIZE_PIXELS),
            *flags,
        ]
        prelude = f"import sys; sys.path.append({str(REPOSITORY_ROOT)!r})"
        command += ["--python-exit-code", "1", "--python-expr", prelude, "--python", script]
        environment = environment | {"DISPLAY": display, "WAYLAND_DISPLAY": "", "CANON_TEST_PYTHON": sys.executable}
        process = subprocess.run(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=timeout_seconds,
        )
    crashes = [path.read_text() for path in Path(environment["TMPDIR"]).glob("*.crash.txt")]
    assert process.returncode == 0 and "Traceback" not in process.stdout, "\n".join([process.stdout, *crashes])
    return process.stdout
