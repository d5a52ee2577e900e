"""The glTF editor, checked with trimesh as an independent reader."""

import json
from codecs import BOM_UTF8

import numpy as np
import pytest
import trimesh
from hypothesis import given
from numpy.testing import assert_allclose

from canon_core.formats.gltf.accessors import read_accessor
from canon_core.formats.gltf.document import GltfDocument
from tests.support.format_samples import (
    FACES,
    NORMALS,
    VERTICES,
    GltfBuilder,
    make_draco_gltf,
    make_meshopt_gltf,
    make_textured_gltf,
    require_extension,
    split_glb,
)
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    apply_transform,
    convert_to_y_up,
    extract_rotation,
    list_files,
    sample_transform,
    transform_file,
    write_files,
)

TRANSFORM_KEYS = ("translation", "rotation", "scale", "matrix")
FILE_ROTATION = convert_to_y_up(ROTATION_TRANSFORM)


def write_glb(directory, builder):
    return write_files(directory, {"a.glb": builder.to_glb()})


def read_nodes(path):
    return split_glb(path.read_bytes())[0]["nodes"]


def build_hierarchy(seed):
    """Build a TRS root, its mirrored and non-uniformly scaled child, and a matrix root. All share one mesh."""
    quaternion, builder = np.random.default_rng(seed).normal(size=4), GltfBuilder()
    quaternion /= np.linalg.norm(quaternion)
    builder.nodes[0] |= {"rotation": list(quaternion), "translation": [1, 2, 3], "children": [1]}
    builder.nodes += [{"name": "Child", "mesh": 0, "scale": [-1, 2, 0.5], "extras": {"hinge": True}}]
    builder.nodes += [{"name": "Other", "mesh": 0, "matrix": sample_transform(seed + 1).T.ravel().tolist()}]
    builder.json["scenes"][0]["nodes"].append(2)
    return builder


def read_triangles(path, apply_nodes=True):
    """Return the triangles (nodes, F, 3, 3), with the winding corrected where a node mirrors its mesh."""
    scene, triangles_by_node = trimesh.load_scene(path, process=False), []
    for node in sorted(scene.graph.nodes_geometry):
        matrix, name = scene.graph[node]
        triangles = apply_transform(matrix if apply_nodes else np.eye(4), scene.geometry[name].triangles)
        triangles_by_node.append(triangles[:, [0, 2, 1]] if apply_nodes and np.linalg.det(matrix) < 0 else triangles)
    return np.array(triangles_by_node)


@given(SEED_STRATEGY)
def test_compose_changes_only_root_transforms(tmp_path_factory, seed):
    builder, transform = build_hierarchy(seed), sample_transform(seed)
    builder.json |= {"extensionsUsed": ["ACME_x"], "extensions": {"ACME_x": {"accessor": 1}}}
    source = write_glb(tmp_path_factory.mktemp("compose"), builder)
    output, notes = transform_file(source, transform)
    expected_triangles = apply_transform(convert_to_y_up(transform), read_triangles(source))
    assert_allclose(read_triangles(output), expected_triangles, atol=1e-5)
    expected, actual = split_glb(source.read_bytes()), split_glb(output.read_bytes())
    for nodes in (expected[0]["nodes"], actual[0]["nodes"]):
        for root in (0, 2):
            nodes[root] = {key: value for key, value in nodes[root].items() if key not in TRANSFORM_KEYS}
    assert (actual, notes) == (expected, ())


@given(SEED_STRATEGY)
def test_bake_moves_all_transforms_into_vertices(tmp_path_factory, seed):
    source, transform = write_glb(tmp_path_factory.mktemp("bake"), build_hierarchy(seed)), sample_transform(seed)
    output, notes = transform_file(source, transform, bake=True)
    expected = apply_transform(convert_to_y_up(transform), read_triangles(source))
    assert_allclose(read_triangles(output, apply_nodes=False), expected, atol=1e-4)
    assert not notes
    assert not any(key in node for node in read_nodes(output) for key in TRANSFORM_KEYS)
    assert transform_file(output, np.eye(4), bake=True)[0].read_bytes() == output.read_bytes()


