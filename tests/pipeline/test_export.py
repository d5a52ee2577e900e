"""Presets, origins, format conversion and ground removal. Poses are given, so nothing is rendered."""

import json
import shutil

import numpy as np
import plyfile
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from canon_core import export_asset
from canon_core.errors import AssetError
from canon_core.formats.discovery import AssetFiles
from canon_core.options import Options, Placement
from canon_core.pipeline.export import export_snapshot
from canon_core.pipeline.process_asset import process_asset
from canon_core.pipeline.request import AssetRequest
from canon_core.pose import Pose
from canon_core.sources import Snapshot
from canon_core.synthetic import generate_model
from tests.support import format_samples
from tests.support.formats import (
    ROTATION_TRANSFORM,
    apply_transform,
    has_validator,
    list_files,
    reimport_files,
    run_gltf_validator,
    write_files,
)

ROTATION = ROTATION_TRANSFORM[:3, :3]
TRS_KEYS = {"matrix", "translation", "rotation", "scale"}


def process_file(engine, path, output_directory, rotation=ROTATION, category=None, **placement):
    poses = {"": Pose(rotation, np.zeros(3), 1.0, "ok", category=category)}
    request = AssetRequest(
        AssetFiles(path.parent, (path.name,)), Options(), Placement(**placement), output_directory, poses
    )
    return process_asset(engine, request, None, "").record


def read_glb_json(path):
    data = path.read_bytes()
    return json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])


def write_textured_obj(directory, texture_path="wood.png"):
    files = {
        "a b.obj": b"mtllib m.mtl\nv 0 0 0\nv 1 0 0\nv 0 2 0\nv 0 0 3\nvt 0 0\nvt 1 0\nvt 0 1\nusemtl m\n"
        b"f 1/1 3/2 2/3\nf 1/1 2/2 4/3\nf 2/1 3/2 4/3\nf 1/1 4/2 3/3\n",
        "m.mtl": f"newmtl m\nmap_Kd {texture_path}\n".encode(),
    }
    path = write_files(directory, files)
    Image.new("RGB", (4, 4), (200, 100, 0)).save(directory / texture_path)
    return path


def test_preset_converts_ply_to_glb_with_identity_nodes_and_origin_at_base(engine, tmp_path):
    source = write_files(tmp_path, {"in/seat.ply": format_samples.make_ply(37 * format_samples.VERTICES + 5e6)})
    placement = {"preset": "unity", "format": "glb", "size": "auto", "turn_maps": True}
    record = process_file(engine, source, tmp_path / "out", category="chair", **placement)

    output = tmp_path / "out/seat.glb"
    assert (record.output, list_files(output.parent)) == ("seat.glb", ["seat.glb"])
    document = read_glb_json(output)
    assert [(node["name"], node.keys() & TRS_KEYS) for node in document["nodes"]] == [("seat", set())]
    assert "COLOR_0" in document["meshes"][0]["primitives"][0]["attributes"]
    low, high = trimesh.load(output).bounds
    np.testing.assert_allclose([low[0] + high[0], low[1], low[2] + high[2]], 0, atol=1e-5)
    assert 0.6 <= (high - low).max() <= 1.4
    assert not has_validator() or run_gltf_validator([output]) == [set()]


def test_each_format_imports_under_the_reported_transform(engine, scenes, tmp_path):
    source, names = scenes / "kit.glb", ("glb", "fbx", "usd", "obj", "blend")
    records = [process_file(engine, source, tmp_path, preset="unreal", format=name, height=2) for name in names]

    original, *outputs = reimport_files([source, *(tmp_path / record.output for record in records)])
    for record, output in zip(records, outputs, strict=True):
        expected = apply_transform(record.transform, original.points[0])
        distances = KDTree(output.points[0]).query(expected)[0]
        assert (distances < 1e-4).sum() >= 16, record.output  # all faces of the four meshes
        assert not any("not baked" in note for note in record.notes)
    assert {"OBJ cannot hold shape keys", "OBJ cannot hold cameras and lights"} <= set(records[3].notes)
    assert not any("cannot hold" in note for note in records[0].notes)


