"""Build a model from boxes, cylinders and lofts, each of which belongs to a named part."""

import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from canon_core.common.types import Array
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle, rotation_from_directions
from canon_core.sources import Mesh

X, Y, Z = np.eye(3)
SIDE_SIGNS = (-1, 1)


@dataclass(frozen=True, eq=False)
class SyntheticModel:
    """A mesh in the canonical pose.

    `face_part_indices` (F,) indexes `part_names`. `symmetry` is one of `SYMMETRIES`.
    """

    mesh: Mesh
    face_part_indices: Array
    part_names: tuple[str, ...]
    symmetry: str


class MeshBuilder:
    """Collects solids, each labeled with the name of its `part`, and samples their dimensions from `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.symmetry = "none"
        self.segment_count = int(rng.choice([8, 12, 16, 24]))
        self._solids: list[tuple[str, Array, Array]] = []

    def sample_uniform(self, low: float, high: float) -> float:
        """Draw a number from `low` to `high`."""
        return float(self.rng.uniform(low, high))

    def sample_bool(self, probability: float = 0.5) -> bool:
        """Return True with the given `probability`."""
        return bool(self.rng.random() < probability)

    def sample_integer(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high` inclusive."""
        return int(self.rng.integers(low, high + 1))

    def add_solid(self, part: str, vertices: Array, faces: Array) -> None:
        """Add `vertices` (V, 3) and triangles `faces` (F, 3)."""
        self._solids.append((part, vertices, faces))

    def add_loft(self, part: str, rings: ArrayLike) -> None:
        """Add a closed surface through `rings` (n, k, 3). Each end is capped by a fan around its mean."""
        points = np.asarray(rings, float)
        count, size = points.shape[:2]
        indices = np.arange(count * size).reshape(count, size)
        next_indices = np.roll(indices, -1, axis=1)
        walls = [(indices[:-1], next_indices[:-1], next_indices[1:]), (indices[:-1], next_indices[1:], indices[1:])]
        caps = [
            (next_indices[0], indices[0], np.full(size, indices.size)),
            (indices[-1], next_indices[-1], np.full(size, indices.size + 1)),
        ]
        faces = np.concatenate([np.stack(corners, -1).reshape(-1, 3) for corners in walls + caps])
        self.add_solid(part, np.concatenate([points.reshape(-1, 3), points[[0, -1]].mean(1)]), faces)

    def add_box(self, part: str, center: ArrayLike, size: ArrayLike, pitch: float = 0, taper: float = 1) -> None:
        """Add a box, rotated by `pitch` radians about X, with its top scaled by `taper`."""
        square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        rings = [np.c_[square * scale, np.full(4, height)] for scale, height in ((1, -1), (taper, 1))]
        self.add_loft(part, np.array(rings) * size / 2 @ rotation_from_axis_angle(X, pitch).T + center)

    def add_lathe(self, part: str, base: ArrayLike, profile: ArrayLike, axis: ArrayLike = UP_AXIS) -> None:
        """Revolve a `profile` of (radius, axial distance) pairs about `axis` through `base`."""
        rings = [
            np.c_[radius * self._get_unit_circle(), np.full(self.segment_count, height)]
            for radius, height in np.array(profile)
        ]
        self.add_loft(part, np.array(rings) @ rotation_from_directions(UP_AXIS, np.asarray(axis)).T + base)

    def add_cylinder(self, part: str, start: ArrayLike, end: ArrayLike, radius: float, taper: float = 1) -> None:
        """Add a cylinder whose radius at `end` is scaled by `taper`."""
        axis = np.asarray(end) - np.asarray(start)
        self.add_lathe(part, start, [(radius, 0), (radius * taper, float(np.linalg.norm(axis)))], axis)

    def add_tube(self, part: str, points: ArrayLike, radius: float) -> None:
        """Add a cylinder for each segment of the polyline `points` (n, 3)."""
        corners = np.asarray(points)
        for start, end in pairwise(corners):
            self.add_cylinder(part, start, end, radius)

    def add_ellipsoid(self, part: str, center: ArrayLike, radii: ArrayLike, pitch: float = 0) -> None:
        """Add an ellipsoid, rotated by `pitch` radians about X."""
        angles = np.linspace(0.15, np.pi - 0.15, self.segment_count // 2 + 1)
        rings = [
            np.c_[np.sin(angle) * self._get_unit_circle(), np.full(self.segment_count, -np.cos(angle))]
            for angle in angles
        ]
        self.add_loft(part, np.array(rings) * radii @ rotation_from_axis_angle(X, pitch).T + center)

    def add_wheel(self, part: str, center: ArrayLike, radius: float, width: float) -> None:
        """Add a wheel whose axle is along X."""
        edge = [(0.55, -0.2), (0.65, -0.5), (1, -0.4), (1, 0.4), (0.65, 0.5), (0.55, 0.2)]
        self.add_lathe(part, center, np.array(edge) * [radius, width], X)

    def add_superellipse_loft(self, part: str, sections: Sequence[Sequence[float]], roundness: float = 1) -> None:
        """Loft along Y through (y, half width, bottom, top) `sections`: elliptical at `roundness` 1, boxy near 0."""
        outline = np.sign(self._get_unit_circle().round(9)) * np.abs(self._get_unit_circle()) ** roundness
        rings = [
            np.c_[half * outline[:, 0], np.full(self.segment_count, y), (low + high + (low - high) * outline[:, 1]) / 2]
            for y, half, low, high in sections
        ]
        self.add_loft(part, rings)

    def add_extrusion(self, part: str, outline: ArrayLike, thickness: ArrayLike) -> None:
        """Extrude a planar `outline` (k, 3) symmetrically by the vector `thickness`."""
        self.add_loft(part, np.array(outline) + np.outer([-0.5, 0.5], np.asarray(thickness))[:, None])

    def build_model(self) -> SyntheticModel:
        """Merge the solids, and give each part a random color."""
        names = tuple(dict.fromkeys(part for part, _, _ in self._solids))
        hue = self.rng.random()
        palette = {
            name: colorsys.hsv_to_rgb(
                (hue + self.rng.normal(0, 0.15)) % 1, self.sample_uniform(0, 0.7), self.sample_uniform(0.35, 0.95)
            )
            for name in names
        }
        starts = np.cumsum([0, *(len(vertices) for _, vertices, _ in self._solids)])
        mesh = Mesh(
            np.concatenate([vertices for _, vertices, _ in self._solids]),
            np.concatenate([faces + start for (_, _, faces), start in zip(self._solids, starts, strict=False)]),
            np.concatenate([np.tile(palette[part], (len(vertices), 1)) for part, vertices, _ in self._solids]),
        )
        parts = np.concatenate([np.full(len(faces), names.index(part)) for part, _, faces in self._solids])
        return SyntheticModel(mesh, parts, names, self.symmetry)

    def _get_unit_circle(self) -> Array:
        angles = np.arange(self.segment_count) * 2 * np.pi / self.segment_count
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
