"""Tests of `canon train`, its dataset, and the head file."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from canon_core import synthetic
from canon_core.cli import app
from canon_core.errors import UsageError
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle
from canon_core.methods.multiview.head import BUILT_IN_HEAD_PATH, load_head
from canon_core.sources import Mesh
from canon_core.training.dataset import MIN_ASSET_COUNT, TrainingAsset, list_training_assets, split_folds
from canon_core.training.head import optimization

CUSTOM_POSE = OCTAHEDRAL_ROTATIONS[10]  # differs from the built-in head's canonical pose


@pytest.fixture(scope="module")
def chair_directory(tmp_path_factory, make_model):
    directory = tmp_path_factory.mktemp("chairs")
    for seed in range(MIN_ASSET_COUNT):
        mesh = make_model("chair", 10 + seed).mesh
        synthetic.write_glb(Mesh(mesh.vertices @ CUSTOM_POSE.T, mesh.faces, mesh.colours), directory / f"{seed}.glb")
    (directory / "broken.glb").write_bytes(b"glTF")
    return directory


def test_train_learns_custom_canonical_pose(
    chair_directory, tmp_path, solve_pose, make_model, sample_rotation, monkeypatch
):
    monkeypatch.setattr(optimization, "MIN_STEP_COUNT", 30)
    head, rotation = tmp_path / "custom.safetensors", sample_rotation()
    result = CliRunner().invoke(
        app, ["train", str(chair_directory), "--out", str(head), "--copies", "0", "--shapes", "0"]
    )
    assert result.exit_code == 0, result.exception
    assert f"of {MIN_ASSET_COUNT} trials correct" in result.output
    assert "broken.glb" in result.output
    pose = solve_pose(make_model("chair").mesh, rotation, head=head)
    assert pose.head == head.name
    assert compute_rotation_angle(pose.rotation @ rotation, CUSTOM_POSE) < 1e-3
    assert "exists" in str(CliRunner().invoke(app, ["train", str(chair_directory), "--out", str(head)]).exception)


def test_list_training_assets_rejects_too_few_assets(tmp_path):
    with pytest.raises(UsageError, match=f"0 assets.*at least {MIN_ASSET_COUNT}"):
        list_training_assets(tmp_path, None)


@pytest.mark.parametrize(
    ("title", "delimiter", "newline"), [("", ",", "\n"), ("\ufeffOur chairs\r\n\r\n", ";", "\r\n")]
)
def test_manifest_selects_train_rows(chair_directory, tmp_path, title, delimiter, newline):
    rows = [
        ("Path", "Split", "Symmetry"),
        *((f"{index}.glb", "train", "c2") for index in range(MIN_ASSET_COUNT)),
        ("missing.glb", "dev", ""),
    ]
    manifest = tmp_path / "manifest.csv"
    manifest.write_bytes((title + newline.join(delimiter.join(row) for row in rows)).encode())
    assert [(asset.source.name, asset.symmetry) for asset in list_training_assets(chair_directory, manifest)] == [
        (row[0], "c2") for row in rows[1:-1]
    ]
    manifest.write_text(manifest.read_text().replace("c2", "c3"))
    with pytest.raises(UsageError, match=r"line \d: the symmetry 'c3'"):
        list_training_assets(chair_directory, manifest)


def test_split_folds_keeps_groups_together():
    assets = [TrainingAsset(str(index), None, None, group=str(index % 7)) for index in range(50)]
    folds = split_folds(assets)
    assert sum(map(len, folds)) == 50
    assert sum(len({asset.group for asset in fold}) for fold in folds) == 7


def test_manifest_rejects_empty_split(tmp_path):
    (tmp_path / "manifest.csv").write_text("path,split\na.glb,dev\nb.glb,\n")
    with pytest.raises(UsageError, match="line 3: the split is empty"):
        list_training_assets(tmp_path, tmp_path / "manifest.csv")


@pytest.mark.parametrize("corruption", ["missing", "truncated", "foreign", "features", "misshapen", "nan"])
def test_load_head_rejects_invalid_file(tmp_path, corruption):
    path, head = tmp_path / "bad.safetensors", load_head(None)
    metadata = {"format": "canon-head", "version": "1", "features": "0"}
    {
        "missing": lambda: None,
        "truncated": lambda: path.write_bytes(BUILT_IN_HEAD_PATH.read_bytes()[:-100]),
        "foreign": lambda: save_file({"weight": np.zeros(3)}, path),
        "features": lambda: save_file(load_file(BUILT_IN_HEAD_PATH), path, metadata),
        "misshapen": lambda: replace(head, view_layers=head.geometry_layers).save_weights(path),
        "nan": lambda: replace(head, absolute_weights=head.absolute_weights * np.nan).save_weights(path),
    }[corruption]()
    with pytest.raises(UsageError, match=r"bad\.safetensors.*(cannot be read|not a head|another version|damaged)"):
        load_head(path)
