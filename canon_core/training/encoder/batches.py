"""Augment and rasterize batches of training meshes on the training device."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from canon_core.common.types import Array
from canon_core.geometry.symmetry import SYMMETRIES
from canon_core.training.dataset import count_category_sizes, is_held_out
from canon_core.training.encoder.meshes import TEXTURE_SIZE_PIXELS, UNTEXTURED_GRAY, TrainingMesh
from canon_core.training.encoder.rasterizer import expand_ranges, rasterize_triangles

HANDLE_CATEGORIES = ("mug", "teapot", "jug", "pan")  # the handle points to +X, so these are mirrored in Y and not X
GROUP_FRACTIONS = (0.35, 0.45, 0.12, 0.08)  # of all views: the corpus, the extra corpus, generated shapes and scenes


@dataclass(frozen=True, eq=False)
class ViewBatch:
    """The passes of `RenderedViews` for B sets of n views, their cameras (B, n, 3, 3), and each set's labels (B,)."""

    passes: tuple[Tensor, Tensor, Tensor]
    cameras: Tensor
    symmetries: Tensor
    categories: Tensor
    is_front_known: Tensor


def compute_sampling_weights(groups: Sequence[Sequence[TrainingMesh]], fractions: Sequence[float]) -> Array:
    """Return the probability of drawing each mesh of the concatenated `groups`, which share the views by `fractions`.

    It is 0 for held-out meshes, and higher in small categories and families.
    """
    probabilities = []
    for meshes, fraction in zip(groups, fractions, strict=True):
        assets = [mesh.asset for mesh in meshes if not (mesh.is_augmented or is_held_out(mesh.asset))]
        category_sizes, family_sizes = count_category_sizes(assets), Counter(asset.family for asset in assets)
        weights = np.array([mesh.sampling_weight * (not is_held_out(mesh.asset)) for mesh in meshes])
        sizes = [(category_sizes[mesh.asset.category] + 3) * (family_sizes[mesh.asset.family] + 3) for mesh in meshes]
        weights = weights / np.cbrt(sizes)
        probabilities.append(fraction * weights / (weights.sum() or 1))
    return np.concatenate(probabilities) / sum(values.sum() for values in probabilities)


