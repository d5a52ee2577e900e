"""Compressed PLY, .splat and .spz files equal a transformed plain PLY to within their quantization steps."""

import gzip
import random
import struct
from functools import partial

import numpy as np
import plyfile
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from canon_core import formats
from canon_core.errors import AssetError
from canon_core.formats import splat, splat_codec, spz
from canon_core.formats.conventions import compute_convention_frames
from canon_core.formats.ply import compressed
from canon_core.geometry.affine import make_affine
from canon_core.options import Placement
from tests.formats.test_malformed_files import ROUND_COUNT, corrupt_bytes, is_file_rejected
from tests.formats.test_splats import get_columns
from tests.support import splat_samples as samples
from tests.support.formats import ROTATION_TRANSFORM, sample_transform, transform_file, write_files

# The encoder, the decoder, and the steps of a log scale, a quaternion component and a harmonic coefficient.
CODECS = {
    "a.compressed.ply": (samples.encode_compressed_ply, samples.decode_compressed_ply, 1e-5, 2**0.5 / 1023, 1 / 32),
    "a.splat": (samples.encode_splat, samples.decode_splat, 1e-5, 1 / 128, 0),
    "2.spz": (partial(samples.encode_spz, version=2), samples.decode_spz, 1 / 16, 1 / 127.5, 1 / 128),
    "3.spz": (samples.encode_spz, samples.decode_spz, 1 / 16, 0.5**0.5 / 511, 1 / 128),
    "4.spz": (partial(samples.encode_spz, version=4), samples.decode_spz, 1 / 16, 0.5**0.5 / 511, 1 / 128),
}


@pytest.mark.parametrize("degree", range(4))
@pytest.mark.parametrize("name", CODECS)
def test_output_is_within_one_step_of_transformed_plain_ply(tmp_path, monkeypatch, name, degree):
    monkeypatch.setattr(splat_codec, "BATCH_ROW_COUNT", 256)
    encode, decode, scale_step, quaternion_step, harmonic_step = CODECS[name]
    data, transform = encode(samples.make_splats(300, degree)), sample_transform(degree)
    output, notes = transform_file(write_files(tmp_path, {name: data}), transform)
    old, new = decode(data), decode(output.read_bytes())
    plain_output, _ = transform_file(write_files(tmp_path, {"plain.ply": samples.encode_ply(old)}), transform)
    expected = plyfile.PlyData.read(plain_output)["vertex"].data

    positions = get_columns(expected, ("x", "y", "z"))
    position_step = np.ptp(positions, axis=0).max() / 1023 if name.endswith("ply") else 2**-12
    assert_allclose(new.positions, positions, atol=position_step / 2 + 1e-5)
    assert_allclose(new.log_scales, get_columns(expected, "scale"), atol=scale_step / 2 + 1e-5)
    assert_allclose(new.harmonics.reshape(300, -1), get_columns(expected, "f_rest"), atol=harmonic_step / 2 + 1e-5)
    quaternions = get_columns(expected, "rot")
    quaternions *= np.sign((quaternions * new.quaternions).sum(axis=1, keepdims=True))
    errors = np.sort(np.abs(new.quaternions - quaternions), axis=1)
    assert errors[:, :3].max() <= quaternion_step  # the fourth component is derived from these
    assert_array_equal(new.rgba, old.rgba)
    assert notes == (splat_codec.REQUANTIZATION_NOTE,)


@pytest.mark.parametrize("name", CODECS)
def test_point_cloud_has_the_colors_of_the_splats_and_no_floaters(tmp_path, name):
    splats = samples.make_box_with_floaters(2000)
    cloud = formats.prepare_import(write_files(tmp_path, {name: CODECS[name][0](splats)}), tmp_path)
    assert_allclose(cloud.vertices, splats.positions[:2000], atol=0.015)
    assert_allclose(cloud.colours, splats.rgba[:2000, :3], atol=0.005)


@pytest.mark.parametrize("name", CODECS)
def test_default_axes(tmp_path, name):
    path = write_files(tmp_path, {name: CODECS[name][0](samples.make_splats(20))})
    up = compute_convention_frames(path, Placement()).world_from_canonical[:, 2]
    assert_array_equal(up, [0, 1 if name.endswith(".spz") else -1, 0])
    up = compute_convention_frames(path, Placement(convention="blender")).world_from_canonical[:, 2]
    assert_array_equal(up, [0, 1, 0] if name.endswith(".spz") else [0, 0, 1])


@pytest.mark.parametrize("name", CODECS)
def test_corrupt_bytes_raise_only_asset_error(name):
    data = CODECS[name][0](samples.make_splats(20, 1))
    assert not is_file_rejected(name, data, bake=False)
    variants = [corrupt_bytes(data, random.Random(seed)) for seed in range(ROUND_COUNT)]
    if name in ("2.spz", "3.spz"):  # gzip's checksum rejects the variants above
        variants += [gzip.compress(corrupt_bytes(gzip.decompress(data), random.Random(s))) for s in range(ROUND_COUNT)]
    assert sum(is_file_rejected(name, variant, bake=False) for variant in variants)


@pytest.mark.parametrize("name", CODECS)
def test_verification_rejects_wrong_positions(tmp_path, monkeypatch, name):
    for module in (compressed, splat, spz):
        monkeypatch.setattr(module, "transform_points", lambda matrix, points: points @ matrix[:3, :3].T + 0.005)
    source = write_files(tmp_path, {name: CODECS[name][0](samples.make_splats(20))})
    with pytest.raises(AssetError, match="failed verification"):
        transform_file(source, ROTATION_TRANSFORM)


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_spz_precision_follows_the_scale_and_clamping_is_reported(tmp_path, scale):
    data = samples.encode_spz(samples.make_splats(20))
    output, notes = transform_file(write_files(tmp_path, {"a.spz": data}), make_affine(scale * np.eye(3)))
    positions = samples.decode_spz(output.read_bytes()).positions
    assert_allclose(positions / scale, samples.decode_spz(data).positions, atol=2**-12)
    assert any("clamped" in note for note in notes) == (scale < 1)


@pytest.mark.parametrize("version", [3, 4])
def test_spz_keeps_camera_limits_and_rejects_other_extensions(tmp_path, version):
    splats, record = samples.make_splats(20), struct.pack("<II3f", 0xADBE0002, 12, -0.5, 0.5, 1)
    source = write_files(tmp_path, {"a.spz": samples.encode_spz(splats, version, record)})
    data = transform_file(source, ROTATION_TRANSFORM)[0].read_bytes()
    assert record in (data if version == 4 else gzip.decompress(data))
    source.write_bytes(samples.encode_spz(splats, version, struct.pack("<II", 0x12340001, 0)))
    with pytest.raises(AssetError, match="extension 0x12340001"):
        formats.prepare_import(source, tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.spz", gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", 3, 10**8, 3, 12, 0, 0)), "truncated"),
        ("a.spz", gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", 9, 1, 0, 12, 0, 0)), "version 9"),
        ("a.spz", b"something else", "not an SPZ file"),
        ("a.splat", bytes(33), "rows of 32 bytes"),
        ("a.splat", bytes(64), "transparent"),
    ],
    ids=["count", "version", "signature", "size", "transparent"],
)
def test_invalid_file_is_rejected_with_its_cause(tmp_path, name, data, cause):
    with pytest.raises(AssetError, match=cause):
        formats.prepare_import(write_files(tmp_path, {name: data}), tmp_path)