def test_bake_transforms_normals_tangents_and_morph_targets_in_place(tmp_path):
    source, transform = write_glb(tmp_path, GltfBuilder()), sample_transform(1)
    original, baked = GltfDocument(source), GltfDocument(transform_file(source, transform, bake=True)[0])
    file_transform = convert_to_y_up(transform)
    rotation, tangents = extract_rotation(file_transform), read_accessor(original, 2)
    assert_allclose(read_accessor(baked, 1), NORMALS @ rotation.T, atol=1e-6)
    assert_allclose(read_accessor(baked, 2), np.c_[tangents[:, :3] @ rotation.T, tangents[:, 3]], atol=1e-6)
    assert_allclose(read_accessor(baked, 4), NORMALS / 4 @ file_transform[:3, :3].T, atol=1e-6)
    assert len(baked.get_buffer(0)) == len(original.get_buffer(0))


def test_bake_preserves_bytes_shared_with_another_accessor(tmp_path):
    builder = GltfBuilder()
    builder.primitive["attributes"]["COLOR_0"] = color_accessor = len(builder.json["accessors"])
    builder.json["accessors"].append(dict(builder.json["accessors"][1]))
    baked = GltfDocument(transform_file(write_glb(tmp_path, builder), ROTATION_TRANSFORM, bake=True)[0])
    assert_allclose(read_accessor(baked, color_accessor), NORMALS, atol=1e-7)
    assert_allclose(read_accessor(baked, 1), apply_transform(FILE_ROTATION, NORMALS), atol=1e-6)


def test_bake_preserves_external_buffer(tmp_path):
    builder = GltfBuilder()
    source = write_files(tmp_path / "in", {"a.gltf": builder.to_gltf("shared.bin"), "shared.bin": bytes(builder.data)})
    output, _ = transform_file(source, ROTATION_TRANSFORM, tmp_path / "out", bake=True)
    assert (tmp_path / "out/shared.bin").read_bytes() == builder.data
    assert list_files(tmp_path / "out") == ["a.gltf", "a.gltf.baked0.1.bin", "shared.bin"]
    expected = apply_transform(FILE_ROTATION, VERTICES[FACES])
    assert_allclose(read_triangles(output, apply_nodes=False)[0], expected, atol=1e-6)


def test_engine_convention_bakes_and_keeps_pivots(tmp_path):
    builder = GltfBuilder()
    builder.nodes[0] |= {"translation": [1, 2, 3], "scale": [2, 2, 2]}
    (node,) = read_nodes(transform_file(write_glb(tmp_path, builder), ROTATION_TRANSFORM, convention="unity")[0])
    assert node.keys() == {"name", "mesh", "translation"}
    assert_allclose(node["translation"], apply_transform(FILE_ROTATION, np.array([1, 2, 3])))


@pytest.mark.parametrize(
    ("builder", "reason"),
    [(GltfBuilder().add_skin(), "skeleton"), (GltfBuilder().add_animation([0], "scale", [[1] * 3] * 2), "animated")],
)
def test_bake_of_non_static_file_falls_back_to_compose(tmp_path, builder, reason):
    output, (note,) = transform_file(write_glb(tmp_path, builder), ROTATION_TRANSFORM, bake=True)
    assert "not baked" in note
    assert reason in note
    assert split_glb(output.read_bytes())[1] == builder.data


def test_second_transform_reuses_the_wrapper(tmp_path):
    builder = GltfBuilder().add_animation([0], "translation", np.arange(18).reshape(6, 3), "CUBICSPLINE")
    first_output, first_notes = transform_file(write_glb(tmp_path, builder), ROTATION_TRANSFORM)
    second_output, second_notes = transform_file(first_output, ROTATION_TRANSFORM)
    assert "new parent" in first_notes[0]
    assert second_notes == ()
    assert [node["name"] for node in read_nodes(second_output)] == ["Wedge", "Canon"]


