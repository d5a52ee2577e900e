"""Paths and assertions shared by the stored format tests. Imports nothing from Canon."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

VERSION_1 = Path(__file__).parents[1] / "stored_formats/v1"
CANON_COMMAND = [sys.executable, "-m", "canon_core"]
TIMEOUT_SECONDS = 300


def run_canon(*arguments, cwd=None, expected_exit_code=0):
    """Run the CLI, check its exit code and return its standard output."""
    command = [*CANON_COMMAND, *map(str, arguments)]
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    return process.stdout


def read_expected(filename):
    """Return the JSON values that the released code produced."""
    return json.loads((VERSION_1 / "expected" / filename).read_text(encoding="utf-8"))


def assert_contains(actual, expected, tolerance=1e-6, location="value"):
    """Compare JSON values recursively. Dictionaries in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{location} has no key {key!r}"
            assert_contains(actual[key], value, tolerance, f"{location}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, tolerance, f"{location}[{index}]")
    else:
        assert actual == (pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected), location
