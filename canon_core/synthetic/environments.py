"""Generate environments, which have an up axis but no front, and kit pieces, which have no canonical pose."""

from itertools import pairwise, product

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from canon_core.common.types import Array
from canon_core.geometry.rotations import normalize_vectors
from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, X, Y, Z


def generate_height_field(rng: np.random.Generator, max_height: float, resolution: int = 32) -> tuple[Array, Array]:
    """Return the vertices (V, 3) and faces (F, 3) of random terrain from -1 to 1 in X and Y."""
    noise = np.sum(
        [s * ndimage.gaussian_filter(rng.normal(size=(resolution, resolution)), s) * s for s in (0.7, 1.5, 4)], axis=0
    )
    heights = ((noise - noise.min()) / np.ptp(noise)) ** 2 * max_height
    x, y = np.meshgrid(*[np.linspace(-1, 1, resolution)] * 2)
    corners = np.arange(resolution * resolution).reshape(resolution, resolution)[:-1, :-1].ravel()
    triangles = np.array([[0, 1, resolution + 1], [0, resolution + 1, resolution]])
    faces = (corners[:, None] + triangles[:, None]).reshape(-1, 3)
    return np.stack([x, y, heights], -1).reshape(-1, 3), faces


def build_terrain(b: MeshBuilder) -> None:
    """Build a rectangular height field."""
    b.symmetry = "cinf"
    vertices, faces = generate_height_field(b.rng, b.sample_uniform(0.1, 0.6))
    b.add_solid("ground", vertices * [b.sample_uniform(0.7, 1.4), 1, 1], faces)


def build_room(b: MeshBuilder) -> None:
    """Build a room with boxes for furniture."""
    b.symmetry = "cinf"
    width, depth, height = b.sample_uniform(3, 8), b.sample_uniform(3, 7), b.sample_uniform(2.3, 3)
    b.add_box("floor", (0, 0, -0.01), (width, depth, 0.02))
    if b.sample_bool():
        b.add_box("ceiling", (0, 0, height), (width, depth, 0.02))
    for side in SIDE_SIGNS:
        b.add_box("wall", (side * width / 2, 0, height / 2), (0.02, depth, height))
        if side > 0 or b.sample_bool(0.7):
            b.add_box("wall", (0, side * depth / 2, height / 2), (width, 0.02, height))
    for index in range(b.sample_integer(3, 9)):
        size = np.array(
            [b.sample_uniform(0.4, 1.8), b.sample_uniform(0.4, 1.4), b.sample_uniform(0.4, 0.9) + b.sample_bool(0.2)]
        )
        position = np.clip(b.rng.uniform(-2, 2, 3), -1, 1) * ([width, depth, 0] - size * [1, 1, 0]) / 2
        b.add_box(f"furniture {index % 3}", position + size / 2 * Z, size)


def _add_block(b: MeshBuilder, part: str, low: tuple[float, ...], high: tuple[float, ...]) -> None:
    b.add_box(part, np.add(low, high) / 2, np.subtract(high, low))


def _add_wall_details(b: MeshBuilder, width: float, height: float, thickness: float) -> None:
    """Add bricks, planks or trim to one or both faces of a wall."""
    style, faces = b.sample_integer(0, 3), SIDE_SIGNS[: b.sample_integer(1, 2)]
    for y in np.multiply(faces, thickness / 2):
        for _ in range(b.sample_integer(4, 14) * (style == 1)):
            center = (b.sample_uniform(0.12, 0.88) * width, y, b.sample_uniform(0.1, 0.9) * height)
            b.add_box("brick", center, (0.2 * width, 0.05, 0.08 * height))
        for x in np.linspace(0.04, 0.96, b.sample_integer(2, 6) * (style == 2)) * width:
            b.add_box("trim", (x, y, height / 2), (0.08 * width, 0.06, height))
    for z in (0.05, 0.95)[: b.sample_integer(0, 2)]:
        b.add_box("trim", (width / 2, 0, z * height), (width, thickness * 1.4, 0.1 * height))


