"""`canon run`, `canon apply` and `canon export-poses` on directories."""

import json
import shutil

import numpy as np
import plyfile
import pytest
import trimesh
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from canon_core.batch.apply import apply_poses, export_pose_file
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.tasks import BatchJob
from canon_core.errors import UsageError
from canon_core.formats.pose_files import project_to_scaled_rotation
from canon_core.synthetic import generate_model
from tests.support import format_samples
from tests.support.format_samples import FACES, VERTICES
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SIMILARITY_TRANSFORM,
    apply_transform,
    convert_to_y_up,
    read_output_files,
    read_report,
    reimport_files,
    run_cli_checked,
    transform_file,
    write_files,
)

OPTIONS = ("--square-only", "--jobs", "1", "--group", "folder", "--convention", "unity", "--floor", "--bake")
PARTS = [f"print/{name}.stl" for name in ("back", "legs", "seat")]
CLIPS = ["hero/hero.fbx", "hero/animations/hero@walk.fbx"]


def read_triangles(path):
    return trimesh.load_mesh(path, process=False).triangles


@pytest.fixture(scope="module")
def run_directories(scenes, tmp_path_factory):
    """Return the input and output of a run on a chair, in three files and as a GLB, and a character with a clip."""
    directory = tmp_path_factory.mktemp("commands")
    model = generate_model("chair")
    chair = trimesh.Trimesh(apply_transform(ROTATION_TRANSFORM, model.mesh.vertices), model.mesh.faces, process=False)
    parts = chair.submesh(np.array_split(np.arange(len(chair.faces)), 3))
    files = {name: part.export(file_type="stl") for name, part in zip(PARTS, parts, strict=True)}
    files |= {
        name: transform_file(scenes / name.rpartition("/")[2], ROTATION_TRANSFORM, directory / "tilted")[0].read_bytes()
        for name in CLIPS
    }
    files |= {"whole/chair.glb": chair.export(file_type="glb"), "bad/empty.obj": b"", "notes.txt": b"x"}
    write_files(directory / "in", files)
    output = run_cli_checked("run", directory / "in", "--out", directory / "out", *OPTIONS, exit_code=1)
    assert "bad/empty.obj: the file is empty" in output
    assert "Left out 2 files" in output
    assert read_output_files(directory / "in") == files
    return directory / "in", directory / "out"


def test_grouped_files_share_one_transform(run_directories):
    record = read_report(run_directories[1])[PARTS[0]]
    before, after = (np.vstack([read_triangles(directory / name) for name in PARTS]) for directory in run_directories)
    assert record["files"] == PARTS
    assert_allclose(after, apply_transform(np.array(record["transform"]), before), atol=1e-5)
    assert np.abs(after - before).max() > 0.1
    assert after[..., 1].min() == pytest.approx(0, abs=1e-5)  # Y is up in Unity


def test_baked_glb_has_the_transform_in_its_vertices(run_directories):
    inputs, output_directory = run_directories
    (mesh,) = trimesh.load_scene(output_directory / "whole/chair.glb", process=False).geometry.values()
    transform = convert_to_y_up(np.array(read_report(output_directory)["whole/chair.glb"]["transform"]))
    assert_allclose(mesh.triangles, apply_transform(transform, read_triangles(inputs / "whole/chair.glb")), atol=1e-5)
    assert mesh.area_faces[np.abs(mesh.face_normals).max(axis=1) > 0.9999].sum() > 0.4 * mesh.area


def test_character_and_clip_share_one_transform(run_directories):
    record = read_report(run_directories[1])[CLIPS[0]]
    imported = reimport_files([directory / name for name in CLIPS for directory in run_directories])
    assert record["files"] == CLIPS
    for before, after in (imported[:2], imported[2:]):
        assert (
            before.compute_relative_error(after, np.array(record["transform"]))
            < 1e-5
            < before.compute_relative_error(after, np.eye(4))
        )


def test_run_is_idempotent(run_directories, tmp_path):
    run_cli_checked("run", run_directories[1], "--out", tmp_path, *OPTIONS)
    assert read_output_files(tmp_path) == read_output_files(run_directories[1])


def test_apply_reproduces_the_outputs_of_a_run(run_directories, tmp_path):
    inputs, output_directory = run_directories
    run_cli_checked("apply", output_directory / "report.jsonl", inputs, "--out", tmp_path, "--copy-rest", exit_code=1)
    assert read_output_files(tmp_path) == read_output_files(inputs) | read_output_files(output_directory)
    assert read_report(tmp_path) == read_report(output_directory)


def apply_and_read_report(poses, inputs, output_directory, normalize=False):
    apply_poses(poses, BatchJob((inputs,), output_directory), normalize, ProgressReporter())
    return read_report(output_directory)


def test_pose_file_applies_in_file_axes_and_round_trips(tmp_path):
    files = {
        "in/chair/u1.glb": format_samples.GltfBuilder().to_glb(),
        "in/chair/u2.ply": format_samples.make_ply(),
        "in/u3.off": format_samples.make_off(),
    }
    poses = {"chair": [[uid, ROTATION_TRANSFORM[:3, :3].round(4).tolist()] for uid in ("u1", "u2", "absent")]}
    write_files(tmp_path, files | {"poses.json": b"\xef\xbb\xbf" + json.dumps(poses).encode()})
    run_cli_checked("apply", tmp_path / "poses.json", tmp_path / "in", "--out", tmp_path / "out", "--normalize")
    centered = VERTICES - VERTICES.mean(axis=0)
    expected = apply_transform(ROTATION_TRANSFORM, centered / np.linalg.norm(centered, axis=1).max())
    assert_allclose(read_triangles(tmp_path / "out/chair/u1.glb"), expected[FACES], atol=1e-3)
    assert_allclose(plyfile.PlyData.read(tmp_path / "out/chair/u2.ply")["vertex"]["y"], expected[:, 1], atol=1e-3)
    assert list(read_report(tmp_path / "out")) == ["chair/u1.glb", "chair/u2.ply"]
    run_cli_checked("export-poses", tmp_path / "out/report.jsonl", tmp_path / "in", "--out", tmp_path / "again.json")
    (entries,) = json.loads((tmp_path / "again.json").read_text()).values()
    assert [uid for uid, _ in entries] == ["u1", "u2"]
    assert_allclose([rotation for _, rotation in entries], [ROTATION_TRANSFORM[:3, :3]] * 2, atol=1e-3)


def format_record(name, transform=ROTATION_TRANSFORM, **fields):
    return json.dumps({"input": name, "status": "ok", "transform": np.array(transform).tolist()} | fields) + "\r\n"


def test_invalid_record_fails_only_its_asset(tmp_path):
    write_files(
        tmp_path,
        {f"{name}.off": format_samples.make_off() for name in ("in/a", "in/b", "in/c", "in/d", "in/e", "secret")},
    )
    lines = [
        format_record("a.off", files=["../secret.off"]),
        format_record("../secret.off"),
        format_record("b.off", np.diag([1, 1, -1, 1])),
    ]
    lines += [format_record("c.off", np.diag([1, 2, 1, 1])), format_record("d.off", rotation=np.eye(3).tolist())]
    lines += [format_record("e.off", SIMILARITY_TRANSFORM.T)]
    records = apply_and_read_report(
        write_files(tmp_path, {"r.jsonl": "".join(lines).encode()}), tmp_path / "in", tmp_path / "o/ut"
    )
    assert list(read_output_files(tmp_path / "o/ut")) == ["a.off"]
    assert sorted(path.name for path in (tmp_path / "o").iterdir()) == ["ut"]
    for name, cause in {"b.off": "mirrors", "c.off": "stretches", "d.off": "disagree", "e.off": "last row"}.items():
        assert cause in records[name]["error"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.json", '{"chair": ["a"]}', "not a pose file"),
        ("p.json", '{"chair": [["a", [1, 2]]]}', "not a pose file"),
        ("p.json", "{}", "has no pose for any asset"),
        ("r.jsonl", format_record("a.off")[:30], "line 1 of"),
        ("r.jsonl", format_record("a.off", version=99), "needs a newer Canon"),
    ],
)
def test_invalid_poses_are_a_usage_error(tmp_path, name, text, cause):
    poses = write_files(tmp_path, {name: text.encode(), "in/a.off": format_samples.make_off()})
    with pytest.raises(UsageError, match=cause):
        apply_and_read_report(poses, tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_export_rejects_two_poses_with_one_uid(tmp_path):
    write_files(tmp_path, {"in/chair/1/model.off": format_samples.make_off()})
    shutil.copytree(tmp_path / "in/chair/1", tmp_path / "in/chair/2")
    lines = (
        format_record(f"chair/{index}/model.off", rotation=matrix[:3, :3].tolist())
        for index, matrix in ((1, ROTATION_TRANSFORM), (2, np.eye(4)))
    )
    with pytest.raises(UsageError, match="two assets in chair are named model"):
        export_pose_file(
            write_files(tmp_path, {"r.jsonl": "".join(lines).encode()}), [tmp_path / "in"], tmp_path / "p.json"
        )


def test_rounded_rotation_has_no_scale():
    rounded = Rotation.random(1000, random_state=0).as_matrix().round(2)
    assert_allclose(np.linalg.det([project_to_scaled_rotation(matrix) for matrix in rounded]), 1)
    assert np.linalg.det(project_to_scaled_rotation((1.005 * ROTATION_TRANSFORM[:3, :3]).round(6))) == pytest.approx(
        1.005**3, abs=1e-5
    )


def test_export_accepts_transform_only_record_and_names_invalid_one(tmp_path):
    report_file = write_files(
        tmp_path,
        {"r.jsonl": format_record("a.off", SIMILARITY_TRANSFORM).encode(), "in/a.off": format_samples.make_off()},
    )
    assert export_pose_file(report_file, [tmp_path / "in"], tmp_path / "p.json") == 1
    assert_allclose(json.loads((tmp_path / "p.json").read_text())["in"][0][1], ROTATION_TRANSFORM[:3, :3])
    report_file.write_text(format_record("a.off", rotation=[1, 2]))
    with pytest.raises(UsageError, match=r"a\.off: the rotation and the transform"):
        export_pose_file(report_file, [tmp_path / "in"], tmp_path / "p.json")
