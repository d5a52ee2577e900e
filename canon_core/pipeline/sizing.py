"""Compute the scale for `--size auto` and `--size reference`, and read the user's table of sizes."""

import math
from pathlib import Path

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.real_size import SizeRange, describe_implausible_size, estimate_real_size
from canon_core.errors import UsageError
from canon_core.formats.csv_table import read_csv_table
from canon_core.options import Placement
from canon_core.pose import Pose

DEFAULT_RANGE_RATIO = 1.5  # of the maximum to the typical size, and of that to the minimum, if a table omits them


def compute_real_scale(
    placement: Placement, asset: LoadedAsset, pose: Pose, reference: Reference | None
) -> tuple[float | None, str | None]:
    """Return the scale that `placement.size` derives from the category or `reference`, if any, and a report note."""
    if placement.size == "reference":
        if reference is None:
            return None, "the size was not changed, because the asset has no reference"
        return _measure_object(reference.asset, np.eye(3)) / _measure_object(asset, pose.rotation), None
    if placement.size == "auto":
        overrides = {name: SizeRange(*sizes) for name, *sizes in placement.category_sizes}
        return estimate_real_size(_measure_object(asset, pose.rotation), pose.category, overrides)
    if placement.size or placement.height or pose.category is None:
        return None, None
    warning = describe_implausible_size(_measure_object(asset, pose.rotation), pose.category)
    return None, warning and f"{warning}: --size auto corrects it"


def read_size_table(path: Path) -> tuple[tuple[str, float, float, float], ...]:
    """Read a CSV file with the columns `category`, `typical`, and optionally `minimum` and `maximum`, in meters."""
    rows = {}
    for line_number, record in read_csv_table(path, ("category", "typical")).iter_records():
        try:
            typical = float(record["typical"])
            minimum = float(record.get("minimum") or typical / DEFAULT_RANGE_RATIO)
            maximum = float(record.get("maximum") or typical * DEFAULT_RANGE_RATIO)
        except ValueError as error:
            raise UsageError(f"{path}, line {line_number}: expected meters with a decimal point ({error})") from None
        if not 0 < minimum <= typical <= maximum < math.inf:
            raise UsageError(f"{path}, line {line_number}: expected 0 < minimum <= typical <= maximum")
        rows[record["category"].casefold()] = (minimum, typical, maximum)
    return tuple((name, *sizes) for name, sizes in rows.items())


def _measure_object(asset: LoadedAsset, rotation: np.ndarray) -> float:
    """Return the longest side after `rotation` (3, 3), without the ground, backdrops and colliders."""
    return float(np.ptp(asset.hull_vertices @ rotation.T, axis=0).max() * asset.radius)
