"""The USD editor."""

import re
import struct
import zipfile
from codecs import BOM_UTF8

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pxr import Sdf, Usd, UsdGeom, UsdUtils

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.options import Placement
from tests.support.format_samples import make_usd_mesh, make_usda
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    apply_transform,
    convert_to_y_up,
    sample_transform,
    transform_file,
    write_files,
    write_placed_file,
)

ANIMATED_OP = (
    "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 10: (1, 2, 3)}\n"
    'uniform token[] xformOpOrder = ["xformOp:translate"]'
)
RESET_MESH = make_usd_mesh("B", extra_properties='uniform token[] xformOpOrder = ["!resetXformStack!"]')
INSTANCE = 'def "I" (\ninstanceable = true\nreferences = </C>\n) {\n}'
STAGES = {
    "animated": make_usda(make_usd_mesh("A", extra_properties=ANIMATED_OP)),
    "scope": make_usda(f'def Scope "S" {{\n{make_usd_mesh("A")}\n{make_usd_mesh("B")}\n}}'),
    "reset": make_usda(make_usd_mesh("A", extra_properties=RESET_MESH)),
    "instance": make_usda(f'class "C" {{\n{make_usd_mesh("A")}\n}}\n{INSTANCE}'),
}


def read_world_points(path):
    """Return the points (meshes, V, 3) in meters, at time code 4."""
    stage = Usd.Stage.Open(str(path))
    meshes = [UsdGeom.Mesh(prim) for prim in stage.Traverse(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Mesh)]
    pairs = [
        (np.array(mesh.ComputeLocalToWorldTransform(4)).T, np.array(mesh.GetPointsAttr().Get())) for mesh in meshes
    ]
    return 0.5 * np.array([apply_transform(matrix, points) for matrix, points in pairs])


def assert_transformed(source, output, transform, atol):
    expected = apply_transform(convert_to_y_up(transform), read_world_points(source))
    assert_allclose(read_world_points(output), expected, atol=atol)


def read_lines_except_ops(path):
    text = Sdf.Layer.OpenAsAnonymous(str(path)).ExportToString().replace('def Xform "I"', 'def "I"')
    return [line for line in text.splitlines() if "xformOpOrder" not in line and ":canon" not in line and line.strip()]


@given(SEED_STRATEGY, st.sampled_from(sorted(STAGES)))
def test_two_transforms_share_one_op_and_change_nothing_else(tmp_path_factory, seed, stage_name):
    source = write_files(tmp_path_factory.mktemp("usd"), {"a.usda": STAGES[stage_name]})
    first_transform, second_transform = sample_transform(seed), sample_transform(seed + 1)
    first_output, _ = transform_file(source, first_transform)
    second_output, _ = transform_file(first_output, second_transform)
    assert_transformed(source, second_output, second_transform @ first_transform, atol=1e-5)
    assert second_output.read_text().count("matrix4d") == first_output.read_text().count("matrix4d")
    assert read_lines_except_ops(second_output) == read_lines_except_ops(source)


@pytest.mark.parametrize(("suffix", "magic"), [(".usda", b"#usda"), (".usdc", b"PXR-USDC")])
def test_usd_suffix_preserves_encoding(tmp_path, suffix, magic):
    Sdf.Layer.OpenAsAnonymous(str(write_files(tmp_path, {"a.usda": make_usda()}))).Export(str(tmp_path / f"b{suffix}"))
    source = (tmp_path / f"b{suffix}").rename(tmp_path / "Ü b.USD")
    assert transform_file(source, ROTATION_TRANSFORM)[0].read_bytes().startswith(magic)


def test_usdz_members_are_preserved_and_aligned(tmp_path):
    content = make_usda(make_usd_mesh("A", extra_properties="asset map = @wood.png@"))
    layer_path = write_files(tmp_path, {"a.usda": content, "wood.png": b"texture"})
    UsdUtils.CreateNewUsdzPackage(str(layer_path), str(source := tmp_path / "a.usdz"))
    output, _ = transform_file(source, ROTATION_TRANSFORM)
    assert_transformed(layer_path, output, ROTATION_TRANSFORM, atol=1e-6)
    with zipfile.ZipFile(source) as source_package, zipfile.ZipFile(output) as package:
        assert (package.namelist(), package.read(package.namelist()[1])) == (source_package.namelist(), b"texture")
        for member in package.infolist():
            name_bytes, extra_bytes = struct.unpack_from("<HH", output.read_bytes(), member.header_offset + 26)
            assert (member.header_offset + 30 + name_bytes + extra_bytes) % 64 == 0


