"""The outputs, report and usage errors of `canon run`."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from typer.testing import CliRunner

from canon_core.batch.task_runner import TaskRunner
from canon_core.batch.tasks import Task
from canon_core.cli import app
from canon_core.engine import Engine
from canon_core.errors import UsageError
from canon_core.formats.discovery import AssetFiles
from canon_core.geometry.rotations import compute_rotation_angle, sample_random_rotation
from canon_core.options import Options, Placement
from tests.support.batch import (
    collect_processed_assets,
    collect_run_events,
    read_directory_files,
    read_report,
    run_cli,
    write_block_mesh,
)

RESULT_FIELDS = {"input", "status", "rotation", "transform", "confidence", "alternatives", "output", "error", "version"}
PROVENANCE_FIELDS = {"method", "detector", "reference", "head"}


def test_outputs_match_inputs_and_report(baseline):
    inputs, output_directory, _ = baseline
    records = read_report(output_directory)
    assert list(records) == sorted(read_directory_files(inputs))
    assert all(record.keys() >= RESULT_FIELDS | PROVENANCE_FIELDS for record in records.values())
    output_names = {record["output"] for record in records.values() if record["output"]}
    assert set(read_directory_files(output_directory)) == {*output_names, "report.jsonl"}
    is_axis_aligned = []
    for name in (name for name in records if name.endswith((".stl", ".ply"))):
        expected = trimesh.load(inputs / name, process=False).apply_transform(records[name]["transform"])
        written = trimesh.load(output_directory / name, process=False)
        np.testing.assert_allclose(written.vertices, expected.vertices, atol=1e-5)
        is_axis_aligned.append(np.allclose(np.abs(written.face_normals).max(axis=1), 1, atol=1e-5))
    assert np.mean(is_axis_aligned) >= 0.8


def test_failure_names_file_and_cause(baseline):
    _, output_directory, events = baseline
    failed = {name: record for name, record in read_report(output_directory).items() if record["status"] == "failed"}
    assert list(failed) == ["shelf2/0011.glb", "shelf2/0023.glb"]
    assert failed["shelf2/0011.glb"]["error"] == "shelf2/0011.glb: the file is empty"
    assert all(record["output"] is None and record["error"] in events[-1]["text"] for record in failed.values())


def test_progress_events_count_all_assets(baseline):
    start, *assets, end = baseline.events
    assert start == {"version": 1, "event": "start", "total": 24, "done": 0}
    assert [event["done"] for event in assets] == list(range(1, 25))
    assert (end["ok"] + end["review"], end["failed"], end["left_out"]) == (22, 2, 2)


def test_asset_uses_reference_of_nearest_category(tmp_path):
    mesh = trimesh.load(write_block_mesh(tmp_path / "mesh.ply", seed=1))
    rng = np.random.default_rng(0)
    names = ["references/Seats.ply", "references/bench.ply", "in/seats/a.ply", "in/seats/bench/old/b.ply", "in/c.ply"]
    rotations = {name: sample_random_rotation(rng) for name in [*names, "in/lamp/d.ply"]}
    for name, rotation in rotations.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        trimesh.Trimesh(np.array(mesh.vertices) @ rotation.T, mesh.faces).export(tmp_path / name)
    (tmp_path / "references/lamp.glb").write_bytes(b"not a model")

    paths = (tmp_path / "in", "--out", tmp_path / "out", "--references", tmp_path / "references")
    assert "No reference for 1 asset" in collect_run_events(*paths, "--dry-run", "-j", 1)[-1]["text"]

    records = read_report(tmp_path / "out")
    for asset, reference in (("seats/a.ply", "Seats.ply"), ("seats/bench/old/b.ply", "bench.ply")):
        assert records[asset]["reference"] == reference
        result = np.array(records[asset]["rotation"]) @ rotations[f"in/{asset}"]
        assert np.degrees(compute_rotation_angle(result, rotations[f"references/{reference}"])) < 1
    assert records["c.ply"]["reference"] is None
    assert "the reference lamp.glb cannot be used" in records["lamp/d.ply"]["error"]
    assert list(read_directory_files(tmp_path / "out")) == ["report.jsonl"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_are_preserved_and_control_characters_escaped(tmp_path):
    names = ["椅子 été.stl", os.fsdecode(b"caf\xe9.stl"), "two\nlines.stl"]
    for name in names:
        write_block_mesh(tmp_path / "plain.stl", seed=0).rename(tmp_path / name)
    (tmp_path / "\x1b[2J.stl").touch()
    result = run_cli("run", tmp_path, "--out", tmp_path / "out", "--square-only", "-j", 1)
    assert result.returncode == 1
    assert "\\x1b[2J.stl: the file is empty" in result.stdout
    assert set(read_directory_files(tmp_path / "out")) == {*names, "report.jsonl"}
    assert collect_processed_assets(tmp_path, "--out", tmp_path / "out", "--square-only") == {"\x1b[2J.stl"}


def test_oversized_file_is_rejected_without_hashing(tmp_path, monkeypatch):
    with (tmp_path / "huge.stl").open("wb") as file:
        file.truncate(9 << 30)
    monkeypatch.delattr(hashlib, "file_digest")
    task = Task(AssetFiles(tmp_path, ("huge.stl",)), Options(), Placement(), None)
    assert "limit" in TaskRunner(Engine()).process_task(task).record.error


def test_reference_sidecar_files_are_not_overwritten(tmp_path):
    for directory, name in (("in", "a"), ("out", "good")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / f"{name}.obj").write_text("mtllib wood.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n")
        (tmp_path / directory / "wood.mtl").write_text(f"newmtl {name}\n")
    arguments = ["run", tmp_path / "in", "--out", tmp_path / "out", "--reference", tmp_path / "out/good.obj"]
    with pytest.raises(UsageError, match=r"wood\.mtl.*would be overwritten"):
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (tmp_path / "out/wood.mtl").read_text() == "newmtl good\n"


def test_copy_rest_copies_other_files_and_failed_assets(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/license.txt").write_text("free")
    (tmp_path / "in/broken.stl").touch()
    end = collect_run_events(tmp_path / "in", "--out", tmp_path / "out", "--square-only", "--copy-rest")[-1]
    assert end["left_out"] == 0
    assert read_directory_files(tmp_path / "out").items() > read_directory_files(tmp_path / "in").items()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing --out out", "missing does not exist"),
        ("empty --out out", "found no assets"),
        ("in --out in", "would overwrite the input"),
        ("in --out in/a.stl", "is a file"),
        ("in other --out out", "both be written to a.stl"),
        ("in --out other --reference other/a.stl", "would be overwritten"),
        ("in --out out --reference missing.glb", "missing.glb does not exist"),
        ("in --out out --reference other", "use --references"),
        ("in --out out --references empty", "contains no references"),
        ("in --out out --references duplicates", "both references for a"),
        ("in --out out --reference in/a.stl --references other", "not both"),
        ("in --out out --method paper", "needs a reference"),
        ("in --out out --parts seat,leg", "needs a reference"),
        ("in --out out --keep-up --up-only", "only one of --keep-up and --up-only"),
        ("in --out out --head missing", "missing does not exist"),
        ("in --out out --blender missing", "not a Blender executable"),
        ("in --out out --time-limit 0", "above 0"),
        ("in --out out --threshold nan", "from 0 to 1"),
    ],
)
def test_usage_error_names_cause_and_writes_nothing(tmp_path, monkeypatch, arguments, cause):
    for name in ("in/a.stl", "other/a.stl", "duplicates/a.stl", "duplicates/a.ply"):
        write_block_mesh(tmp_path / name, seed=0)
    (tmp_path / "empty").mkdir()
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        CliRunner().invoke(app, ["run", *arguments.split()], catch_exceptions=False)
    assert sorted(tmp_path.rglob("*")) == before


def test_corrupt_single_reference_is_usage_error(tmp_path):
    (tmp_path / "chair.glb").write_bytes(b"not a model")
    result = run_cli(
        "run", write_block_mesh(tmp_path / "a.stl", 0), "--out", tmp_path / "out", "--reference", tmp_path / "chair.glb"
    )
    assert result.returncode == 2
    assert "the reference chair.glb cannot be used" in result.stderr


def test_parent_process_imports_no_heavy_modules():
    script = "import sys, json, canon_core.cli, canon_core.batch.run; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert not {"torch", "bpy", "ray", "scipy", "pxr"} & set(modules)
