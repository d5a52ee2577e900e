"""Generate vehicles. Sizes are in meters, and the front is -Y."""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, X, Y, Z


def _add_wheels(b: MeshBuilder, axles: ArrayLike, track: float, radius: float, width: float = 0.25) -> None:
    for x, y in product(SIDE_SIGNS, np.asarray(axles)):
        b.add_wheel("wheel", (x * track, y, radius), radius, width)


def _add_fin(b: MeshBuilder, part: str, root: ArrayLike, span: ArrayLike, chord: float, sweep: float) -> None:
    """Add a tapered wing whose leading edge runs from `root` to `root + span`, moved back by `sweep`."""
    start, tip = np.asarray(root), np.add(root, span) + sweep * Y
    normal = np.cross(np.asarray(span), Y) / np.linalg.norm(span)
    b.add_extrusion(part, [start, tip, tip + 0.4 * chord * Y, start + chord * Y], 0.06 * chord * normal)


def build_car(b: MeshBuilder) -> None:
    """Build a passenger car."""
    length, half, belt = b.sample_uniform(1.8, 2.5), b.sample_uniform(0.8, 0.95), b.sample_uniform(0.75, 1)
    roof = belt + b.sample_uniform(0.35, 0.6)
    screen = -length * b.sample_uniform(0.3, 0.5)
    tail = length * b.sample_uniform(0.6, 0.98)
    nose = [(-length, 0.8 * half, 0.3, 0.65 * belt), (-0.85 * length, half, 0.2, 0.83 * belt)]
    sections = [
        *nose,
        (screen, half, 0.2, belt),
        (0.9 * length, half, 0.2, belt),
        (length, 0.9 * half, 0.35, 0.95 * belt),
    ]
    b.add_superellipse_loft("body", sections, 0.35)
    roof_front, roof_rear = screen + b.sample_uniform(0.5, 0.9), tail - b.sample_uniform(0.2, 0.7)
    cabin = [(screen, belt), (roof_front, roof), (roof_rear, roof), (tail, belt)]
    b.add_superellipse_loft("window", [(y, 0.86 * half, belt - 0.2, top) for y, top in cabin], 0.35)
    b.add_box("body", (0, (cabin[1][0] + cabin[2][0]) / 2, roof), (1.35 * half, cabin[2][0] - cabin[1][0], 0.04))
    _add_wheels(b, [-0.62 * length, 0.58 * length], half - 0.08, b.sample_uniform(0.3, 0.4))
    for x in SIDE_SIGNS:
        b.add_ellipsoid("headlight", (0.62 * x * half, -0.96 * length, 0.6 * belt), (0.17, 0.1, 0.08))
        b.add_box("body", (x * (half + 0.04), screen + 0.25, belt + 0.04), (0.18, 0.06, 0.1))


def build_truck(b: MeshBuilder) -> None:
    """Build a box, flatbed or tanker truck."""
    length = b.sample_uniform(3, 7)
    hood = b.sample_uniform(0.8, 1.4) * b.sample_bool()
    cab = b.sample_uniform(1.4, 1.9)
    b.add_box("frame", (0, length / 2 - 0.8, 0.75), (1.6, length + 1.6, 0.25))
    b.add_box("cab", (0, -0.85, 0.7 + cab / 2), (2.2, 1.5, cab), taper=0.9)
    b.add_box("window", (0, -1.1, 0.7 + 0.72 * cab), (2.1, 0.96, 0.3 * cab), taper=0.96)
    if hood:
        b.add_box("cab", (0, -1.6 - hood / 2, 1.1), (1.7, hood, 0.8), taper=0.9)
    load = b.sample_uniform(0.4, 2.4)
    if b.sample_bool(0.25):
        b.add_cylinder("load", (0, 0, 1.85), (0, length, 1.85), 1)
    else:
        b.add_box("load", (0, length / 2, 0.9 + load / 2), (2.4, length, load))
    _add_wheels(b, [-0.9 - hood, *(length - 0.9 - 1.1 * np.arange(b.sample_integer(1, 2)))], 1, 0.48, 0.4)


