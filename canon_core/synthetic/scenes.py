"""Compose given meshes into objects on ground, streets, rooms and facades, and scan them. Z is up in every result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from canon_core.common.types import Array
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, rotation_from_axis_angle
from canon_core.sources import Mesh
from canon_core.synthetic.environments import generate_height_field
from canon_core.synthetic.scans import ScanCamera, create_orbit_camera, scan_one_side, scan_surface

# The longest side of each category, in meters.
FURNITURE_SIZES = {
    "chair": 0.95, "couch": 2.1, "table": 1.5, "desk": 1.5, "bed": 2.1, "cabinet": 1.6, "shelf": 1.8, "stool": 0.6,
    "plant": 1.1, "lamp": 1.3, "fridge": 1.8, "piano": 1.6, "bench": 1.5, "box": 0.6, "person": 1.75, "stove": 0.9,
}  # fmt: skip
STREET_SIZES = {"car": 4.4, "truck": 6.5, "bus": 10, "tree": 8, "streetlight": 6, "person": 1.8, "bench": 2, "plant": 2}
_BOX_CORNERS = np.array([[x, y, z] for z in (0, 1) for y in (-0.5, 0.5) for x in (-0.5, 0.5)])
_BOX_QUADS = np.array([[0, 2, 3, 1], [4, 5, 7, 6], [0, 1, 5, 4], [1, 3, 7, 5], [3, 2, 6, 7], [2, 0, 4, 6]])
_BOX_FACES = _BOX_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)  # bottom, top, then the sides


@dataclass(frozen=True, eq=False)
class SceneComposer:
    """Draw scenes from `meshes`: upright meshes by category, of any size and position."""

    meshes: Mapping[str, Sequence[TriangleMesh]]
    rng: np.random.Generator

    def sample_mesh(self, category: str | None = None, size: float = 1.0) -> TriangleMesh:
        """Return a mesh, of `category` if there is one, that stands on the origin and has the longest side `size`."""
        if category is None or category not in self.meshes:
            weights = np.sqrt([len(meshes) for meshes in self.meshes.values()])
            category = list(self.meshes)[self.rng.choice(len(weights), p=weights / weights.sum())]
        mesh = self.meshes[category][int(self.rng.integers(len(self.meshes[category])))]
        low, high = mesh.vertices.min(0), mesh.vertices.max(0)
        return TriangleMesh((mesh.vertices - [*(low + high)[:2] / 2, low[2]]) * size / (high - low).max(), mesh.faces)

    def generate_object_on_ground(self) -> Mesh:
        """Return one object on a plane, a slab or rough ground."""
        rng, mesh = self.rng, self.sample_mesh()
        radius = max(np.linalg.norm(mesh.vertices[:, :2], axis=1).max(), 0.3) * np.exp(0.2 + 2 * rng.beta(1.3, 2.5))
        mesh = _move(mesh, [*rng.normal(size=2) * 0.12 * radius, 0], rng.uniform(0, 7))
        ground = self._generate_ground(radius)
        if rng.random() < 0.4:  # a scan sees neither the base of the object nor the ground under it
            mesh = _select_faces(mesh, mesh.vertices[mesh.faces, 2].max(1) > 0.02)
            distances = np.linalg.norm(ground.vertices[:, :2] - mesh.centroid[:2], axis=1)
            ground = _select_faces(ground, distances[ground.faces].max(1) > 0.3 * np.ptp(mesh.vertices, axis=0).min())
        return self._capture_from_above(_join([mesh, ground]), radius)

    def generate_tabletop(self) -> Mesh:
        """Return several objects on one surface, sometimes with a wall behind it or a floor below it."""
        rng = self.rng
        radius = rng.uniform(1, 3.2)
        parts = [self._generate_ground(radius)]
        for _ in range(rng.integers(3, 9)):
            position = [*rng.uniform(-0.6, 0.6, 2) * radius, 0]
            parts.append(_move(self.sample_mesh(size=rng.uniform(0.4, 1.2)), position, rng.uniform(0, 7)))
        if rng.random() < 0.25:
            parts.append(_build_box([2 * radius, 0.01, rng.uniform(0.3, 1) * radius], [0, 0.9 * radius, 0]))
        if rng.random() < 0.15:
            parts.append(_move(self._generate_ground(1.3 * radius), [0, 0, -rng.uniform(0.4, 1) * radius]))
        return self._capture_from_above(_join(parts), radius, 0.5)

    def generate_street(self) -> Mesh:
        """Return buildings, vehicles and trees on the ground."""
        rng = self.rng
        length, aspect = rng.uniform(9, 30), rng.uniform(0.3, 1)
        ground = self._generate_ground(length, 0.025)
        parts = [TriangleMesh(ground.vertices * [1, aspect, 1], ground.faces)]
        for side in (-1, 1)[: rng.integers(0, 3)]:
            for x in rng.permutation([-0.7, -0.25, 0.25, 0.7])[: rng.integers(1, 5)] * length:
                size = rng.uniform(0.3, 0.6) * length
                building = self.sample_mesh("building", size) if rng.random() < 0.6 else self._generate_building(size)
                parts.append(_move(building, [x, side * 0.75 * aspect * length, 0], (side < 0) * np.pi))
        for category in rng.choice([*STREET_SIZES, "car", "car", "tree"], rng.integers(3, 12)):
            heading = np.pi / 2 if rng.random() < 0.6 else rng.uniform(0, 7)
            position = rng.uniform(-0.75, 0.75, 3) * [length, aspect * length, 0]
            parts.append(
                _move(self.sample_mesh(category, STREET_SIZES[category] * rng.uniform(0.7, 1.2)), position, heading)
            )
        street = _join(parts)
        if rng.random() < 0.3:
            positions = [np.array([x * length, 0, rng.uniform(1.6, 3)]) for x in rng.uniform(-0.7, 0.7, 3)]
            return scan_surface(street, [ScanCamera(start, start + UP_AXIS, 2.7) for start in positions], rng)
        return self._capture_from_above(street, length, 0.1)

    def generate_room(self) -> Mesh:
        """Return a whole room: a mesh, a sampled surface or a laser scan."""
        rng, (room, size, _) = self.rng, self._build_room()
        if rng.random() < 0.3:
            return Mesh(room.vertices, room.faces)
        positions = [
            np.array([*rng.uniform(-0.3, 0.3, 2) * size[:2], rng.uniform(0.6, 1.8)]) for _ in range(rng.integers(0, 4))
        ]
        return scan_surface(room, [ScanCamera(start, start + UP_AXIS, rng.uniform(2, 2.9)) for start in positions], rng)

    def generate_depth_frame(self) -> Mesh:
        """Return the part of a room that a handheld depth camera sees from one position."""
        rng, (room, size, targets) = self.rng, self._build_room(max_width=6)
        target = targets[rng.integers(len(targets))] + rng.uniform(0.3, 1.1) * UP_AXIS
        position = np.array([*(rng.uniform(-0.25, 0.25, 2) * size[:2] - 0.4 * target[:2]), rng.uniform(1, 1.7)])
        cameras = [
            ScanCamera(position, target + rng.normal(size=3) * [0.6, 0.6, 0.2], rng.uniform(0.45, 0.7))
            for _ in range(rng.integers(1, 4))
        ]
        return scan_surface(room, cameras, rng)

    def generate_facade(self) -> Mesh:
        """Return a building that is scanned from the ground in front of it, so that the scan faces -Y."""
        rng = self.rng
        building = self.sample_mesh("building") if rng.random() < 0.4 else self._generate_building(1.0)
        low, high = building.vertices.min(0), building.vertices.max(0)
        rays = (
            np.array([[-0.4, low[1] - 1, 0.1], [0.4, low[1] - 1, 0.1]])[:, None]
            - building.vertices[building.faces[:, 0]]
        )
        parts = [_select_faces(building, ((rays * building.area_vectors).sum(2) > 0).any(0))]
        if rng.random() < 0.6:
            ground = self._generate_ground(1, 0.01)
            scale = [rng.uniform(0.3, 0.7), rng.uniform(0.03, 0.25), 1]
            parts.append(TriangleMesh(ground.vertices * scale + [0, low[1], 0], ground.faces))
        cameras = [
            ScanCamera(np.array([x, low[1] - rng.uniform(0.6, 1.4), rng.uniform(0.04, 0.2)]), (low + high) / 2, 1.1)
            for x in np.array([-1, 0, 1]) * rng.uniform(0.1, 0.8) + rng.normal() * 0.15
        ]
        return scan_surface(_join(parts), cameras, rng)

    def generate_one_sided_object(self) -> Mesh:
        """Return one object, without ground, that is scanned from one side."""
        return scan_one_side(self.sample_mesh(), self.rng)

    def _capture_from_above(self, mesh: TriangleMesh, radius: float, one_side_probability: float = 0.25) -> Mesh:
        rng, target = self.rng, 0.1 * radius * UP_AXIS
        if rng.random() < one_side_probability:
            angles = rng.uniform([-0.8, 0.3, 0.3], [0.8, 1.1, 0.6])
            return scan_surface(mesh, [create_orbit_camera(target, 2 * radius, *angles)], rng)
        if rng.random() < 0.45:
            return Mesh(mesh.vertices, mesh.faces)
        azimuths = rng.uniform(0, 7) + np.arange(rng.choice([0, 3])) * 2.1
        cameras = [create_orbit_camera(target, 2.5 * radius, azimuth, rng.uniform(0.3, 1)) for azimuth in azimuths]
        return scan_surface(mesh, cameras, rng)

    def _generate_ground(self, radius: float, max_roughness: float = 0.06) -> TriangleMesh:
        """Return ground whose least-squares plane is Z = 0. Its heights deviate by up to `max_roughness * radius`."""
        rng = self.rng
        if rng.random() < 0.2:
            thickness = rng.uniform(0.005, 0.05) * radius
            box = _build_box([2 * radius, rng.uniform(1.6, 2.4) * radius, thickness], [0, 0, -thickness])
            return box if radius > 1.2 and rng.random() < 0.5 else TriangleMesh(box.vertices, _BOX_FACES[2:4])
        ground = TriangleMesh(*generate_height_field(rng, 1.0))
        x, y, heights = ground.vertices.T
        angles, distances = np.arctan2(y, x), np.hypot(x, y)
        heights = heights + rng.normal() * 0.4 * distances**4 * rng.integers(2) + rng.normal(size=len(x)) * 0.03
        ground = TriangleMesh(np.c_[x, y, heights], ground.faces)
        if rng.random() < 0.6:
            waves = np.sin(angles[:, None] * np.arange(2, 7) + rng.uniform(0, 7, 5)).sum(1)
            ground = ground.select_faces((distances < 1 + rng.uniform(0, 0.1) * waves)[ground.faces].all(1))
        terms = np.c_[ground.vertices[:, :2], np.ones(len(ground.vertices))]
        heights = ground.vertices[:, 2] - terms @ np.linalg.lstsq(terms, ground.vertices[:, 2])[0]
        heights *= max_roughness * rng.random() ** 2 / (2 * heights.std())
        faces = ground.faces[:, ::-1] if rng.random() < 0.1 else ground.faces
        return TriangleMesh(np.c_[terms[:, :2], heights] * radius, faces)

    def _generate_building(self, width: float) -> TriangleMesh:
        """Return a block with wings, roofs and rows of window ledges."""
        rng, parts = self.rng, []
        height, depth = rng.uniform(0.2, 0.8) * width, rng.uniform(0.15, 0.5) * width
        blocks: list[tuple[Any, Array]] = [(0.0, np.array([width, depth, height]))]
        for x in rng.permutation([0.42, 0.0, 0.25])[: rng.integers(0, 3)] * width:
            size = np.array([width, depth, height]) * rng.uniform([0.1, 1.05, 0.7], [0.28, 1.8, 1.4])
            blocks += [(side * x, size) for side in (-1, 1)[: 1 + (x > 0 and rng.random() < 0.8)]]
        roof_height, taper = rng.uniform(0.05, 0.22) * width * (rng.random() < 0.8), rng.uniform(0, [1, 0.5])
        for x, size in blocks:
            parts.append(TriangleMesh(_BOX_CORNERS * size + [x, 0, 0], _BOX_FACES[2:]))
            roof = _BOX_CORNERS * [*size[:2] * 1.04, roof_height]
            roof[4:, :2] *= taper
            parts.append(TriangleMesh(roof + np.array([x, 0, size[2]]), _BOX_FACES))
            for z in np.arange(0.06 * width, size[2], 0.12 * width):
                parts.append(_build_box([0.9 * size[0], 0.015 * width, 0.01 * width], [x, -size[1] / 2, z]))
        return _join(parts)

    def _build_room(self, max_width: float = 10) -> tuple[TriangleMesh, Array, list[Array]]:
        """Return a furnished room, its size (3,), and the positions of its furniture."""
        rng = self.rng
        size = rng.uniform([3, 3, 2.3], [max_width, 0.7 * max_width, 3.3])
        has_side = rng.random(6) < [1, 0.75, 0.85, 1, 1, 0.92]
        shell = TriangleMesh(_BOX_CORNERS * size, _BOX_FACES[has_side.repeat(2), :: rng.choice([-1, -1, 1])])
        parts, positions = [shell], []
        if rng.random() < 0.2:  # walls with a thickness
            parts.append(TriangleMesh(_BOX_CORNERS * (size + 0.1) - 0.05 * UP_AXIS, shell.faces[:, ::-1]))

        def add_at_wall(mesh: TriangleMesh, height: float = 0.0) -> Array:
            turn_count = rng.integers(4)
            width, depth = size[:2][:: -1 if turn_count % 2 else 1]
            high = mesh.vertices.max(0)
            position = np.array([rng.uniform(-1, 1) * max(width / 2 - high[0], 0), depth / 2 - high[1] - 0.02, height])
            position = rotation_from_axis_angle(UP_AXIS, turn_count * np.pi / 2) @ position
            parts.append(_move(mesh, position, turn_count * np.pi / 2))
            return position

        for category in rng.choice([*FURNITURE_SIZES, *["chair", "table", "couch", "desk"] * 2], rng.integers(3, 13)):
            mesh = self.sample_mesh(category, FURNITURE_SIZES[category] * rng.uniform(0.8, 1.15))
            if rng.random() < 0.6:
                positions.append(add_at_wall(mesh))
            else:
                positions.append(rng.uniform(-0.5, 0.5, 3) * (size - 1.5) * [1, 1, 0])
                parts.append(_move(mesh, positions[-1], rng.choice([0, np.pi / 2, rng.uniform(0, 7)])))
            if category in ("table", "desk"):
                item = self.sample_mesh(rng.choice(["monitor", "lamp", "vase"]), rng.uniform(0.25, 0.6))
                parts.append(_move(item, positions[-1] + mesh.vertices[:, 2].max() * UP_AXIS))
        for _ in range(rng.integers(0, 4)):  # pictures and wall cabinets
            add_at_wall(_build_box(rng.uniform([0.4, 0.02, 0.4], [1.5, rng.choice([0.05, 0.35]), 0.9])), 1.3)
        if rng.random() < 0.3:  # a pillar or a partition
            add_at_wall(_build_box([*rng.uniform(0.2, 0.4 * size[:2]), size[2]]))
        for _ in range(rng.choice([0, 0, 1, 3]) * has_side[1]):  # lights and beams
            fixture = rng.uniform([0.2, 0.1, 0.05], [rng.choice([0.6, size[0]]), 0.5, 0.3])
            parts.append(_build_box(fixture, [*rng.uniform(-0.5, 0.5, 2) * (size - fixture)[:2], size[2] - fixture[2]]))
        return _join(parts), size, positions


SCENE_GENERATORS: dict[str, Callable[[SceneComposer], Mesh]] = {
    "object_on_ground": SceneComposer.generate_object_on_ground,
    "tabletop": SceneComposer.generate_tabletop,
    "street": SceneComposer.generate_street,
    "room": SceneComposer.generate_room,
    "depth_frame": SceneComposer.generate_depth_frame,
    "facade": SceneComposer.generate_facade,
    "one_sided_object": SceneComposer.generate_one_sided_object,
}


def generate_open_tile(rng: np.random.Generator) -> Mesh:
    """Return a floor tile without an underside, with low curbs, paving or a sunken path. It is a single object."""
    resolution, relief = int(rng.integers(3, 10)), np.exp(rng.uniform(np.log(0.01), np.log(0.2)))
    vertices, faces = generate_height_field(rng, 1.0, resolution)
    is_marked = np.abs(vertices[:, 0]) < rng.uniform(0.2, 0.7) if rng.random() < 0.5 else vertices[:, 2] > 0.3
    vertices[:, 2] = is_marked * relief * rng.choice([-1, -1, 0, 1])
    parts = [TriangleMesh(vertices * [1, rng.choice([1, 1, 0.5]), 1], faces)]
    if rng.random() < 0.4:  # a rim
        parts.append(TriangleMesh(_BOX_CORNERS * [*np.ptp(parts[0].vertices, axis=0)[:2], relief], _BOX_FACES[4:]))
        parts[-1].vertices[:, 2] -= relief
    for _ in range(rng.choice([0, 2, 8])):
        box = _build_box([*rng.uniform(0.1, [0.5, 1]), relief / 2], [*rng.uniform(-0.6, 0.6, 2), 0])
        parts.append(TriangleMesh(box.vertices, box.faces[2:]))
    tile = _join(parts)
    return Mesh(tile.vertices, tile.faces)


def _build_box(size: Array | list[float], base_center: Array | Sequence[float] = (0, 0, 0)) -> TriangleMesh:
    return TriangleMesh(_BOX_CORNERS * size + base_center, _BOX_FACES)


def _move(mesh: TriangleMesh, position: Array | list[float], heading_radians: float = 0.0) -> TriangleMesh:
    return TriangleMesh(mesh.vertices @ rotation_from_axis_angle(UP_AXIS, heading_radians).T + position, mesh.faces)


def _select_faces(mesh: TriangleMesh, face_mask: Array) -> TriangleMesh:
    """Return the faces in `face_mask` (F,), or the whole mesh if they have no area."""
    return mesh.select_faces(face_mask) if mesh.areas[face_mask].any() else mesh


def _join(meshes: list[TriangleMesh]) -> TriangleMesh:
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    faces = np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)])
    return TriangleMesh(np.concatenate([mesh.vertices for mesh in meshes]), faces)
