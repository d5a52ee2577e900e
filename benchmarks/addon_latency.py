"""Measure the add-on's click latency in a Blender window, and what it adds to Blender's startup time."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.common import CorpusArgument, read_corpus
from tests.support.blender import build_test_data, find_blender_executable, make_blender_environment, run_in_window

STARTUP_PAIR_COUNT = 9
ADDON_MODULE = "bl_ext.user_default.canon"
DISABLE_SCRIPT = f"import bpy; bpy.ops.preferences.addon_disable(module={ADDON_MODULE!r}); bpy.ops.wm.save_userpref()"
STARTUP_SCRIPT = f"import sys, time; print('Started', time.time(), time.thread_time(), {ADDON_MODULE!r} in sys.modules)"

app = typer.Typer()


@app.command("addon-latency")
def measure_addon_latency(corpus: CorpusArgument, count: int = 12) -> None:
    """Time clicks on `dev` models in a Blender window, and the add-on's effect on startup."""
    blender = find_blender_executable() or sys.exit("No Blender executable was found: run tools/install_blender.sh")
    paths = np.random.default_rng(0).choice([str(model.path) for model in read_corpus(corpus, "dev")], count, False)
    with tempfile.TemporaryDirectory() as directory:
        environment = make_blender_environment(build_test_data(Path(directory, "data")), Path(directory, "home"))
        environment["CANON_BENCHMARK_MESHES"] = json.dumps(paths.tolist())
        output = run_in_window(blender, Path(__file__).with_name("addon_latency_window.py"), environment)
        print(*(line[2:] for line in output.splitlines() if line.startswith("= ")), sep="\n")
        _measure_startup(blender, environment)


def _measure_startup(blender: Path, environment: dict[str, str]) -> None:
    """Start Blender alternately with two copies of the preferences, with the add-on enabled and disabled."""

    def run_script(script: str, resources: str) -> str:
        command = [str(blender), "-b", "--python-exit-code", "1", "--python-expr", script]
        variables = environment | {"BLENDER_USER_RESOURCES": resources}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout

    def time_startup(resources: str) -> tuple[float, float]:
        launch_time = time.time()
        ready_time, cpu_seconds, is_loaded = run_script(STARTUP_SCRIPT, resources).partition("Started")[2].split()[:3]
        assert is_loaded == str(resources == enabled)
        return float(ready_time) - launch_time, float(cpu_seconds)

    enabled = environment["BLENDER_USER_RESOURCES"]
    disabled = shutil.copytree(enabled, f"{enabled}-disabled")
    run_script(DISABLE_SCRIPT, disabled)
    differences = [np.subtract(time_startup(enabled), time_startup(disabled)) for _ in range(STARTUP_PAIR_COUNT)]
    wall_ms, cpu_ms = 1000 * np.median(differences, axis=0)
    print(f"Added to startup: {wall_ms:.0f} ms ({cpu_ms:.0f} ms of CPU), median of {STARTUP_PAIR_COUNT} pairs")
