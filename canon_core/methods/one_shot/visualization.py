"""Save detected parts as a colored mesh, or as a figure of the segmentation stages."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from numpy.lib.recfunctions import unstructured_to_structured
from plyfile import PlyData, PlyElement

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.methods.one_shot.overlay import build_ellipse_segments, build_parts_overlay
from canon_core.methods.one_shot.segmentation import DetectedParts
from canon_core.perception.fusion import is_part_detection

UNLABELED_GRAY = 0.75
MASK_OPACITY = 0.55
ROW_LABELS = ("views", "detections", "fused", "Gaussians")
VERTEX_DTYPE = np.dtype([*((axis, "f4") for axis in "xyz"), *((channel, "u1") for channel in ("red", "green", "blue"))])


def save_parts_mesh(asset: LoadedAsset, parts: DetectedParts, path: Path) -> None:
    """Write a PLY file in Blender's axes, in which each vertex has the color of its most probable part."""
    overlay = build_parts_overlay(asset, parts)
    colors = np.where(overlay["colors"][:, 3:] > 0, overlay["colors"][:, :3], UNLABELED_GRAY)
    vertices = unstructured_to_structured(np.hstack([overlay["vertices"], np.round(255 * colors)]), VERTEX_DTYPE)
    faces = unstructured_to_structured(overlay["faces"], np.dtype([("vertex_indices", "i4", (3,))]))
    PlyData([PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")]).write(path)


def save_parts_figure(asset: LoadedAsset, parts: DetectedParts, path: Path) -> None:
    """Write a figure with one column for each view and one row for each of `ROW_LABELS`."""
    views, colors, points = parts.pose_detections.views, parts.colors, asset.surface_samples.points
    images, is_detected = views.compute_shaded_images(), parts.gaussians.mass > 0
    rings = build_ellipse_segments(parts.gaussians[is_detected])
    ring_pixels = views.project_points((rings.reshape(-1, 3) - asset.center) / asset.radius)[0]
    pixels, visible = views.project_points(points)[0], views.compute_visibility(points)
    best_confidence, best_colors = parts.confidence.max(axis=1, keepdims=True), colors[parts.confidence.argmax(axis=1)]
    point_colors = UNLABELED_GRAY + best_confidence * (best_colors - UNLABELED_GRAY)

    figure, extent = Figure(figsize=(14, 6.1)), (0, views.size, views.size, 0)
    grid = figure.subplots(len(ROW_LABELS), len(images))
    figure.subplots_adjust(0.02, 0.08, 1, 1, 0.02, 0.02)
    for index, (view_panel, detection_panel, fusion_panel, gaussian_panel) in enumerate(grid.T):
        view_panel.imshow(images[index], extent=extent)
        detection_panel.imshow(_draw_detections(detection_panel, parts, index, images[index]), extent=extent)
        fusion_panel.scatter(*pixels[index, visible[index]].T, c=point_colors[visible[index]], s=5, linewidths=0)
        gaussian_panel.imshow(images[index], extent=extent, alpha=0.4)
        for ellipses, color in zip(ring_pixels[index].reshape(*rings.shape[:2], 2), colors[is_detected], strict=True):
            for ellipse in np.split(ellipses, 3):
                gaussian_panel.plot(*ellipse.T, color=color, linewidth=0.8)
    for panel in grid.flat:
        panel.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[], aspect=1, frame_on=False)
    for panel, label in zip(grid[:, 0], ROW_LABELS, strict=True):
        panel.set_ylabel(label)
    labels = [name if is_detected[index] else f"{name} (not detected)" for index, name in enumerate(parts.names)]
    handles = [Patch(color=color) for color in colors]
    for text in figure.legend(handles, labels, loc="lower center", ncols=8, frameon=False).get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=100)


def _draw_detections(panel: Axes, parts: DetectedParts, view_index: int, image: Array) -> Array:
    """Draw the view's boxes, dashed if equation 1 ignores them, and return `image` tinted by the other masks."""
    tinted, silhouette = image.copy(), parts.pose_detections.views.mask[view_index]
    for detection in parts.pose_detections.detections:
        if detection.view_index == view_index:
            color, is_part = parts.colors[detection.part_index], is_part_detection(detection, silhouette)
            tinted[detection.mask] += MASK_OPACITY * is_part * (color - tinted[detection.mask])
            corner, size = detection.box[:2], detection.box[2:] - detection.box[:2]
            panel.add_patch(Rectangle(tuple(corner), *size, fill=False, ec=color, lw=0.6, ls="-" if is_part else "--"))
    return tinted
