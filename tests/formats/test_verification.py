"""An output that does not read back as the transformed input fails its asset, and is not written."""

import dataclasses
import importlib
import io

import numpy as np
import plyfile
import pytest
from numpy.testing import assert_allclose

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats import ply
from canon_core.geometry.affine import make_affine
from tests.support import format_samples
from tests.support.format_samples import VERTICES
from tests.support.formats import (
    ROTATION_TRANSFORM,
    SIMILARITY_TRANSFORM,
    apply_transform,
    list_files,
    transform_file,
    write_files,
)

FILES = {
    "a.obj": format_samples.make_obj(),
    "a.off": format_samples.make_off(),
    "text.stl": format_samples.make_text_stl(),
    "binary.stl": format_samples.make_binary_stl(),
    "text.ply": format_samples.make_ply(text=True),
    "binary.ply": format_samples.make_ply(),
    "splat.ply": format_samples.make_splat_ply(format_samples.make_splat_rows(2000)),
    "a.glb": format_samples.GltfBuilder().to_glb(),
    "skinned.gltf": format_samples.GltfBuilder().add_skin().to_gltf(),
    "a.fbx": format_samples.make_fbx(),
    "a.usda": format_samples.make_usda(),
}


def patch_writer(monkeypatch, source, write_defective):
    module = importlib.import_module(f"canon_core.formats.{formats.get_format_name(source)}")
    write = module.write_transformed
    monkeypatch.setattr(module, "write_transformed", lambda edit: write_defective(write, edit) or [])


def write_with_offset(write, edit):
    write(dataclasses.replace(edit, transform=edit.transform @ make_affine(translation=np.array([0.01, 0, 0]))))


