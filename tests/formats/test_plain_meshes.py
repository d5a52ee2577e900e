"""OBJ, PLY, STL and OFF: positions and normals are transformed, and every other byte is preserved."""

import io
import re
from codecs import BOM_UTF8

import numpy as np
import plyfile
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from canon_core.errors import AssetError
from canon_core.formats import mesh_data, numeric_text, prepare_import
from tests.support import format_samples
from tests.support.format_samples import FACES, NORMALS, VERTICES
from tests.support.formats import (
    OCTAHEDRAL_TRANSFORM,
    ROTATION_TRANSFORM,
    SEED_STRATEGY,
    apply_transform,
    convert_to_y_up,
    extract_rotation,
    sample_transform,
    transform_file,
    write_files,
)

TEXT_FILES = {
    "wedge.obj": format_samples.make_obj(),
    "wedge.off": format_samples.make_off(),
    "text.stl": format_samples.make_text_stl(),
    "text.ply": format_samples.make_ply(text=True),
}
ENCODING_VARIANTS = {
    "clean": lambda data: data,
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "cr": lambda data: data.replace(b"\n", b"\r"),
    "bom": lambda data: BOM_UTF8 + data,
    "legacy bytes": lambda data: (
        data.replace(b"a wedge", b"\xe9\x83\xff").replace(b"left", b"\xe9").replace(b"Wedge", b"\xe9")
    ),
    "tabs": lambda data: re.sub(rb"(?<=\d) (?=\d)", b" \t", data),
    "no last line end": bytes.rstrip,
}


def parse_vectors(data, pattern):
    return np.array([line.split()[:3] for line in re.findall(pattern + rb"[ \t]+([^\r\n]+)", data)], float)


def parse_positions_and_normals(name, data):
    """Return positions and normals, from a parser that shares no code with Canon's."""
    data = data.removeprefix(BOM_UTF8)
    if name.endswith("obj"):
        return parse_vectors(data, rb"[\r\n]v"), parse_vectors(data, rb"[\r\n]vn")
    if name.endswith("stl"):
        return parse_vectors(data, b"vertex"), parse_vectors(data, b"normal")
    table = np.array([line.split() for line in data.splitlines()[-9:-4]], float)
    return table[:, :3], table[:, 3:6]


@given(SEED_STRATEGY, st.sampled_from(sorted(TEXT_FILES)), st.sampled_from(sorted(ENCODING_VARIANTS)))
def test_text_file_is_transformed_and_keeps_its_layout(tmp_path_factory, seed, name, variant):
    data, transform = ENCODING_VARIANTS[variant](TEXT_FILES[name]), sample_transform(seed)
    written = transform_file(write_files(tmp_path_factory.mktemp("text"), {name: data}), transform)[0].read_bytes()
    file_transform = convert_to_y_up(transform) if name.endswith("obj") else transform
    (positions, normals), (new_positions, new_normals) = (
        parse_positions_and_normals(name, data),
        parse_positions_and_normals(name, written),
    )
    assert_allclose(new_positions, apply_transform(file_transform, positions), atol=1e-6)
    assert_allclose(new_normals, normals @ extract_rotation(file_transform).T, atol=1e-6)
    number = rb"-?\d[\d.]*(?:e[-+]\d+)?"
    assert re.sub(number, b"0", written) == re.sub(number, b"0", data)


@pytest.mark.parametrize("name", TEXT_FILES)
def test_octahedral_round_trip_preserves_numbers(tmp_path, name):
    data = TEXT_FILES[name]
    rotated, _ = transform_file(write_files(tmp_path, {name: data}), OCTAHEDRAL_TRANSFORM)
    restored = transform_file(rotated, OCTAHEDRAL_TRANSFORM.T)[0].read_bytes()
    assert rotated.read_bytes() != data
    for old, new in zip(data.split(), restored.split(), strict=True):
        assert old == new or float(old) == float(new)


@pytest.mark.parametrize("variant", ENCODING_VARIANTS)
@pytest.mark.parametrize("name", TEXT_FILES)
def test_encoding_variant_loads_like_clean_file(engine, tmp_path, name, variant):
    clean = engine.open(write_files(tmp_path, {name: TEXT_FILES[name]}))
    other = engine.open(
        write_files(tmp_path, {f"Stühle 椅子 [1]/{name.upper()}": ENCODING_VARIANTS[variant](TEXT_FILES[name])})
    )
    assert_array_equal(other.vertices, clean.vertices)
    assert_array_equal(other.mesh.faces, clean.mesh.faces)


@pytest.mark.parametrize("name", TEXT_FILES)
@pytest.mark.parametrize("block_bytes", [1, 7, 64])
def test_result_is_independent_of_block_size(tmp_path, monkeypatch, name, block_bytes):
    source = write_files(tmp_path, {name: ENCODING_VARIANTS["crlf"](TEXT_FILES[name])})
    expected = parse_positions_and_normals(name, transform_file(source, ROTATION_TRANSFORM)[0].read_bytes())
    monkeypatch.setattr(numeric_text, "BLOCK_BYTES", block_bytes)
    assert_allclose(
        np.vstack(parse_positions_and_normals(name, transform_file(source, ROTATION_TRANSFORM)[0].read_bytes())),
        np.vstack(expected),
        atol=1e-7,
    )


