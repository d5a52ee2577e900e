"""Propose candidate frames from geometry alone, before any view is rendered."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.clutter import is_open_sheet
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_frame_angle,
    find_nearest_octahedral,
    normalize_vectors,
)
from canon_core.geometry.snap import snap_to_directions
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.pose_prior import ON_AXES_RADIANS, InputPoseCues, OriginCues, PosePrior, ViewCues
from canon_core.methods.selection import snap_to_target_axes
from canon_core.methods.splat_prior import list_other_input_poses
from canon_core.options import Options

MAX_LOGIT_GAP = 9.0  # no axis alignment score compensates for a larger gap to the best frame
MAX_SHORTLIST_COUNT = 6
MIN_RELATIVE_FRAME_PROBABILITY = 0.002  # relative to the best frame; less probable frames are not scored by views
DISTINCT_FRAME_RADIANS = np.radians(9)


@dataclass(frozen=True, eq=False)
class FrameCandidates:
    """`frames` (F, 3, 3) with their `descriptors` (F, D), `geometry_logits` (F, 24) and `axis_alignment_scores` (F,).

    Hypothesis (f, t) is the rotation `OCTAHEDRAL_ROTATIONS[t] @ frames[f]`.
    """

    frames: Array
    descriptors: Array
    geometry_logits: Array
    axis_alignment_scores: Array

    @classmethod
    def from_frames(cls, asset: LoadedAsset, frames: Array, head: PoseHead) -> "FrameCandidates":
        """Describe and score `frames` (F, 3, 3)."""
        descriptors = asset.compute_frame_descriptors(frames)
        return cls(frames, descriptors, head.predict_geometry_logits(descriptors), _score_alignment(asset, frames))

    def __getitem__(self, index: Array) -> "FrameCandidates":
        return FrameCandidates(*(column[index] for column in vars(self).values()))

    def __add__(self, other: "FrameCandidates") -> "FrameCandidates":
        return FrameCandidates(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def initial_rotation(self) -> Array:
        """The most probable hypothesis (3, 3) of the first frame."""
        return OCTAHEDRAL_ROTATIONS[self.geometry_logits[0].argmax()] @ self.frames[0]

    def compute_frame_probabilities(self, log_prior: Array | float = 0.0) -> Array:
        """Return each frame's probability (F,). On the training set, no weighting beats the plain sum of the terms."""
        return softmax(logsumexp(self.geometry_logits + log_prior, axis=1) + self.axis_alignment_scores)


def propose_candidates(asset: LoadedAsset, head: PoseHead, *, keep_up: bool = False) -> FrameCandidates:
    """Return the shortlist of frames, most probable first. Without `keep_up`, the input pose has no influence on it."""
    frames = asset.upright_candidate_frames if keep_up else asset.candidate_frames
    descriptors = asset.compute_frame_descriptors(frames)
    geometry_logits = head.predict_geometry_logits(descriptors)
    frame_logits = logsumexp(geometry_logits, axis=1)
    mask = frame_logits > frame_logits.max() - MAX_LOGIT_GAP
    frames = np.array([snap_to_directions(asset.direction_samples, frame).rotation for frame in frames[mask]])
    candidates = FrameCandidates(frames, descriptors[mask], geometry_logits[mask], _score_alignment(asset, frames))
    return candidates[_select_top_frames(frames, candidates.compute_frame_probabilities())]


def create_prior(
    asset: LoadedAsset, candidates: FrameCandidates, options: Options, reference_frame: Array | None = None
) -> PosePrior:
    """Return the prior of `asset`, whose target is the canonical pose or `reference_frame` (3, 3)."""
    axes, keep_up = np.eye(3) if reference_frame is None else reference_frame, options.constraint == "keep-up"
    prior = PosePrior(axes, UP_AXIS, keep_up)
    if keep_up or compute_frame_angle(axes, np.eye(3)) < ON_AXES_RADIANS:
        prior = replace(prior, up=OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(axes)] @ UP_AXIS)
    if not asset.is_point_cloud and is_open_sheet(asset.mesh):
        prior = replace(prior, sheet_normal=normalize_vectors(asset.mesh.area_vectors.sum(0)))
    if options.trust_pose:
        # A reference need not follow authoring conventions, so the origin says nothing about matching it.
        origin = OriginCues.from_vertices(asset.vertices) if reference_frame is None else OriginCues()
        input_cues = InputPoseCues.from_asset(asset, candidates.frames, axes, origin)
        prior = replace(prior, input_cues=input_cues, likely_changes=(np.eye(3), *list_other_input_poses(asset)))
    return prior


def add_input_frame(asset: LoadedAsset, candidates: FrameCandidates, axes: Array, head: PoseHead) -> FrameCandidates:
    """Return `candidates` with the input frame `axes` (3, 3), which replaces an equal candidate or is appended."""
    is_input_frame = compute_frame_angle(candidates.frames, axes) < ON_AXES_RADIANS
    indices = np.where(is_input_frame, -1, np.arange(len(is_input_frame)))
    extended = candidates + FrameCandidates.from_frames(asset, axes[None], head)
    return extended[indices] if is_input_frame.any() else extended


def estimate_intrinsic_axes(asset: LoadedAsset, head: PoseHead) -> tuple[Array, float, bool]:
    """Return the asset's intrinsic frame (3, 3), its probability, and whether planes determine it exactly.

    Of the frame's 24 octahedral rotations, the result is the one nearest to the identity.
    """
    candidates = propose_candidates(asset, head)
    prior = create_prior(asset, candidates, Options())
    candidates = add_input_frame(asset, candidates, prior.axes, head)
    probabilities = candidates.compute_frame_probabilities(prior.compute_log_prior(candidates.frames, ViewCues()))
    frame = candidates.frames[probabilities.argmax()]
    frame = OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(frame)].T @ frame
    frame, is_exact = snap_to_target_axes(asset, frame, prior.axes, trust_pose=True)
    return frame, float(probabilities.max()), is_exact


def _score_alignment(asset: LoadedAsset, frames: Array) -> Array:
    return np.array([asset.direction_samples.score_axis_alignment(frame) for frame in frames])


def _select_top_frames(frames: Array, probabilities: Array) -> Array:
    """Return the indices of the most probable distinct frames, in descending order of probability."""
    selected: list[int] = []
    for index in np.argsort(-probabilities):
        is_distinct = (compute_frame_angle(frames[selected], frames[index]) > DISTINCT_FRAME_RADIANS).all()
        if is_distinct and probabilities[index] >= MIN_RELATIVE_FRAME_PROBABILITY * probabilities.max():
            selected.append(index)
    return np.array(selected[:MAX_SHORTLIST_COUNT])
