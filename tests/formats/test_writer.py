"""The output directory can replace the input directory, and an asset's links access nothing outside the two."""

import os
import socket

import numpy as np
import pytest

from canon_core.errors import AssetError, UsageError
from canon_core.formats.discovery import AssetFiles, discover_assets
from canon_core.formats.writer import copy_remaining_files, list_omitted_files, write_asset
from canon_core.options import Placement
from tests.support import format_samples
from tests.support.format_samples import GltfBuilder, make_usd_mesh, make_usda
from tests.support.formats import ROTATION_TRANSFORM, list_files, read_output_files, transform_file, write_files


def write_all_assets(input_directory, output_directory, transform=ROTATION_TRANSFORM, **placement):
    inventory = discover_assets([input_directory], output_directory)
    written = [
        write_asset(asset, transform, output_directory, Placement(**placement), None) for asset in inventory.assets
    ]
    return inventory, [note for result in written for note in result.notes]


def make_textured_files(texture):
    """Return a file of each format that links to `texture`."""
    return {
        "a/wedge.obj": format_samples.make_obj(),
        "a/wedge.mtl": f"newmtl Wood\r\nmap_Kd -s 1 2 1 -clamp on {texture}\r\n".encode(),
        "a/gltf.glb": format_samples.make_textured_gltf({"uri": texture}, {"source": 0}).to_glb(),
        "a/ply.ply": format_samples.make_ply().replace(b"a wedge", f"TextureFile {texture}".encode()),
        "a/fbx.fbx": format_samples.make_fbx(texture=texture),
        "a/usd.usda": make_usda(make_usd_mesh("A", extra_properties=f"asset map = @{texture}@")),
    }


def list_asset_names(files):
    return [name for name in files if not name.endswith(".mtl")]


@pytest.mark.parametrize("texture", ["../maps/Öl 木.png", "..\\maps\\Öl 木.png", "../MAPS/Öl 木.PNG"])
def test_texture_is_copied_for_any_path_style(tmp_path, texture):
    write_files(tmp_path / "in", make_textured_files(texture) | {"maps/Öl 木.png": b"pixels"})
    for index, name in enumerate(list_asset_names(make_textured_files(texture))):
        output_directory = tmp_path / str(index)
        assert (
            write_asset(
                AssetFiles(tmp_path / "in", (name,)), ROTATION_TRANSFORM, output_directory, Placement(), None
            ).notes
            == ()
        )
        assert (output_directory / "maps/Öl 木.png").read_bytes() == b"pixels"


def test_missing_texture_is_noted(engine, tmp_path):
    write_files(tmp_path, make_textured_files("lost.png"))
    for name in list_asset_names(make_textured_files("")):
        assert len(engine.open(tmp_path / name).mesh.faces) == 4
        assert transform_file(tmp_path / name, ROTATION_TRANSFORM)[1] == ("'lost.png' is missing",)


def test_import_settings_are_copied_and_other_files_are_listed_or_copied(tmp_path):
    expected = make_textured_files("wood.<UDIM>.png") | dict.fromkeys(
        ["a/wood.1001.png", "a/wood.1002.png", "a/wood.1001.png.meta", "a/gltf.glb.import", "a.meta"], b"x"
    )
    other_files = {"a/readme.txt": b"x", "a/._gltf.glb": b"x", "b/broken.glb": b"x"}
    write_files(tmp_path / "in", expected | other_files)
    inventory, output_directory = discover_assets([tmp_path / "in"], tmp_path / "out"), tmp_path / "out"
    *valid_assets, broken_asset = inventory.assets
    for asset in valid_assets:
        write_asset(asset, np.eye(4), output_directory, Placement("unity"), None)
    assert (read_output_files(output_directory), list_omitted_files(inventory, output_directory)) == (
        expected,
        sorted(other_files),
    )
    assert [copy_remaining_files(inventory, output_directory, [broken_asset]) for _ in range(2)] == [(3, []), (0, [])]
    assert (read_output_files(output_directory), list_omitted_files(inventory, output_directory)) == (
        expected | other_files,
        [],
    )


