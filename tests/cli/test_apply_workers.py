"""`canon apply` accepts report paths as users write them, and writes each asset on a worker within a time limit."""

import json

from canon_core.batch.apply import apply_poses
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.tasks import BatchJob
from canon_core.options import Placement, Setup
from tests.support.format_samples import make_obj, make_text_stl, make_usd_mesh, make_usda
from tests.support.formats import ROTATION_TRANSFORM, list_files, read_report, write_files


def apply_rotation(directory, files, report_paths, **settings):
    write_files(directory / "in", files)
    records = ({"input": path, "status": "ok", "transform": ROTATION_TRANSFORM.tolist()} for path in report_paths)
    (directory / "poses.jsonl").write_text("\n".join(map(json.dumps, records)))
    job = BatchJob((directory / "in",), directory / "out", worker_count=1, **settings)
    return apply_poses(directory / "poses.jsonl", job, False, ProgressReporter())


def test_paths_are_normalized_and_missing_sidecars_are_summarized(tmp_path):
    files = {"a.stl": make_text_stl(), "props/b.obj": make_obj()}
    summary = apply_rotation(tmp_path, files, ["./a.stl", "props\\b.obj"])
    assert [(name, record["status"]) for name, record in read_report(tmp_path / "out").items()] == [
        (name, "ok") for name in files
    ]
    assert "props/b.obj: 'wedge.mtl' is missing" in summary.format_text()


def test_bake_ends_for_zero_time_codes_per_second(tmp_path):
    animation = "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 9: (1, 2, 3)}\n"
    animation += 'uniform token[] xformOpOrder = ["xformOp:translate"]'
    files = {
        "a.usda": b"#usda 1.0\n(\ntimeCodesPerSecond = 0\nendTimeCode = 9\nsubLayers = [@b.usda@]\n)\n",
        "b.usda": make_usda(make_usd_mesh("A", extra_properties=animation)),
    }
    summary = apply_rotation(tmp_path, files, ["a.usda"], placement=Placement(bake=True), setup=Setup(time_limit=60))
    assert summary.errors == []


def test_asset_fails_at_the_time_limit(tmp_path):
    summary = apply_rotation(tmp_path, {"a.stl": make_text_stl() * 20_000}, ["a.stl"], setup=Setup(time_limit=0.001))
    assert summary.errors == ["a.stl: processing exceeded the time limit of 0.001 s"]
    assert list_files(tmp_path / "out") == ["report.jsonl"]
