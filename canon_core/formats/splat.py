"""Read and transform .splat files: Gaussian splats in rows of 32 bytes, with no header and no harmonics."""

from pathlib import Path

import numpy as np

from canon_core.common.splat_visibility import get_sample_slice
from canon_core.common.splats import rotate_quaternions
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits, splat_codec
from canon_core.formats.protocol import EditRequest, find_links, get_file_transform, read_world_from_file, split_objects
from canon_core.geometry.affine import SimilarityTransform, transform_points
from canon_core.sources import Mesh

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]

_ROW_DTYPE = np.dtype([("position", "<f4", 3), ("scale", "<f4", 3), ("rgba", "u1", 4), ("wxyz", "u1", 4)])
_QUATERNION_ZERO = 128  # also the number of steps in one unit


def prepare_import(path: Path, temporary_directory: Path) -> Mesh:
    """Validate the file, and return its visible splats as a point cloud."""
    rows = _read_rows(path)
    rows = rows[get_sample_slice(len(rows))]
    rgba = rows["rgba"] / 255
    return splat_codec.build_point_cloud(rows["position"], rgba[:, 3], rows["scale"], rgba[:, :3])


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the file with transformed positions, scales and orientations. Colors and the row order are unchanged."""
    all_rows, transform = _read_rows(edit.source), get_file_transform(edit)
    similarity = SimilarityTransform.from_matrix(transform)
    with np.errstate(invalid="ignore", over="ignore"):  # trainers write non-finite rows
        for batch in splat_codec.iter_batch_slices(len(all_rows)):
            rows = all_rows[batch]
            rows["position"] = transform_points(transform, rows["position"].astype(np.float64))
            rows["scale"] *= similarity.scale
            xyzw = np.roll(rows["wxyz"], -1, axis=1).astype(np.float64) - _QUATERNION_ZERO
            wxyz = np.roll(rotate_quaternions(similarity.rotation, xyzw), 1, axis=1)
            wxyz /= (np.abs(wxyz).max(axis=1, keepdims=True) / _QUATERNION_ZERO).clip(1)  # if longer than a unit
            rows["wxyz"] = splat_codec.round_to_bytes(wxyz + _QUATERNION_ZERO)[0]
    all_rows.tofile(edit.target)
    return splat_codec.list_requantization_notes()


def _read_rows(path: Path) -> Array:
    byte_count = path.stat().st_size
    if byte_count % _ROW_DTYPE.itemsize:
        raise AssetError(f"the file is truncated or not a .splat file: {byte_count:,} bytes are not rows of 32 bytes")
    limits.ROW_LIMIT.check_count(byte_count // _ROW_DTYPE.itemsize)
    with path.open("rb") as file:
        if file.read(10).startswith((b"ply\nformat", b"ply\r\nforma")):
            raise AssetError("the file is a PLY file: rename it to .ply")
    return np.fromfile(path, _ROW_DTYPE)