@given(SEED_STRATEGY, st.sampled_from("<>"), st.booleans(), st.booleans())
def test_ply_transforms_vertices_and_faces_and_preserves_other_properties(
    tmp_path_factory, seed, byte_order, as_text, ragged
):
    faces = [*FACES[:2], [0, 1, 4, 2], FACES[3]] if ragged else FACES
    data, transform = format_samples.make_ply(text=as_text, byte_order=byte_order, faces=faces), sample_transform(seed)
    written = transform_file(write_files(tmp_path_factory.mktemp("ply"), {"a.ply": data}), transform)[0].read_bytes()
    old, new = (plyfile.PlyData.read(io.BytesIO(content)) for content in (data, written))
    assert new.header == old.header
    assert_allclose(
        np.column_stack([new["vertex"][axis] for axis in "xyz"]), apply_transform(transform, VERTICES), atol=1e-5
    )
    for element in ("vertex", "face"):
        normals = np.column_stack([new[element][f"n{axis}"] for axis in "xyz"])
        assert_allclose(normals, NORMALS[: len(normals)] @ extract_rotation(transform).T, atol=1e-6)
    assert_array_equal(new["vertex"]["green"], old["vertex"]["green"])
    assert_array_equal(new["face"]["flags"], old["face"]["flags"])
    assert [list(face) for face in new["face"]["vertex_indices"]] == [list(face) for face in faces]


def test_ply_byte_orders_load_identically(tmp_path):
    big, little = (
        prepare_import(write_files(tmp_path, {"a.ply": format_samples.make_ply(byte_order=order)}), tmp_path)
        for order in "><"
    )
    for field in ("vertices", "faces", "colours"):
        assert_array_equal(getattr(big, field), getattr(little, field))


def test_integer_ply_accepts_only_integer_results(tmp_path):
    source = write_files(tmp_path, {"voxels.ply": format_samples.make_ply(2 * VERTICES, dtype="i2")})
    assert_array_equal(
        prepare_import(transform_file(source, OCTAHEDRAL_TRANSFORM)[0], tmp_path).vertices,
        apply_transform(OCTAHEDRAL_TRANSFORM, 2 * VERTICES),
    )
    with pytest.raises(AssetError, match="x is an integer"):
        transform_file(source, ROTATION_TRANSFORM)


@given(SEED_STRATEGY, st.sampled_from([b"", b"padding"]))
def test_binary_stl_preserves_header_and_attribute_bytes(tmp_path_factory, seed, trailer):
    data, transform = format_samples.make_binary_stl() + trailer, sample_transform(seed)
    written = transform_file(write_files(tmp_path_factory.mktemp("stl"), {"a.STL": data}), transform)[0].read_bytes()
    facets = np.frombuffer(written, [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")], 4, 84)
    assert (written[:84], written[284:], set(facets["attribute"])) == (data[:84], trailer, {0x7C1F})
    assert_allclose(facets["corners"], apply_transform(transform, VERTICES)[FACES], atol=1e-5)
    assert_allclose(facets["normal"], NORMALS[FACES[:, 1]] @ extract_rotation(transform).T, atol=1e-6)


def test_obj_supports_continued_lines_and_relative_indices(engine, tmp_path):
    source = write_files(tmp_path, {"a.obj": b"v 0 0 0\nv 1 \\\r\n 0 0\nv 0 2 0\nf -3 -2 \\\n-1\nv 0 0 3\nf -1 1 2\n"})
    before, after = engine.open(source), engine.open(transform_file(source, ROTATION_TRANSFORM)[0])
    assert len(before.mesh.faces) == 2
    assert_allclose(after.vertices, apply_transform(ROTATION_TRANSFORM, before.vertices), atol=1e-6)


def test_concave_polygon_keeps_its_area(engine, tmp_path):
    arrow = b"OFF4 1 0\n0 0 0\n2 1 0\n4 0 0\n2 3 0\n4 0 1 2 3\n"
    asset = engine.open(write_files(tmp_path, {"a.off": arrow}))
    a, b, c = (asset.radius * asset.mesh.vertices[asset.mesh.faces]).transpose(1, 0, 2)
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(4)


def test_large_offset_loses_no_precision(engine, tmp_path):
    offset_vertices = VERTICES + np.array([3e6, -2e6, 5e6])
    source = write_files(tmp_path, {"a.off": format_samples.make_off(offset_vertices)})
    assert_array_equal(engine.open(source).vertices, offset_vertices)
    assert_allclose(
        engine.open(transform_file(source, ROTATION_TRANSFORM)[0]).vertices,
        apply_transform(ROTATION_TRANSFORM, offset_vertices),
        rtol=0,
        atol=1e-7,
    )


def test_large_mesh_is_decimated_and_keeps_its_vertices(monkeypatch):
    x, y = np.mgrid[:60, :60].reshape(2, -1)
    corner = (60 * x + y)[(x < 59) & (y < 59)]
    quads = np.column_stack([corner, corner + 60, corner + 61, corner + 1])
    monkeypatch.setattr(mesh_data, "MAX_IMPORTED_FACES", 1000)
    monkeypatch.setattr(mesh_data, "DECIMATION_CELL_COUNT", 15)
    polygons = mesh_data.PolygonMesh(np.column_stack([x, y, 0.0 * x]), np.full(len(quads), 4), quads.ravel())
    mesh = polygons.to_mesh(np.eye(3))
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    assert (len(mesh.vertices), len(mesh.faces) < 1000) == (3600, True)
    assert np.cross(b - a, c - a)[:, 2].sum() / 2 == pytest.approx(59**2, rel=0.1)