def test_identity_transform_copies_the_file(scenes, tmp_path):
    for source in [
        *scenes.glob("kit.*"),
        *(write_files(tmp_path, {name: data}) for name, data in format_samples.make_all_formats().items()),
    ]:
        assert transform_file(source, np.eye(4), tmp_path / "out")[0].read_bytes() == source.read_bytes()


def test_layer_is_a_sidecar_and_is_transformed_once(engine, tmp_path):
    files = {
        "room.usda": make_usda('def Xform "Room" (\nreferences = @parts/chair.usda@</A>\n) {\nasset more = @b.glb@\n}'),
        "parts/chair.usda": make_usda(f'def "A" (\npayload = @leg.usda@</A>\n) {{\n{make_usd_mesh("Seat")}\n}}'),
        "parts/leg.usda": make_usda(
            f'def "A" {{\n{make_usd_mesh("Leg", extra_properties="asset map = @wood.png@")}\n}}'
        ),
        "parts/wood.png": b"x",
        "b.glb": GltfBuilder().to_glb(),
    }
    source = write_files(tmp_path / "in", files)
    inventory, _ = write_all_assets(tmp_path / "in", tmp_path / "out")
    assert [asset.name for asset in inventory.assets] == ["room.usda"]
    assert read_output_files(tmp_path / "out") | {"room.usda": files["room.usda"]} == files
    after = engine.open(tmp_path / "out/room.usda").vertices
    assert np.allclose(after, engine.open(source).vertices @ ROTATION_TRANSFORM[:3, :3].T, atol=1e-6)


def test_crash_in_layer_search_affects_one_file(tmp_path, monkeypatch):
    crash = (
        "import os, sys\nsys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('a.usda') and os._exit(9))"
    )
    room = make_usda('def "A" (\nreferences = @c.usda@\n) {\n}')
    write_files(
        tmp_path, {"sitecustomize.py": crash.encode(), "in/a.usda": room, "in/b.usda": room.replace(b"@c.", b"@d.")}
    )
    write_files(tmp_path, {"in/c.usda": make_usda(), "in/d.usda": make_usda()})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assets = discover_assets([tmp_path / "in"], tmp_path / "out").assets
    assert [asset.name for asset in assets] == ["a.usda", "b.usda", "c.usda"]


def test_asset_files_are_written_atomically(tmp_path):
    write_files(
        tmp_path / "in",
        {
            "a.stl": format_samples.make_text_stl(),
            "a_LOD1.stl": format_samples.make_binary_stl()[:-9],
            "a.stl.meta": b"x",
        },
    )
    with pytest.raises(AssetError, match=r"a_LOD1\.stl: the file is truncated"):
        write_all_assets(tmp_path / "in", tmp_path / "out")
    assert list_files(tmp_path / "out") == []


def test_conflicting_sidecars_of_two_inputs_are_rejected(tmp_path):
    write_files(
        tmp_path,
        {
            "1/a.obj": format_samples.make_obj(),
            "1/wedge.mtl": b"# 1",
            "2/b.obj": format_samples.make_obj(),
            "2/wedge.mtl": b"# 2",
        },
    )
    asset = discover_assets([tmp_path / "1", tmp_path / "2"], tmp_path / "out").assets[0]
    with pytest.raises(AssetError, match=r"wedge\.mtl differs"):
        write_asset(asset, ROTATION_TRANSFORM, tmp_path / "out", Placement(), None)


@pytest.mark.parametrize(
    ("inputs", "output_name"),
    [(["in"], "in"), (["in/a.obj"], "in/."), (["in"], "link"), (["in"], "."), (["in", "in/in"], "o")],
)
def test_output_directory_that_overlaps_an_input_is_rejected(tmp_path, inputs, output_name):
    write_files(tmp_path, {"in/a.obj": format_samples.make_obj(), "in/in/a.obj": format_samples.make_obj()})
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(UsageError, match=r"overwrite|into an input|both be written"):
        discover_assets([tmp_path / name for name in inputs], tmp_path / output_name)


