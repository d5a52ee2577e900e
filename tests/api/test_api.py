import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import canon_core
from canon_core import api, synthetic
from canon_core.demo import DEMO_CATEGORIES, run_demo
from canon_core.geometry.rotations import compute_rotation_angle


@pytest.fixture(autouse=True)
def use_session_engine(engine, monkeypatch):
    monkeypatch.setattr(api, "_get_engine", lambda: engine)


def test_canonicalize_accepts_arrays_and_paths(make_model, sample_rotation, tmp_path):
    mesh, rotation = make_model("chair").mesh, sample_rotation()
    result = canon_core.canonicalize(((mesh.vertices @ rotation.T).tolist(), mesh.faces.tolist()))
    assert compute_rotation_angle(result.rotation, rotation.T) < 1e-3
    synthetic.write_glb(mesh, tmp_path / "chair.glb")
    tilted = canon_core.Mesh(mesh.vertices @ rotation.T, mesh.faces)
    for reference in (tilted, canon_core.load_reference(tilted)):
        assert (
            compute_rotation_angle(canon_core.canonicalize(str(tmp_path / "chair.glb"), reference).rotation, rotation)
            < 1e-3
        )


def test_errors_name_file(make_model, tmp_path):
    with pytest.raises(canon_core.AssetError, match=r"gone\.glb"):
        canon_core.canonicalize(tmp_path / "gone.glb")
    with pytest.raises(canon_core.UsageError, match=r"the reference gone\.glb"):
        canon_core.canonicalize(make_model("chair").mesh, tmp_path / "gone.glb")


def list_imported_modules(code):
    process = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return set(process.stdout.split())


def test_cli_import_loads_no_large_library():
    large_libraries = {"bpy", "numpy", "scipy", "torch", "transformers", "openai"}
    assert not list_imported_modules("import canon_core.cli") & large_libraries


@pytest.mark.parametrize(("constraint", "unused"), [("square-only", {"onnxruntime"}), ("none", set())])
def test_default_method_imports_only_required_libraries(constraint, unused):
    code = f"""
from canon_core import Options, canonicalize, synthetic
assert canonicalize(synthetic.generate_model("chair").mesh, options=Options(constraint="{constraint}")).snapped
"""
    assert not list_imported_modules(code) & {"bpy", "torch", "transformers", *unused}


def test_demo_writes_report_and_image(tmp_path):
    image = np.asarray(Image.open(run_demo(tmp_path)))
    records = [json.loads(line) for line in (tmp_path / "upright/report.jsonl").read_text().splitlines()]
    assert sorted(record["output"] for record in records) == sorted(f"{category}.glb" for category in DEMO_CATEGORIES)
    assert image.std() > 20


def test_demo_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(canon_core.UsageError, match="holds other files"):
        run_demo(tmp_path)