def test_root_joint_with_cubic_keyframes_gets_no_wrapper(tmp_path):
    keyframes, transform = np.arange(18.0).reshape(6, 3), sample_transform(3)
    source = write_glb(tmp_path, GltfBuilder().add_skin().add_animation([1], "translation", keyframes, "CUBICSPLINE"))
    document, file_transform = GltfDocument(transform_file(source, transform)[0]), convert_to_y_up(transform)
    expected = keyframes @ file_transform[:3, :3].T + np.outer([0, 1, 0, 0, 1, 0], file_transform[:3, 3])
    (sampler,) = document.json["animations"][0]["samplers"]
    assert_allclose(read_accessor(document, sampler["output"]), expected, atol=1e-4)
    assert (len(document.get_items("nodes")), document.json["scenes"]) == (3, [{"nodes": [0, 1]}])


def test_all_scenes_are_transformed_and_only_the_default_is_imported(engine, tmp_path):
    builder = GltfBuilder()
    builder.nodes.append({"mesh": 0, "translation": [50, 0, 0]})
    builder.json["scenes"].append({"nodes": [1]})
    source = write_glb(tmp_path, builder)
    assert len(engine.open(source).vertices) == len(VERTICES)
    node = read_nodes(transform_file(source, ROTATION_TRANSFORM)[0])[1]
    assert_allclose(node["translation"], apply_transform(FILE_ROTATION, np.array([50, 0, 0])))


KTX2 = {"uri": "data:image/ktx2;base64,q0tUWCAyMLsNChoK"}, {"extensions": {"KHR_texture_basisu": {"source": 0}}}
UNSUPPORTED_BY_BLENDER = {
    "draco.glb": make_draco_gltf().to_glb(),
    "meshopt.glb": make_meshopt_gltf().to_glb(),
    "ktx2.glb": require_extension(make_textured_gltf(*KTX2), "KHR_texture_basisu").to_glb(),
    "unknown.glb": require_extension(GltfBuilder(), "ACME_x").to_glb(),
    "missing texture.glb": make_textured_gltf({"uri": "missing.png"}, {"source": 0}).to_glb(),
    "bom.GLTF": BOM_UTF8 + GltfBuilder().to_gltf().replace(b"\n", b"\r\n"),
    "latin1.gltf": GltfBuilder().to_gltf().replace(b"Wedge", b"\xe9"),
    "decimal.gltf": json.dumps(json.loads(GltfBuilder().to_gltf(), parse_int=float)).encode(),
    "json.glb": GltfBuilder().to_gltf(),
    "windows uri.gltf": GltfBuilder().to_gltf("Data\\100% Wedge.BIN"),
}


@pytest.mark.parametrize("name", UNSUPPORTED_BY_BLENDER)
def test_file_unsupported_by_blender_is_loaded_and_transformed(engine, tmp_path, name):
    files = {name: UNSUPPORTED_BY_BLENDER[name], "data/100% wedge.bin": bytes(GltfBuilder().data)}
    source = write_files(tmp_path / "in", files)
    output, _ = transform_file(source, ROTATION_TRANSFORM, tmp_path / "out")
    vertices = engine.open(source).vertices
    assert_allclose(np.sort(vertices, axis=0), np.sort(VERTICES[:, [0, 2, 1]] * [1, -1, 1], axis=0), atol=1e-5)
    assert_allclose(engine.open(output).vertices, apply_transform(ROTATION_TRANSFORM, vertices), atol=1e-5)
    if name.endswith(".glb") and name != "json.glb":
        assert split_glb(output.read_bytes())[1] == split_glb(source.read_bytes())[1]


def test_json_indentation_is_preserved(tmp_path):
    output, _ = transform_file(write_files(tmp_path, {"a.gltf": GltfBuilder().to_gltf()}), ROTATION_TRANSFORM)
    text = output.read_text(encoding="utf-8")
    assert text == json.dumps(json.loads(text), indent=2, ensure_ascii=False)
