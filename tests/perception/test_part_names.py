"""The real `openai` client against a server on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from canon_core.cli import app
from canon_core.errors import UsageError
from canon_core.perception import language_model, part_names
from canon_core.perception.language_model import request_part_names

API_KEY = "sk-fake-key-for-this-test"


def make_completion(content=None, refusal=None, finish_reason="stop"):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]})


class MockCompletionHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        if self.server.reply is None:
            self.server.finished.wait()
            return
        status, body = self.server.reply
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockCompletionHandler) as server:
        server.requests, server.finished = [], threading.Event()
        server.reply = 200, make_completion(json.dumps({"parts": ["Spout.", "handle", "spout", " Lid  knob"]}))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("CANON_HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_request_sends_only_category_and_normalizes_response(server):
    assert part_names.resolve_part_names(category="Watering_Can", ask=True, model="small") == (
        "spout",
        "handle",
        "lid knob",
    )
    ((path, request),) = server.requests
    assert path == "/v1/chat/completions"
    assert set(request) == {"model", "messages", "response_format"}
    assert request["messages"][1:] == [{"role": "user", "content": "watering can"}]
    json_schema = request["response_format"]["json_schema"]
    assert json_schema["strict"]
    assert (json_schema["schema"]["required"], json_schema["schema"]["additionalProperties"]) == (["parts"], False)


def test_responses_are_cached_per_model_without_api_key(server, tmp_path):
    assert request_part_names("kettle", "small") == request_part_names("Kettle", "small")
    assert len(server.requests) == 1
    (entry,) = tmp_path.rglob("*.json")
    assert API_KEY not in entry.read_text()
    request_part_names("kettle", "large")
    assert len(server.requests) == 2


def test_corrupt_cache_entry_is_requested_again(server, tmp_path):
    first = request_part_names("kettle", "small")
    next(tmp_path.rglob("*.json")).write_text('{"version": 1, "par')
    assert request_part_names("kettle", "small") == first
    assert len(server.requests) == 2


def test_unwritable_cache_is_ignored(tmp_path):
    (tmp_path / "cache").write_text("a file, in place of the directory")
    assert "spout" in request_part_names("kettle", "small")


@pytest.mark.parametrize(
    ("name", "value"), [("OPENAI_API_KEY", "sk-cut-off…"), ("OPENAI_BASE_URL", "http://127.0.0.1:port/v1")]
)
def test_invalid_environment_variable_is_named(server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name):
        request_part_names("kettle", "small")
    assert not server.requests


@pytest.mark.parametrize("value", ["", " "])
def test_blank_base_url_equals_unset(monkeypatch, value):
    monkeypatch.delenv("OPENAI_BASE_URL")
    expected_cache_path = language_model._get_cache_path("kettle", "small")
    monkeypatch.setenv("OPENAI_BASE_URL", value)
    with language_model._create_client(timeout_seconds=1) as client:  # sends no request
        assert client.base_url == "https://api.openai.com/v1/"
    assert language_model._get_cache_path("kettle", "small") == expected_cache_path


def test_default_language_model_is_requested(server):
    part_names.resolve_part_names(category="kettle", ask=True)
    assert server.requests[0][1]["model"] == "gpt-6.1-terra"


def test_local_server_needs_no_api_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "spout" in request_part_names("kettle", "small")


def test_missing_key_and_base_url_create_no_client(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delattr("openai.OpenAI")
    with pytest.raises(UsageError, match="set OPENAI_API_KEY"):
        request_part_names("kettle", "small")


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (429, '{"error": {"message": "slow down"}}', "rate limit"),
        (401, f'{{"error": {{"message": "Incorrect key {API_KEY[:12]}***"}}}}', "did not accept the key"),
        (404, '{"error": {"message": "no such model"}}', "404.*no such model"),
        (500, f"crashed on Bearer {API_KEY}", "500.*crashed"),
        (200, make_completion(refusal="I cannot help"), "refused: 'I cannot help'"),
        (200, make_completion("", finish_reason="content_filter"), "content filter"),
        (200, make_completion('{"parts": ["sp', finish_reason="length"), "cut off"),
        (200, make_completion("A kettle has a spout."), "did not answer in the JSON.*A kettle"),
        (200, make_completion('{"parts": [1]}'), "did not answer in the JSON"),
        (200, make_completion('{"parts": []}'), "cannot be used.*empty"),
        (200, '{"choices": []}', "other than a chat completion"),
        (200, "<html>Sign in</html>", "other than a chat completion"),
    ],
)
def test_invalid_response_is_reported_and_not_cached(server, tmp_path, status, body, message):
    server.reply = status, body
    with pytest.raises(UsageError, match=message) as raised:
        request_part_names("kettle", "small")
    assert API_KEY[:12] not in str(raised.value)
    assert not list(tmp_path.rglob("*.json"))


def test_unresponsive_server_times_out(server):
    server.reply = None
    with pytest.raises(UsageError, match="did not answer within"):
        request_part_names("kettle", "small", timeout_seconds=0.05)


def test_connection_failure_is_reported(monkeypatch):
    with socket.socket() as reserved_socket:  # bound but not listening, so no other process has the port
        reserved_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{reserved_socket.getsockname()[1]}/v1")
        with pytest.raises(UsageError, match=r"could not be reached|did not answer"):
            request_part_names("kettle", "small", timeout_seconds=1)


def test_no_request_is_sent_without_ask(server):
    assert part_names.resolve_part_names() == ()
    assert part_names.resolve_part_names(category="Office_Chairs") == part_names.get_built_in_part_names("chair") != ()
    with pytest.raises(UsageError, match="--ask"):
        part_names.resolve_part_names(category="theremin")
    assert not server.requests


@pytest.mark.parametrize("text", ["seat,back rest", " Seat ; BACK  REST;", "seat. back_rest.", "seat\r\nback rest\r\n"])
def test_typed_names_accept_common_separators(text):
    assert part_names.resolve_part_names(parts=text) == ("seat", "back rest")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"parts": " , "}, "empty"),
        ({"parts": ",".join(f"part {index}" for index in range(17))}, "too many"),
        ({"parts": "x" * 61}, "characters"),
        ({"parts": "seat", "category": "chair"}, "not both"),
        ({"ask": True}, "--category"),
        ({"ask": True, "category": "?"}, "the category has 0 characters"),
    ],
)
def test_invalid_flags_are_rejected(server, flags, message):
    with pytest.raises(UsageError, match=message):
        part_names.resolve_part_names(**flags)
    assert not server.requests


def test_part_names_command_output_parses_as_parts():
    result = CliRunner().invoke(app, ["part-names", "kettle", "--ask"])
    assert part_names.parse_part_names(result.output) == ("spout", "handle", "lid knob")
