"""Find candidate frames: a mesh's intrinsic axes, up to the 24 octahedral rotations and independent of its pose."""

import numpy as np
from scipy.spatial import ConvexHull

from canon_core.common.types import Array
from canon_core.geometry.directions import (
    compute_normal_axes,
    find_distinct_directions,
    find_normal_modes,
    suppress_duplicates,
)
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.mirror_planes import refine_mirror_planes, score_mirror_planes
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, normalize_vectors
from canon_core.geometry.support_planes import SupportPlane

MAX_FRAME_COUNT = 20
MIN_SEPARATION_RADIANS = np.radians(3.5)  # closer frames snap to the same axes
MAX_ROUND_ANISOTROPY = 0.3  # fourfold anisotropy of the normals about an axis: 1 for a box, 0 for a cylinder
MIN_MIRROR_SCORE = 0.9  # fraction of the surface; at 0.8, more training models lose their correct frame
MIN_MIRROR_SCORE_GAP = 0.02  # the margin that distinguishes one mirror plane of a round mesh
IN_PLANE_RADIANS = np.radians(np.arange(0, 90, 1.5))


def find_candidate_frames(
    mesh: TriangleMesh, hull_vertices: Array, planes: list[SupportPlane], axis: Array | None = None
) -> Array:
    """Return rotations `frame_from_shape` (n, 3, 3), from pairs of a primary axis (`axis`, if given) and another."""
    modes, principal_axes = find_normal_modes(mesh.surface_samples), mesh.principal_axes
    support_normals = np.array([plane.normal for plane in planes[:5]]).reshape(-1, 3)
    mirror_normals = _find_mirror_normals(
        mesh, np.concatenate([modes, principal_axes, compute_normal_axes(mesh.surface_samples), support_normals])
    )
    known_directions = np.concatenate([mirror_normals, modes, support_normals])
    primary_axes = np.concatenate(
        [
            mirror_normals[:1],
            modes[:1],
            support_normals[:1],
            mirror_normals[1:],
            modes[1:3],
            support_normals[1:3],
            principal_axes,
        ]
    )
    primary_axes = primary_axes[find_distinct_directions(primary_axes, MIN_SEPARATION_RADIANS)]
    ranked_frames = []
    for rank, primary_axis in enumerate(primary_axes if axis is None else [axis]):
        secondary_axes = _find_secondary_axes(mesh, hull_vertices, primary_axis, known_directions)
        for secondary_rank, pair in enumerate(zip(secondary_axes, np.cross(primary_axis, secondary_axes), strict=True)):
            ranked_frames.append(((rank + 1) * (secondary_rank + 1.5), [*pair, primary_axis]))
    frames = np.array([frame for _, frame in sorted(ranked_frames, key=lambda pair: pair[0])])
    relative = np.einsum("aij,bkj->abik", frames, frames).reshape(len(frames), len(frames), 9)
    traces = (relative @ OCTAHEDRAL_ROTATIONS.reshape(24, 9).T).max(-1)
    frames = frames[suppress_duplicates(traces > 1 + 2 * np.cos(MIN_SEPARATION_RADIANS))[:MAX_FRAME_COUNT]]
    return frames[~_find_misaligned_frames(mesh, frames, mirror_normals[0])]


def _find_misaligned_frames(mesh: TriangleMesh, frames: Array, mirror_normal: Array) -> Array:
    """Return a mask (F,) of the frames that are rotated out of the best mirror plane about an axis of revolution.

    For example, each facet of a mug's wall suggests an axis, but only the plane through the handle defines one.
    """
    cosines = np.abs(frames @ mirror_normal)
    is_on_mirror = cosines.max(1) > np.cos(MIN_SEPARATION_RADIANS)
    lateral_axes = np.take_along_axis(frames, np.argsort(cosines)[:, 1:, None], axis=1)  # all but the rotation axis
    harmonics = ((lateral_axes[:, 0] + 1j * lateral_axes[:, 1]) @ mesh.surface_samples.normals[:1024].T) ** 4
    is_round = np.abs(harmonics.sum(1)) < MAX_ROUND_ANISOTROPY * np.abs(harmonics).sum(1)
    is_misaligned = is_round & (cosines.min(1) < np.sin(MIN_SEPARATION_RADIANS)) & ~is_on_mirror
    if not (is_misaligned.any() and is_on_mirror.any()):
        return np.zeros(len(frames), bool)
    scores = score_mirror_planes(mesh, np.concatenate([[mirror_normal], *lateral_axes[is_misaligned]]))[:, 1]
    is_misaligned[is_misaligned] = (scores[0] > MIN_MIRROR_SCORE) & (
        scores[1:].reshape(-1, 2).max(1) < scores[0] - MIN_MIRROR_SCORE_GAP
    )
    return is_misaligned