def build_wall(b: MeshBuilder) -> None:
    """Build a wall piece: a doorway, a window, a corner or a plain section."""
    width, height, thickness = b.sample_uniform(0.5, 2), b.sample_uniform(0.4, 1.4), b.sample_uniform(0.05, 0.3)
    half, variant = thickness / 2, b.sample_integer(0, 4)
    if variant in (0, 1):  # a doorway or a window
        left = b.sample_uniform(0.15, 0.35) * width
        _add_block(b, "wall", (0, -half, 0), (left, half, height))
        _add_block(b, "wall", (width - left, -half, 0), (width, half, height))
        _add_block(b, "wall", (left, -half, b.sample_uniform(0.7, 0.85) * height), (width - left, half, height))
        if variant:
            _add_block(b, "wall", (left, -half, 0), (width - left, half, 0.35 * height))
    else:
        _add_block(b, "wall", (0, -half, 0), (width, half, height))
        _add_wall_details(b, width, height, thickness)
    if variant == 2:  # a corner or a junction
        x = width / 2 * b.sample_bool(0.3)
        _add_block(b, "wall", (x - half, -half, 0), (x + half, width * b.sample_uniform(0.5, 1), height))
    for x in np.linspace(0.1, 0.9, b.sample_integer(2, 4) * b.sample_bool(0.2)) * width:
        b.add_box("trim", (x, 0, 1.08 * height), (0.2 * width, thickness, 0.16 * height))


def build_fence(b: MeshBuilder) -> None:
    """Build a straight or a corner fence section."""
    height, post_count, rail_count = b.sample_uniform(0.25, 0.8), b.sample_integer(2, 7), b.sample_integer(1, 3)
    for axis in (X, Y)[: b.sample_integer(1, 2) if b.sample_bool(0.5) else 1]:
        for fraction in np.linspace(0, 1, post_count):
            b.add_box("post", fraction * axis + height / 2 * Z, (0.07, 0.07, height), taper=b.sample_uniform(0.95, 1))
        for z in np.linspace(0.85, 0.3, rail_count) * height:
            b.add_box("rail", axis / 2 + z * Z, axis + np.array([0.03, 0.03, 0.06]))


def build_stairs(b: MeshBuilder) -> None:
    """Build a ramp or a flight of stairs."""
    steps, width, height = b.sample_integer(3, 10), b.sample_uniform(0.5, 1.6), b.sample_uniform(0.35, 1.1)
    style = b.sample_integer(0, 4)
    slope = np.array([(0, 0, 0), (0, 1, 0), (0, 1, height)])
    if style == 0:  # a ramp or a roof
        b.add_extrusion("ramp", slope, width * X)
        return
    for near, far in pairwise(np.linspace(0, 1, steps + 1)):
        _add_block(b, "step", (-width / 2, near, (far - 0.04) * height * (style == 1)), (width / 2, far, far * height))
        if style == 2:  # a corner flight
            _add_block(b, "step", (near - width / 2 - 1, near, 0), (-width / 2, 1, far * height))
    for x in SIDE_SIGNS[: b.sample_integer(0, 2) * (style != 2)]:
        outline = np.concatenate([slope, [(0, 1, height + 0.15), (0, 0, 0.15)]]) + x * width / 2 * X
        b.add_extrusion("side", outline, 0.1 * X)