def build_tank(b: MeshBuilder) -> None:
    """Build a tracked tank with a turret."""
    length, deck, turret = b.sample_uniform(2.6, 3.6), b.sample_uniform(1.3, 1.7), b.sample_uniform(-0.6, 0.4)
    sections = [(-length, 1.3, 0.8, 1), (1 - length, 1.5, 0.4, deck), (length, 1.5, 0.5, deck)]
    b.add_superellipse_loft("body", sections, 0.2)
    turret_size = (b.sample_uniform(1.7, 2.5), b.sample_uniform(2, 3.2), 0.75)
    b.add_box("turret", (0, turret + 0.2, deck + 0.35), turret_size, taper=b.sample_uniform(0.6, 0.9))
    b.add_lathe("turret", (0.4, turret + 0.4, deck + 0.7), [(0.3, 0), (0.3, 0.2)])
    muzzle = (0, -length - b.sample_uniform(0.3, 2.5), deck + b.sample_uniform(0.4, 0.8))
    b.add_cylinder("gun", (0, turret, deck + 0.4), muzzle, 0.12, taper=0.7)
    _add_wheels(b, np.linspace(0.8 - length, length - 0.7, b.sample_integer(5, 7)), 1.5, 0.42, 0.6)
    for x in SIDE_SIGNS:
        b.add_box("track", (1.5 * x, 0, 0.5), (0.5, 1.6 * length, 1), taper=1.2)


def build_locomotive(b: MeshBuilder) -> None:
    """Build a steam locomotive."""
    length, radius = b.sample_uniform(4, 7), b.sample_uniform(0.6, 0.9)
    b.add_box("frame", (0, length / 2 + 0.8, 1.1), (2.3, length + 2.2, 0.25))
    b.add_cylinder("boiler", (0, 0, 1.2 + radius), (0, length, 1.2 + radius), radius)
    b.add_cylinder("funnel", (0, 0.6, 1.2 + radius), (0, 0.6, 2.1 + 2 * radius), 0.2, taper=b.sample_uniform(1, 2))
    b.add_ellipsoid("boiler", (0, length / 2, 1.2 + 2 * radius), (0.35, 0.35, 0.45))
    b.add_box("cab", (0, length + 0.8, 2.3), (2.3, 1.8, 2.2))
    b.add_box("window", (0, length + 0.8, 2.8), (2.34, 1, 0.6))
    b.add_box("roof", (0, length + 0.9, 3.45), (2.5, 2.3, 0.12))
    b.add_box("frame", (0, -0.4, 0.6), (2, 1.2, 0.8), taper=0.5)
    _add_wheels(b, [0.6], 0.9, 0.4)
    _add_wheels(b, np.arange(length + 0.4, 1.6, -1.45), 0.9, 0.68)


def build_plane(b: MeshBuilder) -> None:
    """Build an airplane with optional wing engines."""
    length = b.sample_uniform(8, 14)
    radius = b.sample_uniform(0.45, 0.9)
    span = b.sample_uniform(4, 7)
    sweep = b.sample_uniform(0, 3)
    body = [(0, 0.1, -0.2), (0.06, 0.7, -0.1), (0.16, 1, 0), (0.65, 1, 0), (1, 0.2, 0.6)]
    b.add_superellipse_loft("body", [(y * length, r * radius, (z - r) * radius, (z + r) * radius) for y, r, z in body])
    b.add_ellipsoid("cockpit", (0, 0.16 * length, 0.6 * radius), (0.6 * radius, 0.08 * length, 0.6 * radius))
    root = (0, b.sample_uniform(0.25, 0.4) * length, b.sample_uniform(-0.6, 0.7) * radius)
    chord = b.sample_uniform(1.5, 3)
    rise = b.sample_uniform(0, 0.5)
    has_engines = b.sample_bool()
    for x in SIDE_SIGNS:
        _add_fin(b, "wing", root, (x * span, 0, rise), chord, sweep)
        _add_fin(b, "tail", (0, 0.87 * length, 0.5 * radius), (0.35 * x * span, 0, 0), 0.12 * length, 0.2 + sweep / 3)
        if has_engines:
            intake = np.add(root, (0.35 * x * span, 0.35 * sweep - 0.8, -0.35))
            b.add_lathe("engine", intake, [(0.33, 0), (0.36, 0.6), (0.2, 1.6)], Y)
    fin_span = b.sample_uniform(0.14, 0.22) * length * Z
    _add_fin(b, "tail", (0, 0.82 * length, 0.5 * radius), fin_span, 0.17 * length, 0.5 + sweep / 3)


