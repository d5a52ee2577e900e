"""Read and write the pose files of the Canonical Objaverse Dataset: `{category: [[uid, rotation], ...]}`.

A uid is a file name without its suffix. A rotation is three rows, and multiplies points in the file's own axes.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError, UsageError

ROUNDING_TOLERANCE = 0.02  # how far a rotation that was written with two decimals can be from an exact one


@dataclass(frozen=True, eq=False)
class PoseFileEntry:
    """One asset's `rotation` (3, 3), in file axes."""

    category: str
    uid: str
    rotation: Array


class PoseFile:
    """The entries of the pose file `path`, looked up by an asset's relative path."""

    def __init__(self, path: Path) -> None:
        self._entries_by_uid: dict[str, list[PoseFileEntry]] = defaultdict(list)
        try:
            for category, pairs in json.loads(path.read_bytes()).items():
                for uid, rows in pairs:
                    entry = PoseFileEntry(category, str(uid), np.array(rows, np.float64).reshape(3, 3))
                    self._entries_by_uid[entry.uid].append(entry)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{path} is not a pose file, {{category: [[uid, 3×3 rotation], ...]}}: {error}") from None

    def __contains__(self, name: str) -> bool:
        return PurePosixPath(name).stem in self._entries_by_uid

    def find_entry(self, name: str) -> PoseFileEntry:
        """Return the entry of `name`. If its uid is in several categories, its parent directories select one."""
        path = PurePosixPath(name)
        entries = self._entries_by_uid[path.stem]
        entries = [entry for entry in entries if entry.category in path.parts[:-1]] or entries
        if any(not np.allclose(entry.rotation, entries[0].rotation) for entry in entries[1:]):
            advice = "put the asset in a directory named for its category"
            raise AssetError(f"the pose file has different rotations for the uid {path.stem}: {advice}")
        return entries[0]


def format_pose_file(entries: Iterable[PoseFileEntry]) -> str:
    """Return the JSON text of a pose file."""
    rotations: dict[str, dict[str, Array]] = defaultdict(dict)
    for entry in entries:
        if not np.allclose(rotations[entry.category].setdefault(entry.uid, entry.rotation), entry.rotation):
            raise UsageError(f"two assets in {entry.category} are named {entry.uid}: a pose file cannot hold both")
    document = {
        category: [[uid, (rotation + 0.0).tolist()] for uid, rotation in rotation_by_uid.items()]
        for category, rotation_by_uid in rotations.items()
    }
    return json.dumps(document) + "\n"


def project_to_scaled_rotation(linear: Array) -> Array:
    """Return the scaled rotation nearest to the rounded matrix `linear` (3, 3), or `linear` itself if it is exact."""
    if not np.isfinite(linear).all() or np.linalg.det(linear) <= 0:
        raise AssetError("the matrix is not a rotation: it mirrors, is singular or is not finite")
    left, singular_values, right = np.linalg.svd(linear)
    value_range, scale = np.ptp(singular_values), singular_values.mean()
    if value_range > ROUNDING_TOLERANCE * singular_values[0]:
        raise AssetError(f"the matrix is not a rotation: it stretches by the factors {singular_values.round(3)}")
    if value_range < 1e-12 * singular_values[0]:
        return linear
    # Rounding can also shift all three singular values equally, by less than one unit of the last decimal.
    last_decimal = next((10.0**-count for count in range(2, 10) if np.array_equal(linear.round(count), linear)), 0)
    return left @ right * (1 if abs(scale - 1) <= max(value_range, last_decimal) else scale)
