"""Fixtures and settings for all tests."""

import os
from pathlib import Path

import pytest
from hypothesis import settings

import canon_core  # noqa: F401 - sets the telemetry opt-outs before a test module imports the libraries

if "PYTEST_XDIST_WORKER" in os.environ:  # workers share the cores, and OpenMP threads spin while they wait for one
    os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = [
    "tests.support.batch_fixtures",
    "tests.support.detector_fixtures",
    "tests.support.format_fixtures",
    "tests.support.pose_fixtures",
]
collect_ignore = ["slow"]  # collected only when named on the command line, as by `make test-slow`

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def canon_home(tmp_path_factory):
    """Isolate the tests from the user's caches and reference library."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CANON_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def shared():
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "corpus").is_dir():
        pytest.skip("needs the sample meshes in ../shared")
    return directory


@pytest.fixture(scope="session")
def engine(canon_home):
    from canon_core.engine import Engine

    with Engine() as engine:
        yield engine