def build_helicopter(b: MeshBuilder) -> None:
    """Build a helicopter on skids."""
    cabin, half, tail = b.sample_uniform(1.6, 3), b.sample_uniform(0.6, 1), b.sample_uniform(4.5, 7)
    b.add_ellipsoid("cabin", (0, -0.3, 0), (half, cabin, 1))
    b.add_ellipsoid("window", (0, -0.62 * cabin - 0.3, 0.15), (0.7 * half, 0.38 * cabin, 0.65))
    b.add_box("cabin", (0, 0.3, 0.95), (half, cabin * 0.8, 0.5), taper=0.7)
    b.add_cylinder("tail", (0, 0.5, 0.3), (0, tail, b.sample_uniform(0.3, 0.8)), 0.45, taper=0.25)
    _add_fin(b, "tail", (0, tail - 0.6, 0.5), 1.3 * Z, 0.7, 0.6)
    b.add_cylinder("rotor", (0, 0, 1), (0, 0, 1.7), 0.1)
    blade_count, phase = b.sample_integer(2, 5), b.sample_uniform(0, np.pi) * b.sample_bool(0.7)
    for angle in phase + np.arange(blade_count) * 2 * np.pi / blade_count:
        direction = np.array([np.cos(angle), np.sin(angle), 0])
        edge, tip = 0.14 * np.cross(Z, direction), 0.85 * tail * direction
        b.add_extrusion("rotor", np.array([-edge, tip - edge, tip + edge, edge]) + 1.65 * Z, 0.04 * Z)
        b.add_cylinder("rotor", (0.2, tail, 1.2), (0.2, tail + 0.7 * direction[0], 1.2 + 0.7 * direction[1]), 0.05)
    for x in np.multiply(SIDE_SIGNS, half * 1.1):
        b.add_tube("skid", [(x, -1.9, -1.2), (x, -1.5, -1.35), (x, 1, -1.35)], 0.05)
        for y in (-1, 0.5):
            b.add_cylinder("skid", (x, y, -1.35), (x / 2, y, -0.6), 0.04)


def build_boat(b: MeshBuilder) -> None:
    """Build a sailboat or a motorboat."""
    length, half, deck = 10, b.sample_uniform(0.55, 1.6), b.sample_uniform(0.6, 1.2)
    stern = (1, b.sample_uniform(0.55, 0.9), 0.3, 1)
    sections = [(0, 0.02, 0.95, 1.3), (0.12, 0.5, 0.1, 1.15), (0.35, 1, 0, 1), (0.8, 1, 0, 1), stern]
    across, up = np.array([-1, -0.7, 0, 0.7, 1]), np.array([1, 0.25, 0, 0.25, 1])
    rings = [
        np.c_[w * half * across, np.full(5, y * length), deck * (low + (high - low) * up)]
        for y, w, low, high in sections
    ]
    b.add_loft("hull", rings)
    if b.sample_bool(0.35):
        mast_count = b.sample_integer(1, 3)
        for y in length * (np.arange(mast_count) + 0.9) / (mast_count + 1.1):
            top = deck + b.sample_uniform(7, 10) / mast_count**0.5
            b.add_cylinder("mast", (0, y, deck), (0, y, top), 0.06)
            b.add_extrusion("sail", [(0, y, deck + 0.8), (0, y + 4 / mast_count, deck + 0.8), (0, y, top)], 0.03 * X)
        b.add_cylinder("mast", (0, 1, 1.15 * deck), (0, -1.2, 1.7 * deck), 0.05)
        return
    center = length * b.sample_uniform(0.5, 0.8)
    size = b.sample_uniform(2, 3.6)
    level_height = b.sample_uniform(0.25, 0.6)
    level_count = b.sample_integer(1, 3)
    for level in range(level_count):
        level_size = np.array([1.4 * half, size, level_height]) * [0.8**level, 0.7**level, 1]
        b.add_box("cabin", (0, center - 0.1 * level, deck + (level + 0.5) * level_height), level_size, taper=0.92)
    funnel_top = (0, center + size / 4 + 0.1, deck + level_count * level_height + 0.4)
    b.add_cylinder("funnel", (0, center + size / 4, deck), funnel_top, half / 4)
    mast_top = (0, center - size / 5, deck + level_count * level_height + 1)
    b.add_cylinder("mast", (0, center - size / 5, deck), mast_top, 0.03)


