import json

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from canon_core.cli import app
from canon_core.errors import UsageError
from canon_core.evaluation.pose_report import score_trials
from canon_core.evaluation.runner import ModelTrials, sample_test_rotations
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.synthetic import generate_model, write_glb


@pytest.fixture
def models(tmp_path):
    for category, directory in (("chair", "chair"), ("plane", "[red] $plane^$")):
        for seed in range(2):
            write_glb(generate_model(category, seed).mesh, tmp_path / "models" / directory / f"{seed}.glb")
    return tmp_path / "models"


def run_evaluate(directory, output_directory, *flags):
    return CliRunner().invoke(app, list(map(str, ["evaluate", directory, "--out", output_directory, *flags])))


def test_baseline_has_zero_cc_and_unreadable_file_is_reported(models, tmp_path):
    (models / "chair" / "broken.glb").write_text("no model")
    result = run_evaluate(models, tmp_path / "out", "--method", "none")
    assert result.exit_code == 1
    assert "chair/broken.glb is left out" in result.output
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert [(row["category"], row["models"]) for row in scores["categories"]] == [("[red] $plane^$", 2), ("chair", 2)]
    assert [model["input"] for model in scores["skipped"]] == ["chair/broken.glb"]
    mean = scores["mean"]
    assert mean["cc"] == mean["full"] == 0
    assert min(mean["ic"], mean["gec"]) > 1
    assert "[red]" in result.output and f"{mean['gec']:.3f}" in result.output
    with Image.open(tmp_path / "out" / "scores.png") as plot:
        assert plot.width > 1000


def test_default_method_is_accurate_and_reference_is_excluded(models, tmp_path):
    result = run_evaluate(
        models / "chair", tmp_path / "out", "--reference", models / "chair" / "0.glb", "--rotations", 2
    )
    assert result.exit_code == 0, result.output
    (row,) = json.loads((tmp_path / "out" / "scores.json").read_text())["categories"]
    assert (row["category"], row["models"], row["full"], row["gec"]) == ("chair", 1, 1, None)
    assert row["ic"] < 0.01


def test_labels_select_models_and_set_symmetry_and_kind(models, tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("Path;Symmetry;Kind\nmodels/chair/0.glb;C4;artist\nmodels\\chair\\1.glb;;scan\n")
    flags = ("--method", "none", "--pose", "heading", "--rotations", 8, "--labels", labels_path)
    assert run_evaluate(models, tmp_path / "out", *flags).exit_code == 0
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert [model["symmetry"] for model in scores["models"]] == ["c4", "none"]
    overall = scores["overall"]
    assert (overall["models"], overall["up"], overall["exact"], overall["sure_right"]) == (2, 1, 1, None)
    assert 0.5 <= overall["full"] < 1
    assert scores["mean"]["cc"] is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("models/chair/0.glb,c3,", "line 2: symmetry is 'c3'"),
        ("models/chair/0.glb,,photo", "line 2: kind is 'photo'"),
        ("models/chair/9.glb,,", "9.glb is not a file"),
        ("models/chair/0.glb,c2,\nmodels/chair/0.glb,c4,", "line 3: models/chair/0.glb already has different labels"),
        ("", "found no models from --labels"),
    ],
)
def test_invalid_labels_are_rejected(models, tmp_path, rows, message):
    (tmp_path / "labels.csv").write_text(f"path,symmetry,kind\n{rows}\n")
    error = run_evaluate(models, tmp_path / "out", "--labels", tmp_path / "labels.csv").exception
    assert isinstance(error, UsageError) and message in str(error)


@pytest.mark.parametrize(("pose", "distinct_count"), [("random", 2), ("axis", 24), ("heading", 4), ("clean", 1)])
def test_test_rotations_cover_their_set(pose, distinct_count):
    rotations = sample_test_rotations(pose, model_count=200, rotation_count=2, seed=0).reshape(-1, 3, 3)
    assert len(np.unique(rotations, axis=0)) == distinct_count
    assert (rotations[:, 2, 2] == 1).all() == (pose in ("heading", "clean"))


def test_tilt_rotations_pitch_by_12_to_25_degrees():
    rotations = sample_test_rotations("tilt", model_count=200, rotation_count=1, seed=0)[:, 0]
    pitch, roll, yaw = Rotation.from_matrix(rotations).as_rotvec(degrees=True).T
    assert not roll.any() and not yaw.any() and pitch.min() < 0 < pitch.max()
    assert (np.abs(pitch).min(), np.abs(pitch).max()) == pytest.approx((12, 25), abs=0.5)


def test_overall_row_pools_models_and_mean_row_averages_categories():
    def make_trials(category, error_degrees, is_confident):
        residuals = rotation_from_axis_angle(UP_AXIS, np.radians(error_degrees))[None]
        return ModelTrials("", category, "none", True, np.eye(3), np.eye(3)[None], residuals, np.array([is_confident]))

    cases = [("a", 0, True), ("a", 1, True), ("a", 5, False), ("b", 90, True)]
    report = score_trials([make_trials(*case) for case in cases])
    expected = {"up": 1, "full": 3 / 4, "exact": 1 / 4, "sure": 3 / 4, "sure_right": 2 / 3, "sure_wrong": 1 / 4}
    assert {key: report.overall.values[key] for key in expected} == pytest.approx(expected)
    assert report.mean.values["full"] == 1 / 2


@pytest.mark.parametrize(
    ("directory", "output_directory", "flags", "message"),
    [
        ("missing", "out", [], "not a directory"),
        ("empty", "out", [], "found no models"),
        ("models", "out", ["--method", "paper"], "needs a reference"),
        ("models", "out", ["--parts", "leg"], "need a reference"),
        ("models", "models/chair/0.glb", [], "cannot be written"),
    ],
)
def test_usage_error_names_cause(models, tmp_path, directory, output_directory, flags, message):
    (tmp_path / "empty").mkdir()
    error = run_evaluate(tmp_path / directory, tmp_path / output_directory, *flags).exception
    assert isinstance(error, UsageError) and message in str(error)
