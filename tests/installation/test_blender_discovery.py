"""On a Python without a bpy wheel, the client runs an installed Blender."""

import sys

import pytest

from canon_core.errors import UsageError
from canon_core.options import Setup
from canon_core.rendering import blender_client

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mock executables use Linux's install locations")


def write_mock_blender(directory, version):
    directory.mkdir()
    path = directory / "blender"
    path.write_text(f"#!/bin/sh\necho Blender {version}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture(autouse=True)
def remove_bpy(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "bpy", None)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def hide_system_blenders(monkeypatch, tmp_path):
    from canon_core.rendering import blender_executable

    list_install_paths = blender_executable.list_install_paths
    monkeypatch.setattr(
        blender_executable,
        "list_install_paths",
        lambda: [path for path in list_install_paths() if path.is_relative_to(tmp_path)],
    )


def test_blender_on_path_is_preferred(tmp_path):
    expected = write_mock_blender(tmp_path / "bin", "4.2.1")
    write_mock_blender(tmp_path / "blender-5.0.0-linux-x64", "5.0.0")
    assert blender_client._build_command(Setup())[0] == expected


def test_unsupported_blender_is_skipped_for_newest_install(tmp_path, hide_system_blenders):
    write_mock_blender(tmp_path / "bin", "3.4.1")
    write_mock_blender(tmp_path / "blender-5.9.0-linux-x64", "5.9.0")
    expected = write_mock_blender(tmp_path / "blender-5.10.0-linux-x64", "5.10.0")
    assert blender_client._build_command(Setup())[0] == expected


def test_error_names_rejected_executable(tmp_path, hide_system_blenders):
    write_mock_blender(tmp_path / "bin", "3.4.1")
    with pytest.raises(UsageError, match=r"--blender.*bin/blender is 3\.4"):
        blender_client._build_command(Setup())
