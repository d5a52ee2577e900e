"""The zip's layout and the engine's location. `tests/slow/test_addon_installation.py` tests the zips with wheels."""

import os
import runpy
import subprocess
import sys
import tomllib
import zipfile

import pytest

from canon_addon.engine_client import location
from canon_addon.engine_client.child_process import ChildProcess
from canon_core import __version__
from tests.support.blender import REPOSITORY_ROOT

WHEEL_NAMES = [f"canon_blender-{__version__}-py3-none-any.whl", "scipy-1.15.3-cp311-cp311-win_amd64.whl"]


@pytest.fixture(scope="module")
def platform_zip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("platform")
    for name in WHEEL_NAMES:
        zipfile.ZipFile(directory / name, "w").close()
    write_archive = runpy.run_path(str(REPOSITORY_ROOT / "tools" / "build_addon.py"))["write_archive"]
    return write_archive(directory / "canon.zip", [directory / name for name in WHEEL_NAMES], "windows-x64")


def test_zip_passes_blender_validation(blender, platform_zip, blender_environment):
    subprocess.run([blender, "--command", "extension", "validate", platform_zip], env=blender_environment, check=True)


def test_manifest_lists_platform_wheels_and_permissions(platform_zip):
    with zipfile.ZipFile(platform_zip) as archive:
        manifest, names = tomllib.loads(archive.read("blender_manifest.toml").decode()), archive.namelist()
    assert manifest["version"] == __version__ and manifest["platforms"] == ["windows-x64"]
    assert manifest["wheels"] == [f"./wheels/{name}" for name in WHEEL_NAMES]
    assert manifest["permissions"].keys() == {"files", "network"}
    assert {"blender_scripts/batch_canon.py", "common/ipc.py", *(f"wheels/{name}" for name in WHEEL_NAMES)} <= {*names}
    assert f"/wheels/{WHEEL_NAMES[0]}" in location.build_install_command()


def test_package_imports_without_bpy():
    script = "import sys, canon_addon; sys.exit('bpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bundled_engine_imports_from_wheels_and_ignores_python_variables(tmp_path, monkeypatch):
    assert location.find_bundled_variables(tmp_path, tmp_path) is None
    package = tmp_path / ".local" / "lib" / location.PYTHON_NAME / "site-packages" / "canon_core"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("print('bundled é')", encoding="utf-8")
    monkeypatch.setenv("PYTHONHOME", os.devnull)
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    command = location.build_python_command(location.find_blender_python(), "canon_core")
    with ChildProcess(command, location.find_bundled_variables(tmp_path, tmp_path)) as child:
        assert [line for lines in child.poll_output() for line in lines] == ["bundled é"]


@pytest.mark.parametrize("name", location.ENVIRONMENT_PYTHON_PATHS)
def test_environment_directory_resolves_to_interpreter(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    assert location.resolve_python(tmp_path) == location.resolve_python(tmp_path / name) == tmp_path / name


def test_check_python_names_each_cause(tmp_path, monkeypatch):
    python = location.resolve_python(sys.prefix)
    assert location.check_python(python) is None
    assert "could not be started" in location.check_python(tmp_path / "missing")
    assert "does not have Canon" in location.check_python(location.resolve_python(sys._base_executable))
    monkeypatch.setattr(location, "get_addon_version", lambda: "99.0")
    assert f"has Canon {__version__}, and the add-on needs 99.0" in location.check_python(python)
