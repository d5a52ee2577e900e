"""Version 1 of the report and of the output directory's database."""

import json
import shutil
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import trimesh

from canon_core.batch.database import open_result_database
from canon_core.batch.serialization import encode_json
from tests.support.stored_formats import (
    CANON_COMMAND,
    TIMEOUT_SECONDS,
    VERSION_1,
    assert_contains,
    read_expected,
    run_canon,
)

STORED_OUTPUT = VERSION_1 / "run/output"
CHAIR = "chairs/chair.obj"  # has a sidecar file, a reference and two overrides
MATERIAL = "chairs/chair.mtl"
ASSET_NAMES = ("cabinet.glb", CHAIR, "office.glb")
RENAMED_CARD_KEYS = {"written": "is_written", "options": "candidates", "changes": "override_count"}


def read_report(output_directory):
    lines = (output_directory / "report.jsonl").read_text(encoding="utf-8").splitlines()
    return {record["input"]: record for record in map(json.loads, lines)}


def read_vertices(path):
    return trimesh.load_scene(path, process=False).to_mesh().vertices


def list_output_files(output_directory):
    paths = (path.relative_to(output_directory) for path in output_directory.rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if path.parts[0] != ".canon"}


@contextmanager
def open_gallery(output_directory):
    """Start `canon review` and yield an HTTP client for it."""
    command = [*CANON_COMMAND, "review", str(output_directory), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = httpx.URL(server.stdout.readline().split()[-1])
            headers = {"origin": f"http://{url.host}:{url.port}"}
            with httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def test_database_values_are_written_with_released_keys(run_directory):
    with open_result_database(run_directory / "output") as database:
        task_text, manifest_text, override_text = database.connection.execute(
            "SELECT entry, trail, choice FROM assets JOIN choices USING (name) WHERE name = ?", [CHAIR.encode()]
        ).fetchone()
        values = {
            task_text: database.get_stored_task(CHAIR),
            manifest_text: database.get_cached_result(CHAIR).manifest,
            override_text: database.get_overrides(CHAIR)[""],
        }
    for stored_text, value in values.items():
        assert_contains(json.loads(encode_json(value)), json.loads(stored_text))


def test_apply_reproduces_outputs_from_report(run_directory):
    report_path = shutil.copy(STORED_OUTPUT / "report.jsonl", run_directory)

    # The exit code is 1 because the report contains a failed asset.
    run_canon("apply", report_path, "input", "scenes", "--out", "applied", cwd=run_directory, expected_exit_code=1)

    applied = run_directory / "applied"
    assert_contains(read_report(applied), read_report(STORED_OUTPUT))
    assert list_output_files(applied) == list_output_files(STORED_OUTPUT)
    for name in ASSET_NAMES:
        np.testing.assert_allclose(read_vertices(applied / name), read_vertices(STORED_OUTPUT / name), atol=1e-4)


def test_gallery_shows_stored_results_and_undoes_stored_overrides(run_directory):
    output_directory = run_directory / "output"
    expected_cards = [
        {RENAMED_CARD_KEYS.get(key, key): value for key, value in card.items()}
        for card in read_expected("gallery_cards.json")
    ]
    with open_gallery(output_directory) as client:
        cards = client.get("api/cards").raise_for_status().json()["cards"]
        assert_contains(cards, expected_cards)

        chair = next(card for card in cards if card["title"] == CHAIR)
        for expected_rotation in read_expected("rotations_after_undo.json"):
            decision = {"card_id": chair["id"], "version": chair["version"], "action": "undo"}
            (result,) = client.post("api/decisions", json=[decision]).raise_for_status().json()
            assert result["error"] is None
            chair = result["card"]
            assert_contains(read_report(output_directory)[CHAIR]["rotation"], expected_rotation)

    report, stored_report = read_report(output_directory), read_report(STORED_OUTPUT)
    assert not report.pop(CHAIR)["reviewed"]
    del stored_report[CHAIR]
    assert_contains(report, stored_report)
    # Without the two overrides, the output has the solver's pose, which is that of the generated mesh.
    extents = np.ptp(read_vertices(output_directory / CHAIR), axis=0)
    np.testing.assert_allclose(extents, np.ptp(read_vertices(VERSION_1 / "meshes/chair.glb"), axis=0), atol=0.01)


def test_resume_keeps_override_and_replaces_own_outputs(run_directory):
    output_directory, stored_report = run_directory / "output", read_report(STORED_OUTPUT)

    # --size changes every output, so Canon must recognize the existing files as its own and replace them.
    arguments = ["input", "--out", "output", "--references", "references", "--size", 5, "--jobs", 1]
    run_canon("run", *arguments, cwd=run_directory, expected_exit_code=1)

    report = read_report(output_directory)
    assert [name for name, record in report.items() if record["status"] == "failed"] == ["truncated.glb"]
    assert report[CHAIR]["reviewed"]
    assert_contains(report[CHAIR]["rotation"], stored_report[CHAIR]["rotation"])
    assert_contains(report["office.glb"], stored_report["office.glb"])  # from another input directory
    assert list_output_files(output_directory) == list_output_files(STORED_OUTPUT)
    assert (output_directory / MATERIAL).read_bytes() == (STORED_OUTPUT / MATERIAL).read_bytes()
    for name in ("cabinet.glb", CHAIR):
        np.testing.assert_allclose(np.ptp(read_vertices(output_directory / name), axis=0).max(), 5, atol=1e-3)


def test_resume_keeps_override_for_one_object_of_a_scene(run_directory):
    arguments = ["scenes", "--out", "output", "--each", "--square-only", "--jobs", 1]
    run_canon("run", *arguments, cwd=run_directory)

    parts, stored_parts = (
        {part["name"]: part for part in read_report(directory)["office.glb"]["parts"]}
        for directory in (run_directory / "output", STORED_OUTPUT)
    )
    assert {name: part["reviewed"] for name, part in parts.items()} == {"monitor": True, "table": False}
    assert_contains(parts["monitor"]["rotation"], stored_parts["monitor"]["rotation"])
