"""Child processes behind a recording proxy on loopback, which forwards nothing."""

import os
import socketserver
import subprocess
import sys
import threading

import pytest

from canon_core import synthetic

OPT_OUT_VARIABLES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY", "RAY_USAGE_STATS_ENABLED")
# onnxruntime turns its telemetry off when it detects a CI system, which would hide a regression.
INHERITED_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "SYSTEMROOT", "TMPDIR", "CANON_HOME")


class RecordingHandler(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.request_lines.append(self.rfile.readline())
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RecordingHandler) as server:
        server.request_lines = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_python(proxy, tmp_path):
    (tmp_path / "home").mkdir()
    environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    environment["HOME"] = str(tmp_path / "home")
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        environment[name] = environment[name.upper()] = f"http://127.0.0.1:{proxy.server_address[1]}"

    def run(*arguments):
        command = [sys.executable, *arguments]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run


def test_a_default_run_opens_no_connection_and_stores_no_device_id(run_python, proxy, tmp_path):
    synthetic.write_glb(synthetic.generate_model("chair", 0).mesh, tmp_path / "models/chair.glb")
    run_python("-m", "canon_core", "run", "models", "--out", "upright")
    assert (tmp_path / "upright/chair.glb").is_file()
    assert proxy.request_lines == []
    assert [path for path in (tmp_path / "home").rglob("*") if "onnxruntime" in str(path).lower()] == []


def test_the_hub_client_and_ray_have_telemetry_disabled(run_python):
    script = f"""
import os, canon_core
from huggingface_hub import constants
print(constants.HF_HUB_DISABLE_TELEMETRY, *map(os.environ.get, {OPT_OUT_VARIABLES}))
"""
    assert run_python("-c", script).split() == ["True", "1", "1", "0"]
