"""The gallery's server, through an HTTP client."""

import io
import mimetypes
import os
import sqlite3
import sys
from contextlib import closing
from urllib.parse import urlsplit

import httpx
import numpy as np
import psutil
import pytest
import trimesh
from PIL import Image

from canon_core.batch.database import DATABASE_PATH, _create_optional_tables
from canon_core.formats.staging import lock_output_directory
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.options import Setup
from canon_core.pipeline.process_asset import STALE_OVERRIDE_NOTE
from canon_core.review.pose_image import ARROW_COLOR
from canon_core.review.server import create_application
from tests.support.batch import (
    CANON_COMMAND,
    BackgroundProcess,
    collect_processed_assets,
    collect_run_events,
    read_directory_files,
    read_report,
    run_cli,
    serve_gallery,
    wait_until,
    write_block_mesh,
)
from tests.support.gallery import create_client, find_card, make_decision, post_decision

QUARTER_TURN = rotation_from_axis_angle(UP_AXIS, np.pi / 2)


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    """The input directory, the output directory and its gallery's URL."""
    directory = tmp_path_factory.mktemp("gallery")
    inputs, output_directory = directory / "in", directory / "out"
    write_block_mesh(inputs / "block.stl", seed=0)
    (inputs / "empty.stl").touch()
    collect_run_events(inputs, "--out", output_directory, "--square-only", "-j", 1)
    with serve_gallery(output_directory) as url:
        yield inputs, output_directory, url


def test_image_shows_requested_rotation_above_floor_with_front_arrow(gallery):
    with create_client(gallery[2]) as api:
        card = find_card(api, "block.stl")

        def fetch_image(rotation, **parameters):
            parameters = {"revision": card["revision"], "size_pixels": 128, **parameters}
            parameters["rotation"] = ",".join(map(str, np.ravel(rotation)))
            return api.get(f"cards/{card['id']}/image", params=parameters)

        def fetch_masks(rotation, **parameters):
            pixels = np.array(Image.open(io.BytesIO(fetch_image(rotation, **parameters).content)))
            is_arrow = np.abs(pixels - np.array(ARROW_COLOR)).max(-1) < 40
            is_asset = (pixels[..., 3] == 255) & (np.ptp(pixels[..., :3], axis=-1) < 30)
            return is_asset, is_arrow

        def crop_mask(mask):
            image = Image.fromarray(mask)
            return np.array(image.crop(image.getbbox()).resize((32, 32)))

        upright, inverted = (
            crop_mask(fetch_masks(np.diag(signs) @ card["rotation"], azimuth=0, elevation=0)[0])
            for signs in ([1, 1, 1], [-1, 1, -1])
        )
        assert (np.rot90(inverted, 2) != upright).mean() < 0.06 < (inverted != upright).mean()
        is_asset, is_arrow = fetch_masks(card["rotation"], azimuth=0, elevation=90)
        assert np.nonzero(is_arrow)[0].min() > np.nonzero(is_asset)[0].max()  # from above, the front is at the bottom
        is_asset, is_arrow = fetch_masks(card["rotation"], azimuth=90, elevation=0)
        assert np.nonzero(is_arrow)[1].max() < np.nonzero(is_asset)[1].min()
        assert np.nonzero(is_arrow)[0].mean() == pytest.approx(np.nonzero(is_asset)[0].max(), abs=3)
        assert fetch_image(np.zeros(9)).status_code == 409
        assert fetch_image(np.eye(3), revision="earlier").status_code == 409


def test_server_binds_loopback_and_rejects_invalid_requests(gallery):
    _, output_directory, url = gallery
    files, port = read_directory_files(output_directory), urlsplit(url).port
    servers = [child for child in psutil.Process().children() if str(output_directory) in child.cmdline()]
    assert [socket.laddr for socket in servers[0].net_connections() if socket.status == "LISTEN"] == [
        ("127.0.0.1", port)
    ]
    with create_client(url) as api:
        card = find_card(api, "block.stl")
        path, action = "decisions", [make_decision(card, QUARTER_TURN)]
        assert api.post(path, json=action, headers={"Origin": "null"}).status_code == 403
        assert api.post(path, json=action, headers={"Origin": f"http://127.0.0.1:{port + 1}"}).status_code == 403
        assert api.get("cards", headers={"Host": "gallery.invalid"}).status_code == 400
        assert api.post(f"http://127.0.0.1:{port}/api/{path}", json=action).status_code == 404
        assert api.post(path, json=[{"action": "accept"}]).status_code == 400
        assert "determinant 1" in post_decision(api, card, -np.eye(3))["error"]
        assert "determinant 1" in post_decision(api, card, None)["error"]
        assert "failed" in post_decision(api, find_card(api, "empty.stl"), QUARTER_TURN)["error"]
        assert post_decision(api, card | {"id": "removed"}, QUARTER_TURN)["card"] is None
        stale_result = post_decision(api, card | {"version": "earlier"}, QUARTER_TURN)
        assert "another tab" in stale_result["error"] and stale_result["card"] == card
        with lock_output_directory(output_directory):
            assert "another run is using" in api.post(path, json=action).text
        del api.headers["Origin"]
        assert api.post(path, json=action).status_code == 403
    assert read_directory_files(output_directory) == files


