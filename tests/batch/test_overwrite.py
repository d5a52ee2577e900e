"""Canon replaces only unmodified files that it wrote for the same source."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from canon_core.batch.apply import apply_poses, export_pose_file
from canon_core.batch.database import open_result_database
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.tasks import BatchJob
from canon_core.errors import AssetError, CanonError
from canon_core.formats.discovery import AssetFiles, discover_assets
from canon_core.formats.fingerprints import compute_digest
from canon_core.formats.writer import write_asset
from canon_core.options import Placement, Setup
from canon_core.review.controller import Decision, ReviewController
from canon_core.review.queries import load_card
from tests.support import format_samples
from tests.support.batch import (
    collect_processed_assets,
    collect_run_events,
    read_directory_files,
    read_report,
    run_cli,
    write_block_mesh,
)
from tests.support.formats import ROTATION_TRANSFORM, write_files

FLAGS = ["--square-only", "--jobs", "1"]
USER_DATA = b"the user's data"
MODEL_NAME = "shelf0/0000.stl"


def create_pack(directory, model_name, texture):
    """The textures of all packs have the same modification time, as after extraction from archives."""
    write_files(
        directory, {model_name: format_samples.make_obj(), "wedge.mtl": b"map_Kd texture.png", "texture.png": texture}
    )
    os.utime(directory / "texture.png", (0, 0))
    return directory


def apply_transform(input_path, output_directory, transform=ROTATION_TRANSFORM, **settings):
    poses = output_directory.parent.parent / f"{input_path.name}-poses.jsonl"
    names = [asset.name for asset in discover_assets([input_path], output_directory).assets]
    texts = (json.dumps({"input": name, "status": "ok", "transform": transform.tolist()}) for name in names)
    poses.write_text("\n".join(texts))
    return apply_poses(poses, BatchJob((input_path,), output_directory, **settings), False, ProgressReporter())


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "results/out"


def test_run_keeps_foreign_files_until_overwrite_is_passed(tmp_path, output_directory):
    inputs = create_pack(tmp_path / "in", "textured.obj", b"pixels")
    write_files(inputs, {"readme.txt": b"from the pack", "same.txt": b"same"})
    for name in ("taken.stl", "free.stl"):
        write_block_mesh(inputs / name, 0)
    foreign_files = dict.fromkeys(["taken.stl", "texture.png", "readme.txt"], USER_DATA)
    write_files(output_directory, foreign_files | {"same.txt": b"same"})
    arguments = (inputs, "--out", output_directory, "--copy-rest", *FLAGS)

    summary = collect_run_events(*arguments)[-1]
    assert read_directory_files(output_directory).items() > foreign_files.items()
    errors = {name: record["error"] for name, record in read_report(output_directory).items()}
    assert errors["free.stl"] is None
    assert f"{output_directory / 'taken.stl'} exists and was not written by Canon" in errors["taken.stl"]
    assert str(output_directory / "texture.png") in errors["textured.obj"]
    assert str(output_directory / "readme.txt") in summary["text"]
    assert "same.txt" not in summary["text"]

    assert collect_run_events(*arguments, "--overwrite")[-1]["failed"] == 0
    assert USER_DATA not in read_directory_files(output_directory).values()


@pytest.mark.parametrize("command", ["run", "apply"])
def test_foreign_report_is_usage_error(baseline, output_directory, command):
    write_files(output_directory, {"report.jsonl": USER_DATA})
    poses = [baseline.output_directory] if command == "apply" else []
    result = run_cli(command, *poses, baseline.inputs, "--out", output_directory)
    assert result.returncode == 2
    assert str(output_directory / "report.jsonl") in result.stderr
    assert read_directory_files(output_directory) == {"report.jsonl": USER_DATA}


def test_force_and_copy_rest_keep_modified_output(baseline_copy):
    inputs, output_directory = baseline_copy
    (output_directory / MODEL_NAME).write_bytes(USER_DATA)
    collect_run_events(inputs, "--out", output_directory, "--force", "--copy-rest", *FLAGS)
    assert (output_directory / MODEL_NAME).read_bytes() == USER_DATA
    assert "was modified after Canon wrote it" in read_report(output_directory)[MODEL_NAME]["error"]


def test_input_inside_output_directory_is_not_replaced(tmp_path):
    library = tmp_path / "lib"
    for seed, name in enumerate(["model.stl", "other.stl", "sub/model.stl"]):
        write_block_mesh(library / name, seed)
    original = (library / "sub/model.stl").read_bytes()
    collect_run_events(library, "--out", library / "sub", *FLAGS)
    assert (library / "sub/model.stl").read_bytes() == original
    assert "is an input" in read_report(library / "sub")["model.stl"]["error"]
    assert apply_transform(library, library / "sub", overwrite=True).status_counts == {"ok": 1, "failed": 1}
    assert (library / "sub/model.stl").read_bytes() == original
    inventory = discover_assets([library], tmp_path / "elsewhere")
    assert [asset.name for asset in inventory.assets] == ["model.stl", "other.stl", "sub/model.stl"]
    assert not inventory.other_files


def test_input_symlink_target_is_not_replaced(tmp_path, output_directory):
    target = write_block_mesh(output_directory / "a.stl", 0)
    original = target.read_bytes()
    write_block_mesh(tmp_path / "in/a.stl", 1)
    (tmp_path / "in/b.stl").symlink_to(target)
    assert "is an input" in min(apply_transform(tmp_path / "in", output_directory, overwrite=True).errors)
    assert target.read_bytes() == original


def test_discovery_skips_earlier_output_directory(baseline, tmp_path):
    write_block_mesh(tmp_path / "lib/a.stl", 0)
    shutil.copytree(baseline.output_directory, tmp_path / "lib/upright")
    inventory = discover_assets([tmp_path / "lib"], tmp_path / "out")
    assert ([asset.name for asset in inventory.assets], inventory.other_files) == (["a.stl"], ())
    assert len(discover_assets([tmp_path / "lib/upright"], tmp_path / "out").assets) == 22


def test_texture_of_another_source_is_not_replaced(tmp_path, output_directory):
    apply_transform(create_pack(tmp_path / "first", "a.obj", b"red"), output_directory)
    summary = apply_transform(create_pack(tmp_path / "second", "b.obj", b"tan"), output_directory)
    assert f"another source, {tmp_path / 'first/texture.png'}" in summary.errors[0]
    assert (output_directory / "texture.png").read_bytes() == b"red"
    assert not (output_directory / "b.obj").exists()
    assert read_report(output_directory)["a.obj"]["output"] == "a.obj"


def test_shared_texture_is_replaced_only_when_all_sources_change(tmp_path, output_directory):
    packs = [create_pack(tmp_path / name, f"{name}.obj", b"red") for name in ("first", "second")]
    assert not any(apply_transform(pack, output_directory).errors for pack in packs)
    (packs[0] / "texture.png").write_bytes(b"blue")
    assert "another source" in apply_transform(packs[0], output_directory).errors[0]
    (packs[1] / "texture.png").write_bytes(b"blue")
    assert not apply_transform(packs[0], output_directory).errors
    assert (output_directory / "texture.png").read_bytes() == b"blue"


def test_identical_foreign_file_is_no_conflict_and_stays_foreign(tmp_path, output_directory):
    pack = create_pack(tmp_path / "pack", "a.obj", b"red")
    write_files(output_directory, {"texture.png": b"red"})
    assert not apply_transform(pack, output_directory).errors
    (pack / "texture.png").write_bytes(b"blue")
    assert "was not written by Canon" in apply_transform(pack, output_directory).errors[0]


def test_moved_input_is_same_source(tmp_path, output_directory):
    apply_transform(create_pack(tmp_path / "pack", "a.obj", b"red"), output_directory)
    moved_pack = (tmp_path / "pack").rename(tmp_path / "moved")
    assert not apply_transform(moved_pack, output_directory, np.eye(4)).errors
    assert (output_directory / "a.obj").read_bytes() == format_samples.make_obj()


def test_exactly_one_of_several_concurrent_writers_succeeds(tmp_path, output_directory):
    def write_pack(index):
        pack = create_pack(tmp_path / str(index), f"{index}.obj", b"texture %d" % index)
        try:
            write_asset(AssetFiles(pack, (f"{index}.obj",)), np.eye(4), output_directory, Placement(), None)
        except AssetError:
            return False
        return True

    with ThreadPoolExecutor(8) as executor:
        successes = list(executor.map(write_pack, range(8)))
    assert sum(successes) == 1
    assert (output_directory / "texture.png").read_bytes() == b"texture %d" % successes.index(True)


def test_ownership_records_are_migrated_from_database(baseline_copy):
    inputs, output_directory = baseline_copy
    shutil.rmtree(output_directory / ".canon/outputs")
    (output_directory / MODEL_NAME).write_bytes(USER_DATA)
    corrupt_names = {"shelf2/0011.glb", "shelf2/0023.glb"}
    assert collect_processed_assets(inputs, "--out", output_directory, *FLAGS) == {MODEL_NAME, *corrupt_names}
    assert apply_transform(inputs, output_directory).status_counts == {"ok": 21, "failed": 3}
    assert (output_directory / MODEL_NAME).read_bytes() == USER_DATA


def test_reproducing_directory_without_state_has_no_conflict(baseline, baseline_copy):
    inputs, output_directory = baseline_copy
    shutil.rmtree(output_directory / ".canon")
    assert collect_run_events(inputs, "--out", output_directory, "--square-only", "--jobs", 2)[-1]["failed"] == 2
    assert read_directory_files(output_directory) == read_directory_files(baseline.output_directory)


@pytest.mark.parametrize("modified_name", [MODEL_NAME, "report.jsonl"])
def test_gallery_keeps_modified_file(baseline_copy, modified_name):
    _, output_directory = baseline_copy
    (output_directory / modified_name).write_bytes(USER_DATA)
    expected = read_directory_files(output_directory)
    controller = ReviewController(output_directory, Setup())
    with open_result_database(output_directory) as database:
        card = load_card(database, compute_digest(MODEL_NAME, ""))
    decision = Decision(card.id, card.version, "accept", card.rotation[[1, 2, 0]].ravel().tolist())
    try:
        message = controller.apply_decisions([decision])[0].error
    except CanonError as error:  # a modified report rejects the whole request
        message = str(error)
    finally:
        controller.close()
    assert f"{modified_name} was modified" in message
    assert read_directory_files(output_directory) == expected
    with open_result_database(output_directory) as database:
        assert not database.get_overrides(MODEL_NAME)


def test_export_replaces_only_its_own_pose_file(baseline, tmp_path):
    inputs, report_directory, _ = baseline
    target = write_files(tmp_path, {"poses.json": USER_DATA})
    with pytest.raises(AssetError, match=r"poses\.json exists"):
        export_pose_file(report_directory, [inputs], target)
    assert target.read_bytes() == USER_DATA
    assert export_pose_file(report_directory, [inputs], target, overwrite=True) == export_pose_file(
        report_directory, [inputs], target
    )
    assert list(tmp_path.iterdir()) == [target]