def test_rig_and_animation_survive_conversion(engine, scenes, tmp_path):
    record = process_file(engine, scenes / "hero.fbx", tmp_path, preset="godot", format="glb")
    document = read_glb_json(tmp_path / "hero.glb")
    assert len(document["skins"][0]["joints"]) == 2
    assert document["animations"]
    assert any(note.startswith("not baked") for note in record.notes)


@pytest.mark.parametrize("format_name", ["glb", "fbx", "usd", "obj", "blend"])
def test_texture_survives_conversion(engine, tmp_path, format_name):
    source = write_textured_obj(tmp_path / "in")
    record = process_file(engine, source, tmp_path / "out", format=format_name)
    shutil.rmtree(source.parent)
    moved_directory = (tmp_path / "out").rename(tmp_path / "moved")

    pixels = engine.open(moved_directory / record.output).render_thumbnails([np.eye(3)], 16)[0]
    red, _, blue, _ = pixels[pixels[..., 3] == 255].mean(axis=0)
    assert red > blue + 50


def test_texture_outside_input_directory_is_not_embedded(engine, tmp_path):
    source = write_textured_obj(tmp_path / "in", texture_path=str(tmp_path / "private.png"))
    record = process_file(engine, source, tmp_path / "out", format="glb")
    assert "images" not in read_glb_json(tmp_path / "out/a b.glb")
    assert any("private.png" in note for note in record.notes)


def test_conversion_replaces_only_its_own_output(engine, tmp_path):
    source = write_files(tmp_path, {"in/a.off": format_samples.make_off(), "out/a.glb": b"the user's file"})
    with pytest.raises(AssetError, match="was not written by Canon"):
        process_file(engine, source, tmp_path / "out", format="glb")
    (tmp_path / "out/a.glb").unlink()
    for height in (1, 2):
        process_file(engine, source, tmp_path / "out", format="glb", height=height)
        assert trimesh.load(tmp_path / "out/a.glb").extents[1] == pytest.approx(height)


@pytest.mark.parametrize("placement", [{"floor": True, "center": True, "convention": "unity"}, {"origin": "base"}])
def test_root_pivot_moves_to_base_and_child_keeps_its_pivot(engine, tmp_path, placement):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box([2, 1, 4]), node_name="van", transform=np.diag([0.5, 0.5, 0.5, 1]))
    offset = trimesh.transformations.translation_matrix([1, -0.5, 1])
    scene.add_geometry(trimesh.creation.box([0.2, 1, 1]), node_name="wheel", parent_node_name="van", transform=offset)
    source = write_files(tmp_path, {"in/van.glb": scene.export(file_type="glb")})
    process_file(engine, source, tmp_path / "out", np.eye(3), **placement)

    output = trimesh.load(tmp_path / "out/van.glb")
    np.testing.assert_allclose(output.graph["van"][0], np.eye(4), atol=1e-6)
    np.testing.assert_allclose(output.graph["wheel"][0][:3, 3], [0.475, 0.25, 0.5], atol=1e-6)
    assert output.bounds[0, 1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("format_name", ["blend", "fbx", "usd"])
def test_baked_mirrored_mesh_keeps_outward_faces_and_normals(engine, tmp_path, format_name):
    scene, sphere = trimesh.Scene(), trimesh.creation.icosphere(1)
    scene.add_geometry(sphere, transform=np.diag([-1.0, 2, 1, 1]))
    source = write_files(tmp_path, {"in/a.glb": scene.export(file_type="glb", include_normals=True)})
    process_file(engine, source, tmp_path / "mirrored", np.eye(3), format=format_name)
    record = process_file(engine, tmp_path / f"mirrored/a.{format_name}", tmp_path / "baked", preset="unity")
    assert not any("not baked" in note for note in record.notes)
    process_file(engine, tmp_path / "baked" / record.output, tmp_path / "out", np.eye(3), format="glb")

    assert not any(node.keys() & {"scale", "matrix"} for node in read_glb_json(tmp_path / "out/a.glb")["nodes"])
    (mesh,) = trimesh.load(tmp_path / "out/a.glb", process=False).geometry.values()
    assert mesh.volume == pytest.approx(2 * sphere.volume, rel=1e-4)
    assert (mesh.vertex_normals[mesh.faces] * mesh.face_normals[:, None]).sum(axis=2).min() > 0.7


def test_snapshot_export_follows_the_ownership_rule(engine, scenes, tmp_path):
    snapshot, target = Snapshot(scenes / "kit.blend", ("Door",)), tmp_path / "Door.glb"
    placement = Placement(preset="web", format="glb", size="auto")
    for _ in range(2):
        notes = export_snapshot(engine, snapshot, target, placement, source_id="kit Door", category="mug")
    assert "the mug was scaled" in notes[0]
    assert [(node["name"], node.keys() & TRS_KEYS) for node in read_glb_json(target)["nodes"]] == [("Door", set())]
    assert trimesh.load(target).bounds[0, 1] == pytest.approx(0, abs=1e-6)
    assert [path.name for path in tmp_path.iterdir()] == ["Door.glb"]
    with pytest.raises(AssetError, match="another source"):
        export_snapshot(engine, snapshot, target, Placement(format="glb"), source_id="another scene")


@pytest.fixture(scope="module")
def chair_on_ground():
    """Return a chair, and a mesh of that chair on a gridded ground, whose colors are red and green."""
    model = generate_model("chair", 0).mesh
    chair = trimesh.Trimesh(model.vertices, model.faces, vertex_colors=[200, 0, 0], process=False)
    chair.apply_translation([0, 0, 0.005 - chair.bounds[0, 2]])
    ground = trimesh.Trimesh([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]])
    ground = ground.apply_scale(1.5 * chair.extents.max()).subdivide().subdivide().subdivide()
    ground.visual.vertex_colors = [0, 200, 0, 255]
    return chair, trimesh.util.concatenate([ground, chair])


