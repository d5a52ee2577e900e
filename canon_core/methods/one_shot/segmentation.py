"""Zero-shot part segmentation: render ten views of a pose, detect parts in them, and fuse them on the surface."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from weakref import WeakKeyDictionary

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.errors import AssetError, UsageError
from canon_core.geometry.chamfer import normalize_point_cloud
from canon_core.methods.one_shot.gaussian_alignment import Gaussians, fit_gaussians
from canon_core.methods.one_shot.hypotheses import LabeledPointCloud, Segmentation
from canon_core.methods.one_shot.support_poses import build_detection_cameras, compute_support_poses, minimize_footprint
from canon_core.options import Options
from canon_core.perception.detection import Detection, Detector
from canon_core.perception.fusion import compute_mean_detection_score, fuse_detections
from canon_core.perception.part_names import get_built_in_part_names
from canon_core.perception.part_validation import MAX_PART_COUNT, normalize_name
from canon_core.perception.patch_features import PatchExtractor
from canon_core.perception.transfer_detector import PATCHES_PER_SIDE, TRANSFER_DETECTOR_NAME, TransferDetector
from canon_core.rendering.views import RenderedViews

HUE_STEP = 0.382  # the golden angle as a fraction of the hue circle, which separates any number of hues


@dataclass(frozen=True, eq=False)
class PoseDetections:
    """The views of one pose, their detections, and the fused `confidence` (P, parts) at the surface samples."""

    views: RenderedViews
    detections: Sequence[Detection]
    confidence: Array
    mean_detection_score: float


@dataclass(frozen=True, eq=False)
class ReferenceParts:
    """The paper's prior model: a reference's parts in its intrinsic `axes` (3, 3), and a detector for those parts."""

    detector: Detector
    cloud: LabeledPointCloud
    axes: Array


@dataclass(frozen=True, eq=False)
class DetectedParts:
    """An asset's parts, from the pose with the highest detection score.

    `points` (P, 3) are in imported coordinates. The cameras of `pose_detections` are in normalized mesh coordinates.
    """

    names: tuple[str, ...]
    detector: str
    points: Array
    pose_detections: PoseDetections

    @property
    def confidence(self) -> Array:
        """The confidence (P, parts) of each point in each part."""
        return self.pose_detections.confidence

    @property
    def gaussians(self) -> Gaussians:
        """One Gaussian for each part."""
        return fit_gaussians(self.points, self.confidence)

    @property
    def colors(self) -> Array:
        """Distinct sRGB colors (parts, 3) from 0 to 1."""
        hsv = [(i * HUE_STEP % 1, (0.85, 0.5)[i // 5 % 2], 0.95 - i // 10 / 3) for i in range(len(self.names))]
        return np.array([colorsys.hsv_to_rgb(*color) for color in hsv])


_cache: WeakKeyDictionary[Reference, dict[tuple[object, ...], ReferenceParts]] = WeakKeyDictionary()


def get_reference_parts(extractor: PatchExtractor, reference: Reference, options: Options) -> ReferenceParts:
    """Return the parts of `reference`, cached for each combination of detector and part names."""
    entries, key = _cache.setdefault(reference, {}), (options.detector, *options.parts)
    if key not in entries:
        asset, axes, detector = reference.asset, reference.axes, create_detector(extractor, reference, options)
        if isinstance(detector, TransferDetector):
            confidence = detector.labels
        else:
            confidence = detect_in_pose(asset, detector, axes).confidence
        points = normalize_point_cloud(asset.surface_samples.points) @ axes.T
        entries[key] = ReferenceParts(detector, LabeledPointCloud(points, confidence), axes)
    return entries[key]


def create_detector(extractor: PatchExtractor, reference: Reference, options: Options) -> Detector:
    """Create a text detector if `options` names parts or a model, and otherwise a transfer detector."""
    if options.detector == TRANSFER_DETECTOR_NAME or not (options.parts or options.detector):
        asset = reference.asset
        cameras = build_detection_cameras(reference.axes, asset.hull_vertices)
        views = asset.render_views(cameras, extractor.get_view_size(PATCHES_PER_SIDE))
        groups = _select_part_groups(reference, options.parts)
        return TransferDetector(extractor, views, asset.surface_samples.points, groups)
    from canon_core.perception.text_detector import DEFAULT_DETECTOR, GroundingDetector  # imports transformers

    names = options.parts or get_built_in_part_names(PurePath(reference.name).stem)
    if not names:
        raise UsageError("a text detector needs part names: give --parts or --category")
    return GroundingDetector(options.detector or DEFAULT_DETECTOR, names, extractor.device)


def select_detection_poses(asset: LoadedAsset, options: Options) -> Array:
    """Return the poses (I, 3, 3) in which parts are detected: the support poses, or one upright pose for `keep-up`."""
    if options.constraint == "keep-up":
        return minimize_footprint(np.eye(3), asset.surface_samples.points)[None]
    return compute_support_poses(asset.mesh, asset.support_planes)


def detect_in_pose(asset: LoadedAsset, detector: Detector, pose_from_shape: Array) -> PoseDetections:
    """Render `asset` in one pose, run `detector`, and fuse the detections at the surface samples."""
    points = asset.surface_samples.points
    views = asset.render_views(build_detection_cameras(pose_from_shape, asset.hull_vertices), detector.image_size)
    silhouettes = views.mask
    detections = detector.detect_parts(views)
    confidence = fuse_detections(
        detections, len(detector.parts), silhouettes, views.project_points(points)[0], views.compute_visibility(points)
    )
    return PoseDetections(views, detections, confidence, compute_mean_detection_score(detections, silhouettes))


def segment_parts(asset: LoadedAsset, detector: Detector, poses: Array) -> Segmentation:
    """Segment `asset` in each of `poses` (I, 3, 3)."""
    # A generator, because the views and masks of 12 poses take a gigabyte at a text detector's image size.
    results = (detect_in_pose(asset, detector, pose) for pose in poses)
    confidences, scores = zip(*((result.confidence, result.mean_detection_score) for result in results), strict=True)
    points = normalize_point_cloud(asset.surface_samples.points)
    return Segmentation(points, poses, np.array(confidences), np.array(scores))


def detect_asset_parts(
    extractor: PatchExtractor, asset: LoadedAsset, options: Options, reference: Reference
) -> DetectedParts:
    """Detect the parts of `reference` on `asset`, which may be the reference's own asset."""
    if reference.asset is asset:
        detector = create_detector(extractor, reference, options)
    else:
        detector = get_reference_parts(extractor, reference, options).detector
    is_self_transfer = reference.asset is asset and isinstance(detector, TransferDetector)
    poses = reference.axes[None] if is_self_transfer else select_detection_poses(asset, options)
    results = (detect_in_pose(asset, detector, pose) for pose in poses)
    best = max(results, key=lambda result: result.mean_detection_score)
    points = asset.surface_samples.points * asset.radius + asset.center
    return DetectedParts(detector.parts, detector.name, points, best)


def _select_part_groups(reference: Reference, part_names: tuple[str, ...]) -> dict[str, Array]:
    """Return the vertex groups in `part_names` or, by default, all groups unless they are a rig's or a bad count."""
    groups = {name: weights for name, weights in reference.asset.sample_vertex_groups().items() if weights.any()}
    if not part_names:
        return groups if 2 <= len(groups) <= MAX_PART_COUNT and not reference.asset.is_rigged else {}
    groups = {normalize_name(name): weights for name, weights in groups.items()}
    if missing := [name for name in part_names if name not in groups]:
        raise AssetError(f"the reference {reference.name} has no vertex group named {missing[0]!r} that covers a face")
    return {name: groups[name] for name in part_names}