def test_override_persists_across_options_but_not_geometry_changes(tmp_path):
    inputs, output_directory = tmp_path / "in", tmp_path / "out"
    for name in ("kept.stl", "modified.stl"):
        write_block_mesh(inputs / name, seed=0)
    arguments = (inputs, "--out", output_directory, "--square-only", "-j", 1)
    collect_run_events(*arguments, "--dry-run")
    with serve_gallery(output_directory) as url, create_client(url) as api:
        override_rotation = (QUARTER_TURN @ find_card(api, "kept.stl")["rotation"]).tolist()
        cards = [
            post_decision(api, find_card(api, name), override_rotation)["card"] for name in ("kept.stl", "modified.stl")
        ]
        assert list(read_directory_files(output_directory)) == ["report.jsonl"]
        write_block_mesh(inputs / "modified.stl", seed=1)
        assert "has changed" in post_decision(api, cards[1], np.eye(3))["error"]

    assert collect_processed_assets(*arguments, "--floor") == {"kept.stl", "modified.stl"}
    kept, modified = read_report(output_directory).values()
    assert kept["reviewed"] and kept["rotation"] == override_rotation
    expected = trimesh.load(inputs / "kept.stl", process=False).apply_transform(kept["transform"])
    np.testing.assert_allclose(
        trimesh.load(output_directory / "kept.stl", process=False).vertices, expected.vertices, atol=1e-5
    )
    assert not modified["reviewed"] and STALE_OVERRIDE_NOTE in modified["notes"]


def test_each_object_has_own_card_under_convention(tmp_path):
    scene = trimesh.Scene()
    for seed, name in enumerate(("left", "right")):
        translation = trimesh.transformations.translation_matrix([5 * seed, 0, 0])
        scene.add_geometry(
            trimesh.load(write_block_mesh(tmp_path / "part.ply", seed)), node_name=name, transform=translation
        )
    scene.export(tmp_path / "pair.glb")
    output_directory = tmp_path / "out"
    collect_run_events(
        tmp_path / "pair.glb", "--out", output_directory, "--square-only", "--each", "--convention", "godot"
    )
    before = read_report(output_directory)["pair.glb"]["parts"]
    with serve_gallery(output_directory) as url, create_client(url) as api:
        card = find_card(api, "pair.glb › right")
        assert post_decision(api, card, QUARTER_TURN @ card["rotation"])["card"]["state"] == "reviewed"
    left, right = read_report(output_directory)["pair.glb"]["parts"]
    assert left == before[0]
    np.testing.assert_allclose(
        right["rotation"], rotation_from_axis_angle(UP_AXIS, np.pi / 2) @ before[1]["rotation"], atol=1e-9
    )


@pytest.mark.skipif(sys.platform == "win32", reason="the substitute browser is a shell script")
def test_command_opens_browser_at_printed_url(gallery, tmp_path):
    browser_path, url_path = tmp_path / "browser", tmp_path / "url"
    browser_path.write_text(f'#!/bin/sh\nprintf %s "$1" > "{url_path}"\n')
    browser_path.chmod(0o755)
    with BackgroundProcess(
        [*CANON_COMMAND, "review", gallery[1]], os.environ | {"BROWSER": str(browser_path)}
    ) as server:
        printed_url = server.process.stdout.readline().split()[-1]
        assert wait_until(lambda: url_path.exists() and url_path.read_text(), "the browser to start") == printed_url
        assert "<title>Canon review" in httpx.get(printed_url, trust_env=False, timeout=120).text


def test_script_media_type_ignores_system_configuration(tmp_path):
    mimetypes.add_type("text/plain", ".js")
    create_application(tmp_path, Setup(), "secret")
    assert mimetypes.guess_type("gallery.js")[0] == "text/javascript"


def test_read_only_database_without_optional_tables_is_readable(gallery, tmp_path):
    path = tmp_path / "copy.sqlite"
    path.write_bytes((gallery[1] / DATABASE_PATH).read_bytes())
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("DROP TABLE flags; DROP TABLE categories")
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
        _create_optional_tables(connection)
        query = "SELECT count(*) FROM cards LEFT JOIN flags USING (id) LEFT JOIN categories USING (id)"
        assert connection.execute(query).fetchone() == (2,)


def test_directory_without_database_is_rejected(tmp_path):
    result = run_cli("review", tmp_path, "--no-browser")
    assert result.returncode == 2
    assert "is not the output directory" in result.stderr
