"""Real sizes, the user's size table, and the options that set the size and the origin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canon_core.assets.reference import Reference
from canon_core.batch.serialization import decode_json, encode_json
from canon_core.common.real_size import SIZE_BY_CATEGORY, estimate_real_size
from canon_core.errors import UsageError
from canon_core.options import Placement
from canon_core.pipeline.sizing import compute_real_scale, read_size_table
from canon_core.pose import Pose
from canon_core.sources import Mesh
from tests.support.format_samples import FACES, VERTICES


@pytest.mark.parametrize(
    ("longest_side", "category", "expected_scale", "expected_text"),
    [
        (1.1, "chair", 1, "plausible"),
        (37, "chair", 0.0254, "inches"),
        (95, "chair", 0.01, "centimeters"),
        (4400, "car", 0.001, "millimeters"),
        (0.044, "car", 100, "meters were read as centimeters"),
        (3, "chair", 0.3, "typical"),
        (37, None, 1, "uncertain"),
        (37, "zeppelin", 1, "no row"),
    ],
)
def test_estimate_prefers_plausible_size_then_unit_then_typical(longest_side, category, expected_scale, expected_text):
    scale, note = estimate_real_size(longest_side, category)
    assert scale == pytest.approx(expected_scale)
    assert expected_text in note


@given(st.sampled_from(sorted(SIZE_BY_CATEGORY)), st.floats(-6, 6))
def test_estimate_is_idempotent(category, exponent):
    size = 10**exponent * estimate_real_size(10**exponent, category).scale
    assert estimate_real_size(float(np.float32(size)), category).scale == 1


def test_scale_uses_table_or_reference_and_warns_by_default(engine, tmp_path):
    (tmp_path / "sizes.csv").write_text("Category;Typical;Maximum\nChair;0.2;\n", encoding="utf-8-sig")
    pose = Pose(np.eye(3), np.zeros(3), 1.0, "ok", category="chair")
    reference = Reference("chair.glb", engine.open(Mesh(VERTICES, FACES)), np.eye(3))
    asset = engine.open(Mesh(VERTICES * 37 / 3, FACES))
    placement = Placement(size="auto", category_sizes=read_size_table(tmp_path / "sizes.csv"))

    assert compute_real_scale(placement, asset, pose, None)[0] == pytest.approx(0.2 / 37)
    assert compute_real_scale(Placement(size="reference"), asset, pose, reference)[0] == pytest.approx(3 / 37)
    scale, note = compute_real_scale(Placement(), asset, pose, None)
    assert scale is None
    assert "37 m" in note
    assert decode_json(encode_json(placement), Placement) == placement


@pytest.mark.parametrize("row", ["chair,", "chair,nan", "chair,-1", "chair,1,2", 'chair,"0,9"'])
def test_invalid_size_table_names_the_line(tmp_path, row):
    (tmp_path / "sizes.csv").write_text(f"category,typical,minimum\n{row}\n")
    with pytest.raises(UsageError, match="line 2"):
        read_size_table(tmp_path / "sizes.csv")


@pytest.mark.parametrize(
    "fields",
    [
        {"size": 1, "height": 1},
        {"height": 0},
        {"size": "large"},
        {"preset": "unity", "convention": "unreal"},
        {"origin": "center", "floor": True},
        {"each": True, "remove_ground": True},
        {"format": "dae"},
    ],
)
def test_conflicting_options_are_rejected(fields):
    with pytest.raises(UsageError):
        Placement(**fields)


def test_explicit_options_override_the_preset():
    assert Placement(preset="unity").bake_mode == "flat"
    assert Placement(preset="unity", bake=False).bake_mode == "no"
    assert Placement(preset="unity", origin="keep").bake_mode == "keep-pivots"
    assert not Placement(preset="unity", origin="center").is_on_floor
