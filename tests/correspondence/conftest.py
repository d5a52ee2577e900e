import hashlib
import sys

import pytest
import torch

from canon_core import cli
from canon_core.engine import Engine


@pytest.fixture(scope="module", autouse=True)
def limit_torch_threads():
    """Use one thread: with these small tensors, more threads mostly wait for each other on a busy machine."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture(scope="module")
def cache_dinov2_tokens(engine):
    """Run DINOv2 once for each distinct batch of views, because many tests match the same two files."""
    extract_tokens, cache = engine.patch_extractor.extract_tokens, {}

    def extract_cached_tokens(images):
        key = hashlib.sha256(images.tobytes()).digest()
        if key not in cache:
            cache[key] = extract_tokens(images)
        return cache[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine.patch_extractor, "extract_tokens", extract_cached_tokens)
        yield


@pytest.fixture
def run_canon(engine, monkeypatch, capsys):
    """Run the CLI in this process on the shared engine. Return the exit code, stdout and stderr."""
    monkeypatch.setattr(Engine, "__enter__", lambda _: engine)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["canon", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return (exit_info.value.code, *capsys.readouterr())

    return run_command
