"""Build the zips with their wheels, and use one in a Blender with empty user directories and online access off.

CANON_TEST_DIST names a directory with zips that are already built. CANON_TEST_WHEELS lists Pythons with a bpy wheel.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from canon_core.synthetic import generate_model, write_glb
from tests.support.blender import (
    REPOSITORY_ROOT,
    build_test_data,
    find_blender_executable,
    make_blender_environment,
    run_in_window,
)

SYSTEM_NAME = {"linux": "linux", "win32": "windows", "darwin": "macos"}[sys.platform]
PLATFORM = f"{SYSTEM_NAME}-{'arm64' if platform.machine().lower() in ('arm64', 'aarch64') else 'x64'}"


@pytest.fixture(scope="module")
def dist_directory(tmp_path_factory):
    if directory := os.environ.get("CANON_TEST_DIST"):
        return Path(directory)
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, REPOSITORY_ROOT / "tools" / "build_addon.py", directory], check=True)
    return directory


@pytest.fixture(scope="module")
def data_directory(dist_directory, tmp_path_factory):
    directory = build_test_data(tmp_path_factory.mktemp("data"))
    shutil.copyfile(next(dist_directory.glob(f"canon-*-{PLATFORM}.zip")), directory / "canon-test.zip")
    write_glb(generate_model("chair").mesh, directory / "chair.glb")
    return directory


@pytest.fixture
def environment(data_directory, tmp_path):
    return make_blender_environment(data_directory, tmp_path / "home") | {"CANON_PYTHON": ""}


@pytest.fixture(scope="module")
def blender():
    return find_blender_executable() or pytest.skip("needs a Blender executable: run tools/install_blender.sh")


def print_results(output):
    print(*(line[2:] for line in output.splitlines() if line.startswith("= ")), sep="\n")


def read_status(output_directory):
    return json.loads((output_directory / "report.jsonl").read_text(encoding="utf-8"))["status"]


def test_each_zip_passes_validation(blender, dist_directory, environment):
    paths = sorted(dist_directory.glob("*.zip"))
    assert paths
    for path in paths:
        subprocess.run([blender, "--command", "extension", "validate", path], env=environment, check=True)


def test_one_click_and_batch_script_in_executable(blender, data_directory, environment, tmp_path):
    print_results(run_in_window(blender, Path(__file__).with_name("addon_installation_window.py"), environment))
    (batch_script,) = tmp_path.glob("home/blender/extensions/user_default/canon/blender_scripts/batch_canon.py")
    command = [blender, "-b", "-P", batch_script, "--", data_directory / "chair.glb", "--out", tmp_path / "out"]
    subprocess.run(command, env=environment, check=True)
    assert read_status(tmp_path / "out") == "ok"


@pytest.mark.parametrize("python", os.environ.get("CANON_TEST_WHEELS", "").split())
def test_operators_and_batch_script_in_bpy_wheel(python, data_directory, environment, tmp_path):
    command = [Path(python).absolute(), "-m", "tests.slow.addon_installation_module", data_directory / "chair.glb"]
    process = subprocess.run(
        [*command, "--out", tmp_path / "out"], cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    print_results(process.stdout)
    assert read_status(tmp_path / "out") == "ok"
