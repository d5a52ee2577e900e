"""Snap an approximate rotation to the axes on which a mesh was modeled.

The evidence is faces and edges that are exactly parallel or perpendicular to an axis, and mirrored vertices.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.mirror_planes import fit_vertex_mirror_plane, refine_mirror_planes, score_mirror_planes
from canon_core.geometry.rotations import normalize_vectors, rotation_from_axis_angle, rotation_from_directions
from canon_core.geometry.support_planes import SupportPlane

MAX_SNAP_RADIANS = np.radians(4)  # the maximum correction about any axis
EXACT_TOLERANCE_RADIANS = np.radians(0.02)  # above the noise of float32 coordinates and of six printed digits
PARALLEL_TOLERANCE_RADIANS = EXACT_TOLERANCE_RADIANS / 8  # closer directions are merged
MIN_ALIGNMENT_WEIGHT = 0.004  # fraction of the total weight; random directions give an axis a tenth of this
MAX_FACE_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class SnapResult:
    """A snapped rotation (3, 3). `alignment_weight` supports its second axis, and is 0 if that axis was not snapped."""

    rotation: Array
    alignment_weight: float = 0.0

    @property
    def is_exact(self) -> bool:
        """Whether all three axes were snapped."""
        return self.alignment_weight > 0


@dataclass(frozen=True, eq=False)
class DirectionSamples:
    """Unit face normals and edge directions (N, 3), with weights (N,) that sum to about 1."""

    vectors: Array
    weights: Array

    @classmethod
    def from_mesh(cls, mesh: TriangleMesh) -> "DirectionSamples":
        """Sample the normals of `mesh`, weighted by area, and its edges, weighted by length."""
        face_indices = np.arange(0, len(mesh.faces), max(len(mesh.faces) // MAX_FACE_COUNT, 1))
        if len(face_indices) < len(mesh.faces):  # the stride can miss a few large faces among millions
            face_indices = np.union1d(face_indices, mesh.surface_samples.face_indices)
        corners = mesh.get_face_vertices(face_indices)
        edges = (corners - corners[:, [1, 2, 0]]).reshape(-1, 3)
        lengths, areas = np.sqrt(np.einsum("nd,nd->n", edges, edges)), mesh.areas[face_indices]
        weights = np.concatenate([areas / areas.sum(), lengths / lengths.sum()]) / 2
        vectors = normalize_vectors(np.concatenate([mesh.area_vectors.take(face_indices, axis=0), edges]))
        return cls(*_merge_parallel_directions(vectors, weights, mesh.principal_axes))

    def with_directions(self, vectors: Sequence[Array], weights: Sequence[float]) -> "DirectionSamples":
        """Return a copy with `vectors` and `weights` appended."""
        return DirectionSamples(
            np.concatenate([self.vectors, np.reshape(vectors, (-1, 3))]), np.append(self.weights, weights)
        )

    def compute_axis_weights(self, axes: Array) -> Array:
        """Return, for `axes` (n, 3), the weight of the parallel samples plus half that of the perpendicular ones."""
        cosines = np.abs(axes @ self.vectors.T)
        is_parallel, is_perpendicular = cosines > np.cos(EXACT_TOLERANCE_RADIANS), cosines < EXACT_TOLERANCE_RADIANS
        return is_parallel @ self.weights + is_perpendicular @ self.weights / 2

    def compute_alignment_weight(self, frame: Array) -> float:
        """Return the weight of the samples that fix the rotation of `frame` (3, 3) about its best-supported axis."""
        cosines, primary_index = np.abs(frame @ self.vectors.T), self.compute_axis_weights(frame).argmax()
        is_perpendicular = np.delete(cosines < EXACT_TOLERANCE_RADIANS, primary_index, axis=0).any(0)
        return float(self.weights @ (is_perpendicular * (1 - cosines[primary_index] ** 2)))

    def score_axis_alignment(self, frame: Array) -> float:
        """Score the evidence that the mesh was modeled on the axes of `frame` (3, 3), from 0 to 15."""
        return float(np.log1p(self.compute_axis_weights(frame) / MIN_ALIGNMENT_WEIGHT).sum())


def snap_rotation(
    mesh: TriangleMesh,
    rotation: Array,
    planes: Sequence[SupportPlane] = (),
    direction_samples: DirectionSamples | None = None,
) -> SnapResult:
    """Snap `rotation` (3, 3) to the faces, edges, largest support planes and nearby mirror planes of `mesh`."""
    direction_samples = (direction_samples or DirectionSamples.from_mesh(mesh)).with_directions(
        [plane.normal for plane in planes[:8]], [0.1 * plane.area for plane in planes[:8]]
    )
    return snap_to_directions(direction_samples.with_directions(*_fit_mirror_planes(mesh, rotation)), rotation)


def snap_to_directions(samples: DirectionSamples, rotation: Array) -> SnapResult:
    """Snap the best-supported axis of `rotation`, then the angle about it. Leave either unchanged without support."""
    cosines = samples.vectors @ rotation.T
    candidates = [
        (index, axis)
        for index in range(3)
        for axis in _find_dominant_directions(
            samples, np.flatnonzero(np.abs(cosines[:, index]) > np.cos(MAX_SNAP_RADIANS)), rotation[index]
        )
    ]
    scores = samples.compute_axis_weights(np.reshape([axis for _, axis in candidates], (-1, 3))).round(4)
    if not candidates or scores.max() < MIN_ALIGNMENT_WEIGHT:
        return SnapResult(rotation)
    index, axis = candidates[scores.argmax()]
    rotation = rotation_from_directions(rotation @ axis, np.eye(3)[index]) @ rotation
    angle, alignment_weight = _find_in_plane_angle(samples, rotation[(index + 1) % 3], rotation[(index + 2) % 3])
    return SnapResult(rotation_from_axis_angle(np.eye(3)[index], -angle) @ rotation, alignment_weight)


def _merge_parallel_directions(vectors: Array, weights: Array, axes: Array) -> tuple[Array, Array]:
    """Merge parallel `vectors` and sum their weights. `axes` (3, 3) must rotate with the mesh."""
    # Signs follow an arbitrary oblique direction, because many vectors are exactly perpendicular to `axes`.
    vectors = vectors * np.where(vectors @ (np.sqrt([0.2, 0.3, 0.5]) @ axes) < 0, -1.0, 1.0)[:, None]
    cells = np.rint(vectors @ axes.T / PARALLEL_TOLERANCE_RADIANS).astype(np.int64) @ (1 << np.array([0, 20, 40]))
    groups = np.unique(cells, return_inverse=True)[1]
    sums = np.array([np.bincount(groups, weights * column) for column in vectors.T])
    return normalize_vectors(sums.T), np.bincount(groups, weights)


def _fit_mirror_planes(mesh: TriangleMesh, rotation: Array) -> tuple[list[Array], list[float]]:
    """Return the normals of the mirror planes near the axes of `rotation`, and weights for their precision."""
    planes = [_fit_mirror_plane(mesh, axis) for axis in rotation[score_mirror_planes(mesh, rotation)[:, 1] > 0.6]]
    return [normal for normal, _ in planes], [weight for _, weight in planes]


def _fit_mirror_plane(mesh: TriangleMesh, axis: Array) -> tuple[Array, float]:
    normal, mirrored_fraction = fit_vertex_mirror_plane(mesh, axis, step_count=1)  # usually exact already
    if mirrored_fraction > 0.5:
        return normal, 0.3 * mirrored_fraction
    fitted = refine_mirror_planes(mesh, axis[None], point_count=384)
    normal, mirrored_fraction = fit_vertex_mirror_plane(mesh, fitted[0])
    if mirrored_fraction > 0.15:
        return normal, 0.3 * mirrored_fraction
    return fitted[0], 1.5 * MIN_ALIGNMENT_WEIGHT * (score_mirror_planes(mesh, fitted)[0, 0] > 0.75)


def _find_dominant_directions(
    samples: DirectionSamples, indices: Array, axis: Array, max_count: int = 3
) -> list[Array]:
    """Return the heaviest clusters of parallel samples among `indices`, as directions with the sign of `axis`."""
    vectors, weights = samples.vectors[indices], samples.weights[indices]
    vectors = vectors * np.sign(vectors @ axis)[:, None]
    candidate_indices = np.argsort(-weights.round(7), kind="stable")[:48]
    cluster_weights = (vectors[candidate_indices] @ vectors.T > np.cos(EXACT_TOLERANCE_RADIANS)) * weights
    directions = []
    for _ in range(max_count):
        if not cluster_weights.any():
            break
        member_weights = cluster_weights[cluster_weights.sum(1).round(6).argmax()].copy()
        directions.append(normalize_vectors(member_weights @ vectors))
        cluster_weights[:, member_weights > 0] = 0
    return directions


def _find_in_plane_angle(samples: DirectionSamples, x_axis: Array, y_axis: Array) -> tuple[float, float]:
    """Return the small angle from `x_axis` to `y_axis` at which samples cluster, and their weight, or two zeros."""
    projected = samples.vectors @ x_axis + 1j * (samples.vectors @ y_axis)
    angles, weights = np.angle((projected * projected) ** 2) / 4, samples.weights * np.abs(projected) ** 2
    indices = np.flatnonzero((np.abs(angles) < MAX_SNAP_RADIANS) & (weights > 0.05 * samples.weights))
    if not len(indices):
        return 0.0, 0.0
    indices = indices[np.argsort(angles[indices])]
    angles, weights = angles[indices], weights[indices]
    cumulative_weights = np.append(0, np.cumsum(weights))
    ends = np.searchsorted(angles, angles + EXACT_TOLERANCE_RADIANS, side="right")
    cluster_weights = cumulative_weights[ends] - cumulative_weights[:-1]
    # Break ties, as on a many-sided prism, in favor of the smallest angle.
    best_index = (cluster_weights * (1 - 0.3 * np.abs(angles) / MAX_SNAP_RADIANS)).argmax()
    if cluster_weights[best_index] < max(MIN_ALIGNMENT_WEIGHT / 2, 0.03 * cumulative_weights[-1]):
        return 0.0, 0.0
    return float(
        np.average(angles[best_index : ends[best_index]], weights=weights[best_index : ends[best_index]])
    ), float(cluster_weights[best_index])
