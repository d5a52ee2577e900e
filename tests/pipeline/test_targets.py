"""Which files and objects share a transform."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import KDTree

from canon_core.errors import AssetError
from canon_core.formats.discovery import discover_assets
from canon_core.options import Placement
from canon_core.pipeline.targets import open_solve_targets
from tests.support import format_samples
from tests.support.formats import (
    ROTATION_TRANSFORM,
    apply_transform,
    extract_rotation,
    sample_transform,
    transform_file,
    write_files,
    write_placed_file,
)

ASSET_GROUPS = [
    ["chair.fbx", "chair_LOD1.fbx", "Chair_lod2.FBX", "UCX_chair_02.fbx", "chair_collision.obj"],
    ["chair.glb"],  # the same model in another format
    ["chair_01.fbx", "UCX_chair_01.fbx"],
    ["other/chair_LOD1.fbx"],
    ["tree_LOD0.obj", "tree_LOD1.obj"],
    ["hero/Models/hero.fbx", "hero/Animations/hero@run.fbx", "hero/Models/hero@idle.fbx"],
    ["rock/rock.glb", "rock/LODs/rock_LOD1.glb", "rock/Colliders/UCX_rock_00.glb"],
    ["twins/a/elf.fbx"],
    ["twins/b/elf.fbx"],
    ["twins/clips/elf@run.fbx"],  # ambiguous: it matches both models
    ["scan@1.ply"],  # a PLY file holds no clip
    ["scan@2.ply"],
    ["melody2.glb"],
]
KITS = [f"kit.{suffix}" for suffix in ("glb", "fbx", "usdc", "usda", "blend")]


def discover_files(directory, names, grouping="names"):
    write_files(directory, dict.fromkeys(names, b"x"))
    return discover_assets([directory], directory.parent / "out", grouping).assets


def test_lods_colliders_and_clips_join_their_model(tmp_path):
    assets = discover_files(tmp_path, [name for files in ASSET_GROUPS for name in files])
    assert {asset.name: set(asset.files) for asset in assets} == {files[0]: set(files) for files in ASSET_GROUPS}
    assert {asset.solved_file_count for asset in assets} == {1}


def test_largest_clip_is_solved_if_there_is_no_model(tmp_path):
    write_files(tmp_path / "in", {"elf@idle.fbx": b"x", "elf@walk.fbx": b"with the mesh"})
    assert discover_assets([tmp_path / "in"], tmp_path / "out").assets[0].files == ("elf@walk.fbx", "elf@idle.fbx")


def test_directory_grouping_solves_only_the_models(tmp_path):
    names = ["print/base.stl", "print/lid.stl", "print/UCX_lid.stl", "tiles/0.obj"]
    first, second = discover_files(tmp_path, names, "folder")
    assert (first.files, first.solved_file_count, second.files) == (tuple(names[:3]), 2, ("tiles/0.obj",))
    assert len(discover_files(tmp_path, names, "none")) == 4


def make_obj_kit():
    def format_object(name, offset):
        rows = [f"v {format_samples.format_numbers(vertex + offset)}" for vertex in format_samples.VERTICES]
        faces = [f"f {' '.join(f'{index - 5}//-1' for index in face)}" for face in format_samples.FACES]
        return "\n".join([f"o {name}", *rows, "vn 0 0 1", *faces, ""])

    return (format_object("Body", 0) + format_object("UCX_Body_01", 0.1) + format_object("Crate", 9)).encode()


@pytest.mark.parametrize("bake", [False, True])
@pytest.mark.parametrize("name", [*KITS, "kit.obj"])
def test_each_top_level_object_gets_its_own_transform(engine, scenes, tmp_path, name, bake):
    source = scenes / name if name in KITS else write_files(tmp_path, {name: make_obj_kit()})
    placement, expected = Placement(each=True, bake=bake), []

    def get_rotation(target):
        rotation = extract_rotation(sample_transform(len(target.name)))
        vertices = engine.open(target.source).vertices
        expected.append((vertices - target.compute_pivot(vertices)) @ rotation.T + target.compute_pivot(vertices))
        return rotation

    output, results = write_placed_file(engine, source, placement, get_rotation, tmp_path / "out")
    assert sorted(results) == ["Body", "Crate"]  # the door and the collider belong to the body
    if name in KITS:
        assert_allclose(apply_transform(results["Crate"].transform, np.array([9, 2, 0])), [9, 2, 0], atol=1e-5)
    actual, expected = engine.open(output).vertices, np.vstack(expected)
    assert max(KDTree(a).query(b)[0].max() for a, b in ((actual, expected), (expected, actual))) < 1e-4
    assert write_placed_file(engine, output, placement)[0].read_bytes() == output.read_bytes()


@pytest.mark.parametrize("suffix", ["glb", "fbx", "usdc", "blend"])
def test_each_keeps_a_mesh_with_its_rig(engine, scenes, tmp_path, suffix):
    (asset,) = discover_assets([scenes / f"hero.{suffix}"], tmp_path).assets
    with open_solve_targets(asset, Placement(each=True), engine) as targets:
        assert len(targets) == 1


@pytest.mark.parametrize("name", ["wedge.glb", "wedge.obj", "wedge.fbx", "wedge.usda"])
def test_transform_for_unknown_object_is_rejected(tmp_path, name):
    with pytest.raises(AssetError, match="no top-level object named 'Sofa'"):
        transform_file(
            write_files(tmp_path, {name: format_samples.make_all_formats()[name]}), {"Sofa": ROTATION_TRANSFORM}
        )
