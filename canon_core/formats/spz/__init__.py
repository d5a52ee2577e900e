"""Read and transform SPZ files: quantized and compressed Gaussian splats."""

import math
from pathlib import Path

import numpy as np

from canon_core.common.splat_visibility import compute_base_colors, get_sample_slice
from canon_core.common.splats import compute_harmonic_matrix, rotate_quaternions
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import splat_codec
from canon_core.formats.protocol import EditRequest, find_links, get_file_transform, read_world_from_file, split_objects
from canon_core.formats.spz.container import SpzContent, read_content, write_content
from canon_core.geometry.affine import SimilarityTransform, transform_points
from canon_core.sources import Mesh

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

_MAX_FIXED_POINT = 2**23 - 1
_MAX_ADDED_PRECISION_BITS = 24
_COLOR_SCALE = 0.15  # of the constant harmonic
_STEPS_PER_LOG_SCALE, _MIN_LOG_SCALE = 16, -10
_HARMONIC_ZERO = 128
_ROTATION_WIDTHS = (2, 1, 9, 1, 9, 1, 9)  # the index of the largest of x, y, z, w; the others' signs and magnitudes
_ROTATION_STEP = math.sqrt(0.5) / 511


def prepare_import(path: Path, temporary_directory: Path) -> Mesh:
    """Validate the file, and return its visible splats as a point cloud."""
    content = read_content(path)
    rows = {name: stream[get_sample_slice(len(stream))] for name, stream in content.streams.items()}
    return splat_codec.build_point_cloud(
        _decode_positions(rows["positions"], content.fractional_bits),
        rows["alphas"][:, 0] / 255,
        np.exp(rows["scales"] / _STEPS_PER_LOG_SCALE + _MIN_LOG_SCALE),
        compute_base_colors((rows["colors"] / 255 - 0.5) / _COLOR_SCALE),
    )


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the transformed file in the same version. Colors, opacities and the row order are unchanged."""
    content, transform = read_content(edit.source), get_file_transform(edit)
    similarity, clamped_count = SimilarityTransform.from_matrix(transform), 0
    fractional_bits = _select_fractional_bits(content, transform, similarity.scale)
    harmonic_matrix = np.kron(compute_harmonic_matrix(content.degree, similarity.rotation), np.eye(3))  # RGB is inner
    for batch in splat_codec.iter_batch_slices(len(content.streams["alphas"])):
        rows = {name: stream[batch] for name, stream in content.streams.items()}
        positions = transform_points(transform, _decode_positions(rows["positions"], content.fractional_bits))
        rows["positions"][:] = _encode_positions(positions, fractional_bits)
        quaternions = rotate_quaternions(similarity.rotation, _decode_rotations(rows["rotations"]))
        rows["rotations"][:] = _encode_rotations(quaternions, content.version)
        scales = rows["scales"].astype(np.float64) + _STEPS_PER_LOG_SCALE * math.log(similarity.scale)
        harmonics = (rows["harmonics"].astype(np.float64) - _HARMONIC_ZERO) @ harmonic_matrix.T + _HARMONIC_ZERO
        for name, values in (("scales", scales), ("harmonics", harmonics)):
            rows[name][:], count = splat_codec.round_to_bytes(values)
            clamped_count += count
    content.fractional_bits = fractional_bits
    write_content(content, edit.target)
    return splat_codec.list_requantization_notes(clamped_count)


def _select_fractional_bits(content: SpzContent, transform: Array, scale: float) -> int:
    """Keep the file's precision, add bits if `scale` shrinks the asset, and remove those that would overflow."""
    stream, bits = content.streams["positions"], content.fractional_bits
    batches = (_decode_positions(stream[batch], bits) for batch in splat_codec.iter_batch_slices(len(stream)))
    max_coordinate = max(np.abs(transform_points(transform, positions)).max() for positions in batches)
    if max_coordinate > _MAX_FIXED_POINT:
        raise AssetError(f"a coordinate would be {max_coordinate:.3g}, and SPZ holds at most {_MAX_FIXED_POINT:,}")
    bits = max(bits, min(bits + int(-math.log2(scale)), _MAX_ADDED_PRECISION_BITS))
    while max_coordinate * 2**bits > _MAX_FIXED_POINT:
        bits -= 1
    return bits


def _decode_positions(rows: Array, fractional_bits: int) -> Array:
    words = np.zeros((len(rows), 3, 4), np.uint8)
    words[..., 1:] = rows.reshape(-1, 3, 3)  # as the high bytes, which extends the sign
    return words.view("<i4")[..., 0] / 2.0 ** (8 + fractional_bits)


def _encode_positions(positions: Array, fractional_bits: int) -> Array:
    words = np.ascontiguousarray(np.rint(positions * 2**fractional_bits), "<i4")
    return words.view(np.uint8).reshape(-1, 3, 4)[..., :3].reshape(-1, 9)


def _decode_rotations(rows: Array) -> Array:
    """Return quaternions (N, 4) as x, y, z, w. Version 2 has three bytes for each, and always omits w."""
    if rows.shape[1] == 3:
        return splat_codec.join_smallest_three(np.full(len(rows), 3), rows / 127.5 - 1)
    fields = splat_codec.unpack_bit_fields(rows.view("<u4")[:, 0], _ROTATION_WIDTHS)
    return splat_codec.join_smallest_three(fields[:, 0], (1 - 2 * fields[:, 1::2]) * fields[:, 2::2] * _ROTATION_STEP)


def _encode_rotations(quaternions: Array, version: int) -> Array:
    if version == 2:
        norms = np.copysign(np.linalg.norm(quaternions, axis=1), quaternions[:, 3])
        return splat_codec.round_to_bytes((quaternions[:, :3] / norms[:, None] + 1) * 127.5)[0]
    fields = np.empty((len(quaternions), len(_ROTATION_WIDTHS)), np.int64)
    fields[:, 0], components = splat_codec.split_smallest_three(quaternions)
    fields[:, 1::2], fields[:, 2::2] = components < 0, np.rint(np.abs(components) / _ROTATION_STEP)
    return splat_codec.pack_bit_fields(fields, _ROTATION_WIDTHS).astype("<u4").view(np.uint8).reshape(-1, 4)
