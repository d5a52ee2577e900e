"""`canon run --format`, followed by `canon catalog`."""

import json
import subprocess
import sys

import pytest

from canon_core import create_asset_library
from canon_core.common import catalog
from canon_core.errors import UsageError
from tests.support.batch import collect_run_events, read_report, write_block_mesh

LIST_ASSETS_SCRIPT = """
import json, sys, bpy
assets = []
for path in sys.argv[1:]:
    bpy.ops.wm.open_mainfile(filepath=path)
    for block in (block for block in bpy.data.user_map() if block.asset_data):
        data, alpha = block.asset_data, block.preview.image_pixels_float[:][3::4]
        assets.append([block.name, data.catalog_id, data.tags.keys(), sum(alpha) / len(alpha), block.dimensions[2]])
print("ASSETS", json.dumps(assets))
"""


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """The output of a run over two files with one stem, whose report names a category and a doubtful pose."""
    directory = tmp_path_factory.mktemp("catalog")
    for name in ("seat.ply", "seat.stl"):
        write_block_mesh(directory / "in" / name, seed=1)
    options = ("--square-only", "--preset", "unreal", "--format", "glb", "--height", 2, "-j", 1)
    collect_run_events(directory / "in", "--out", directory / "out", *options)
    first, second = read_report(directory / "out").values()
    records = [first | {"category": "chair", "status": "ok"}, second | {"status": "review"}]
    (directory / "out/report.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return directory / "out"


def test_inputs_with_one_stem_get_separate_outputs(run_directory):
    assert [record["output"] for record in read_report(run_directory).values()] == ["seat.ply.glb", "seat.stl.glb"]


def test_library_has_previews_catalogs_and_tags(run_directory, tmp_path):
    assert create_asset_library(run_directory, tmp_path).status_counts == {"ok": 1, "review": 1}

    command = [sys.executable, "-c", LIST_ASSETS_SCRIPT, *sorted(tmp_path.glob("*.blend"))]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    chair, doubtful = json.loads(output.partition("ASSETS")[2].splitlines()[0])
    assert (chair[0], chair[2], doubtful[2]) == ("seat", ["canon", "chair"], ["canon", "needs review"])
    assert 0.1 < chair[3] < 0.9
    assert chair[4] == pytest.approx(2)
    lines = (tmp_path / catalog.CATALOG_FILE_NAME).read_text().splitlines()
    assert set(lines) == {"VERSION 1", f"{chair[1]}:Chair:Chair", f"{doubtful[1]}:Uncategorized:Uncategorized"}

    (tmp_path / "seat.ply.blend").write_bytes(b"edited by the user")
    summary = create_asset_library(run_directory, tmp_path)
    assert (summary.skipped_count, summary.status_counts["failed"]) == (1, 1)
    assert (tmp_path / "seat.ply.blend").read_bytes() == b"edited by the user"


def test_foreign_catalog_definitions_are_not_replaced(run_directory, tmp_path):
    (tmp_path / catalog.CATALOG_FILE_NAME).write_text("VERSION 1\n")
    with pytest.raises(UsageError, match="was not written by Canon"):
        create_asset_library(run_directory, tmp_path)


def test_names_stay_text_in_catalogs_and_file_names():
    text = catalog.add_catalog_definitions("VERSION 1\n# mine", ["a:b/c\nVERSION 2"])
    assert text.splitlines()[:2] == ["VERSION 1", "# mine"]
    assert [line.count(":") for line in text.splitlines()[2:]] == [2]
    assert catalog.add_catalog_definitions(text, ["a:b/c\nVERSION 2"]) == text
    names = ["../up", "NUL", "", "Stuhl ü", "a\nb"]
    assert list(map(catalog.sanitize_file_stem, names)) == ["_up", "_NUL", "asset", "Stuhl ü", "a_b"]
