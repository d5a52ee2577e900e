"""Files as exporters and users really save them: texture links, sets in mixed formats, and non-finite normals."""

import re
import unicodedata

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats.discovery import discover_assets
from canon_core.formats.sidecar_files import find_sidecar_files, is_skipped_link_note
from canon_core.formats.writer import write_asset
from canon_core.geometry.affine import WORLD_FROM_Y_UP
from canon_core.options import Placement
from tests.support import format_samples
from tests.support.format_samples import VERTICES, GltfBuilder, make_binary_stl, make_obj, make_text_stl
from tests.support.formats import ROTATION_TRANSFORM, SIMILARITY_TRANSFORM, list_files, transform_file, write_files

OBJ_WITHOUT_COMMENTS = re.sub(rb"#.*", b"", make_obj())  # trimesh cannot read trailing comments


def write_only_asset(input_path, output_directory, transform=ROTATION_TRANSFORM, **placement):
    (asset,) = discover_assets([input_path], output_directory).assets
    return write_asset(asset, transform, output_directory, Placement(**placement), None)


@pytest.mark.parametrize(
    ("library", "texture"),
    [
        (b"map_Kd wood.png # oak", "wood.png"),
        (b"bump wood.png -bm 0.5", "wood.png"),
        (b"map_Kd -clamp on dark wood.png -s 1 2 1 # oak", "dark wood.png"),
        (b"map_Kd wood #2.png", "wood #2.png"),
        (b"map_Kd wood #2.png # oak", "wood #2.png"),
        ("map_Kd bøis é.png".encode(), unicodedata.normalize("NFD", "bøis é.png")),
        ("newmtl A\r\nmap_Kd 木.png\r\n".encode("utf-16"), "木.png"),
    ],
)
def test_texture_of_material_library_is_copied(tmp_path, library, texture):
    source = write_files(tmp_path / "in", {"a.obj": make_obj(), "wedge.mtl": library, texture: b"pixels"})
    assert transform_file(source, ROTATION_TRANSFORM, tmp_path / "out")[1] == ()
    assert (tmp_path / "out" / texture).read_bytes() == b"pixels"


def make_linking_files(texture):
    usd_mesh = format_samples.make_usd_mesh("A", extra_properties=f"asset map = @{texture}@")
    return {
        "a.obj": {"a.obj": make_obj(), "wedge.mtl": f"newmtl Wood\nmap_Kd {texture} -s 2 # oak\n".encode()},
        "a.glb": {"a.glb": format_samples.make_textured_gltf({"uri": texture}, {"source": 0}).to_glb()},
        "a.fbx": {"a.fbx": format_samples.make_fbx(texture=texture)},
        "a.usda": {"a.usda": format_samples.make_usda(usd_mesh)},
    }


@pytest.mark.parametrize("transform", [np.eye(4), ROTATION_TRANSFORM])
@pytest.mark.parametrize("name", make_linking_files(""))
def test_texture_next_to_the_directory_of_a_direct_input_is_copied_and_relinked(tmp_path, name, transform):
    files = make_linking_files("../textures/dark wood.png")[name]
    source = write_files(tmp_path / "pack/models", files | {"../textures/dark wood.png": b"pixels"})
    for _ in range(2):
        assert write_only_asset(source, tmp_path / "out", transform).notes == ()
    assert list_files(tmp_path / "out") == sorted([*files, "textures/dark wood.png"])
    (output_asset,) = discover_assets([tmp_path / "out"], tmp_path / "unused").assets
    sidecars = find_sidecar_files(output_asset)
    assert ("textures/dark wood.png" in sidecars.files, sidecars.notes) == (True, ())


@pytest.mark.parametrize("texture", ["../../private.png", "../private.txt", "../lost.png"])
def test_other_links_out_of_a_direct_input_are_noted(tmp_path, texture):
    files = make_linking_files(texture)["a.glb"] | {"../../private.png": b"x", "../private.txt": b"x"}
    (note,) = write_only_asset(write_files(tmp_path / "pack/models", files), tmp_path / "out").notes
    assert is_skipped_link_note(note)
    assert list_files(tmp_path / "out") == ["a.glb"]


def test_symlink_out_of_the_input_directory_is_followed_only_as_a_direct_input(tmp_path):
    target = write_files(tmp_path, {"private/a.stl": make_text_stl(), "in/readme.txt": b""})
    (tmp_path / "in/a.stl").symlink_to(target)
    with pytest.raises(AssetError, match="symbolic link to a file outside the input directory"):
        write_only_asset(tmp_path / "in", tmp_path / "out")
    assert write_only_asset(tmp_path / "in/a.stl", tmp_path / "out").outputs == ("a.stl",)


@pytest.mark.parametrize("convention", [None, "gazebo"])
@pytest.mark.parametrize("collider_axes", [np.eye(3), WORLD_FROM_Y_UP], ids=["same numbers", "exported by Blender"])
@pytest.mark.parametrize(
    "model", [{"link.obj": OBJ_WITHOUT_COMMENTS}, {"link.glb": GltfBuilder().to_glb()}], ids=["obj", "glb"]
)
def test_collider_in_another_format_still_coincides(tmp_path, model, collider_axes, convention):
    source = write_files(tmp_path / "in", model | {"link_collision.stl": make_binary_stl(VERTICES @ collider_axes.T)})
    write_only_asset(source.parent, tmp_path / "out", SIMILARITY_TRANSFORM, convention=convention)
    visual, collider = (trimesh.load_mesh(tmp_path / "out" / name) for name in (source.name, "link_collision.stl"))
    output_axes = np.eye(3) if convention else collider_axes
    assert_allclose(collider.triangles, visual.triangles @ output_axes.T, atol=1e-5)


@pytest.mark.parametrize("token", [b"-1.#IND00", b"1.#QNAN0", b"-nan(ind)", b"-1.#IND00e+000"])
@pytest.mark.parametrize(("name", "keyword"), [("wedge.obj", b"vn "), ("text.stl", b"facet normal")])
def test_msvc_nan_normals_do_not_affect_vertices(tmp_path, name, keyword, token):
    clean = format_samples.make_all_formats()[name]
    content = re.sub(keyword + rb"( \S+){3}", keyword + b" %b" % token * 3, clean, count=1)
    sources = write_files(tmp_path / "clean", {name: clean}), write_files(tmp_path / "nan", {name: content})
    formats.prepare_import(sources[1], tmp_path)
    expected, actual = (transform_file(path, ROTATION_TRANSFORM)[0].read_text().splitlines() for path in sources)
    assert [line.count("nan") for line in actual if "nan" in line] == [3]
    assert [line for line in actual if "vertex" in line or line[:2] == "v "] == [
        line for line in expected if "vertex" in line or line[:2] == "v "
    ]


def test_stl_may_end_in_end_solid(tmp_path):
    contents = {"clean.stl": make_text_stl(), "spaced.stl": make_text_stl().replace(b"endsolid", b"end solid")}
    write_files(tmp_path, contents)
    expected, actual = (transform_file(tmp_path / name, ROTATION_TRANSFORM)[0].read_bytes() for name in contents)
    assert actual == expected.replace(b"endsolid", b"end solid")