def _find_mirror_normals(mesh: TriangleMesh, initial_normals: Array) -> Array:
    """Return the normals of the one or two best mirror planes near `initial_normals` (n, 3)."""
    initial_normals = initial_normals[find_distinct_directions(initial_normals, np.radians(8))]
    normals = refine_mirror_planes(
        mesh, initial_normals[np.argsort(-score_mirror_planes(mesh, initial_normals)[:, 1].round(3), kind="stable")[:3]]
    )
    normals = normals[np.argsort(-score_mirror_planes(mesh, normals).sum(1).round(2), kind="stable")]
    return normals[find_distinct_directions(normals, np.radians(8))[:2]]


def _find_secondary_axes(mesh: TriangleMesh, hull_vertices: Array, axis: Array, known_directions: Array) -> Array:
    """Return directions (n, 3) perpendicular to `axis`, most likely first."""
    samples = mesh.surface_samples
    perpendiculars = np.cross(axis, samples.points[:4])
    basis_vector = normalize_vectors(perpendiculars[np.linalg.norm(perpendiculars, axis=1).round(3).argmax()])
    plane = np.stack([basis_vector, np.cross(axis, basis_vector)])

    def project_to_complex(vectors: Array) -> Array:
        return (vectors @ plane.T).view(complex)[:, 0]

    # The fourth power takes angles modulo 90°, and weights each normal by its component in the plane.
    harmonics = project_to_complex(samples.normals[:1024]) ** 4
    bins = (np.angle(harmonics) / (2 * np.pi) * len(IN_PLANE_RADIANS)).round().astype(int) % len(IN_PLANE_RADIANS)
    histogram = np.bincount(bins, np.abs(harmonics), len(IN_PLANE_RADIANS))
    peak = (histogram + (np.roll(histogram, 1) + np.roll(histogram, -1)) / 2).round(2).argmax()
    normal_mode_angle = np.angle(harmonics[np.abs((bins - peak + 30) % len(IN_PLANE_RADIANS) - 30) <= 1].sum()) / 4
    principal_angle = np.angle(np.sum(project_to_complex(samples.points) ** 2)) / 2
    outline = project_to_complex(hull_vertices)
    outline = outline[ConvexHull(np.stack([outline.real, outline.imag], 1), qhull_options="QJ").vertices]
    edges = outline - np.roll(outline, 1)
    edge_angles = np.angle(edges[np.argsort(-np.abs(edges).round(4), kind="stable")[:3]])
    rotated = outline[:, None] * np.exp(-1j * IN_PLANE_RADIANS)
    min_area_angle = IN_PLANE_RADIANS[(np.ptp(rotated.real, axis=0) * np.ptp(rotated.imag, axis=0)).round(4).argmin()]
    known_angles = np.angle(project_to_complex(known_directions[np.abs(known_directions @ axis) < 0.05][:2]))
    angles = np.array(
        [
            normal_mode_angle,
            *known_angles,
            edge_angles[0],
            principal_angle,
            *edge_angles[1:],
            np.angle(harmonics.sum()) / 4,
            min_area_angle,
        ]
    )
    angles = angles[suppress_duplicates(np.cos(4 * (angles[:, None] - angles)) > np.cos(4 * MIN_SEPARATION_RADIANS))]
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane
