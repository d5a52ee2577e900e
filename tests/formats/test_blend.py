"""The .blend editor."""

import gzip

import pytest

from canon_core.errors import AssetError
from canon_core.formats.blend.blocks import read_metadata
from canon_core.formats.discovery import discover_assets
from canon_core.options import Placement
from tests.support.formats import (
    ROTATION_TRANSFORM,
    list_files,
    read_decompressed,
    transform_file,
    write_files,
    write_placed_file,
)


def test_linked_library_is_copied_with_its_textures(engine, scenes, tmp_path):
    (asset,) = discover_assets([scenes / "linked"], tmp_path).assets
    _, notes = transform_file(asset.paths[0], ROTATION_TRANSFORM, tmp_path, engine)
    assert list_files(tmp_path) == ["parts/legs.blend", "parts/wood.png", "table.blend"]
    assert (tmp_path / "parts/legs.blend").read_bytes() == (scenes / "linked/parts/legs.blend").read_bytes()
    assert read_metadata(tmp_path / "table.blend") == read_metadata(scenes / "linked/table.blend")
    assert "'Legs' is now an instance" in notes[0]


def test_scripts_and_drivers_are_preserved_but_not_executed(engine, scenes, tmp_path):
    source = scenes / "scripted.blend"
    assert len(engine.open(source).vertices) == 4
    output, _ = transform_file(source, ROTATION_TRANSFORM, tmp_path, engine)
    write_placed_file(engine, source, Placement(each=True), lambda _: ROTATION_TRANSFORM[:3, :3], tmp_path / "each")
    assert not (scenes / "executed").exists()
    assert read_decompressed(output).count(b".close() or 1") == 2


def test_world_space_constraint_is_rejected(engine, scenes, tmp_path):
    with pytest.raises(AssetError, match="'Constrained' would not follow the transform"):
        transform_file(scenes / "constrained.blend", ROTATION_TRANSFORM, tmp_path, engine)
    assert list_files(tmp_path) == []


def test_second_transform_reuses_the_wrapper(engine, scenes, tmp_path):
    output, first_notes = transform_file(scenes / "hero.blend", ROTATION_TRANSFORM, tmp_path, engine)
    _, second_notes = transform_file(output, ROTATION_TRANSFORM, engine=engine)
    assert (len(first_notes), second_notes) == (1, ())


def test_file_from_newer_blender_is_rejected(engine, scenes, tmp_path):
    data = read_decompressed(scenes / "kit.blend")
    data = data[:9] + b"909" + data[12:] if data[7:8] == b"-" else data[:13] + b"0909" + data[17:]
    with pytest.raises(AssetError, match=r"saved by Blender 9\.9"):
        transform_file(write_files(tmp_path, {"a.blend": gzip.compress(data, 1)}), ROTATION_TRANSFORM, engine=engine)


def test_instance_limit_is_checked_before_evaluation(engine, scenes):
    with pytest.raises(AssetError, match=r"instance.*limit of 250,000"):
        engine.open(scenes / "nested.blend")