def test_bake_transforms_points(tmp_path):
    source = write_files(tmp_path, {"a.usda": make_usda()})
    output, notes = transform_file(source, ROTATION_TRANSFORM, bake=True)
    assert notes == ()
    assert "xformOp" not in output.read_text()
    assert_transformed(source, output, ROTATION_TRANSFORM, atol=1e-6)


@given(SEED_STRATEGY, st.booleans(), st.sampled_from([b"\n", b"\r\n"]))
def test_text_layer_preserves_comments_and_layout(tmp_path_factory, seed, bake, newline):
    mesh = make_usd_mesh("B", extra_properties='custom string note = "def } # \\" {" # kept }')
    text = make_usda(f'# License: "none\ndef Xform "A" (\ndoc = """two\n{{lines"""\n) {{ /* {{ */\n\t{mesh}\n}} // end')
    source = write_files(tmp_path_factory.mktemp("text"), {"a.usda": text.replace(b"\n", newline)})
    output, notes = transform_file(source, sample_transform(seed), bake=bake)
    assert_transformed(source, output, sample_transform(seed), atol=1e-5)
    expected, actual = (
        re.sub(rb"\s*(matrix4d|uniform token|point3f)[^\r\n]*\s*", b"", path.read_bytes().replace(b" /*", b"/*"))
        for path in (source, output)
    )
    assert (actual, notes) == (expected, ())


@pytest.mark.parametrize("name", ["a.usda", "a.USD"])
@pytest.mark.parametrize(
    ("content", "normalized_content"),
    [(BOM_UTF8 + make_usda(), make_usda()), (make_usda() + b"# caf\xe9\n", make_usda() + b"# caf\\xe9\n")],
)
def test_bom_and_latin1_comments_do_not_affect_result(tmp_path, engine, name, content, normalized_content):
    source = write_files(tmp_path / "original", {name: content})
    normalized_source = write_files(tmp_path / "normalized", {name: normalized_content})
    assert_allclose(engine.open(source).vertices, engine.open(normalized_source).vertices)
    output, notes = transform_file(source, ROTATION_TRANSFORM)
    assert output.read_bytes() == transform_file(normalized_source, ROTATION_TRANSFORM)[0].read_bytes()
    assert "UTF-8" in notes[0]
    assert source.read_bytes() == content


def test_layers_with_bom_resolve_references_and_textures(tmp_path, engine):
    layers = {
        "a.usda": make_usda('def Xform "A" (\nreferences = @./parts/b.usda@</B>\n) {\n}\n' + make_usd_mesh("C")),
        "parts/b.usda": make_usda(f'def "B" {{\n{make_usd_mesh("M", extra_properties="asset map = @./w.png@")}\n}}'),
    }
    textures = {"parts/w.png": b"texture"}
    source_without_bom = write_files(tmp_path / "without_bom", layers | textures)
    source = write_files(tmp_path / "in", {name: BOM_UTF8 + data for name, data in layers.items()} | textures)
    assert_allclose(engine.open(source).vertices, engine.open(source_without_bom).vertices)
    import_stage = Usd.Stage.Open(str(formats.prepare_import(source, tmp_path)))
    assert import_stage.GetAttributeAtPath("/A/M.map").Get().resolvedPath == str(source.parent / "parts/w.png")
    output, results = write_placed_file(engine, source, Placement(each=True), lambda _: ROTATION_TRANSFORM[:3, :3])
    assert sorted(results) == ["A", "C"]
    assert (output.parent / "parts/w.png").exists()


def test_dropped_comments_are_reported(tmp_path):
    source = write_files(tmp_path, {"a.usda": STAGES["instance"] + b"# a comment\n"})
    assert "comments" in transform_file(source, ROTATION_TRANSFORM)[1][-1]


def test_variant_dependent_transform_is_rejected(tmp_path):
    variants = f'"far" {{\n{ANIMATED_OP}\n}}\n"near" {{\n}}'
    selection = 'variants = {\nstring position = "near"\n}\nprepend variantSets = "position"'
    body = f'def Xform "A" (\n{selection}\n) {{\n{make_usd_mesh("B")}\nvariantSet "position" = {{\n{variants}\n}}\n}}'
    with pytest.raises(AssetError, match="depends on a variant"):
        transform_file(write_files(tmp_path, {"a.usda": make_usda(body)}), ROTATION_TRANSFORM)
