"""Install Canon outside the checkout, without extras, and run it."""

import subprocess
import sys
import venv

import numpy as np
import pytest

from canon_core.geometry.rotations import compute_rotation_angle, sample_random_rotation
from canon_core.sources import Mesh
from canon_core.synthetic import generate_model, write_glb
from tests.support.batch import read_report
from tests.support.blender import REPOSITORY_ROOT


@pytest.mark.parametrize("distribution", ["wheel", "git"])
def test_installed_command_solves_chair(distribution, tmp_path):
    chair, rotation = generate_model("chair", 3000).mesh, sample_random_rotation(np.random.default_rng(0))
    write_glb(chair, tmp_path / "reference.glb")
    write_glb(Mesh(chair.vertices @ rotation.T, chair.faces), tmp_path / "in/chair.glb")
    requirement = f"git+{REPOSITORY_ROOT.as_uri()}"
    if distribution == "wheel":
        build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        subprocess.run(build_command, cwd=REPOSITORY_ROOT, check=True)
        (requirement,) = tmp_path.glob("*.whl")
    venv.create(environment := tmp_path / "env", symlinks=True)
    install_command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", environment / "bin/python"]
    subprocess.run([*install_command, "--reinstall-package", "canon-blender", requirement], cwd=tmp_path, check=True)

    command = [environment / "bin/canon", "run", "in", "--out", "out", "--reference", "reference.glb"]
    subprocess.run(command, cwd=tmp_path, check=True)
    record = read_report(tmp_path / "out")["chair.glb"]
    assert compute_rotation_angle(np.array(record["rotation"]), rotation.T) < 1e-3
    assert (tmp_path / "out" / record["output"]).is_file()
    print(f"environment size: {sum(path.lstat().st_size for path in environment.rglob('*')) / 1e9:.2f} GB")
