import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from canon_core import reference_library
from canon_core.cli import app
from canon_core.errors import UsageError
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle
from canon_core.sources import RotatedSource

NAME = "../Stühle: 椅子"


@pytest.fixture
def reference_path(engine, make_model, tmp_path, monkeypatch):
    """Store a chair lying on its side as the only reference, and return its path."""
    monkeypatch.setenv("CANON_HOME", str(tmp_path))
    engine.library.add_reference(RotatedSource(make_model("chair", 1).mesh, OCTAHEDRAL_ROTATIONS[10]), NAME)
    return reference_library.list_references()[0].path


def update_metadata(path, **changes):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(path), path, metadata | changes)


def assert_chair_matches_reference(solve_pose, make_model, rotation):
    result = solve_pose(make_model("chair", 1).mesh, rotation, library=True)
    assert result.reference == NAME
    assert compute_rotation_angle(result.rotation @ rotation, OCTAHEDRAL_ROTATIONS[10]) < 1e-3


def test_asset_uses_nearest_reference_or_none(reference_path, engine, solve_pose, make_model, sample_rotation):
    engine.library.add_reference(make_model("truck", 1).mesh, "truck")
    assert_chair_matches_reference(solve_pose, make_model, sample_rotation())
    assert solve_pose(make_model("truck").mesh, sample_rotation(), library=True).reference == "truck"
    assert solve_pose(make_model("teapot").mesh, sample_rotation(), library=True).reference is None


def test_dissimilar_asset_uses_reference_named_after_its_category(reference_path, engine, make_model, monkeypatch):
    monkeypatch.setattr(reference_library, "MIN_SIMILARITY", np.inf)
    engine.library.add_reference(make_model("car", 1).mesh, "Car")
    assert engine.library.find_nearest_reference(engine.open(make_model("car").mesh)).name == "Car"
    assert engine.library.find_nearest_reference(engine.open(make_model("chair").mesh)) is None


def test_outdated_features_are_recomputed(reference_path, solve_pose, make_model, sample_rotation):
    update_metadata(reference_path, features="0")
    assert_chair_matches_reference(solve_pose, make_model, sample_rotation())
    assert reference_library.list_references()[0].features


def test_duplicate_name_requires_overwrite(reference_path, engine, make_model):
    fingerprint = reference_library.compute_library_fingerprint()
    with pytest.raises(UsageError, match="already has"):
        engine.library.add_reference(make_model("mug").mesh, NAME.upper())
    assert reference_library.compute_library_fingerprint() == fingerprint
    engine.library.add_reference(make_model("mug").mesh, NAME, overwrite=True)
    assert reference_library.compute_library_fingerprint() != fingerprint
    assert [path.name for path in reference_path.parent.iterdir()] == [reference_path.name]


def test_cli_lists_and_removes_reference(reference_path):
    assert CliRunner().invoke(app, ["reference", "list"]).output == f"{NAME}\n"
    assert CliRunner().invoke(app, ["reference", "remove", NAME]).exit_code == 0
    assert not reference_library.list_references()
    with pytest.raises(UsageError, match="no reference named"):
        reference_library.remove_reference(NAME)


def test_corrupt_or_newer_file_is_reported_and_removable(reference_path):
    content = reference_path.read_bytes()
    update_metadata(reference_path, version="2")
    with pytest.raises(UsageError, match="newer Canon"):
        reference_library.list_references()
    for length in np.random.default_rng(0).integers(len(content), size=5):
        reference_path.write_bytes(content[:length])
        with pytest.raises(UsageError, match=f"is corrupt.*remove {reference_path.name}"):
            reference_library.list_references()
    reference_library.remove_reference(reference_path.name)
    assert not reference_library.list_references()
