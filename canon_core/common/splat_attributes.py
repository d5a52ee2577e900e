"""Read the visible Gaussian splats of a Blender mesh or point cloud. The data is passed in, so `bpy` is not needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .splat_visibility import compute_base_colors, decode_trained_values, get_sample_slice, select_visible_splats
from .splats import BASE_COLOR_NAMES, LOG_SCALE_NAMES, has_splat_columns
from .types import Array

NATIVE_BASE_ATTRIBUTE = "radiance:base"  # Blender 5.3 and later: the constant harmonic and the opacity


@dataclass(frozen=True, eq=False)
class VisibleSplats:
    """The point `indices` (N,) of the visible splats, and their sRGB `colors` (N, 3)."""

    indices: Array
    colors: Array


def read_visible_splats(data: Any) -> VisibleSplats | None:
    """Return the visible splats of the mesh or point cloud `data`, or None if its points are not splats."""
    attributes = data.attributes

    def read_attribute(name: str, width: int) -> Array:
        values = np.empty((len(attributes[name].data), width), np.float32)
        attributes[name].data.foreach_get("value" if width == 1 else "vector", values.ravel())
        return values[get_sample_slice(len(values))]

    def read_columns(names: tuple[str, ...]) -> Array:
        return np.hstack([read_attribute(name, 1) for name in names if name in scalar_names])

    data_types = {attribute.name: attribute.data_type for attribute in attributes if attribute.domain == "POINT"}
    scalar_names = {name for name, data_type in data_types.items() if data_type == "FLOAT"}
    if (data_types.get(NATIVE_BASE_ATTRIBUTE), data_types.get("scale")) == ("FLOAT4", "FLOAT_VECTOR"):
        base = read_attribute(NATIVE_BASE_ATTRIBUTE, 4)
        coefficients, opacities, scales = base[:, :3], base[:, 3], read_attribute("scale", 3)
    elif has_splat_columns(scalar_names) and not len(getattr(data, "polygons", ())):
        opacities, scales = decode_trained_values(read_attribute("opacity", 1)[:, 0], read_columns(LOG_SCALE_NAMES))
        has_colors = scalar_names.issuperset(BASE_COLOR_NAMES)
        coefficients = read_columns(BASE_COLOR_NAMES) if has_colors else np.zeros((len(opacities), 3))
    else:
        return None
    indices = select_visible_splats(read_attribute("position", 3), opacities, scales)
    stride = get_sample_slice(len(attributes["position"].data)).step
    return VisibleSplats(indices * stride, compute_base_colors(coefficients[indices]))
