"""Encode and decode the splat formats one splat at a time, with no code of the editors."""

import gzip
import io
import math
import struct
from dataclasses import dataclass, replace

import numpy as np
import plyfile
import zstandard

from tests.support.format_samples import GltfBuilder, make_splat_ply, make_splat_rows

BASE_HARMONIC = 0.28209479


@dataclass(frozen=True)
class Splats:
    """Positions (N, 3), log scales (N, 3), unit quaternions w, x, y, z (N, 4), RGBA (N, 4), harmonics (N, 3, K)."""

    positions: np.ndarray
    log_scales: np.ndarray
    quaternions: np.ndarray
    rgba: np.ndarray
    harmonics: np.ndarray


def make_splats(count, degree=0, seed=0, positions=None):
    rng = np.random.default_rng(seed)
    quaternions = rng.normal(size=(count, 4))
    return Splats(
        rng.uniform(-1, 1, (count, 3)) if positions is None else positions,
        rng.uniform(-5.5, -4.5, (count, 3)),
        quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True),
        rng.uniform(0.3, 0.9, (count, 4)),
        rng.uniform(-0.3, 0.3, (count, 3, (degree + 1) ** 2 - 1)),
    )


def make_box_with_floaters(count=6000):
    """Return splats on a box from -0.5 to 0.5, followed by transparent, distant, detached and minute floaters."""
    rng = np.random.default_rng(0)
    surface = rng.normal(size=(count, 3))
    surface /= 2 * np.abs(surface).max(axis=1, keepdims=True)
    directions = np.vstack([np.eye(3), -np.eye(3)])
    positions = np.vstack([surface, *(distance * directions for distance in (0.6, 12, 1.4, 0.6))])
    splats = make_splats(len(positions), positions=positions)
    splats.rgba[count : count + 6, 3], splats.log_scales[-6:] = 0.01, -10
    return splats


def make_ply_rows(splats):
    rows = make_splat_rows(len(splats.positions), math.isqrt(splats.harmonics.shape[2] + 1) - 1)
    table, opacities = rows.view("f4").reshape(len(rows), -1), splats.rgba[:, 3:].clip(1e-6, 1 - 1e-6)
    base, rest = (splats.rgba[:, :3] - 0.5) / BASE_HARMONIC, splats.harmonics.reshape(len(rows), -1)
    logits = np.log(opacities / (1 - opacities))
    table[:] = np.hstack([splats.positions, 0 * base, base, rest, logits, splats.log_scales, splats.quaternions])
    return rows


def encode_ply(splats):
    return make_splat_ply(make_ply_rows(splats))


def encode_glb(splats):
    builder, prefix = GltfBuilder(), "KHR_gaussian_splatting"
    attributes = {
        "POSITION": splats.positions,
        f"{prefix}:SCALE": np.exp(splats.log_scales),
        f"{prefix}:ROTATION": np.roll(splats.quaternions, -1, axis=1),
        f"{prefix}:OPACITY": splats.rgba[:, 3:],
        f"{prefix}:SH_DEGREE_0_COEF_0": (splats.rgba[:, :3] - 0.5) / BASE_HARMONIC,
    }
    primitive = {"mode": 0, "attributes": {name: builder.add_accessor(values) for name, values in attributes.items()}}
    primitive["extensions"] = {prefix: {"kernel": "ellipse", "colorSpace": "srgb_rec709_display"}}
    builder.json.update(meshes=[{"primitives": [primitive]}], extensionsUsed=[prefix])
    return builder.to_glb()


def encode_splat(splats):
    quaternions = np.rint(splats.quaternions * 128 + 128).clip(0, 255)
    floats = np.hstack([splats.positions, np.exp(splats.log_scales)])
    integers = np.hstack([np.rint(255 * splats.rgba), quaternions]).astype(int)
    return b"".join(struct.pack("<6f8B", *left, *right) for left, right in zip(floats, integers, strict=True))


def decode_splat(data):
    rows = np.array(list(struct.iter_unpack("<6f8B", data)))
    no_harmonics = np.zeros((len(rows), 3, 0))
    return Splats(rows[:, :3], np.log(rows[:, 3:6]), rows[:, 10:] / 128 - 1, rows[:, 6:10] / 255, no_harmonics)


def _pack_quaternion(quaternion, encode_component):
    word = index = int(np.abs(quaternion).argmax())
    for value in np.delete(quaternion, index) * np.sign(quaternion[index]) * math.sqrt(2):
        word = word << 10 | encode_component(value)
    return word


def _unpack_quaternion(word, decode_component):
    others = np.array([decode_component(word >> shift & 1023) for shift in (20, 10, 0)]) / math.sqrt(2)
    return np.insert(others, word >> 30, math.sqrt(max(1 - others @ others, 0)))


def _make_element(name, names, dtype, rows):
    return plyfile.PlyElement.describe(np.array(list(map(tuple, rows)), [(field, dtype) for field in names]), name)


