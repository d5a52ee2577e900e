"""Estimate an asset's real size from its category. A size is the longest side of the bounding box, in meters."""

import math
from collections.abc import Mapping
from typing import NamedTuple


class SizeRange(NamedTuple):
    """The typical size of a category, and the range of plausible sizes."""

    minimum: float
    typical: float
    maximum: float


class SizeEstimate(NamedTuple):
    """The factor that gives an asset its real size, and a sentence that explains it."""

    scale: float
    note: str


# Rounded dimensions of everyday specimens. Toys and monuments are outside these ranges on purpose.
SIZE_BY_CATEGORY = {
    name: SizeRange(*sizes)
    for name, sizes in {
        "animal": (0.2, 1.2, 6), "appliance": (0.15, 0.35, 0.8), "bag": (0.2, 0.45, 0.9), "barrel": (0.5, 0.9, 1.4),
        "bathtub": (1.2, 1.7, 2.2), "bed": (1.6, 2.1, 2.6), "bench": (0.9, 1.6, 3), "bicycle": (1.1, 1.75, 2.1),
        "bin": (0.25, 0.7, 1.4), "bird": (0.1, 0.35, 2.5), "bottle": (0.12, 0.26, 0.4), "bowl": (0.1, 0.18, 0.4),
        "box": (0.1, 0.5, 1.5), "building": (4, 14, 300), "bus": (6, 12, 19), "cabinet": (0.4, 1.2, 2.8),
        "camera": (0.08, 0.14, 0.4), "can": (0.06, 0.12, 0.25), "car": (3, 4.4, 5.8), "cellphone": (0.09, 0.15, 0.19),
        "chair": (0.6, 0.9, 1.4), "couch": (1.3, 2.1, 3.4), "cup": (0.06, 0.1, 0.22), "desk": (0.8, 1.4, 2.4),
        "door": (1.8, 2.1, 3.2), "fence": (0.9, 2, 6), "firearm": (0.15, 0.8, 1.4), "fish": (0.05, 0.4, 6),
        "food": (0.03, 0.12, 0.5), "fridge": (0.8, 1.8, 2.2), "guitar": (0.55, 1, 1.25), "head": (0.18, 0.3, 0.8),
        "helicopter": (7, 13, 35), "helmet": (0.2, 0.3, 0.55), "lamp": (0.2, 0.6, 2.1), "laptop": (0.26, 0.35, 0.48),
        "microwave": (0.4, 0.5, 0.8), "monitor": (0.35, 0.6, 1.8), "motorbike": (1.5, 2.1, 2.7),
        "mug": (0.08, 0.12, 0.18), "pan": (0.2, 0.4, 0.6), "person": (1, 1.75, 2.2), "piano": (1.2, 1.5, 2.9),
        "plane": (6, 15, 80), "plant": (0.15, 0.7, 2.5), "robot": (0.3, 1.7, 4), "shelf": (0.5, 1.6, 2.8),
        "shoe": (0.14, 0.28, 0.5), "sink": (0.35, 0.85, 1.8), "spacecraft": (4, 18, 150), "speaker": (0.12, 0.4, 1.3),
        "stool": (0.3, 0.6, 1), "stove": (0.55, 0.9, 1.4), "streetlight": (2.5, 6, 13), "sword": (0.5, 1, 1.8),
        "table": (0.45, 1.3, 3), "tank": (4.5, 8, 11), "teapot": (0.14, 0.24, 0.36), "toilet": (0.5, 0.78, 1.1),
        "tool": (0.15, 0.4, 1.3), "train": (7, 18, 30), "tree": (2, 8, 40), "truck": (4.5, 7.5, 19),
        "vase": (0.12, 0.3, 1), "violin": (0.4, 0.6, 0.8), "washer": (0.75, 0.85, 1.2), "watercraft": (2.5, 12, 350),
    }.items()
}  # fmt: skip
METERS_BY_UNIT = {"millimeters": 0.001, "centimeters": 0.01, "inches": 0.0254}
WARNING_RATIO = 10  # beyond the plausible range; models that are normalized to a unit cube mostly stay below it
_ROUNDING_RATIO = 1.0001  # a float32 file of exactly the minimum or maximum size is plausible


def estimate_real_size(
    longest_side: float, category: str | None, overrides: Mapping[str, SizeRange] | None = None
) -> SizeEstimate:
    """Keep a plausible `longest_side`, correct its unit if that makes it plausible, or else use the typical size."""
    sizes = {**SIZE_BY_CATEGORY, **(overrides or {})}.get(category or "")
    if sizes is None or not longest_side > 0:
        cause = f"the size table has no row for {category!r}" if category else "the category is uncertain"
        return SizeEstimate(1.0, f"the size, {longest_side:.3g} m, was not changed, because {cause}")
    if _is_plausible(longest_side, sizes, _ROUNDING_RATIO):
        return SizeEstimate(1.0, f"the size, {longest_side:.3g} m, is plausible for the category {category}")
    # An importer that converts a unit which the file never had makes the asset too small by the same factor.
    cause_by_scale = {meters: f"the file is in {unit}" for unit, meters in METERS_BY_UNIT.items()}
    cause_by_scale |= {1 / meters: f"meters were read as {unit}" for unit, meters in METERS_BY_UNIT.items()}
    scale = min(
        (scale for scale in cause_by_scale if _is_plausible(scale * longest_side, sizes, _ROUNDING_RATIO)),
        key=lambda scale: abs(math.log(scale * longest_side / sizes.typical)),
        default=sizes.typical / longest_side,
    )
    cause = f"assuming that {cause_by_scale[scale]}" if scale in cause_by_scale else "the typical size"
    return SizeEstimate(
        scale, f"the {category} was scaled from {longest_side:.3g} m to {scale * longest_side:.3g} m, {cause}"
    )


def describe_implausible_size(longest_side: float, category: str | None) -> str | None:
    """Return a warning if `longest_side` is more than `WARNING_RATIO` times outside the range of `category`."""
    sizes = SIZE_BY_CATEGORY.get(category or "")
    if sizes is None or _is_plausible(longest_side, sizes, WARNING_RATIO):
        return None
    return f"the size is {longest_side:.3g} m, but the category {category} is typically {sizes.typical:g} m"


def _is_plausible(longest_side: float, sizes: SizeRange, margin_ratio: float) -> bool:
    return sizes.minimum / margin_ratio <= longest_side <= sizes.maximum * margin_ratio
