"""Each output, imported by a new Blender process, equals its input under the transform, also during animation."""

import numpy as np
import pytest

from tests.support.format_samples import (
    FBX_AUTOMATIC,
    FBX_LINEAR,
    ROTATION_KEYFRAMES,
    GltfBuilder,
    make_all_formats,
    make_fbx,
)
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SIMILARITY_TRANSFORM,
    has_validator,
    reimport_files,
    run_gltf_validator,
    transform_file,
    write_files,
)

PIVOT_PROPERTIES = [
    ("RotationPivot", "Vector3D", [1, 2, 3]),
    ("ScalingPivot", "Vector3D", [-2, -4, -6]),
    ("Lcl Rotation", "Lcl Rotation", [20, 30, 40]),
    ("RotationOrder", "enum", 3),
    ("RotationActive", "bool", 1),
]


def build_animated_root_joint():
    builder = GltfBuilder().add_skin().add_animation([1], "rotation", ROTATION_KEYFRAMES)
    return builder.add_animation([1], "translation", np.eye(3))


def build_shared_sampler():
    builder = GltfBuilder().add_animation([0, 1], "rotation", ROTATION_KEYFRAMES)
    builder.nodes[0]["children"] = [1]
    builder.nodes.append({"name": "Child", "mesh": 0})
    return builder.add_animation([0], "scale", [[1, 1, 1], [1, 2, 3]], "STEP")


def build_mirrored_instance():
    builder = GltfBuilder()
    builder.nodes.append({"name": "Z", "mesh": 0, "scale": [1, -2, 1]})
    builder.json["scenes"][0]["nodes"].append(1)
    return builder


CUBIC_KEYFRAMES = np.arange(27).reshape(9, 3) % 5
GENERATED_FILES = {
    "root bone.glb": build_animated_root_joint().to_glb(),
    "shared sampler.gltf": build_shared_sampler().to_gltf(),
    "mirrored.glb": build_mirrored_instance().to_glb(),
    "cubic.glb": GltfBuilder().add_animation([0], "translation", CUBIC_KEYFRAMES, "CUBICSPLINE").to_glb(),
    "pivots.fbx": make_fbx(properties=PIVOT_PROPERTIES),
    "one curve.fbx": make_fbx(properties=PIVOT_PROPERTIES[2:], curves=[("X", {0: 0, 1: 2}, FBX_AUTOMATIC)]),
    "linear.fbx": make_fbx(curves=[("X", {0: 0, 1: 2}, FBX_LINEAR), ("Z", {0: 1, 0.5: 3, 1: 0}, FBX_LINEAR)]),
    "wrapped.fbx": make_fbx(curves=[("X", {0: 0, 1: 2}, FBX_AUTOMATIC), ("Z", {0: 1, 0.5: 3, 1: 0}, FBX_AUTOMATIC)]),
    **{name: content for name, content in make_all_formats().items() if name.endswith(("obj", "ply", "stl", "usda"))},
}
SUFFIXES = ("glb", "fbx", "usdc", "blend")
ANIMATED_EXPORTS = [f"{scene}.{suffix}" for scene in ("hero", "hero@walk") for suffix in SUFFIXES]
EXPORTED_FILES = [*(f"kit.{suffix}" for suffix in SUFFIXES), *ANIMATED_EXPORTS]
EXPORTED_FILES += ["kit.usda", "hero.usda", "delta_transforms.blend", "linked/table.blend"]
MODES = {
    "compose": (SIMILARITY_TRANSFORM, {}),
    "bake": (SIMILARITY_TRANSFORM, {"bake": True}),
    "engine": (ROTATION_TRANSFORM, {"convention": "godot"}),
}
CASES = [
    (name, mode)
    for name in (*GENERATED_FILES, *EXPORTED_FILES)
    for mode in MODES
    if mode == "compose" or name.startswith(("kit", "pivots", "mirrored"))
]


@pytest.fixture(scope="module")
def case_results(engine, scenes, tmp_path_factory):
    """The source path, the output path and the notes of each case."""
    directory, results = tmp_path_factory.mktemp("reimport"), {}
    write_files(directory, GENERATED_FILES)
    for name, mode in CASES:
        source, (transform, placement) = (directory if name in GENERATED_FILES else scenes) / name, MODES[mode]
        results[name, mode] = source, *transform_file(source, transform, directory / mode, engine, **placement)
    return results


@pytest.fixture(scope="module")
def imported_scenes(case_results):
    paths = list(dict.fromkeys(path for source, output, _ in case_results.values() for path in (source, output)))
    return dict(zip(paths, reimport_files(paths), strict=True))


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_output_equals_transformed_input(case_results, imported_scenes, name, mode):
    source, output, notes = case_results[name, mode]
    assert imported_scenes[source].compute_relative_error(imported_scenes[output], MODES[mode][0]) < 1e-5
    assert any("not baked" in note for note in notes) == ((name, mode) == ("mirrored.glb", "engine"))
    needs_wrapper = name in ("cubic.glb", "wrapped.fbx", "hero.blend", "hero@walk.blend")
    needs_wrapper |= (name, mode) == ("pivots.fbx", "compose")
    assert any("new parent" in note for note in notes) == needs_wrapper


def test_animated_samples_move_between_frames(case_results, imported_scenes):
    for name in ("root bone.glb", "cubic.glb", "linear.fbx", "one curve.fbx", "wrapped.fbx", *ANIMATED_EXPORTS):
        assert np.ptp(imported_scenes[case_results[name, "compose"][0]].points, axis=0).max() > 0.1, name


def test_python_fbx_importer_reads_the_same_transform(case_results):
    paths = [path for name in EXPORTED_FILES if name.endswith("fbx") for path in case_results[name, "compose"][:2]]
    imported = reimport_files(paths, "python")
    for source_scene, output_scene in zip(imported[::2], imported[1::2], strict=True):
        assert source_scene.compute_relative_error(output_scene, SIMILARITY_TRANSFORM) < 1e-5


@pytest.mark.skipif(not has_validator(), reason="needs the Khronos validator: run .ci/install-formats")
def test_gltf_outputs_pass_the_khronos_validator(case_results):
    outputs = [output for _, output, _ in case_results.values() if output.suffix in (".glb", ".gltf")]
    assert not {path: codes for path, codes in zip(outputs, run_gltf_validator(outputs), strict=True) if codes}