def build_tile(b: MeshBuilder) -> None:
    """Build a ground tile with a road, paving, stones or a curb."""
    length = b.sample_integer(1, 2) if b.sample_bool(0.4) else 1
    height = b.sample_uniform(0.02, 0.3) + 0.7 * b.sample_bool(0.2)
    variant = b.sample_integer(0, 4)
    taper = 1 - b.sample_uniform(-0.1, 0.1) * b.sample_bool(0.3)
    b.add_box("base", (0, 0, height / 2), (1, length, height), taper=taper)
    b.add_box("top", (0, 0, height), (1, length, b.sample_uniform(0.01, 0.08)))
    detail_height, gauge = b.sample_uniform(0.09, 0.2), b.sample_uniform(0.15, 0.45)
    if variant == 0:  # a road or a river: straight or curved
        angles = np.linspace(0, np.pi / 2, 7)
        for x in np.multiply(SIDE_SIGNS, gauge):
            if length == 1 and height < 0.15:
                curb_points = np.c_[
                    (0.5 + x) * np.cos(angles) - 0.5, (0.5 + x) * np.sin(angles) - 0.5, np.full(7, height + 0.03)
                ]
                b.add_tube("kerb", curb_points, 0.03)
            else:
                b.add_box("kerb", (x, 0, height), (0.1, length, detail_height))
    elif variant == 1:  # paving
        cell_count = b.sample_integer(2, 4)
        for x, y in product(np.linspace(-0.5, 0.5, 2 * cell_count + 1)[1::2], repeat=2):
            size = (0.9 / cell_count, 0.9 * length / cell_count, detail_height * b.sample_uniform(0.9, 1.1))
            b.add_box("stone", (x, y * length, height), size, taper=0.9)
    elif variant == 2:
        for _ in range(b.sample_integer(1, 5)):
            center = (b.sample_uniform(-0.35, 0.35), b.sample_uniform(-0.35, 0.35), height)
            b.add_box("stone", center, b.rng.uniform(0.1, 0.3, 3), taper=0.7)
    elif variant == 3:  # a raised edge or corner
        b.add_box("kerb", (0, 0.4 * length, height + detail_height), (1, 0.2 * length, 2 * detail_height))
        if b.sample_bool():
            b.add_box("kerb", (0.4, 0, height + detail_height), (0.2, length, 2 * detail_height))


def build_rock(b: MeshBuilder) -> None:
    """Build a cluster of one to three convex rocks."""
    for index in range(b.sample_integer(1, 3)):
        count = b.sample_integer(10, 120)
        points = normalize_vectors(b.rng.normal(size=(count, 3))) * b.rng.uniform(0.8, 1, (count, 1))
        points *= b.rng.uniform(0.5, 1.3, 3)
        points[:, 2] = np.maximum(points[:, 2], -b.sample_uniform(0, 1))
        vertices = points / (1 + index) + index * 0.4 * normalize_vectors(b.rng.normal(size=3)) * [1, 1, 0]
        b.add_solid("rock", vertices, ConvexHull(points).simplices)


def build_bracket(b: MeshBuilder) -> None:
    """Build an angle, a channel or a pipe fitting."""
    reach, width, thickness = b.sample_uniform(0.4, 1.3), b.sample_uniform(0.25, 1), b.sample_uniform(0.04, 0.18)
    if b.sample_bool(0.35):
        for axis in (X, -X, Y, Z)[b.sample_integer(0, 1) : b.sample_integer(3, 4)]:
            profile = [(0.16, 0), (0.16, 0.55), (0.22, 0.55), (0.22, 0.65), (0.12, 0.65), (0.12, 0.2)]
            b.add_lathe("pipe", -0.1 * axis, profile, axis)
        return
    _add_block(b, "plate", (0, 0, 0), (width, 1, thickness))
    for y in (0, 1 - thickness)[: b.sample_integer(1, 2)]:
        _add_block(b, "plate", (0, y, 0), (width, y + thickness, reach))
    if b.sample_bool():
        b.add_extrusion("plate", np.array([(0, 0, 0), (0, 0.7, 0), (0, 0, 0.7 * reach)]) + width / 2 * X, thickness * X)
    for y in np.linspace(0.45, 0.8, b.sample_integer(0, 2)):
        b.add_lathe("bolt", (width / 2, y, 0), [(0.06, -0.01), (0.06, thickness + 0.04)])
