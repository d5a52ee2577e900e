"""Rasterize batches of views with torch. The passes equal Blender's, which is too slow for training."""

import torch
from torch import Tensor

from canon_core.rendering.views import BACKGROUND_DEPTH_PIXELS

DEPTH_STEPS_PER_PIXEL = 1024


def expand_ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the ranges of `counts` integers from `starts`. Return each element's range index and value."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners), device=owners.device) + (starts - counts.cumsum(0) + counts)[owners]


def rasterize_triangles(
    corners: Tensor, image_indices: Tensor, image_count: int, size: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Rasterize `corners` (F, 3, 3), as (column, row, depth) in pixels, into the images `image_indices` (F,).

    Return for each pixel (image_count, size, size) the relative depth, the camera-facing normal, the face index and the
    barycentric weights.
    """
    low, high = corners[..., :2].aminmax(dim=1)
    first, last = (low - 0.5).ceil().clamp(min=0), (high - 0.5).floor().clamp(max=size - 1)
    normals = torch.linalg.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    is_visible = (first <= last).all(1) & (normals[:, 2].abs() > 1e-6)
    faces, rows = expand_ranges(first[:, 1].long(), (last[:, 1] - first[:, 1] + 1).long() * is_visible)

    # Each scanline of a triangle lies between the two edges that cross it.
    starts, y = corners[faces], rows[:, None] + 0.5
    ends = starts.roll(1, dims=1)
    is_crossed = (starts[..., 1] <= y) != (ends[..., 1] <= y)
    x = torch.lerp(starts[..., 0], ends[..., 0], (y - starts[..., 1]) / (ends[..., 1] - starts[..., 1]))
    left = (x.where(is_crossed, size).amin(1) - 0.5).ceil().clamp(min=0)
    right = (x.where(is_crossed, -1).amax(1) - 0.5).floor().clamp(max=size - 1)
    slopes = (-normals[:, :2] / normals[:, 2:])[faces]
    depth_at_zero = (
        starts[:, 0, 2] + slopes[:, 1] * (y[:, 0] - starts[:, 0, 1]) + slopes[:, 0] * (0.5 - starts[:, 0, 0])
    )
    spans, columns = expand_ranges(left.long(), (right - left + 1).clamp(min=0).long())

    depth = depth_at_zero[spans] + slopes[:, 0][spans] * columns
    keys = (
        depth.clamp(-BACKGROUND_DEPTH_PIXELS, BACKGROUND_DEPTH_PIXELS) * DEPTH_STEPS_PER_PIXEL
    ).long() << 32 | faces[spans]
    nearest = torch.full(
        (image_count * size * size,), int(BACKGROUND_DEPTH_PIXELS * DEPTH_STEPS_PER_PIXEL) << 32, device=corners.device
    )
    nearest.scatter_reduce_(0, ((image_indices[faces] * size + rows) * size)[spans] + columns, keys, "amin")
    nearest = nearest.view(image_count, size, size)

    face, relative_depth = nearest & 0xFFFFFFFF, (nearest >> 32) / DEPTH_STEPS_PER_PIXEL
    centers = torch.arange(size, device=corners.device) + 0.5
    offsets = corners[..., :2][face] - torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1)[:, :, None]
    second, third = offsets.roll(-1, dims=3), offsets.roll(-2, dims=3)
    weights = (second[..., 0] * third[..., 1] - second[..., 1] * third[..., 0]).abs() + 1e-9
    camera_normals = torch.nn.functional.normalize(normals * normals[:, 2:].sign()) * normals.new_tensor([-1, 1, 1])
    return (
        relative_depth,
        camera_normals[face] * (relative_depth < BACKGROUND_DEPTH_PIXELS)[..., None],
        face,
        weights / weights.sum(-1, keepdim=True),
    )
