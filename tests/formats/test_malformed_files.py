"""Malformed and oversized files raise `AssetError` with the cause, and leave no partial output."""

import contextlib
import copy
import json
import os
import random
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from pxr import Sdf, UsdUtils

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats import limits
from tests.support import format_samples
from tests.support.format_samples import (
    FBX_LINEAR,
    ROTATION_KEYFRAMES,
    VERTICES,
    GltfBuilder,
    make_draco_gltf,
    make_meshopt_gltf,
    make_usd_mesh,
    make_usda,
)
from tests.support.formats import SIMILARITY_TRANSFORM, list_files, read_decompressed, transform_file, write_files

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", "60"))  # for each sample; `make test-slow` runs 1,000
SAMPLES = format_samples.make_all_formats() | {
    "big-endian.ply": format_samples.make_ply(byte_order=">", faces=[[0, 1, 2], [0, 1, 4, 2]]),
    "splat.ply": format_samples.make_splat_ply(format_samples.make_splat_rows(4, 1)),
    "rigged.glb": GltfBuilder().add_skin().add_animation([1], "rotation", ROTATION_KEYFRAMES).to_glb(),
    "draco.glb": make_draco_gltf().to_glb(),
    "meshopt.glb": make_meshopt_gltf().to_glb(),
    "animated.fbx": format_samples.make_fbx(
        curves=[("X", {0: 0, 1: 2}, FBX_LINEAR), ("Z", {0: 1, 0.5: 3}, FBX_LINEAR)]
    ),
}
EXPORTED_FILES = ["kit.fbx", "hero.fbx", "kit.usda", "kit.blend", "wedge.usdc", "wedge.usdz"]
INVALID_NUMBERS = [b"-1", b"0", b"nan", b"inf", b"1e999", b"99999999999999999999", b"4000000000", b"1.5", b"", b"x"]
INVALID_JSON_VALUES = [None, -1, 0, 1, 2**31, 2**70, 0.5, float("nan"), "", "x", [], [[]], [0] * 4, {}, True]


def corrupt_bytes(data, rng):
    """Truncate `data`, or delete, duplicate or overwrite a random range of it."""
    start = rng.randrange(len(data))
    end = start + rng.choice([1, 4, 40])
    numbers = list(re.finditer(rb"-?\d[\d.]*", data))
    match rng.randrange(6):
        case 0:
            return data[:start]
        case 1:
            return data[:start] + data[end:]
        case 2:
            return data[:end] + data[start:]
        case 3 if numbers:
            number = rng.choice(numbers)
            return data[: number.start()] + rng.choice(INVALID_NUMBERS) + data[number.end() :]
        case 4:
            return data[:start] + rng.choice([b"\xff" * 4, b"\0" * 4, b"\xff\xff\xff\x7f"]) + data[start + 4 :]
    return data[:start] + rng.randbytes(end - start) + data[end:]