def encode_compressed_ply(splats):
    chunks, words = [], []
    for start in range(0, len(splats.positions), 256):
        part = slice(start, start + 256)
        values = np.stack([splats.positions[part], splats.log_scales[part], splats.rgba[part, :3]], axis=1)
        low, high = values.min(axis=0), values.max(axis=0)
        chunks.append(np.hstack([low, high]).ravel())
        for index, (position, scale, color) in enumerate((values - low) / (high - low).clip(1e-12), start):
            vectors = np.rint(np.array([position, scale]) * [2047, 1023, 2047]) @ [2**21, 2**11, 1]
            rotation = _pack_quaternion(splats.quaternions[index], lambda value: round((value + 1) * 511.5))
            rgba = np.rint(255 * np.append(color, splats.rgba[index, 3])) @ [2**24, 2**16, 2**8, 1]
            words.append((vectors[0], rotation, vectors[1], rgba))
    groups = ("xyz", ("scale_x", "scale_y", "scale_z"), "rgb")
    bound_names = [f"{bound}_{name}" for names in groups for bound in ("min", "max") for name in names]
    word_names = [f"packed_{name}" for name in ("position", "rotation", "scale", "color")]
    elements = [_make_element("chunk", bound_names, "f4", chunks), _make_element("vertex", word_names, "u4", words)]
    if splats.harmonics.size:
        rows = np.floor((splats.harmonics.reshape(len(words), -1) / 8 + 0.5) * 256).clip(0, 255)
        elements.append(_make_element("sh", [f"f_rest_{index}" for index in range(rows.shape[1])], "u1", rows))
    plyfile.PlyData(elements, byte_order="<").write(stream := io.BytesIO())
    return stream.getvalue()


def decode_compressed_ply(data):
    ply, rows = plyfile.PlyData.read(io.BytesIO(data)), []
    for index, (position, rotation, scale, color) in enumerate(ply["vertex"].data.tolist()):
        low, high = np.reshape(ply["chunk"].data[index // 256].tolist(), (3, 2, 3)).swapaxes(0, 1)
        fractions = [
            [(word >> 21) / 2047, (word >> 11 & 1023) / 1023, (word & 2047) / 2047] for word in (position, scale)
        ]
        rgba = np.array(list(color.to_bytes(4, "big"))) / 255
        position, scale, rgb = low + (high - low) * np.array([*fractions, rgba[:3]])
        rows.append((position, scale, _unpack_quaternion(rotation, lambda field: field / 511.5 - 1), [*rgb, rgba[3]]))
    harmonics = np.array(ply["sh"].data.tolist()) if "sh" in ply else np.zeros((len(rows), 0))
    harmonics = ((harmonics + 0.5) / 256 - 0.5).reshape(len(rows), 3, harmonics.shape[1] // 3) * 8
    return Splats(*map(np.array, zip(*rows, strict=True)), harmonics)


def encode_spz(splats, version=3, extensions=b""):
    xyzw, count = np.roll(splats.quaternions, -1, axis=1), len(splats.positions)
    if version == 2:
        rotations = (xyzw[:, :3] * np.sign(xyzw[:, 3:]) + 1) * 127.5
    else:
        words = [_pack_quaternion(row, lambda value: 512 * int(value < 0) + round(511 * abs(value))) for row in xyzw]
        rotations = np.array(words, "<u4").view("u1")
    colors = ((splats.rgba[:, :3] - 0.5) / BASE_HARMONIC * 0.15 + 0.5) * 255
    harmonics = splats.harmonics.swapaxes(1, 2) * 128 + 128
    arrays = (255 * splats.rgba[:, 3], colors, (splats.log_scales + 10) * 16, rotations, harmonics)
    streams = [b"".join(round(4096 * value).to_bytes(3, "little", signed=True) for value in splats.positions.ravel())]
    streams += [np.rint(array).clip(0, 255).astype("u1").tobytes() for array in arrays if array.size]
    degree, flags = math.isqrt(splats.harmonics.shape[2] + 1) - 1, 1 + 2 * bool(extensions)
    header = struct.pack("<4sIIBBB", b"NGSP", version, count, degree, 12, flags)
    if version < 4:
        return gzip.compress(header + b"\0" + b"".join(streams) + extensions, mtime=0)
    frames = list(map(zstandard.compress, streams))
    table = [struct.pack("<QQ", len(frame), len(stream)) for frame, stream in zip(frames, streams, strict=True)]
    return b"".join([header, struct.pack("<BI12x", len(frames), 32 + len(extensions)), extensions, *table, *frames])


def decode_spz(data):
    if data.startswith(b"NGSP"):
        frames = io.BytesIO(data[int.from_bytes(data[16:20], "little") + 16 * data[15] :])
        data = data[:16] + zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read()
    else:
        data = gzip.decompress(data)
    version, count, degree, fractional_bits = struct.unpack_from("<4xIIBB", data)
    stream, band_count = io.BytesIO(data[16:]), (degree + 1) ** 2 - 1
    positions = [int.from_bytes(stream.read(3), "little", signed=True) / 2**fractional_bits for _ in range(3 * count)]
    alphas, colors, scales, rotations, harmonics = (
        np.array(list(stream.read(count * width))).reshape(count, width)
        for width in (1, 3, 3, 3 if version == 2 else 4, 3 * band_count)
    )
    if version == 2:
        xyzw = [[*row, math.sqrt(max(1 - row @ row, 0))] for row in rotations / 127.5 - 1]
    else:
        words = (rotations @ 256 ** np.arange(4)).tolist()
        xyzw = [_unpack_quaternion(word, lambda field: (-1) ** (field >> 9) * (field & 511) / 511) for word in words]
    rgba = np.hstack([(colors / 255 - 0.5) / 0.15 * BASE_HARMONIC + 0.5, alphas / 255])
    splats = Splats(np.reshape(positions, (-1, 3)), scales / 16 - 10, np.roll(xyzw, 1, axis=1), rgba, harmonics)
    return replace(splats, harmonics=(harmonics / 128 - 1).reshape(count, band_count, 3).swapaxes(1, 2))