def build_bicycle(b: MeshBuilder) -> None:
    """Build a bicycle or, with an engine, a motorcycle."""
    has_engine, base = b.sample_bool(), b.sample_uniform(0.5, 0.65)
    radius, tube = (b.sample_uniform(0.27, 0.32), 0.025) if has_engine else (b.sample_uniform(0.28, 0.36), 0.016)
    base += 0.15 * has_engine
    front, rear = np.array([0, -base, radius]), np.array([0, base, radius])
    head, seat, crank = np.array([0, 0.22 - base, 0.88]), np.array([0, 0.28, 0.82]), np.array([0, 0.12, radius - 0.04])
    angles = np.linspace(0, 2 * np.pi, 17)
    rim = radius * np.c_[np.zeros(17), np.cos(angles), np.sin(angles)]
    for hub in (front, rear):
        b.add_tube("wheel", hub + rim, 0.055 if has_engine else 0.018)
        for spoke in rim[:8:2]:
            b.add_cylinder("wheel", hub - spoke, hub + spoke, tube / 3)
    b.add_tube("frame", [front, head + 0.12 * Z, head, crank, rear, seat, head], tube)
    b.add_cylinder("frame", crank, seat + 0.1 * Z, tube)
    grip = b.sample_uniform(0.22, 0.36)
    b.add_tube("handlebar", head + np.array([(-grip, 0.08, 0.16), (0, 0, 0.12), (grip, 0.08, 0.16)]), 0.016)
    saddle_radii = (0.14, 0.35, 0.07) if has_engine else (0.07, 0.14, 0.03)
    b.add_ellipsoid("saddle", seat + (0 if has_engine else 0.12) * Z, saddle_radii)
    if has_engine:
        b.add_ellipsoid("tank", head + np.array([0, 0.3, -0.06]), (0.17, 0.28, 0.14))
        b.add_box("engine", (0, 0, 0.42), (0.3, 0.55, 0.36))
        b.add_ellipsoid("headlight", head - 0.12 * Y, (0.09, 0.09, 0.09))
        b.add_cylinder("engine", (0.18, 0, 0.28), (0.18, base + 0.2, 0.42), 0.035, taper=1.6)
    else:
        b.add_wheel("frame", crank + 0.04 * X, 0.09, 0.02)


def build_bus(b: MeshBuilder) -> None:
    """Build a single-deck bus."""
    length, height, window_count = b.sample_uniform(3.5, 6), b.sample_uniform(2.6, 3.3), b.sample_integer(5, 8)
    nose = [(-length, 1.15, 0.45, height - b.sample_uniform(0.2, 1.2)), (0.4 - length, 1.25, 0.35, height)]
    b.add_superellipse_loft("body", [*nose, (length, 1.25, 0.35, height)], 0.15)
    b.add_box("window", (0, 0.2 - length, height - 1), (2.1, 0.45, 1.1))
    for y in np.linspace(1.4 - length, length - 0.9, window_count):
        b.add_box("window", (0, y, height - 0.95), (2.56, 1.5 * length / window_count, 0.85))
    _add_wheels(b, [-0.65 * length, 0.5 * length], 1.15, 0.5, 0.35)
    for x in SIDE_SIGNS:
        b.add_box("mirror", (1.45 * x, 0.1 - length, height - 0.9), (0.2, 0.08, 0.4))
        b.add_ellipsoid("headlight", (0.85 * x, -length, 0.9), (0.2, 0.08, 0.12))
