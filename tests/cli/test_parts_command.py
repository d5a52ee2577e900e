"""`canon parts` replaces only its own unmodified outputs."""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from canon_core.cli import app
from canon_core.engine import Engine
from canon_core.formats.ownership import OutputConflictError
from canon_core.methods.one_shot import visualization


@pytest.fixture
def run_parts(tmp_path, monkeypatch):
    """Run the command with a stub for the detection, whose outputs contain `content`."""
    (tmp_path / "dog.glb").write_bytes(b"asset")
    no_parts = SimpleNamespace(names=(), gaussians=SimpleNamespace(mass=()))
    monkeypatch.setattr(Engine, "open", lambda *arguments: None)
    monkeypatch.setattr(Engine, "detect_parts", lambda *arguments: no_parts)

    def run_command(content, *flags):
        for name in ("save_parts_mesh", "save_parts_figure"):
            monkeypatch.setattr(visualization, name, lambda asset, parts, path: path.write_bytes(content))
        arguments = ["parts", str(tmp_path / "dog.glb"), "--out", str(tmp_path), *flags]
        CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run_command


def read_outputs(directory):
    return {path.name: path.read_bytes() for path in directory.glob("dog.parts.*")}


@pytest.mark.parametrize("name", ["dog.parts.ply", "dog.parts.png"])
def test_foreign_file_is_replaced_only_with_overwrite(tmp_path, run_parts, name):
    (tmp_path / name).write_bytes(b"foreign")
    with pytest.raises(OutputConflictError, match=f"{name} exists and was not written by Canon"):
        run_parts(b"output")
    assert read_outputs(tmp_path) == {name: b"foreign"}
    run_parts(b"output", "--overwrite")
    assert read_outputs(tmp_path) == {"dog.parts.ply": b"output", "dog.parts.png": b"output"}


def test_own_outputs_are_replaced_unless_modified(tmp_path, run_parts):
    run_parts(b"first")
    run_parts(b"second")
    (tmp_path / "dog.parts.png").write_bytes(b"modified")
    with pytest.raises(OutputConflictError, match="was modified"):
        run_parts(b"third")
    assert read_outputs(tmp_path) == {"dog.parts.ply": b"second", "dog.parts.png": b"modified"}
