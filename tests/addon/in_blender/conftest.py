"""These tests run in a Python that has only the bpy wheel and pytest. `tests/addon/test_wheels.py` starts it."""

import json
import os
import shlex
import sys
from pathlib import Path

import bpy
import pytest

from tests.support import addon


def pytest_runtest_logreport(report):
    """Append each phase's report to the file that the outer pytest reads."""
    if path := os.environ.get("CANON_TEST_REPORTS"):
        fields = {
            "node_id": report.nodeid,
            "phase": report.when,
            "outcome": report.outcome,
            "text": report.longreprtext,
        }
        with Path(path).open("a") as log:
            print(json.dumps(fields), file=log)


def write_blender_wrapper(directory):
    """Wrap this wheel as an executable, since the user's own Blender version reads and renders the snapshots."""
    path = directory / "blender"
    python = shlex.quote(sys.executable)
    path.write_text(f'#!/bin/sh\nwhile [ "$1" != --python ]; do shift; done\nshift\nexec {python} -P "$@"\n')
    path.chmod(0o755)
    return path


@pytest.fixture(scope="session", autouse=True)
def installed_addon(tmp_path_factory):
    addon.install_addon()
    if os.environ["CANON_PYTHON"] != sys.executable:
        bpy.app.binary_path = str(write_blender_wrapper(tmp_path_factory.mktemp("wrapper")))
    yield
    bpy.ops.preferences.addon_disable(module=addon.ADDON_ID)


@pytest.fixture(autouse=True)
def empty_scene(installed_addon):
    addon.clear_scene()


@pytest.fixture
def assert_rejected():
    """A function that asserts that an operator raises a matching error and changes nothing."""

    def assert_error(message_pattern, operator, **options):
        before = addon.capture_scene_state()
        with pytest.raises(RuntimeError, match=message_pattern):
            operator(**options)
        assert addon.capture_scene_state() == before

    return assert_error
