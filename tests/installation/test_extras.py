"""An installation without extras, simulated by blocking their modules in a child process."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from canon_core import synthetic

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
OPTIONAL_MODULES = ["torch", "transformers", "openai", "ray", "jinja2"]
SCRIPT = f"""
import sys

class BlockingFinder:
    def find_spec(self, name, path, target=None):
        if name in {OPTIONAL_MODULES}:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, BlockingFinder())
from canon_core.cli import main
main()
"""


def parse_names(requirements):
    return {canonicalize_name(Requirement(line).name) for line in requirements}


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("part-names kettle --ask", "openai"),
        ("parts models/chair.glb --parts seat,leg", "transformers"),
        ("match models/chair.glb models/chair.glb --out matched --embedding embedding.safetensors", "torch"),
        ("train models", "torch"),
    ],
)
def test_a_command_names_its_missing_extra(tmp_path, command, extra):
    synthetic.write_glb(synthetic.generate_model("chair", 0).mesh, tmp_path / "models/chair.glb")
    arguments = [sys.executable, "-c", SCRIPT, *command.split()]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2, process.stderr
    assert f'".[{extra}]"' in process.stderr and "Traceback" not in process.stderr


def test_the_base_dependencies_include_no_optional_library():
    assert not parse_names(PROJECT["dependencies"]) & set(OPTIONAL_MODULES)


def test_the_all_extra_includes_every_extra_for_users():
    extras = PROJECT["optional-dependencies"]
    assert Requirement(extras["all"][0]).extras == extras.keys() - {"all", "dev"}


def test_the_lock_file_satisfies_pyproject_and_names_no_host():
    text = (ROOT / "requirements.lock").read_text(encoding="utf-8")
    assert "://" not in text
    pins = [Requirement(line) for line in text.splitlines() if line[:1].isalnum()]
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    environment = {"python_version": (ROOT / ".python-version").read_text(encoding="utf-8").strip()}
    for group in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]:
        for requirement in map(Requirement, group):
            applies = requirement.marker is None or requirement.marker.evaluate(environment)
            if applies and requirement.name != PROJECT["name"]:
                assert versions.get(canonicalize_name(requirement.name), "0") in requirement.specifier, "run make lock"
                assert canonicalize_name(requirement.name) in versions, "run make lock"
