"""Run a directory of real files against a tilted reference, and check each output with Blender and the glTF validator.

CANON_TEST_FILES names the directory, and CANON_TEST_FLAGS adds options of `canon run`. `pytest -s` lists each file.
"""

import filecmp
import os
import shlex
import tempfile
from pathlib import Path

import numpy as np
import pytest

from canon_core import formats
from canon_core.geometry.rotations import compute_rotation_angle
from canon_core.sources import Mesh
from canon_core.synthetic import generate_model, write_glb
from tests.support.batch import collect_run_events, read_report
from tests.support.blender import REPOSITORY_ROOT
from tests.support.formats import ROTATION_TRANSFORM, ImportedScene, apply_transform, reimport_files, run_gltf_validator

INPUTS = Path(os.environ.get("CANON_TEST_FILES") or REPOSITORY_ROOT.parent / "shared/formats").resolve()
MAX_RELATIVE_ERROR = 1e-4  # of an asset's extent: Blender computes in float32, through chains of dozens of bones


def import_scenes(paths, temporary_directory):
    """Import each file into Blender or, where Blender cannot read it, Canon's decoded copy."""
    scenes = dict(zip(paths, reimport_files(paths), strict=True))
    decoded = {
        path: formats.prepare_import(path, Path(tempfile.mkdtemp(dir=temporary_directory)))
        for path in paths
        if not scenes[path]
    }
    copies = {path: copy for path, copy in decoded.items() if isinstance(copy, Path)}
    scenes |= zip(copies, reimport_files(list(copies.values())), strict=True)
    return scenes | {
        path: ImportedScene(mesh.vertices[None], ()) for path, mesh in decoded.items() if path not in copies
    }


def compute_rotation_degrees(record):
    return np.degrees(compute_rotation_angle(np.array(record["rotation"]), np.eye(3)))


@pytest.mark.skipif(not INPUTS.is_dir(), reason="needs a directory of sample files in CANON_TEST_FILES")
def test_outputs_equal_transformed_inputs(tmp_path):
    chair, output, reference = generate_model("chair").mesh, tmp_path / "out", tmp_path / "chair.glb"
    write_glb(Mesh(apply_transform(ROTATION_TRANSFORM, chair.vertices), chair.faces, chair.colours), reference)
    flags = ["--reference", reference, *shlex.split(os.environ.get("CANON_TEST_FLAGS", ""))]
    collect_run_events(INPUTS, "--out", output, *flags)
    records = read_report(output).values()
    print(*(f"rejected: {record['error']}" for record in records if not record["output"]), sep="\n")
    written = {name: record for record in records if record["output"] for name in record["files"]}
    assert written

    scenes, errors = import_scenes([root / name for name in written for root in (INPUTS, output)], tmp_path), {}
    for name, record in written.items():
        before, after = scenes[INPUTS / name], scenes[output / name]
        errors[name] = before.compute_relative_error(after, np.array(record["transform"])) if before else np.inf
        print(f"{compute_rotation_degrees(record):5.1f}° {errors[name]:7.1e} {name}", *record["notes"], sep="\n    - ")
    assert not {name: error for name, error in errors.items() if error > MAX_RELATIVE_ERROR}

    gltf_names = [name for name in written if formats.get_format_name(Path(name)) == "gltf"]
    issues = (run_gltf_validator([root / name for name in gltf_names]) for root in (INPUTS, output))
    assert not {name: after - before for name, before, after in zip(gltf_names, *issues, strict=True) if after - before}

    collect_run_events(output, "--out", second_output := tmp_path / "second", *flags)
    for name, record in read_report(second_output).items():
        if record["output"] and not filecmp.cmp(output / name, second_output / record["output"], shallow=False):
            print(f"a run on the output rotates {name} by {compute_rotation_degrees(record):.2g}°")