def corrupt_json_value(document, rng):
    def list_entries(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        return [entry for key in keys for entry in ((value, key), *list_entries(value[key]))]

    document = copy.deepcopy(document)
    container, key = rng.choice(list_entries(document))
    container[key] = rng.choice(INVALID_JSON_VALUES)
    return json.dumps(document).encode()


def is_file_rejected(name, data, bake):
    """Validate and transform a file, and return whether either step rejects it. A valid input gives a valid output."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        source = write_files(directory / "in", {name: data})
        if name.endswith(".blend"):  # Canon implements only the reader
            with contextlib.suppress(AssetError):
                return not formats.prepare_import(source, directory)
            return True
        try:
            is_readable = bool(formats.prepare_import(source, directory))
        except AssetError:
            is_readable = False
        try:
            output, _ = transform_file(source, SIMILARITY_TRANSFORM, directory / "out", bake=bake)
        except AssetError:
            assert list_files(directory / "out") == []
            return True
        if is_readable:
            formats.prepare_import(output, directory)
        return not is_readable


@pytest.fixture(scope="module")
def valid_files(scenes, tmp_path_factory):
    directory = tmp_path_factory.mktemp("valid_files")
    layer = str(write_files(directory, {"wedge.usda": make_usda()}))
    Sdf.Layer.OpenAsAnonymous(layer).Export(str(directory / "wedge.usdc"))
    UsdUtils.CreateNewUsdzPackage(layer, str(directory / "wedge.usdz"))
    files = {name: (directory if name.startswith("wedge") else scenes) / name for name in EXPORTED_FILES}
    contents = {name: path.read_bytes() for name, path in files.items()}
    return SAMPLES | contents | {"kit.blend": read_decompressed(scenes / "kit.blend")}


@pytest.mark.parametrize("name", [*SAMPLES, *EXPORTED_FILES])
def test_corrupt_bytes_raise_only_asset_error(valid_files, name):
    assert not is_file_rejected(name, valid_files[name], bake=True)
    variants = ((corrupt_bytes(valid_files[name], random.Random(seed)), seed % 2 == 0) for seed in range(ROUND_COUNT))
    assert sum(is_file_rejected(name, *variant) for variant in variants)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
@pytest.mark.parametrize("name", ["a.usdc", "scene.usda"])
def test_oversized_crate_allocation_is_rejected_and_rlimit_is_restored(tmp_path, name):
    Sdf.Layer.OpenAsAnonymous(str(write_files(tmp_path, {"a.usda": make_usda()}))).Export(str(tmp_path / "a.usdc"))
    with (tmp_path / "a.usdc").open("r+b") as crate:
        crate.seek(88)  # the element count of the first value, which is the list of root prims
        crate.write((2**28).to_bytes(8, "little"))
    write_files(tmp_path, {"scene.usda": make_usda('def "A" (\nreferences = @a.usdc@</Wedge>\n) {\n}')})
    resource = pytest.importorskip("resource")
    original_limit = resource.getrlimit(resource.RLIMIT_DATA)
    peak_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(AssetError, match=r"damaged|not a valid"):
        formats.prepare_import(tmp_path / name, tmp_path)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < peak_kib + 2**19
    assert resource.getrlimit(resource.RLIMIT_DATA) == original_limit


@pytest.mark.parametrize(
    "builder", [GltfBuilder(), GltfBuilder().add_skin().add_animation([0, 1], "translation", np.eye(3), "CUBICSPLINE")]
)
def test_corrupt_gltf_values_raise_only_asset_error(builder):
    document = json.loads(builder.to_gltf())
    variants = ((corrupt_json_value(document, random.Random(seed)), seed % 2 == 0) for seed in range(3 * ROUND_COUNT))
    assert sum(is_file_rejected("a.gltf", *variant) for variant in variants)


def make_file_with_nan(name):
    return format_samples.make_all_formats(np.where(VERTICES == 3, np.nan, VERTICES))[name]


def make_deep_gltf():
    builder = GltfBuilder()
    builder.nodes += [{"children": [index]} for index in range(limits.DEPTH_LIMIT.maximum)]
    return builder.to_glb()


def make_instanced_gltf(instance_count, index_count=12):
    builder = GltfBuilder()
    builder.json["accessors"] += [{"count": instance_count, "type": "VEC3", "componentType": 5126}]
    builder.json["accessors"][3]["count"] = index_count
    builder.nodes[0]["extensions"] = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 5}}}
    return builder.to_glb()


def make_nested_references_usda():
    """Nest twelve levels of ten references each, which compose to 10**12 prims."""
    body = make_usd_mesh("L0")
    for level in range(12):
        children = "".join(f'def "c{index}" (\nreferences = </L{level}>\n) {{\n}}\n' for index in range(10))
        body += f'\ndef "L{level + 1}" {{\n{children}}}'
    return make_usda(body)


INVALID_FILES = [
    *((name, b"", "the file is empty") for name in ("a.glb", "a.blend")),
    *((name, make_file_with_nan(name), "NaN") for name in format_samples.make_all_formats()),
    *((name, data[: len(data) * 3 // 4], "truncated") for name, data in SAMPLES.items() if name != "wedge.obj"),
    ("a.obj", b"v 0 0 0\nv 1 0 0\nf 1 2 3\n", "vertex that does not exist"),
    ("a.obj", b"v 0,5 0 0\n", "decimal points"),
    ("a.obj", b"# nothing\n", "no geometry"),
    ("a.obj", format_samples.make_obj().decode().encode("utf-16"), "UTF-16"),
    ("a.gltf", b'{"asset": {"version": "2.0"}}', "no geometry"),
    ("a.gltf", b'{"asset": {"version": "1.0"}}', "version 1.0"),
    ("a.gltf", GltfBuilder().to_gltf("missing.bin"), "'missing.bin' is missing"),
    ("a.usda", make_usda('def Xform "A" {\n}'), "no geometry"),
    ("a.usda", make_usda().replace(b"a wedge", b"\xe9"), "not UTF-8"),
    ("a.fbx", format_samples.make_fbx().replace(b"7400", b"6100"), "version 6100"),
    ("a.blend", b"PK not a scene", "not a .blend"),
    ("a.fbx", b"version https://git-lfs.example/spec\n", "git lfs pull"),
    ("a.dae", b"<COLLADA/>", "file type '.dae' is unknown"),
    ("a.ply", format_samples.make_ply().replace(b"vertex 5", b"vertex 9000000000"), "vertex.*limit of 250,000,000"),
    ("a.off", b"OFF\n9000000000 1 0\n", "vertex or face count.*limit of 250,000,000"),
    ("a.glb", make_deep_gltf(), "nesting depth.*limit of 400"),
    ("a.gltf", b"[" * 100_000, "nested too deeply"),
    ("a.fbx", b"FBXVersion: 7400\n" + b"A: {\n" * 1000, "nesting depth.*limit of 400"),
    ("a.glb", make_instanced_gltf(10**9), "instance count.*limit of 250,000"),
    ("a.glb", make_instanced_gltf(10**5, 3 * 10**4), "face count.*limit of 60,000,000"),
    ("a.usda", make_nested_references_usda(), "instance count.*limit of 250,000"),
]


@pytest.mark.parametrize(("name", "data", "cause"), INVALID_FILES, ids=[f"{row[0]}: {row[2]}" for row in INVALID_FILES])
def test_invalid_file_is_rejected_before_import(tmp_path, name, data, cause):
    with pytest.raises(AssetError, match=cause):
        formats.prepare_import(write_files(tmp_path, {name: data}), tmp_path)


def test_file_above_byte_limit_is_rejected(tmp_path):
    with (tmp_path / "a.obj").open("wb") as file:
        file.truncate(limits.BYTE_LIMIT.maximum + 1)  # sparse
    with pytest.raises(AssetError, match=r"bytes.*limit of 8,589,934,592"):
        formats.prepare_import(tmp_path / "a.obj", tmp_path)
