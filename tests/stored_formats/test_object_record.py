"""Version 1 of the record that the add-on stores on objects, in a .blend file saved by Blender 4.2."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stored_formats import TIMEOUT_SECONDS, VERSION_1, assert_contains, read_expected

SCRIPT_PATH = Path(__file__).with_name("run_operators.py")
REPOSITORY_ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def operator_states(tmp_path_factory):
    if importlib.util.find_spec("bpy") is None:
        pytest.skip("requires the bpy wheel")
    directory = tmp_path_factory.mktemp("blender")
    command = [sys.executable, SCRIPT_PATH, REPOSITORY_ROOT, VERSION_1 / "objects.blend", directory / "states.json"]
    environment = os.environ | {"BLENDER_USER_RESOURCES": str(directory)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, process.stdout + process.stderr
    return json.loads((directory / "states.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("operator", ["accept", "choose", "restore"])
def test_operator_reproduces_released_result(operator_states, operator):
    """`accept` rewrites every field, `choose` reads the alternatives and placement, `restore` the original pose."""
    assert_contains(operator_states[operator], read_expected("operator_states.json")[operator], tolerance=1e-4)
