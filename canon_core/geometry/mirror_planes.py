"""Score and fit the mirror planes of a normalized mesh."""

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import normalize_vectors

MAX_SURFACE_DISTANCE = 0.12  # of the radius; farther points have no counterpart, and a wider search is slow
MAX_VERTEX_COUNT = 200_000  # larger meshes are scans, whose vertices are not mirrored and are slow to search
MATCH_TOLERANCES = np.array([0.01, 0.05])  # of the radius, for modeled and for scanned meshes


def compute_surface_distances(mesh: TriangleMesh, points: Array) -> tuple[Array, Array]:
    """Return each distance from `points` (..., 3) to the surface, up to `MAX_SURFACE_DISTANCE`, and nearest sample."""
    samples = mesh.surface_samples
    distances, nearest = samples.tree.query(points, distance_upper_bound=MAX_SURFACE_DISTANCE, eps=0.3)
    nearest = np.minimum(nearest, len(samples.points) - 1)
    normal_distances = np.einsum(
        "...d,...d", points - samples.points.take(nearest, 0), samples.normals.take(nearest, 0)
    )
    tangential_distances = np.maximum(distances - 1.2 * mesh.sample_spacing, 0)
    return np.minimum(np.sqrt(normal_distances**2 + tangential_distances**2), MAX_SURFACE_DISTANCE), nearest


def score_mirror_planes(mesh: TriangleMesh, normals: Array, point_count: int = 96) -> Array:
    """Return the fraction (n, 2) of the surface that each plane maps onto the surface, for both `MATCH_TOLERANCES`."""
    reflected = _reflect_points(mesh.surface_samples.points[:point_count], normals, np.zeros(len(normals)))
    return np.exp(-((compute_surface_distances(mesh, reflected)[0][..., None] / MATCH_TOLERANCES) ** 2)).mean(1)


def refine_mirror_planes(mesh: TriangleMesh, normals: Array, point_count: int = 192, step_count: int = 4) -> Array:
    """Refine `normals` (n, 3) to the nearest mirror planes by robust point-to-plane Gauss-Newton steps."""
    samples, offsets = mesh.surface_samples, np.zeros(len(normals))
    points = samples.points[:point_count]
    for step in range(step_count):
        reflected = _reflect_points(points, normals, offsets)
        distances, nearest = compute_surface_distances(mesh, reflected)
        sample_normals = samples.normals[nearest]
        residuals = np.einsum("npd,npd->np", reflected - samples.points[nearest], sample_normals)
        cosines, heights = sample_normals @ normals[..., None], (normals @ points.T - offsets[:, None])[..., None]
        gradients = -2 * (heights * sample_normals + cosines * points)
        gradients -= (gradients @ normals[..., None]) * normals[:, None]
        jacobian = np.concatenate([gradients, 2 * cosines], axis=2)
        weights = (distances < MAX_SURFACE_DISTANCE) / (1 + (distances / (0.04 / 2**step)) ** 2) ** 2
        weighted = (jacobian * weights[..., None]).swapaxes(1, 2)
        update = np.linalg.solve(weighted @ jacobian + 0.05 * np.eye(4), -weighted @ residuals[..., None])[..., 0]
        normals, offsets = normalize_vectors(normals + update[:, :3]), offsets + update[:, 3]
    return normals


def fit_vertex_mirror_plane(mesh: TriangleMesh, normal: Array, step_count: int = 3) -> tuple[Array, float]:
    """Fit a plane near `normal` to mirrored vertex pairs. Return its normal and the fraction of exact pairs."""
    if len(mesh.vertices) >= MAX_VERTEX_COUNT:
        return normal, 0.0
    points = mesh.vertices[:: max(len(mesh.vertices) // 256, 1)]
    offset, mirrored_fraction = 0.0, 0.0
    for _ in range(step_count):
        distances, nearest = mesh.vertex_tree.query(_reflect_points(points, normal[None], np.array([offset]))[0])
        chords = points - mesh.vertices[nearest]
        lengths = np.linalg.norm(chords, axis=1)
        is_off_plane = lengths > 0.02
        if is_off_plane.sum() < 4:
            return normal, 0.0
        mirrored_fraction = float(np.mean(distances[is_off_plane] < 2e-4))
        is_inlier = is_off_plane & (distances <= max(np.quantile(distances[is_off_plane], 0.3), 1e-5))
        normal = normalize_vectors((chords[is_inlier] @ normal) @ chords[is_inlier])
        offset = float(np.median((points - chords / 2)[is_inlier] @ normal))
    return normal, mirrored_fraction


def _reflect_points(points: Array, normals: Array, offsets: Array) -> Array:
    return points - 2 * (normals @ points.T - offsets[:, None])[..., None] * normals[:, None]