class DeviceMeshDataset:
    """The arrays of all training meshes, concatenated on one device."""

    def __init__(self, meshes: Sequence[TrainingMesh], device: torch.device) -> None:
        def concatenate_field(name: str, dtype: torch.dtype) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(mesh, name) for mesh in meshes])).to(device).to(dtype)

        def compute_ranges(name: str) -> Tensor:
            counts = torch.tensor([len(getattr(mesh, name)) for mesh in meshes], device=device)
            return torch.stack([counts.cumsum(0) - counts, counts])

        self.device, self.categories = device, sorted({mesh.asset.category for mesh in meshes})
        self._vertices, self._uvs = (concatenate_field(name, torch.float32) for name in ("vertices", "uvs"))
        self._colors, self._part_centers = (concatenate_field(name, torch.half) for name in ("colors", "part_centers"))
        self._faces = concatenate_field("faces", torch.int32)
        self._texture_indices = concatenate_field("texture_indices", torch.int32)
        white = np.full((TEXTURE_SIZE_PIXELS, TEXTURE_SIZE_PIXELS, 3), 255, np.uint8)  # at texture index -1
        textures = np.stack([*(texture for mesh in meshes for texture in mesh.textures), white])
        self._textures = torch.from_numpy(textures).to(device)
        self._vertex_ranges, self._face_ranges = compute_ranges("vertices"), compute_ranges("faces")
        self._texture_ranges = compute_ranges("textures")
        labels = [
            (
                SYMMETRIES.index(asset.symmetry or "none"),
                self.categories.index(asset.category),
                asset.category in HANDLE_CATEGORIES,
                asset.is_front_known,
            )
            for asset in (mesh.asset for mesh in meshes)
        ]
        self._labels = torch.tensor(labels, device=device)

    def render_batch(self, mesh_indices: Array, camera_rotations: Array, size: int, augment: bool = True) -> ViewBatch:
        """Render the meshes `mesh_indices` (B,) from `camera_rotations` (B, n, 3, 3), at `size` pixels square."""
        indices = torch.as_tensor(mesh_indices, device=self.device)
        rotations = self._vertices.new_tensor(camera_rotations)
        set_count, view_count = rotations.shape[:2]
        symmetries, categories, has_handle, is_front_known = self._labels[indices].T
        counts = self._vertex_ranges[1, indices]
        owners, vertex_indices = expand_ranges(self._vertex_ranges[0, indices], counts)
        face_owners, face_indices = expand_ranges(*self._face_ranges[:, indices])
        faces = self._faces[face_indices] + (counts.cumsum(0) - counts)[face_owners, None]
        vertices, colors, textures = (
            self._vertices[vertex_indices],
            self._colors[vertex_indices].float(),
            self._texture_indices[vertex_indices],
        )
        textures = torch.where(textures < 0, -1, textures + self._texture_ranges[0, indices][owners])
        if augment:
            part_centers = self._part_centers[vertex_indices].float()
            noise = _sample_part_noise(part_centers, owners, symmetries)
            vertices = _scale_parts(vertices, part_centers, noise, owners, set_count)
            vertices = _deform_vertices(vertices, owners, symmetries, has_handle)
            colors, textures = _randomize_part_colors(colors, textures, noise, owners, set_count)

        points = (rotations[owners] * vertices[:, None, None]).sum(3)  # (V, n, 3), in the cameras' axes
        bounds = torch.stack([torch.stack(part.aminmax(dim=0)) for part in points.split(counts.tolist())], dim=1)
        margin = 1.06 + augment * _sample_uniform(points, -0.04, 0.06, set_count, view_count, 1)
        scale = (
            size / (margin * (bounds[1] - bounds[0])[..., :2].amax(2, keepdim=True)) * points.new_tensor([1, -1, -1])
        )
        projected = (points - bounds.mean(0)[owners]) * scale[owners] + points.new_tensor([size / 2, size / 2, 0])
        image_indices = face_owners[:, None] * view_count + torch.arange(view_count, device=self.device)
        corners = projected[faces].transpose(1, 2).flatten(0, 1)
        relative_depth, normal, face, weights = rasterize_triangles(
            corners, image_indices.flatten(), set_count * view_count, size
        )

        pixel_vertices = faces[face // view_count]
        uvs = (self._uvs[vertex_indices][pixel_vertices] * weights[..., None]).sum(3)
        texels = (uvs * TEXTURE_SIZE_PIXELS).floor().long() % TEXTURE_SIZE_PIXELS
        color = (
            colors[pixel_vertices[..., 0]]
            * self._textures[textures[pixel_vertices[..., 0]], texels[..., 1], texels[..., 0]]
            / 255
        )
        if augment:
            color = _jitter_colors(color.unflatten(0, (set_count, view_count))).flatten(0, 1)
        return ViewBatch((color, relative_depth, normal), rotations, symmetries, categories, is_front_known > 0)


def _sample_uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return like.new_empty(shape).uniform_(low, high)


def _sample_part_noise(part_centers: Tensor, owners: Tensor, symmetries: Tensor) -> Tensor:
    """Return noise (V, 4) in [-1, 1] that is constant on each part, and equal on symmetric parts."""
    x, y, z = part_centers.T
    key = torch.where((symmetries == 0)[owners], x.abs() + 2 * y, 2 * x.hypot(y)) + 3 * z
    rates, phases = (_sample_uniform(part_centers, 3, 10, len(symmetries), 4)[owners] for _ in range(2))
    return torch.sin(rates * key[:, None] + phases)


def _scale_parts(vertices: Tensor, part_centers: Tensor, noise: Tensor, owners: Tensor, set_count: int) -> Tensor:
    """Scale each part about its center, in half of the meshes."""
    strength = _sample_uniform(vertices, 0, 0.25, set_count, 1) * (_sample_uniform(vertices, 0, 1, set_count, 1) < 0.5)
    return part_centers + (vertices - part_centers) * (strength[owners] * noise[:, [0, 0, 1]]).exp()


def _deform_vertices(vertices: Tensor, owners: Tensor, symmetries: Tensor, has_handle: Tensor) -> Tensor:
    """Warp and scale along the axes, which preserves symmetries and axis-aligned planes; then mirror and dent."""
    set_count = len(symmetries)

    def sample_values(low: float, high: float, *shape: int) -> Tensor:
        return _sample_uniform(vertices, low, high, set_count, *shape)

    def sample_per_axis(low: float, high: float) -> Tensor:
        values = sample_values(low, high, 3)
        is_round = (symmetries == SYMMETRIES.index("c4")) | (symmetries == SYMMETRIES.index("cinf"))
        return torch.where(is_round[:, None], values[:, [0, 0, 2]], values)

    can_shift = torch.stack([has_handle > 0, (symmetries == 0) & (has_handle == 0), symmetries >= 0], dim=1)
    rate, phase = sample_per_axis(1.5, 4)[owners], (sample_values(0, 7, 3) * can_shift)[owners]
    vertices = vertices + sample_per_axis(-0.4, 0.4)[owners] / rate * torch.sin(rate * vertices + phase)
    mirror = 1 - 2 * (sample_values(0, 1, 1) < 0.5) * torch.nn.functional.one_hot(has_handle, 3)
    vertices = vertices * (sample_per_axis(-0.22, 0.22).exp() * mirror)[owners]
    is_dented = sample_values(0, 1, 1) < 0.15
    for frequency, height in ((3, 0.04), (40, 0.006)):
        waves = (sample_values(-frequency, frequency, 3, 3)[owners] * vertices[:, None]).sum(2)
        vertices = vertices + (sample_values(0, height, 1) * is_dented)[owners] * torch.sin(waves + phase)
    return vertices


def _randomize_part_colors(
    colors: Tensor, textures: Tensor, noise: Tensor, owners: Tensor, set_count: int
) -> tuple[Tensor, Tensor]:
    """Make 40% of the meshes gray, and give 12% a random color for each part."""
    draw = _sample_uniform(colors, 0, 1, set_count, 1)[owners]
    random_colors = (0.6 + 0.35 * noise[:, 3:]) * (0.85 + 0.15 * noise[:, :3])
    colors = torch.where(draw < 0.4, UNTEXTURED_GRAY, torch.where(draw < 0.52, random_colors, colors))
    return colors, torch.where(draw[:, 0] < 0.52, -1, textures)


def _jitter_colors(color: Tensor) -> Tensor:
    """Randomize the hue, saturation and brightness of half of the sets in `color` (B, n, s, s, 3)."""
    shape = (len(color), 1, 1, 1)
    gray = color.mean(-1, keepdim=True)
    hues = torch.lerp(color, color.roll(1, -1), _sample_uniform(color, -1, 1, *shape, 1)) - gray
    tinted = (gray + hues * _sample_uniform(color, 0, 1.3, *shape, 1)) * _sample_uniform(color, 0.85, 1.1, *shape, 3)
    tinted = tinted.clamp(0, 1) ** _sample_uniform(color, -0.7, 0.7, *shape, 1).exp()
    return torch.where(_sample_uniform(color, 0, 1, *shape, 1) < 0.5, tinted, color)
