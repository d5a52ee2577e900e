"""Read and transform Gaussian splats: vertices with an orientation, scales and a view-dependent color."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from canon_core.common.splat_visibility import compute_base_colors, decode_trained_values, get_sample_slice
from canon_core.common.splats import BASE_COLOR_NAMES, LOG_SCALE_NAMES, SplatTransform, has_splat_columns
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.mesh_data import concatenate_blocks
from canon_core.formats.ply.body import iter_row_batches
from canon_core.formats.ply.header import PlyElement, PlyHeader
from canon_core.formats.splat_codec import build_point_cloud
from canon_core.geometry.affine import SimilarityTransform
from canon_core.sources import Mesh


def is_splat_element(vertex: PlyElement) -> bool:
    """Return whether `vertex` has the scalar properties of Gaussian splats."""
    return has_splat_columns([name for name in vertex.properties if vertex.has_scalars(name)])


def read_point_cloud(path: Path, header: PlyHeader) -> Mesh:
    """Validate the file, and return its visible splats as a point cloud."""
    vertex = header.vertex_element
    color_names = BASE_COLOR_NAMES if vertex.has_scalars(*BASE_COLOR_NAMES) else ()
    scale_names = [name for name in LOG_SCALE_NAMES if vertex.has_scalars(name)]
    names = ("x", "y", "z", "opacity", *scale_names, *color_names)
    stride, row_index, blocks = get_sample_slice(vertex.row_count).step, 0, []
    for rows in (rows for rows in iter_row_batches(path, header) if rows.element is vertex):
        blocks.append(replace(rows, offsets=rows.offsets[-row_index % stride :: stride]).get_columns(*names))
        row_index += len(rows.offsets)
    table = concatenate_blocks(blocks, np.float64, len(names))
    opacities, scales = decode_trained_values(table[:, 3], table[:, 4 : 4 + len(scale_names)])
    colors = compute_base_colors(table[:, -3:] if color_names else np.zeros((len(table), 3)))
    return build_point_cloud(table[:, :3], opacities, scales, colors)


def create_splat_transform(vertex: PlyElement, transform: Array) -> SplatTransform:
    """Prepare `transform` (4, 4) for the splat properties of `vertex`, which must be floating-point scalars."""
    similarity = SimilarityTransform.from_matrix(transform)
    splat_transform = SplatTransform(vertex.properties, similarity.rotation, similarity.scale)
    for name in splat_transform.column_names:
        if not vertex.has_scalars(name):
            raise AssetError(f"the splat property {name} is a list, expected a scalar")
        if vertex.properties[name].dtype.kind != "f":
            raise AssetError(f"the splat property {name} is an integer, which cannot be rotated without loss")
    return splat_transform
