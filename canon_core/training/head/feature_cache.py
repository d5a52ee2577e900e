"""Compute the geometric descriptors and encoder features of training assets, and cache them on disk."""

import hashlib
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from canon_core.common.paths import get_cache_directory
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.geometry.symmetry import compute_frame_errors
from canon_core.perception.encoder import FEATURES_VERSION, POOLED_FEATURE_INDEX, VIEW_SIZE_PIXELS
from canon_core.rendering.views import fit_orthographic_camera
from canon_core.sources import RotatedSource, Source
from canon_core.training.augmentation import HEAD_COPY_AUGMENTATIONS, scale_randomly
from canon_core.training.dataset import TrainingAsset
from canon_core.training.view_head import sample_cameras

MAX_FRAME_ERROR_RADIANS = np.radians(10)  # if no candidate is this close, the correct frame is appended
EXAMPLE_VIEW_COUNT = 8


@dataclass(frozen=True, eq=False)
class HeadExample:
    """The features of one copy of an asset. Rotations are relative to its canonical pose.

    `frames` (F, 3, 3) have `descriptors` (F, D), and `cameras` (n, 3, 3) have `pooled_features` (n, ...).
    """

    symmetry: str
    frames: Array
    descriptors: Array
    cameras: Array
    pooled_features: Array


def get_cached_example(
    engine: Engine, asset: TrainingAsset, symmetry: str, copy_index: int, view_count: int = EXAMPLE_VIEW_COUNT
) -> HeadExample:
    """Load the example from the cache, or compute and store it. Copy 0 is the asset without augmentation."""
    source = asset.source
    content = source.read_bytes() if isinstance(source, Path) else source.vertices.tobytes()
    key = hashlib.sha256(content + f"{symmetry} {copy_index} {view_count} {engine.setup.renderer}".encode())
    path = get_cache_directory() / f"examples-{FEATURES_VERSION}" / f"{key.hexdigest()[:32]}.safetensors"
    try:
        return HeadExample(symmetry, **load_file(path))
    except (OSError, SafetensorError, TypeError):  # missing, truncated, or with other tensor names
        rng = np.random.default_rng(list(key.digest()))
        example = _compute_example(engine, source, symmetry, copy_index, view_count, rng)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({field.name: np.ascontiguousarray(getattr(example, field.name)) for field in fields(example)[1:]}, path)
    return example


def _compute_example(
    engine: Engine, source: Source, symmetry: str, copy_index: int, view_count: int, rng: np.random.Generator
) -> HeadExample:
    if copy_index:
        mesh = scale_randomly(engine.open(source).mesh, rng, keep_round=symmetry in ("c4", "cinf"))
        config = HEAD_COPY_AUGMENTATIONS[(copy_index - 1) % len(HEAD_COPY_AUGMENTATIONS)]
        source = config.sample_augmentation(rng)(mesh, rng)
    rotation = sample_random_rotation(rng)
    asset = engine.open(RotatedSource(source, rotation))
    frames = asset.candidate_frames @ rotation
    if compute_frame_errors(frames, symmetry).min() > MAX_FRAME_ERROR_RADIANS:
        frames = np.concatenate([frames, [np.eye(3)]])
    cameras, features = sample_cameras(rng, 1, view_count)[0], np.empty(0)
    if view_count:
        fitted_cameras = [fit_orthographic_camera(camera @ rotation.T, asset.hull_vertices) for camera in cameras]
        views = asset.render_views(fitted_cameras, VIEW_SIZE_PIXELS)
        features = engine.encoder.embed_views(views)[POOLED_FEATURE_INDEX]
    descriptors = asset.compute_frame_descriptors(frames @ rotation.T).astype(np.float16)
    return HeadExample(symmetry, frames, descriptors, cameras.astype(np.float32), features.astype(np.float16))
