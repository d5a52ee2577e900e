"""Color two shapes so that corresponding points have the same color."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from canon_core.common.types import Array
from canon_core.correspondence.matching import ShapeCorrespondence
from canon_core.correspondence.prepared_shape import OrientedShape
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.geometry.subdivision import TARGET_EDGE_FRACTION, subdivide_long_edges
from canon_core.sources import Mesh

IMAGE_SIZE_PIXELS = 384
COLOR_BAND_COUNT = 6  # brightness bands per axis, which reveal errors that a smooth gradient hides


@dataclass(frozen=True, eq=False)
class ColorTransfer:
    """Both colored meshes in world space, and an image of their front and back in the canonical pose."""

    source: Mesh
    target: Mesh
    image: Image.Image


def transfer_colors(correspondence: ShapeCorrespondence) -> ColorTransfer:
    """Color the source by position, and each target vertex like its match on the source."""
    source, target = correspondence.pair.source, correspondence.pair.target
    meshes, columns = [], []
    for oriented in (source, target):
        shape, mesh = oriented.prepared_shape, _subdivide_for_coloring(oriented)
        positions = oriented.to_canonical(mesh.vertices)
        if oriented is target:
            positions = correspondence.reverse.field(positions)
        meshes.append(
            Mesh(shape.to_world(mesh.vertices), mesh.faces, _compute_position_colors(positions, source.extents))
        )
        front = oriented.canonical_from_shape
        rotations = [front, rotation_from_axis_angle(UP_AXIS, np.pi) @ front]
        columns.append(np.concatenate(shape.engine.open(meshes[-1]).render_thumbnails(rotations, IMAGE_SIZE_PIXELS)))
    foreground = Image.fromarray(np.concatenate(columns, axis=1))
    image = Image.alpha_composite(Image.new("RGBA", foreground.size, "white"), foreground).convert("RGB")
    return ColorTransfer(meshes[0], meshes[1], image)


def _subdivide_for_coloring(oriented: OrientedShape) -> Mesh:
    shape = oriented.prepared_shape
    if shape.asset.is_point_cloud:
        return Mesh(shape.hull_vertices)
    mesh = shape.asset.mesh
    return Mesh(*subdivide_long_edges(mesh.vertices, mesh.faces, TARGET_EDGE_FRACTION * oriented.diagonal))


def _compute_position_colors(positions: Array, extents: Array) -> Array:
    bands = np.cos(2 * np.pi * COLOR_BAND_COUNT * positions / extents.max()).mean(1, keepdims=True)
    return ((0.5 + 1.2 * positions / extents).clip(0, 1) * (0.85 + 0.15 * bands)).clip(0, 1)
