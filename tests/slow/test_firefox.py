"""The tests of the gallery's page, in Firefox."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.browser import FIREFOX_PATH

# Playwright 1.66 sends the BiDi command emulation.setMediaFeaturesOverride, which Firefox ESR 153 does not implement.
PLAYWRIGHT_REQUIREMENT = "playwright==1.62.0"


@pytest.mark.skipif(FIREFOX_PATH is None, reason="needs Firefox, such as Debian's firefox-esr")
def test_page_tests_pass_in_firefox(tmp_path):
    install_command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--target", tmp_path]
    subprocess.run([*install_command, PLAYWRIGHT_REQUIREMENT], check=True)
    command = [sys.executable, "-m", "pytest", Path(__file__).parents[1] / "review/test_page.py"]
    environment = os.environ | {"CANON_TEST_BROWSER": "firefox", "PYTHONPATH": str(tmp_path)}
    assert subprocess.run(command, env=environment, check=False).returncode == 0
