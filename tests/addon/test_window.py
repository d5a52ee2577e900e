"""Run `in_blender/gui_scenario.py` in one real window, with online access off and behind a proxy that logs requests."""

import ast
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import psutil
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from tests.support.blender import IN_BLENDER_DIRECTORY, make_blender_environment, run_in_window

SCENARIO_PATH = IN_BLENDER_DIRECTORY / "gui_scenario.py"
CHECK_NAMES = [
    node.name
    for path in (SCENARIO_PATH, IN_BLENDER_DIRECTORY / "gui_options.py")
    for node in ast.parse(path.read_text(encoding="utf-8")).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
]
OVERRIDING_PREFIXES = ("HF_", "TRANSFORMERS_", "ORT_")  # these variables would mask the add-on's own offline settings


@pytest.fixture(scope="module")
def proxy():
    """A loopback proxy that forwards nothing, and appends the first line of each connection to `request_lines`."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            self.server.request_lines.append(self.rfile.readline().decode().strip())
            self.wfile.write(b"HTTP/1.0 403 Forbidden\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.request_lines = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def window_session(blender, built_extension, proxy, tmp_path_factory):
    """The scenario's `output`, its `home` directory, and whether it `has_failed`."""
    home, proxy_url = tmp_path_factory.mktemp("window"), f"http://127.0.0.1:{proxy.server_port}"
    environment = make_blender_environment(built_extension, home)
    environment = {name: value for name, value in environment.items() if not name.startswith(OVERRIDING_PREFIXES)}
    for scheme, url in {"http": proxy_url, "https": proxy_url, "all": proxy_url, "no": ""}.items():
        environment[f"{scheme}_proxy"] = environment[f"{scheme}_proxy".upper()] = url
    environment |= {"XDG_CACHE_HOME": str(home / "cache"), "HF_ENDPOINT": proxy_url, "CANON_TEST_MODELS": HF_HUB_CACHE}
    try:
        return SimpleNamespace(output=run_in_window(blender, SCENARIO_PATH, environment), home=home, has_failed=False)
    except AssertionError as error:
        return SimpleNamespace(output=str(error), home=home, has_failed=True)


@pytest.mark.parametrize("check_name", CHECK_NAMES)
def test_in_window(check_name, window_session):
    assert f"Passed {check_name} " in window_session.output, window_session.output


def test_blender_exits_cleanly_and_stops_engine(window_session):
    assert not window_session.has_failed, window_session.output
    print(window_session.output)
    assert not psutil.pid_exists(int(re.search(r"Engine pid at exit: (\d+)", window_session.output)[1]))
    assert not list(window_session.home.glob("canon-*"))


def test_offline_session_opens_no_connection(window_session, proxy):
    assert not window_session.has_failed, window_session.output
    assert proxy.request_lines == []
    assert not list(window_session.home.glob("cache/Microsoft/**/deviceid"))