@pytest.mark.parametrize("path", ["../../secret.png", "{}/secret.png", "link.png", "directory/secret.png"])
def test_files_outside_the_input_are_not_copied(tmp_path, path):
    files = make_textured_files(path.format(tmp_path))
    write_files(tmp_path / "in", files | {"../secret.png": b"secret"})
    for name, target in {"link.png": "secret.png", "directory": ".", "broken.stl": "secret.png"}.items():
        (tmp_path / "in/a" / name).symlink_to(tmp_path / target)
    inventory, output_directory = discover_assets([tmp_path / "in"], tmp_path / "o/u/t"), tmp_path / "o/u/t"
    broken_asset, *valid_assets = inventory.assets
    for asset in valid_assets:
        (note,) = write_asset(asset, ROTATION_TRANSFORM, output_directory, Placement(), None).notes
        assert "outside the input directory" in note
    copy_remaining_files(inventory, output_directory, [broken_asset])
    written_names = [name for name in list_files(tmp_path / "o") if not name.startswith("u/t/.canon/")]
    assert written_names == sorted(f"u/t/{name}" for name in files)


@pytest.mark.parametrize("uri", ["../data.bin", "{}/data.bin"])
def test_buffer_outside_the_input_is_rejected(tmp_path, uri):
    sample = GltfBuilder()
    source = write_files(tmp_path, {"in/a.gltf": sample.to_gltf(uri.format(tmp_path)), "data.bin": bytes(sample.data)})
    with pytest.raises(AssetError, match="outside its input directory"):
        transform_file(source, ROTATION_TRANSFORM, tmp_path / "out", bake=True)


def test_texture_cannot_replace_the_report_or_another_output(tmp_path):
    files = {
        "wedge.obj": format_samples.make_obj(),
        "wedge.mtl": b"map_Kd a.stl\nmap_d report.jsonl",
        "a.stl": format_samples.make_text_stl(),
    }
    write_files(tmp_path / "in", files | {"report.jsonl": b"{}"})
    write_all_assets(tmp_path / "in", tmp_path / "out")
    assert list_files(tmp_path / "out") == sorted(files)
    assert (tmp_path / "out/a.stl").read_bytes() != files["a.stl"]


def test_symlink_in_output_directory_is_not_followed(tmp_path):
    files = {"in/a/wedge.off": format_samples.make_off(), "out/keep": b""}
    write_files(tmp_path, files)
    (tmp_path / "out/a").symlink_to(tmp_path / "in/a")
    with pytest.raises(AssetError, match="outside the output directory"):
        write_all_assets(tmp_path / "in", tmp_path / "out")
    assert (tmp_path / "in/a/wedge.off").read_bytes() == format_samples.make_off()


def test_url_is_not_fetched(engine, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        write_files(tmp_path, make_textured_files(f"{url}.png"))
        for name in list_asset_names(make_textured_files("")):
            engine.open(tmp_path / name).render_thumbnails([np.eye(3)], 8)
            assert "was not fetched" in transform_file(tmp_path / name, ROTATION_TRANSFORM)[1][0]
        remote_files = {
            "a.gltf": GltfBuilder().to_gltf(f"{url}.bin"),
            "a.usda": make_usda(f'def "A" (\nreferences = @{url}.usda@\n) {{\n}}'),
        }
        for name, data in remote_files.items():
            with pytest.raises(AssetError, match="Canon does not download files"):
                engine.open(write_files(tmp_path, {name: data}))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_named_pipe_is_not_opened(engine, tmp_path):
    source = write_files(tmp_path, {"a.obj": format_samples.make_obj()})
    for name in ("wedge.mtl", "b.obj"):
        os.mkfifo(tmp_path / name)
    assert transform_file(source, ROTATION_TRANSFORM)[1] == ("'wedge.mtl' is missing",)
    with pytest.raises(AssetError, match="not a regular file"):
        engine.open(tmp_path / "b.obj")
