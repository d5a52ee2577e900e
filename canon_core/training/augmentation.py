"""Make a clean mesh resemble a scan, a CAD export or a collider, without changing its pose.

Input meshes fit in the unit sphere, so lengths are fractions of the bounding radius.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from scipy import ndimage, sparse
from scipy.spatial import ConvexHull

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.sources import Mesh

Augmentation = Callable[[TriangleMesh, np.random.Generator], Mesh]
AugmentationT = TypeVar("AugmentationT", Augmentation, Augmentation | None)


@dataclass(frozen=True)
class AugmentationConfig(Generic[AugmentationT]):
    """The augmentations of one training stage, and their relative `weights`, which are equal by default."""

    augmentations: tuple[AugmentationT, ...]
    weights: tuple[float, ...] = ()

    def sample_augmentation(self, rng: np.random.Generator) -> AugmentationT:
        """Draw one of `augmentations`. None stands for the unchanged asset, with its materials."""
        probabilities = np.divide(self.weights, sum(self.weights)) if self.weights else None
        return self.augmentations[rng.choice(len(self.augmentations), p=probabilities)]


def scale_randomly(mesh: TriangleMesh, rng: np.random.Generator, keep_round: bool) -> TriangleMesh:
    """Scale each axis by up to about 20%. With `keep_round`, X and Y get the same factor."""
    scale = np.exp(rng.uniform(-0.2, 0.2, 3))
    return TriangleMesh(mesh.vertices * (scale[[0, 0, 2]] if keep_round else scale), mesh.faces)


def strip_materials(mesh: TriangleMesh, _: np.random.Generator) -> Mesh:
    """Keep only the geometry."""
    return Mesh(mesh.vertices, mesh.faces)


def convert_to_point_cloud(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Sample 25,000 surface points, with Gaussian noise."""
    return Mesh(_sample_surface_points(mesh, 25_000, rng) + rng.normal(0, rng.uniform(0, 0.002), (25_000, 3)))


def add_scan_noise(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Add high-frequency vertex noise, a low-frequency warp and up to five holes."""
    frequencies = rng.normal(0, 60, (3, 3))  # noise that is a function of position keeps split vertices coincident
    vertices = mesh.vertices + rng.uniform(0.001, 0.005) * np.sin(mesh.vertices @ frequencies * 7)
    vertices += rng.uniform(0, 0.02) * np.sin(mesh.vertices @ rng.normal(0, 2, (3, 3)) + rng.uniform(0, 7, 3))
    centers, holes = vertices[mesh.faces].mean(1), _sample_surface_points(mesh, int(rng.integers(1, 6)), rng)
    is_in_hole = (np.linalg.norm(centers[:, None] - holes, axis=2) < rng.uniform(0.05, 0.18, len(holes))).any(1)
    return Mesh(vertices, mesh.faces[~is_in_hole | (mesh.areas > 0.005 * mesh.areas.sum())])


def remesh_with_voxels(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Extract and smooth the outer surface on a randomly rotated voxel grid. Half of the results are decimated."""
    grid_from_mesh, resolution = sample_random_rotation(rng), int(rng.integers(56, 96))
    points = _sample_surface_points(mesh, int(np.clip(4 * mesh.areas.sum() * resolution**2, 5000, 300_000)), rng)
    points = points @ grid_from_mesh.T * resolution / 2
    origin = points.min(0) - 3
    indices = (points - origin).astype(int)
    occupancy = np.zeros(indices.max(0) + 4, bool)
    occupancy[tuple(indices.T)] = True
    labels = ndimage.label(~ndimage.grey_closing(occupancy, size=3))[0]
    vertices, faces = _extract_voxel_surface(labels != labels[0, 0, 0])
    adjacency = sparse.csr_array((np.ones(faces.size), (faces.ravel(), faces[:, [1, 2, 0]].ravel())))
    for _ in range(int(rng.integers(6, 14))):
        vertices = (vertices + adjacency @ vertices / adjacency.sum(1)[:, None]) / 2
    if rng.random() < 0.5:
        vertices, faces = _decimate_mesh(vertices, faces, rng.uniform(1.5, 3.5))
    return Mesh((vertices + origin) @ grid_from_mesh * 2 / resolution, faces)


def decompose_convex(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Approximate the mesh by 7 to 40 convex hulls, repeatedly splitting the largest cluster of surface points."""
    clusters = [_sample_surface_points(mesh, 6000, rng) + rng.normal(0, 0.002, (6000, 3))]
    for _ in range(int(rng.integers(6, 40))):
        volumes = [np.ptp(cluster, axis=0).prod() * (len(cluster) > 40) for cluster in clusters]
        points = clusters.pop(int(np.argmax(volumes)))
        coordinates = points[:, (points.std(0) * rng.uniform(0.6, 1, 3)).argmax()]
        threshold = np.quantile(coordinates, rng.uniform(0.25, 0.75))
        clusters += [points[coordinates < threshold + 0.01], points[coordinates > threshold - 0.01]]
    corners = np.concatenate([cluster[ConvexHull(cluster, qhull_options="QJ").simplices] for cluster in clusters])
    vertices, faces = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    return Mesh(vertices, faces.reshape(-1, 3))


HEAD_COPY_AUGMENTATIONS = (
    AugmentationConfig((strip_materials,)),
    AugmentationConfig((remesh_with_voxels,)),
    AugmentationConfig((decompose_convex, strip_materials)),
    AugmentationConfig((add_scan_noise, add_scan_noise, convert_to_point_cloud)),
)
"""Successive copies of an asset cycle through these."""
CALIBRATION_AUGMENTATION = AugmentationConfig((None, strip_materials, remesh_with_voxels), (0.5, 0.35, 0.15))
"""Clean meshes are the easiest input, so half of the calibration trials resemble CAD exports and scans."""


def _sample_surface_points(mesh: TriangleMesh, count: int, rng: np.random.Generator) -> Array:
    face_indices = np.repeat(np.arange(len(mesh.faces)), rng.multinomial(count, mesh.areas / mesh.areas.sum()))
    return np.einsum("nk,nkd->nd", rng.dirichlet([1, 1, 1], count), mesh.vertices[mesh.faces[face_indices]])


def _extract_voxel_surface(occupancy: Array) -> tuple[Array, Array]:
    """Return the vertices and triangles of the boundary between occupied and empty voxels."""
    quads, axes = [], np.eye(3, dtype=int)
    for axis in range(3):
        gradient = np.diff(occupancy.astype(np.int8), axis=axis)
        first, second = axes[axis - 2], axes[axis - 1]
        offsets = np.array([0 * first, first, first + second, second]) + axes[axis]
        quads += [np.argwhere(gradient == sign)[:, None] + offsets[::-sign] for sign in (-1, 1)]
    size = [side + 1 for side in occupancy.shape]
    flat_indices = np.concatenate(quads).reshape(-1, 3) @ [size[1] * size[2], size[2], 1]
    keys, corners = np.unique(flat_indices, return_inverse=True)
    faces = corners.reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    return np.stack(np.unravel_index(keys, size), axis=1).astype(float), faces


def _decimate_mesh(vertices: Array, faces: Array, cell_size: float) -> tuple[Array, Array]:
    """Merge the vertices in each grid cell, and drop degenerate faces."""
    clusters = np.unique((vertices / cell_size).astype(int) @ [1, 1000, 1000_000], return_inverse=True)[1]
    merged = np.stack([np.bincount(clusters, column) for column in vertices.T], axis=1) / np.bincount(clusters)[:, None]
    faces = clusters[faces]
    return merged, faces[(faces != faces[:, [1, 2, 0]]).all(1)]
