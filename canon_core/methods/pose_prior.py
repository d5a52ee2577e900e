"""The prior over poses: a log-linear model of how inputs are oriented, given geometric cues and the views.

`axes` (3, 3) is the hypothesis that leaves the asset unchanged: the identity, or a reference's intrinsic frame.
`canon_core.training.encoder.prior_fit` fits the weights in `pose_prior.json`.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.mirror_planes import score_mirror_planes
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_frame_angle,
    compute_rotation_angle,
    rotation_from_axis_angle,
)
from canon_core.geometry.snap import MIN_ALIGNMENT_WEIGHT
from canon_core.geometry.symmetry import classify_symmetry

PRIOR_WEIGHTS_PATH = Path(__file__).with_name("pose_prior.json")
ON_AXES_RADIANS = np.radians(0.05)
# Widths of the Gaussian kernels: the error of a level frame, of the views' tilt estimate, and the usual input tilt.
LEVEL_STD_RADIANS, VIEW_TILT_STD_RADIANS, INPUT_TILT_STD_RADIANS = np.radians([1.5, 6, 25])
FACE_DOWN_LOGIT = -np.log(50)  # the two sides of an open sheet look the same, but few sheets face down
MAX_LOGIT_GAP, LOGIT_GAP_UNIT = 30, 5  # the unit gives these terms the range of the others
GRID_STEP_METERS = 0.25  # the smallest grid step of modular kits
DIAGONAL_FRAME = rotation_from_axis_angle(UP_AXIS, np.pi / 4)


@dataclass(frozen=True)
class OriginCues:
    """Whether the origin is centered at the base, and whether the asset has the dimensions of a modular kit."""

    has_base_origin: bool = False
    has_grid_size: bool = False

    @classmethod
    def from_vertices(cls, vertices: Array) -> "OriginCues":
        """Measure the cues on world-space `vertices` (V, 3), in meters."""
        low, high = vertices.min(0), vertices.max(0)
        size = high - low
        is_centered = (np.abs(low + high) < 1e-4 * size)[:2].any()
        step_counts = size / GRID_STEP_METERS
        is_multiple = (np.abs(step_counts - step_counts.round()) < 2e-3) & (step_counts > 1.5) & (step_counts < 65)
        is_flush = min(abs(low[2]), abs(high[2])) < 0.06 * size.max()
        has_grid_size = is_flush and is_multiple.sum() >= 2  # one side is a whole number in any normalized asset
        return cls(bool(is_centered and abs(low[2]) < 0.06 * size[2]), bool(has_grid_size))


@dataclass(frozen=True)
class ViewCues:
    """The input frame's tilt and the probability of having no natural pose, as the views predict them.

    `input_logit_gap` is how far the input pose scores below the best hypothesis. A term that grows with it reduces the
    weight of the evidence.
    """

    input_tilt_radians: float = 0.0
    no_pose_probability: float = 0.0
    input_logit_gap: float = 0.0


@dataclass(frozen=True, eq=False)
class InputPoseCues:
    """Geometric evidence that the input frame is the one in which the asset was modeled.

    `has_aligned_planes` says that faces or edges lie exactly on it. `plane_deficit` and `mirror_deficit`, each from 0
    to 1, are how much better another candidate frame fits the faces and edges, and a mirror plane.
    `is_symmetric_diagonal` says that the asset has no front and stands at exactly 45°, as some kit pieces do.
    """

    has_aligned_planes: bool
    plane_deficit: float
    mirror_deficit: float
    is_symmetric_diagonal: bool
    origin: OriginCues

    @classmethod
    def from_asset(cls, asset: LoadedAsset, frames: Array, axes: Array, origin: OriginCues) -> "InputPoseCues":
        """Compare the input frame `axes` (3, 3) with the candidate `frames` (F, 3, 3)."""
        scores = score_mirror_planes(asset.mesh, np.concatenate([axes, *frames]), point_count=128)[:, 0]
        weights = np.array([asset.direction_samples.compute_alignment_weight(frame) for frame in (axes, *frames)])
        plane_deficit, mirror_deficit = np.sqrt(weights.max() - weights[0]), scores.max() - scores[:3].max()
        is_diagonal = bool((compute_frame_angle(frames, DIAGONAL_FRAME @ axes) < ON_AXES_RADIANS).any())
        is_symmetric_diagonal = is_diagonal and classify_symmetry(asset.mesh, axes) != "none"
        has_aligned_planes = bool(weights[0] > MIN_ALIGNMENT_WEIGHT)
        return cls(has_aligned_planes, plane_deficit, mirror_deficit, is_symmetric_diagonal, origin)


@dataclass(frozen=True, eq=False)
class PosePrior:
    """The prior over poses. It ignores the input pose if `input_cues` is None.

    `up` (3,) is the target's up direction in `axes`. `sheet_normal` (3,) is the normal of an open sheet, such as a
    terrain. `likely_changes` are the rotations (3, 3) that inputs usually need: the identity, and for a Gaussian splat
    also the one between the Y-down and Y-up conventions.
    """

    axes: Array
    up: Array
    keep_up: bool = False
    sheet_normal: Array | None = None
    input_cues: InputPoseCues | None = None
    likely_changes: tuple[Array, ...] = (np.eye(3),)

    def compute_log_prior(self, frames: Array, view_cues: ViewCues) -> Array:
        """Return the log prior (F, 24) of each octahedral rotation of `frames` (F, 3, 3)."""
        log_prior, weights = np.zeros((len(frames), 24)), load_prior_weights()
        if self.input_cues is not None:
            log_prior += sum(weights[name] * term for name, term in self.compute_terms(frames, view_cues).items())
        if self.sheet_normal is not None:
            log_prior += FACE_DOWN_LOGIT * ((OCTAHEDRAL_ROTATIONS @ frames[:, None] @ self.sheet_normal)[..., 2] < -0.7)
        if self.keep_up:
            tilts = self._compute_changes(frames, np.eye(3))[0]
            log_prior[tilts > tilts.min() + np.pi / 4] = -np.inf
        return log_prior

    def compute_terms(self, frames: Array, view_cues: ViewCues) -> dict[str, Array]:
        """Return the model's terms (F, 24) by name. Each is a kind of change to the input pose times a cue."""
        assert self.input_cues is not None
        cues, origin = self.input_cues, self.input_cues.origin
        tilts, angles = np.min([self._compute_changes(frames, change) for change in self.likely_changes], axis=0)
        same_frame = (compute_frame_angle(frames, self.axes) < ON_AXES_RADIANS)[:, None] * np.ones(24)
        same_up, same_pose = same_frame * (tilts < np.pi / 4), same_frame * (angles < np.pi / 4)
        near_pose = (1 - same_frame) * _apply_kernel(angles, INPUT_TILT_STD_RADIANS)
        gap = same_pose * min(view_cues.input_logit_gap, MAX_LOGIT_GAP) / LOGIT_GAP_UNIT
        view_agreement = _apply_kernel(view_cues.input_tilt_radians, VIEW_TILT_STD_RADIANS)
        return {
            "same_frame": same_frame,
            "same_frame_aligned_planes": same_frame * cues.has_aligned_planes,
            "same_frame_plane_deficit": same_frame * cues.plane_deficit,
            "same_frame_mirror_deficit": same_frame * cues.mirror_deficit,
            "same_frame_level_in_views": same_frame * view_agreement,
            "same_up": same_up,
            "same_up_base_origin": same_up * origin.has_base_origin,
            "same_pose": same_pose,
            "same_pose_base_origin": same_pose * origin.has_base_origin,
            "same_pose_grid_size": same_pose * origin.has_grid_size,
            "same_pose_no_natural_pose": same_pose * view_cues.no_pose_probability,
            "same_pose_symmetric_diagonal": same_pose * cues.is_symmetric_diagonal,
            "logit_gap": gap,
            "logit_gap_base_origin": gap * origin.has_base_origin,
            "logit_gap_symmetric_diagonal": gap * cues.is_symmetric_diagonal,
            "other_frame_level": (1 - same_frame) * _apply_kernel(tilts, LEVEL_STD_RADIANS),
            "other_frame_near": near_pose,
            "other_frame_near_base_origin": near_pose * origin.has_base_origin,
        }

    def _compute_changes(self, frames: Array, expected: Array) -> tuple[Array, Array]:
        """Return the radians (F, 24) by which hypotheses differ from the `expected` change: in up, and as a whole."""
        changes = OCTAHEDRAL_ROTATIONS @ frames[:, None] @ expected.T @ self.axes.T
        return np.arccos((changes @ self.up @ self.up).clip(-1, 1)), compute_rotation_angle(changes, np.eye(3))


@cache
def load_prior_weights() -> dict[str, float]:
    """Return the fitted weight of each of `PosePrior.compute_terms`."""
    return json.loads(PRIOR_WEIGHTS_PATH.read_bytes())


def _apply_kernel(radians: Array | float, std_radians: float) -> Array | float:
    return np.exp(-((radians / std_radians) ** 2) / 2)
