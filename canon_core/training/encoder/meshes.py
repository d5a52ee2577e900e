"""Load real and generated assets as arrays for the rasterizer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import trimesh
from scipy import sparse

from canon_core.common.color import GAMMA
from canon_core.common.types import Array
from canon_core.sources import Mesh
from canon_core.synthetic.glb import GLTF_FROM_BLENDER
from canon_core.training.dataset import TrainingAsset

TEXTURE_SIZE_PIXELS = 256
UNTEXTURED_GRAY = 0.6 ** (1 / GAMMA)  # the renderer's sRGB value for a surface without a color


@dataclass(frozen=True, eq=False)
class TrainingMesh:
    """One copy of `asset`, in the canonical pose and scaled into the cube from -1 to 1.

    Each vertex has an sRGB color, an index into `textures` (-1 for none) whose texels multiply that color, and the
    center of its connected component. `sampling_weight` is this copy's fraction of the asset's views.
    """

    asset: TrainingAsset
    vertices: Array
    faces: Array
    colors: Array
    uvs: Array
    texture_indices: Array
    part_centers: Array
    textures: tuple[Array, ...] = ()
    sampling_weight: float = 1.0
    is_augmented: bool = False

    def sample_colors(self, vertex_indices: Array, uvs: Array) -> Array:
        """Return the colors (N, 3) of the materials of `vertex_indices` (N,), with their textures at `uvs` (N, 2)."""
        colors, texture_indices = self.colors[vertex_indices].astype(np.float32), self.texture_indices[vertex_indices]
        columns, rows = np.floor(uvs.T * TEXTURE_SIZE_PIXELS).astype(int) % TEXTURE_SIZE_PIXELS
        for index, texture in enumerate(self.textures):
            colors *= np.where(texture_indices[:, None] == index, texture[rows, columns] / 255, 1)
        return colors


def load_training_mesh(asset: TrainingAsset) -> TrainingMesh:
    """Load `asset`, whose source is a mesh or a glTF file."""
    if isinstance(asset.source, Mesh):
        return build_training_mesh(asset, asset.source)
    scene: Any = trimesh.load_scene(asset.source, process=False)
    textures: list[Array] = []
    primitives, offset = [], 0
    for primitive in scene.dump():
        material, count = primitive.visual.material, len(primitive.vertices)
        factor = np.ones(3) if material.baseColorFactor is None else material.baseColorFactor[:3] / 255
        uvs, index = np.zeros((count, 2)), -1
        if material.baseColorTexture is not None:
            uvs, index = primitive.visual.uv, len(textures)
            textures.append(np.array(material.baseColorTexture.convert("RGB").resize((TEXTURE_SIZE_PIXELS,) * 2))[::-1])
        vertices, colors = primitive.vertices @ GLTF_FROM_BLENDER, np.tile(factor ** (1 / GAMMA), (count, 1))
        primitives.append((vertices, primitive.faces + offset, colors, uvs, np.full(count, index)))
        offset += count
    vertices, faces, colors, uvs, indices = (np.concatenate(column) for column in zip(*primitives, strict=True))
    mesh = build_training_mesh(asset, Mesh(vertices, faces, colors))
    return replace(mesh, uvs=uvs.astype(np.float32), texture_indices=indices.astype(np.int16), textures=tuple(textures))


def build_training_mesh(asset: TrainingAsset, mesh: Mesh) -> TrainingMesh:
    """Return `mesh` as a copy of `asset` without textures."""
    assert mesh.faces is not None
    low, high, count = mesh.vertices.min(0), mesh.vertices.max(0), len(mesh.vertices)
    vertices = ((2 * mesh.vertices - low - high) / (high - low).max()).astype(np.float32)
    welded = np.unique((vertices * 1e4).round().astype(int) @ [1, 2**16, 2**32], return_inverse=True)[1]
    corners = welded[mesh.faces]
    edges = sparse.coo_array((np.ones(corners.size), (corners.ravel(), corners[:, 0].repeat(3))), (count, count))
    parts = sparse.csgraph.connected_components(edges, directed=False)[1][welded]
    part_sums = np.stack([np.bincount(parts, column) for column in vertices.T], 1)
    return TrainingMesh(
        asset,
        vertices,
        mesh.faces.astype(np.int32),
        (np.full((count, 3), UNTEXTURED_GRAY) if mesh.colours is None else mesh.colours).astype(np.float16),
        np.zeros((count, 2), np.float16),
        np.full(count, -1, np.int8),
        (part_sums[parts] / np.bincount(parts)[parts, None]).astype(np.float16),
    )
