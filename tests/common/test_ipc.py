"""The RPC protocol, between this process and a real child."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from canon_core.common import ipc
from tests.support.batch import wait_until

SERVER_SCRIPT = """
import os, pathlib, subprocess, sys, time
from canon_core.common import ipc

class Handler:
    def echo_value(self, value):
        print('{"result": "printed by a library"}', flush=True)
        return value
    def raise_error(self):
        raise KeyError("missing")
    def exit_process(self):
        os._exit(3)
    def block_forever(self):
        time.sleep(600)
    def start_descendant(self):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid

print("a banner without a newline", end="", flush=True)
server = ipc.RpcServer(pathlib.Path(sys.argv[1]), kill_descendants=True)
server.send_handshake(directory=sys.argv[1])
server.serve_requests(Handler())
"""


@pytest.fixture
def client():
    command = [sys.executable, "-c", SERVER_SCRIPT]
    with closing(ipc.RpcClient(command, new_process_group=True, stderr=subprocess.DEVNULL)) as client:
        yield client


def test_values_round_trip_despite_printed_output(client):
    text, array = "two\nlines, é and an undecodable \udcff", np.arange(6, dtype=np.float32).reshape(2, 3)
    result = client.call_method("echo_value", {"value": [text, array]})
    assert result[0] == text
    np.testing.assert_array_equal(result[1], array, strict=True)
    assert not list(Path(client.read_handshake()["directory"]).iterdir())


def test_remote_exception_fails_only_its_request(client):
    with pytest.raises(ipc.RemoteError, match="missing") as raised:
        client.call_method("raise_error", {})
    assert raised.value.error_types[:2] == ["KeyError", "LookupError"]
    assert client.call_method("echo_value", {"value": 1}) == 1


def test_child_exit_is_reported_to_every_later_call(client):
    for _ in range(2):
        with pytest.raises(ipc.ChildExitError, match="exit status 3"):
            client.call_method("exit_process", {})
    assert client.has_exited


@pytest.mark.parametrize("cause", ["timeout", "closed input"])
def test_busy_child_exits_with_its_descendants_and_directory(client, cause):
    directory = Path(client.read_handshake()["directory"])
    descendant = psutil.Process(client.call_method("start_descendant", {}))
    if cause == "timeout":
        with pytest.raises(TimeoutError, match=r"0\.1 s"):
            client.call_method("block_forever", {}, timeout_seconds=0.1)
    else:
        ipc.send_message(client.process.stdin, {"method": "block_forever", "arguments": {}})
        client.process.stdin.close()
    client.process.wait(30)
    assert not directory.exists()
    wait_until(lambda: has_exited(descendant), "the descendant to exit")


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
