"""Fixtures for the tests of file formats."""

import subprocess
import sys

import pytest

from tests.support.formats import SUPPORT_DIRECTORY


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """The read-only directory of the files that format_scenes.py exports."""
    directory = tmp_path_factory.mktemp("scenes")
    command = [sys.executable, SUPPORT_DIRECTORY / "format_scenes.py", directory]
    subprocess.run(command, check=True, capture_output=True)
    return directory
