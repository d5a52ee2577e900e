"""Simulate scanners: sample a mesh, keep what the cameras see, and add noise and outliers."""

from dataclasses import dataclass

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, find_perpendicular, normalize_vectors
from canon_core.sources import Mesh

DENSE_SAMPLE_COUNT = 40_000
MAX_SCAN_POINT_COUNT = 12_000
SAMPLES_PER_PIXEL = 7  # fewer samples leave holes in the depth buffer


@dataclass(frozen=True, eq=False)
class ScanCamera:
    """A camera at `position` (3,) that sees a cone of `half_angle_radians` about the direction to `target` (3,)."""

    position: Array
    target: Array
    half_angle_radians: float = 0.9


def sample_surface(mesh: TriangleMesh, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return `count` uniform points (count, 3) on `mesh`, and their normals."""
    faces = np.repeat(np.arange(len(mesh.faces)), rng.multinomial(count, mesh.areas / mesh.areas.sum()))
    points = np.einsum("nk,nkd->nd", rng.dirichlet(np.ones(3), count), mesh.get_face_vertices(faces))
    return points, normalize_vectors(mesh.area_vectors).take(faces, axis=0)


def scan_surface(mesh: TriangleMesh, cameras: list[ScanCamera], rng: np.random.Generator) -> Mesh:
    """Return the part of `mesh` that `cameras` see, as a point cloud or as small faces that face a camera.

    Without `cameras`, the whole surface is a point cloud.
    """
    points, normals = sample_surface(mesh, DENSE_SAMPLE_COUNT if cameras else MAX_SCAN_POINT_COUNT, rng)
    densities = np.full(len(points), 0.0 if cameras else 1.0)
    for camera in cameras:
        indices, cosines, distances = _find_visible_points(points, normals, camera)
        normals[indices] *= np.where(cosines > 0, -1, 1)[:, None]
        densities[indices] += (np.abs(cosines) + 0.02) / distances**2
    if np.count_nonzero(densities) < 500:
        densities[:] = 1
    points, normals, densities = (column[densities > 0] for column in (points, normals, densities))
    radius = np.linalg.norm(points.std(0))
    densities = (densities / np.median(densities)) ** rng.choice([0, 0.5, 1])
    if rng.random() < 0.3:  # structure from motion finds points only on textured regions
        waves = np.sin(points @ rng.normal(size=(3, 8)) * rng.uniform(1, 4) / radius + rng.uniform(0, 7, 8))
        densities = densities * np.exp(rng.uniform(0.2, 0.7) * waves.sum(1))
    count = min(rng.integers(3000, MAX_SCAN_POINT_COUNT), len(points))
    indices = np.flatnonzero(rng.random(len(points)) < densities * 1.3 * count / densities.sum())
    points, normals = points[indices], normals[indices]
    points = points + rng.normal(size=points.shape) * radius * np.exp(rng.uniform(np.log(5e-4), np.log(0.012)))
    if cameras and rng.random() < 0.3:
        normals = normalize_vectors(normals + rng.normal(size=normals.shape) * rng.uniform(0.02, 0.3))
        return _build_oriented_faces(points, normals, 3 * radius / np.sqrt(len(points)))
    return Mesh(np.concatenate([points, _generate_outliers(points, radius, rng)]))


def create_orbit_camera(
    target: Array, distance: float, azimuth_radians: float, elevation_radians: float, half_angle_radians: float = 0.9
) -> ScanCamera:
    """Return a camera that looks at `target` (3,). At azimuth 0 it sees the front."""
    direction = np.array([np.sin(azimuth_radians), -np.cos(azimuth_radians), np.tan(elevation_radians)])
    return ScanCamera(target + distance * normalize_vectors(direction), target, half_angle_radians)


def scan_one_side(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Scan `mesh` with one to three neighboring cameras, from a random side."""
    azimuth = rng.uniform(0, 2 * np.pi)
    cameras = [
        create_orbit_camera(mesh.centroid, 3 * mesh.radius, azimuth + rng.uniform(-0.6, 0.6), rng.uniform(0.1, 0.8))
        for _ in range(rng.integers(1, 4))
    ]
    return scan_surface(mesh, cameras, rng)


def _find_visible_points(points: Array, normals: Array, camera: ScanCamera) -> tuple[Array, Array, Array]:
    """Return the indices of the visible points, the cosines between their rays and normals, and their distances."""
    forward = normalize_vectors(camera.target - camera.position + 1e-6 * UP_AXIS)
    right = find_perpendicular(forward)
    rays = points - camera.position
    distances = np.sqrt(np.einsum("nd,nd->n", rays, rays))
    indices = np.flatnonzero(rays @ forward > np.cos(camera.half_angle_radians) * distances)
    if len(indices) < 10:
        return indices[:0], distances[:0], distances[:0]
    distances = distances[indices]
    rays = rays[indices] / distances[:, None]
    cosines = np.einsum("nd,nd->n", rays, normals[indices])
    # Lambert's equal-area projection also represents a full sphere.
    projected = np.stack([right, np.cross(forward, right)]) @ rays.T * np.sqrt(2 / (1.001 + rays @ forward))
    pixel_size = 3 * np.sqrt(projected.std(1).prod() * SAMPLES_PER_PIXEL / len(indices)) + 1e-3
    columns, rows = ((projected - projected.min(1, keepdims=True)) / pixel_size).astype(int)
    pixels = rows * (columns.max() + 1) + columns
    depths = np.full(pixels.max() + 1, np.inf)
    np.minimum.at(depths, pixels, distances)
    is_visible = distances < depths[pixels] * (1 + 1.3 * pixel_size / np.maximum(np.abs(cosines), 0.2))
    return indices[is_visible], cosines[is_visible], distances[is_visible]


def _generate_outliers(points: Array, radius: float, rng: np.random.Generator) -> Array:
    """Return scattered points and a few dense floaters."""
    count = int(len(points) * rng.choice([0, 0, 0.005, 0.02, 0.05]))
    groups = [points.mean(0) + rng.normal(size=(count, 3)) * radius * rng.uniform(0.4, 2)]
    for _ in range(rng.choice([0, 0, 1, 4])):
        center = points.mean(0) + rng.normal(size=3) * radius * rng.uniform(0.5, 1.5)
        groups.append(center + rng.normal(size=(len(points) // 200, 3)) * 0.04 * radius)
    return np.concatenate(groups)


def _build_oriented_faces(points: Array, normals: Array, size: float) -> Mesh:
    tangents = normalize_vectors(np.cross(normals, np.sqrt([0.2, 0.3, 0.5])))
    bitangents, angles = np.cross(normals, tangents), np.arange(3)[:, None] * 2 * np.pi / 3
    corners = points[:, None] + size * (np.cos(angles) * tangents[:, None] + np.sin(angles) * bitangents[:, None])
    return Mesh(corners.reshape(-1, 3), np.arange(3 * len(points)).reshape(-1, 3))
