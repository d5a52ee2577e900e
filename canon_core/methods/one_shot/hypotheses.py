"""Propose, refine and score rotations that align two labeled point clouds. This module neither renders nor detects."""

from dataclasses import dataclass

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.chamfer import compute_chamfer_distances, find_chamfer_optima, find_distinct_rotations
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.mirror_planes import score_mirror_planes
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, find_nearest_octahedral
from canon_core.geometry.symmetry import HEADING_INDICES
from canon_core.methods.one_shot.gaussian_alignment import (
    Gaussians,
    compute_joint_energy,
    fit_gaussians,
    minimize_energy,
)
from canon_core.methods.one_shot.relationship_map import compute_map_similarity, compute_relationship_map

HEADING_ROTATIONS = OCTAHEDRAL_ROTATIONS[HEADING_INDICES]
KERNEL_WIDTH_RADIANS = 1.0  # closer optima would add up in the energy and outweigh the part similarity
SAME_START_RADIANS = np.radians(30)  # closer energy minima converge to the same Chamfer optimum
SAME_HYPOTHESIS_RADIANS = np.radians(8)
SCORE_TERM_NAMES = ("map", "detection_score", "chamfer", "support_alignment", "frame_fit")
SCORE_TERM_WEIGHTS = np.array([29.1, 11.2, 2.0, 10.5, 5.8])  # logits per unit, fitted on training models
EXTENT_EPSILON = 0.02  # added to each side of a bounding box, so that a flat mesh has a volume
CHAMFER_EPSILON = 1e-3  # approximately the Chamfer distance between two samplings of one surface


@dataclass(frozen=True, eq=False)
class LabeledPointCloud:
    """Normalized surface `points` (P, 3) and their `confidence` (P, parts)."""

    points: Array
    confidence: Array

    @property
    def gaussians(self) -> Gaussians:
        """One Gaussian for each part."""
        return fit_gaussians(self.points, self.confidence)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """An asset's normalized `points` (P, 3) in its input pose, segmented in each of `poses` (I, 3, 3).

    Each pose has a fused `confidence` (I, P, parts) and one of `mean_detection_scores` (I,).
    """

    points: Array
    poses: Array
    confidence: Array
    mean_detection_scores: Array

    @property
    def pooled_cloud(self) -> LabeledPointCloud:
        """The mean over poses, which cancels the detector's bias toward labeling any pose as if it were upright."""
        return LabeledPointCloud(self.points, self.confidence.mean(axis=0))


def propose_hypotheses(
    segmentation: Segmentation, target: LabeledPointCloud, initial_rotations: Array = HEADING_ROTATIONS
) -> Array:
    """Return a minimum (n, 3, 3) of the joint energy for each pose and each part that both objects have.

    The Chamfer optima of a pose start from `initial_rotations @ pose`. A pose without a shared part contributes them
    unchanged.
    """
    hypotheses, targets = [], target.gaussians
    for pose, confidence in zip(segmentation.poses, segmentation.confidence, strict=True):
        optima = find_chamfer_optima(segmentation.points, target.points, initial_rotations @ pose)
        optima = optima[find_distinct_rotations(optima, KERNEL_WIDTH_RADIANS)]
        parts = fit_gaussians(segmentation.points, confidence)
        is_shared = (parts.mass > 0) & (targets.mass > 0)
        if is_shared.any():
            problem = parts[is_shared], targets[is_shared], optima
            energies = compute_joint_energy(optima[:, None], *problem)
            hypotheses.append(minimize_energy(optima[energies.argmin(axis=0)], *problem))
        else:
            hypotheses.append(optima)
    return np.concatenate(hypotheses)


def score_frame_fit(mesh: TriangleMesh, hull_vertices: Array, rotations: Array) -> Array:
    """Score `rotations` (n, 3, 3) by axis-aligned faces, a small bounding box and an axis-aligned mirror plane.

    The candidate frame with the best score is correct for 97% of training models.
    """
    normals = mesh.surface_samples.normals[:1024] @ rotations.swapaxes(1, 2)
    face_scores = np.mean(np.abs(normals).max(axis=-1) ** 30, axis=1)
    log_volumes = np.log(np.ptp(hull_vertices @ rotations.swapaxes(1, 2), axis=1) + EXTENT_EPSILON).sum(axis=1)
    mirror_scores = score_mirror_planes(mesh, rotations.reshape(-1, 3))[:, 1].reshape(-1, 3).max(axis=1)
    return face_scores - log_volumes + mirror_scores


def refine_hypotheses(hypotheses: Array, frame: Array, points: Array, target_points: Array) -> Array:
    """Replace each hypothesis by the nearest octahedral rotation of `frame` and by the nearest Chamfer optimum.

    The joint energy is too smooth to determine a rotation precisely. Near-duplicates are removed.
    """
    axis_aligned = OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(hypotheses @ frame.T)] @ frame
    initial_rotations = hypotheses[find_distinct_rotations(hypotheses, SAME_START_RADIANS)]
    refined = np.concatenate([axis_aligned, find_chamfer_optima(points, target_points, initial_rotations)])
    return refined[find_distinct_rotations(refined, SAME_HYPOTHESIS_RADIANS)]


def compute_score_terms(
    rotations: Array, mesh: TriangleMesh, hull_vertices: Array, segmentation: Segmentation, target: LabeledPointCloud
) -> Array:
    """Return the terms (H, 5) of `SCORE_TERM_NAMES` for `rotations` (H, 3, 3).

    They are the relationship map similarity, the detection score of the nearest support pose, the negative log Chamfer
    distance, the cosine of the tilt from that support pose, and `score_frame_fit`.
    """
    target_map, source = compute_relationship_map(target.points, target.confidence), segmentation.pooled_cloud
    map_scores = [
        compute_map_similarity(compute_relationship_map(source.points @ rotation.T, source.confidence), target_map)
        for rotation in rotations
    ]
    cosines = rotations[:, 2] @ segmentation.poses[:, 2].T
    detection_scores = segmentation.mean_detection_scores[cosines.argmax(axis=1)]
    chamfer_scores = -np.log(compute_chamfer_distances(source.points, target.points, rotations) + CHAMFER_EPSILON)
    frame_scores = score_frame_fit(mesh, hull_vertices, rotations)
    return np.column_stack([map_scores, detection_scores, chamfer_scores, cosines.max(axis=1), frame_scores])
