"""`blender -b -P batch_canon.py`, in a real executable."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from canon_core.sources import Mesh
from canon_core.synthetic import generate_model, write_glb
from tests.support.blender import REPOSITORY_ROOT

SCRIPT = REPOSITORY_ROOT / "blender_scripts" / "batch_canon.py"
REFERENCE_ROTATION = Rotation.from_euler("xz", [90, 90], degrees=True).as_matrix()  # a pose that no head would predict
VALID_FILES = ["a.glb", "b.glb", "deeper/c.stl", "deeper/d.ply", "e é.obj"]
MALFORMED_FILES = ["empty.stl", "truncated file.glb"]
REIMPORT_SCRIPT = """
import sys, bpy, numpy as np
importers = {"glb": bpy.ops.import_scene.gltf, "obj": bpy.ops.wm.obj_import, "ply": bpy.ops.wm.ply_import,
             "stl": bpy.ops.wm.stl_import}
for path in sys.argv[sys.argv.index("--") + 1:]:
    bpy.data.batch_remove(bpy.data.objects)
    importers[path[-3:]](filepath=path)
    bpy.context.view_layer.update()
    meshes = [obj for obj in bpy.data.objects if obj.type == "MESH"]
    np.save(path + ".npy", [obj.matrix_world @ vertex.co for obj in meshes for vertex in obj.data.vertices])
"""


def run_batch_script(blender, blender_environment, *arguments, script=SCRIPT):
    command = [blender, "-b", "-P", script, "--", *arguments]
    return subprocess.run(command, env=blender_environment, capture_output=True, text=True, timeout=600)


def write_rotated_mesh(mesh, rotation, path):
    rotated = Mesh(mesh.vertices @ rotation.T, mesh.faces, mesh.colours)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".glb":
        write_glb(rotated, path)
    else:
        trimesh.Trimesh(rotated.vertices, rotated.faces, process=False).export(path)


def test_valid_files_follow_reference_and_malformed_files_fail(blender, blender_environment, tmp_path):
    chairs = {name: generate_model("chair", seed).mesh for seed, name in enumerate(VALID_FILES, start=1)}
    input_directory, output_directory = tmp_path / "my assets", tmp_path / "out"
    for (name, chair), rotation in zip(chairs.items(), Rotation.random(len(VALID_FILES), 3).as_matrix(), strict=True):
        write_rotated_mesh(chair, rotation, input_directory / name)
    (input_directory / "truncated file.glb").write_bytes((input_directory / "a.glb").read_bytes()[:999])
    (input_directory / "empty.stl").touch()
    write_rotated_mesh(generate_model("chair", 0).mesh, REFERENCE_ROTATION, tmp_path / "reference.glb")

    process = run_batch_script(
        blender,
        blender_environment,
        input_directory,
        "--out",
        output_directory,
        "--reference",
        tmp_path / "reference.glb",
        "--jobs",
        "1",
    )
    assert process.returncode == 1, process.stdout + process.stderr
    report = {
        line["input"]: line
        for line in map(json.loads, (output_directory / "report.jsonl").read_text("utf-8").splitlines())
    }
    assert sorted(report) == sorted(VALID_FILES + MALFORMED_FILES)
    assert (
        sorted(name for name, line in report.items() if line["status"] == "failed" and line["error"]) == MALFORMED_FILES
    )
    assert all(
        name in process.stdout + process.stderr and not (output_directory / name).exists() for name in MALFORMED_FILES
    )

    command = [
        blender,
        "-b",
        "--python-exit-code",
        "1",
        "--python-expr",
        REIMPORT_SCRIPT,
        "--",
        *(output_directory / name for name in VALID_FILES),
    ]
    subprocess.run(command, env=blender_environment, check=True)
    aligned_count = 0
    for name, chair in chairs.items():
        actual, expected = np.load(output_directory / f"{name}.npy"), chair.vertices @ REFERENCE_ROTATION.T
        distances = np.linalg.norm(actual[:, None] - expected, axis=2).min(1)
        aligned_count += distances.max() < 0.02 * np.ptp(expected)
    assert aligned_count >= len(VALID_FILES) - 1


def test_usage_error_exits_with_2_from_engine_in_home_directory(blender, blender_environment, tmp_path):
    (tmp_path / "engine").symlink_to(sys.prefix)
    blender_environment |= {
        "HOME": str(tmp_path),
        "CANON_PYTHON": f"~/engine/{Path(sys.executable).relative_to(sys.prefix)}",
    }
    process = run_batch_script(blender, blender_environment, tmp_path / "missing", "--out", tmp_path / "out")
    assert process.returncode == 2 and "missing" in process.stderr


@pytest.mark.parametrize("python", ["", sys._base_executable], ids=["none", "one without Canon"])
def test_script_in_zip_explains_missing_engine(python, blender, blender_environment, built_extension, tmp_path):
    with zipfile.ZipFile(next(built_extension.glob("*.zip"))) as archive:
        archive.extractall(tmp_path / "canon")
    script = tmp_path / "canon" / "blender_scripts" / "batch_canon.py"
    process = run_batch_script(
        blender, blender_environment | {"CANON_PYTHON": python}, tmp_path, "--out", tmp_path / "out", script=script
    )
    assert process.returncode == 2 and "zip for this platform" in process.stderr
