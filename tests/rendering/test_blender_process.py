"""`BlenderClient` restarts Blender after a crash or a timeout."""

import threading
from contextlib import closing

import numpy as np
import psutil
import pytest

from canon_core.errors import AssetError, UsageError
from canon_core.options import Setup
from canon_core.rendering.blender_client import BlenderClient


def count_tetrahedron_faces(client):
    return len(client.send_request("compute_hull", points=np.eye(4, 3))["corner_counts"])


@pytest.fixture
def suspended_blender():
    """Yield a client and its suspended Blender process."""
    with closing(BlenderClient(Setup(time_limit=5))) as client:
        count_tetrahedron_faces(client)
        client.loaded_asset = object()
        process = psutil.Process(client.start_process().process.pid)
        process.suspend()
        yield client, process


def test_crash_fails_one_request(suspended_blender):
    client, process = suspended_blender
    threading.Timer(0.2, process.kill).start()
    with pytest.raises(AssetError, match="Blender crashed"):
        count_tetrahedron_faces(client)
    assert client.loaded_asset is None
    assert count_tetrahedron_faces(client) == 4


def test_timeout_fails_one_request(suspended_blender):
    client, process = suspended_blender
    with pytest.raises(AssetError, match="time limit of 5 s"):
        count_tetrahedron_faces(client)
    assert not process.is_running()
    assert client.loaded_asset is None
    assert count_tetrahedron_faces(client) == 4


def test_missing_executable_is_a_usage_error(tmp_path):
    with pytest.raises(UsageError, match="not a Blender"):
        count_tetrahedron_faces(BlenderClient(Setup(blender=tmp_path / "blender")))


def test_startup_failure_quotes_the_last_log_line(tmp_path):
    executable = tmp_path / "blender"
    executable.write_text("#!/bin/sh\necho libX11 is missing >&2\nexit 127\n")
    executable.chmod(0o755)
    with (
        closing(BlenderClient(Setup(blender=executable))) as client,
        pytest.raises(UsageError, match=r"exit status 127.*libX11 is missing"),
    ):
        count_tetrahedron_faces(client)