def write_truncated(write, edit):
    write(edit)
    edit.target.write_bytes(edit.target.read_bytes()[: edit.target.stat().st_size // 3])


def write_nothing(write, edit):
    pass


def assert_verification_fails(source, output_directory, transform=ROTATION_TRANSFORM, **arguments):
    with pytest.raises(AssetError, match="failed verification"):
        transform_file(source, transform, output_directory, **arguments)
    assert list_files(output_directory) == []


@pytest.mark.parametrize("write_defective", [write_with_offset, write_truncated, write_nothing])
@pytest.mark.parametrize("bake", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_defective_output_is_not_written(tmp_path, monkeypatch, name, bake, write_defective):
    source = write_files(tmp_path / "in", {name: FILES[name]})
    assert transform_file(source, SIMILARITY_TRANSFORM, bake=bake)[0].read_bytes() != FILES[name]
    patch_writer(monkeypatch, source, write_defective)
    assert_verification_fails(source, tmp_path / "out", bake=bake)


@pytest.mark.parametrize("write_defective", [write_truncated, write_nothing])
def test_defective_blend_output_is_not_written(engine, scenes, tmp_path, monkeypatch, write_defective):
    patch_writer(monkeypatch, scenes / "scripted.blend", write_defective)
    assert_verification_fails(scenes / "scripted.blend", tmp_path / "out", engine=engine)


def test_transform_of_the_wrong_object_is_detected(tmp_path, monkeypatch):
    triangle = b"v 0 0 1\nv 1 0 0\nv 0 2 0\nf -3 -2 -1\n"
    source = write_files(tmp_path / "in", {"a.obj": b"o left\n" + triangle + b"o right\n" + triangle})
    transform_file(source, {"left": ROTATION_TRANSFORM})
    patch_writer(
        monkeypatch,
        source,
        lambda write, edit: write(dataclasses.replace(edit, transform={"right": edit.transform["left"]})),
    )
    assert_verification_fails(source, tmp_path / "out", {"left": ROTATION_TRANSFORM})


def test_untransformed_animation_keys_are_detected(tmp_path, monkeypatch):
    source = write_files(
        tmp_path / "in",
        {"a.glb": format_samples.GltfBuilder().add_animation([0], "translation", [[0, 0, 0], [1, 2, 3]]).to_glb()},
    )
    monkeypatch.setattr("canon_core.formats.gltf.root_transform._transform_keyframes", lambda *arguments: None)
    assert_verification_fails(source, tmp_path / "out")


def test_wrong_ply_body_offset_is_detected(tmp_path, monkeypatch):
    """The editor and the verification share the header parser, but not its offset."""
    source = write_files(tmp_path / "in", {"a.ply": build_point_cloud(b"\r\n", b"\r\n", 1.5) + b"\n"})
    read_header = ply.read_header

    def read_header_with_wrong_offset(path):
        return dataclasses.replace(header := read_header(path), raw=header.raw + b"\0")

    monkeypatch.setattr(ply, "read_header", read_header_with_wrong_offset)
    monkeypatch.setattr("canon_core.formats.readback.ply.read_header", read_header_with_wrong_offset)
    assert_verification_fails(source, tmp_path / "out")


def test_float32_rounding_far_from_the_origin_is_accepted(tmp_path):
    document = format_samples.GltfBuilder(VERTICES + 1e6)
    document.nodes[0]["translation"] = [-1e6] * 3
    source = write_files(tmp_path, {"a.glb": document.to_glb()})
    assert transform_file(source, ROTATION_TRANSFORM, convention="unity")[0].read_bytes() != source.read_bytes()


def test_usd_points_of_another_type_are_accepted(tmp_path):
    body = format_samples.make_usd_mesh("Valid") + '\ndef Mesh "Invalid" {\nfloat2[] points = [(0, 1), (2, 3)]\n}'
    source = write_files(tmp_path, {"a.usda": format_samples.make_usda(body)})
    assert transform_file(source, ROTATION_TRANSFORM)[0].read_bytes() != source.read_bytes()


def test_ply_with_lists_before_the_vertices_is_accepted(tmp_path):
    for is_text in (False, True):
        elements = plyfile.PlyData.read(io.BytesIO(format_samples.make_ply())).elements
        plyfile.PlyData(elements[::-1], is_text).write(source := tmp_path / "a.ply")
        vertices = plyfile.PlyData.read(transform_file(source, ROTATION_TRANSFORM)[0])["vertex"]
        assert_allclose(
            np.column_stack([vertices[axis] for axis in "xyz"]),
            apply_transform(ROTATION_TRANSFORM, VERTICES),
            atol=1e-6,
        )


LINE_FEED_FLOAT = np.frombuffer(b"\n\0\x80\x3f", "<f4")[0]  # its first byte is an LF


def build_point_cloud(line_terminator, last_terminator, first_coordinate):
    lines = [b"ply", b"format binary_little_endian 1.0", b"element vertex 2"]
    lines += [b"property float x", b"property float y", b"property float z", b"end_header"]
    return line_terminator.join(lines) + last_terminator + np.array([first_coordinate, 2, 3, 4, 5, 6], "<f4").tobytes()


@pytest.mark.parametrize("first_coordinate", [1.5, LINE_FEED_FLOAT])
@pytest.mark.parametrize(
    ("line_terminator", "last_terminator"),
    [(b"\n", b"\r\n"), (b"\r\n", b"\n"), (b"\r\n", b"\r\n"), (b"\r\r\n", b"\r\r\n"), (b"\n", b"\n"), (b"\r", b"\r")],
)
def test_binary_ply_with_any_line_terminators(tmp_path, line_terminator, last_terminator, first_coordinate):
    content = build_point_cloud(line_terminator, last_terminator, first_coordinate)
    output = transform_file(write_files(tmp_path, {"a.ply": content}), ROTATION_TRANSFORM)[0].read_bytes()
    assert output[:-24] == content[:-24]
    expected = apply_transform(ROTATION_TRANSFORM, np.array([[first_coordinate, 2, 3], [4, 5, 6]]))
    assert_allclose(np.frombuffer(output[-24:], "<f4").reshape(2, 3), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("line_terminator", "last_terminator"), [(b"\n", b"\n\n"), (b"\r\n", b"\r\n\r\n"), (b"\r", b"\r\n")]
)
def test_binary_ply_with_ambiguous_body_offset_is_rejected(tmp_path, line_terminator, last_terminator):
    source = write_files(tmp_path, {"a.ply": build_point_cloud(line_terminator, last_terminator, 1.5)})
    with pytest.raises(AssetError, match="ambiguous"):
        transform_file(source, ROTATION_TRANSFORM)
