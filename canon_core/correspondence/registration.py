"""Estimate the similarity transform that aligns a copy, a part, a scan or a similar object with a target."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.correspondence.icp import IcpTransforms, OrientedPointCloud, find_point_pairs
from canon_core.correspondence.initialization import (
    ANISOTROPIC_REGULARIZATION,
    FIXED_ROTATION_REGULARIZATION,
    RIGID_REGULARIZATION,
    SIMILARITY_REGULARIZATION,
    compute_fit_terms,
    generate_initial_rotations,
    initialize_full_overlap,
    initialize_partial_overlap,
    refine_on_mesh,
    run_coarse_icp,
)
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.correspondence.relative_pose import estimate_relative_pose
from canon_core.correspondence.visibility import estimate_scan_axis
from canon_core.geometry.affine import make_affine
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.frames import find_candidate_frames
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.point_cloud import build_surfel_mesh
from canon_core.geometry.rotations import SAME_POSE_RADIANS, compute_rotation_angle, normalize_vectors
from canon_core.geometry.symmetry import is_invariant_under
from canon_core.options import Options
from canon_core.pose import Alternative

RegistrationMode = Literal["same surface", "scan of a kind", "same kind"]

SOURCE_FRAME_COUNT = 3  # candidate frames whose octahedral rotations initialize ICP
REFINED_FIT_COUNT = 16  # ICP results that are refined and tested for an exact fit
SCORED_FIT_COUNT = 16  # ICP results that compete with the solver's poses, for a scan of another object
NEAR_POSE_RADIANS = np.radians(23)
UNPROPOSED_POSE_PROBABILITY = 0.03  # the prior of a pose that the solver does not propose
MIN_INLIER_SCORE, MIN_COVERAGE_SCORE = 0.85, 0.55  # forward and reverse scores of a fit to the same surface
MIN_PARTIAL_INLIER_SCORE = 0.92  # higher for a part, which has no coverage score
SCALE_TOLERANCE = 0.01  # the relative scale difference between scans of one object
# Logit weights of `compute_scan_terms`, from `python -m tools.fit_weights scan-poses`.
SCAN_WEIGHTS = np.array([-3.0, 11.5, 11.8, 4.2, 11.9, 0.8, 0.6])


@dataclass(frozen=True, eq=False)
class Registration:
    """The world transform x ↦ scale · rotation @ (x - source_anchor) + target_anchor."""

    rotation: Array
    scale: float
    source_anchor: Array
    target_anchor: Array
    confidence: float
    mode: RegistrationMode

    def to_matrix(self, with_scale: bool) -> Array:
        """Return the matrix (4, 4). It maps `source_anchor` to `target_anchor` with or without the scale."""
        linear = self.rotation * (self.scale if with_scale else 1)
        return make_affine(linear, self.target_anchor - linear @ self.source_anchor)


def register_shapes(source: PreparedShape, target: PreparedShape) -> Registration:
    """Register `source` to `target` as the same surface if possible, or else as an object of the same category."""
    problem = RegistrationProblem(source, target)
    return problem.register_same_surface() or (
        problem.register_same_category() if problem.scan_axis is None else problem.register_partial_scan()
    )


@dataclass(frozen=True, eq=False)
class RegistrationProblem:
    """Cached inputs for one pair. ICP transforms map the normalized source to the target's intrinsic frame."""

    source: PreparedShape
    target: PreparedShape

    @cached_property
    def _smoothed_source(self) -> TriangleMesh:
        """The source as surfels, because the face normals of a scan are noisy."""
        return build_surfel_mesh(self.source.points)[0]

    @cached_property
    def scan_axis(self) -> Array | None:
        """The view axis (3,) if the source is a single-view scan, and otherwise None."""
        return estimate_scan_axis(*self.source.samples)

    @cached_property
    def source_cloud(self) -> OrientedPointCloud:
        """The source's samples, with smoothed normals for a scan."""
        if self.scan_axis is None:
            return OrientedPointCloud(*self.source.samples)
        mesh = self._smoothed_source
        return OrientedPointCloud(mesh.vertices[mesh.faces].mean(1), normalize_vectors(mesh.area_vectors))

    @cached_property
    def target_cloud(self) -> OrientedPointCloud:
        """The target's samples, in its intrinsic frame."""
        return OrientedPointCloud(*(vectors @ self.target.reference.axes.T for vectors in self.target.samples))

    @cached_property
    def initial_rotations(self) -> Array:
        """The rotations (n, 3, 3) from which ICP starts."""
        asset = self.source.asset
        if self.scan_axis is None:
            frames = asset.candidate_frames
        else:
            frames = find_candidate_frames(self._smoothed_source, asset.hull_vertices, asset.support_planes)
        return generate_initial_rotations(frames[:SOURCE_FRAME_COUNT])

    @cached_property
    def coarse_transforms(self) -> IcpTransforms:
        """The results of coarse ICP with anisotropic scaling, best first."""
        transforms = initialize_full_overlap(
            self.source_cloud, self.target_cloud, self.initial_rotations, self.scan_axis
        )
        return run_coarse_icp(self.source_cloud, self.target_cloud, transforms, ANISOTROPIC_REGULARIZATION)

    def register_same_surface(self) -> Registration | None:
        """Return an exact fit if the source is a copy, a scan or an unscaled part of the target, and otherwise None."""
        if registration := self._find_exact_registration(
            self.coarse_transforms, self.source_cloud, SIMILARITY_REGULARIZATION, MIN_INLIER_SCORE
        ):
            return registration
        size_ratio = self.source.asset.radius / self.target.asset.radius
        if not 0.1 < size_ratio < 1.3:
            return None
        part = OrientedPointCloud(self.source_cloud.points * size_ratio, self.source_cloud.normals)
        transforms = initialize_partial_overlap(part, self.target_cloud, self.initial_rotations)
        transforms = run_coarse_icp(part, self.target_cloud, transforms, RIGID_REGULARIZATION)
        registration = self._find_exact_registration(transforms, part, RIGID_REGULARIZATION, MIN_PARTIAL_INLIER_SCORE)
        return registration and replace(registration, scale=1.0)

    def register_same_category(self) -> Registration:
        """Align the source's canonical pose, bounding box center and diagonal with the target's."""
        pair = estimate_relative_pose(self.target, self.source)
        target_anchor, source_anchor = (
            shape.prepared_shape.to_world(shape.from_canonical(np.zeros(3))) for shape in (pair.source, pair.target)
        )
        return Registration(
            pair.source_from_target, 1 / pair.size_ratio, source_anchor, target_anchor, pair.confidence, "same kind"
        )

    def register_partial_scan(self) -> Registration:
        """Register a single-view scan of another object, by the best weighted sum of `compute_scan_terms`."""
        transforms, terms = self.compute_scan_terms()
        return self._select_best_registration(transforms, softmax(terms @ SCAN_WEIGHTS), "scan of a kind")

    def compute_scan_terms(self) -> tuple[IcpTransforms, Array]:
        """Return transforms from the solver's poses and from ICP, and their score terms (H, 7).

        The terms are `compute_fit_terms`, the solver's log probability of a nearby pose, and whether the solver
        proposed the transform.
        """
        options = Options(trust_pose=False)
        pose = self.source.engine.solve(self.source.asset, options, self.target.reference, turn_maps=True)
        poses = (Alternative(pose.rotation, pose.confidence), *pose.alternatives)
        rotations = self.target.reference.axes @ np.array([option.rotation for option in poses])
        from_solver = initialize_full_overlap(self.source_cloud, self.target_cloud, rotations, self.scan_axis)
        from_solver = run_coarse_icp(self.source_cloud, self.target_cloud, from_solver, FIXED_ROTATION_REGULARIZATION)
        transforms = from_solver.concatenate_with(self.coarse_transforms[:SCORED_FIT_COUNT])
        is_near = compute_rotation_angle(transforms.rotations[:, None], rotations) < NEAR_POSE_RADIANS
        probabilities = is_near @ np.array([option.confidence for option in poses]) + UNPROPOSED_POSE_PROBABILITY
        fit_terms = compute_fit_terms(self.source_cloud, self.target_cloud, transforms)
        return transforms, np.column_stack(
            [fit_terms, np.log(probabilities), np.arange(len(transforms)) < len(from_solver)]
        )

    @cached_property
    def _closest_point_query(self) -> ClosestPointQuery:
        mesh = self.target.asset.mesh
        return ClosestPointQuery(TriangleMesh(mesh.vertices @ self.target.reference.axes.T, mesh.faces))

    def _find_exact_registration(
        self, transforms: IcpTransforms, cloud: OrientedPointCloud, regularization: Array, min_inlier_score: float
    ) -> Registration | None:
        noise = cloud.roughness if self.scan_axis is not None or self.source.asset.is_point_cloud else 0.0
        query, transforms = self._closest_point_query, transforms[:REFINED_FIT_COUNT]
        transforms, inlier_scores = refine_on_mesh(cloud, query, transforms, regularization, 192, noise)
        coverage = np.ones(len(transforms))
        if transforms.visible_indices.size:
            pairs = find_point_pairs(cloud, self.target_cloud, transforms, 384, exact=True)
            coverage = pairs.compute_inlier_scores(0.05, 0.03)[:, pairs.forward_count :].mean(1)
        indices = np.flatnonzero((inlier_scores >= min_inlier_score) & (coverage >= MIN_COVERAGE_SCORE))
        if not len(indices):
            return None
        transforms, probabilities = transforms[indices], softmax(200 * inlier_scores[indices] + 30 * coverage[indices])
        confidence = self._select_best_registration(transforms, probabilities, "same surface").confidence
        best = refine_on_mesh(
            cloud, query, transforms[np.array([probabilities.argmax()])], regularization, 2048, noise
        )[0]
        registration = replace(self._select_best_registration(best, np.ones(1), "same surface"), confidence=confidence)
        return replace(registration, scale=1.0) if abs(registration.scale - 1) < SCALE_TOLERANCE else registration

    def _select_best_registration(
        self, transforms: IcpTransforms, probabilities: Array, mode: RegistrationMode
    ) -> Registration:
        """Return the most probable transform. Its confidence includes all transforms that are equal up to symmetry."""
        rotations, best = self.target.reference.axes.T @ transforms.rotations, probabilities.argmax()
        is_equivalent = compute_rotation_angle(rotations, rotations[best]) < SAME_POSE_RADIANS
        is_equivalent |= is_invariant_under(self.target.asset.mesh, rotations @ rotations[best].T)
        scale = float(np.cbrt(transforms.scales[best].prod())) * self.target.asset.radius / self.source.asset.radius
        target_anchor = self.target.to_world(transforms.translations[best] @ self.target.reference.axes)
        confidence = float(probabilities[is_equivalent].sum())
        return Registration(rotations[best], scale, self.source.asset.center, target_anchor, confidence, mode)