@pytest.mark.parametrize(("name", "options"), [("a.ply", {}), ("a.ply", {"encoding": "ascii"}), ("a.glb", {})])
def test_remove_ground_keeps_object_and_colors(engine, tmp_path, chair_on_ground, name, options):
    chair, scan = chair_on_ground
    source = write_files(tmp_path, {f"in/{name}": b""})
    scan.export(source, **options)
    record = process_file(engine, source, tmp_path / "out", np.eye(3), remove_ground=True, size=2)

    output = trimesh.load(tmp_path / "out" / name, force="mesh", process=False)
    assert len(output.faces) == len(chair.faces)
    np.testing.assert_allclose(output.extents, 2 * chair.extents / chair.extents.max(), atol=1e-4)
    assert any(note.startswith("removed the ground") for note in record.notes)
    if name == "a.ply":
        assert (output.visual.vertex_colors[:, :3] == [200, 0, 0]).all()
    else:
        assert "COLOR_0" in read_glb_json(tmp_path / "out/a.glb")["meshes"][0]["primitives"][0]["attributes"]


def test_remove_ground_keeps_remaining_splats_unchanged(engine, tmp_path, chair_on_ground):
    chair, scan = chair_on_ground
    points = np.vstack([trimesh.sample.sample_surface(scan, 6000, seed=0)[0], [[0, 0, 500]]])
    rows = format_samples.make_splat_rows(len(points), degree=1)
    rows["x"], rows["y"], rows["z"], rows["opacity"] = *points.T, 3
    source = write_files(tmp_path, {"in/a.ply": format_samples.make_splat_ply(rows)})
    process_file(engine, source, tmp_path / "out", np.eye(3), remove_ground=True, convention="blender")

    kept = plyfile.PlyData.read(tmp_path / "out/a.ply")["vertex"].data
    assert {row.tobytes() for row in kept} <= {row.tobytes() for row in rows}
    assert kept["z"].max() < 1.1 * chair.extents[2]
    assert (kept["z"] == 0).sum() < 0.02 * (rows["z"] == 0).sum()
    assert len(kept) > 0.9 * (rows["z"] > 0).sum()


def test_python_api_solves_and_writes_one_file(tmp_path):
    source = write_textured_obj(tmp_path / "in")
    placement, options = Placement(preset="print", height=50), Options(constraint="square-only")
    record = export_asset(source, tmp_path / "out", placement, options=options)
    np.testing.assert_allclose(trimesh.load(tmp_path / "out" / record.output).bounds[:, 2], [0, 50], atol=1e-3)
