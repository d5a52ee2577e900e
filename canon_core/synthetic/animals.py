"""Generate animals and heads, which have no flat supporting face. The front is -Y."""

from itertools import product

import numpy as np

from canon_core.common.types import Array
from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, X, Y, Z


def _get_forward_vector(pitch: float) -> Array:
    """Return the unit vector that points forward and `pitch` radians up."""
    return np.array([0, -np.cos(pitch), np.sin(pitch)])


def build_animal(b: MeshBuilder) -> None:
    """Build a standing quadruped."""
    girth, legs, skull = b.sample_uniform(0.18, 0.36), b.sample_uniform(0.25, 0.8), b.sample_uniform(0.11, 0.2)
    height = legs + girth / 2
    stride = b.sample_uniform(0, 0.15) * b.sample_bool()
    limb = girth * b.sample_uniform(0.25, 0.4)
    b.add_ellipsoid("body", (0, 0, height), (0.85 * girth, 0.62, girth))
    for x, y in product(SIDE_SIGNS, SIDE_SIGNS):
        knee = np.array([0.5 * x * girth, 0.38 * y + 0.05 * (y > 0) + x * y * stride / 2, legs / 2])
        b.add_cylinder("leg", (knee[0], 0.36 * y, height), knee, 1.3 * limb, taper=0.5)
        b.add_cylinder("leg", knee, (knee[0], 0.38 * y + x * y * stride, 0), 0.65 * limb, taper=0.9)
    shoulder = np.array([0, -0.42, height + girth / 4])
    head = shoulder + b.sample_uniform(0.25, 0.6) * _get_forward_vector(b.sample_uniform(0, 1.1))
    b.add_cylinder("neck", shoulder, head, 0.65 * girth, taper=skull / girth)
    b.add_ellipsoid("head", head, (0.9 * skull, 1.15 * skull, skull))
    snout = head + skull * b.sample_uniform(1.4, 2.4) * _get_forward_vector(-b.sample_uniform(0.1, 0.8))
    b.add_cylinder("head", head, snout, 0.8 * skull, taper=0.5)
    for x in SIDE_SIGNS:
        ear_tip = head + skull * np.array([x, 0.4, 1.7])
        b.add_cylinder("ear", head + skull * np.array([0.5 * x, 0.3, 0.6]), ear_tip, skull / 3, 0.2)
    rump = np.array([0, 0.56, height + girth / 4])
    tail_tip = rump - b.sample_uniform(0.15, 0.55) * _get_forward_vector(b.sample_uniform(-0.6, 1.3))
    b.add_cylinder("tail", rump, tail_tip, 0.04, taper=0.4)


def build_bird(b: MeshBuilder) -> None:
    """Build a standing or a flying bird."""
    is_flying, girth, skull = b.sample_bool(), b.sample_uniform(0.15, 0.28), b.sample_uniform(0.09, 0.14)
    pitch = b.sample_uniform(0, 0.15) if is_flying else b.sample_uniform(0.1, 0.7)
    forward = _get_forward_vector(pitch)
    b.add_ellipsoid("body", (0, 0, 0), (girth, 0.45, girth), -pitch)
    head = 0.35 * forward + b.sample_uniform(0.15, 0.45) * _get_forward_vector(0.2 if is_flying else 1.25)
    b.add_cylinder("neck", 0.25 * forward, head, 0.6 * girth, taper=0.5)
    b.add_ellipsoid("head", head, (0.9 * skull, 1.1 * skull, skull))
    beak_tip = head + b.sample_uniform(0.2, 0.35) * _get_forward_vector(-b.sample_uniform(0, 0.3))
    b.add_cylinder("beak", head, beak_tip, skull / 2, taper=0.1)
    tip, fan = -b.sample_uniform(0.65, 0.95) * forward, np.array([b.sample_uniform(0.08, 0.22), 0, 0])
    b.add_extrusion("tail", [-0.2 * forward, tip + fan, tip - fan], 0.03 * Z)
    span, lift, stand = b.sample_uniform(0.8, 1.4), b.sample_uniform(-0.1, 0.6), girth + b.sample_uniform(0.12, 0.5)
    for x in SIDE_SIGNS:
        if is_flying:
            outline = np.array([(0, -0.25, 0.1), (0.45, -0.33, 0.6), (1, 0.1, 1), (0.5, 0.18, 0.6), (0, 0.2, 0.1)])
            b.add_extrusion("wing", outline * [x * span, 1, lift] + girth / 2 * Z, 0.03 * Z)
        else:
            b.add_ellipsoid("wing", -0.1 * forward + [0.8 * x * girth, 0, 0.03], (0.06, 0.4, 0.65 * girth), -pitch)
            b.add_tube("leg", [(0.08 * x, 0.05, 0), (0.08 * x, 0.03, -stand), (0.1 * x, -0.12, -stand)], 0.018)


def build_head(b: MeshBuilder) -> None:
    """Build a human head with optional shoulders."""
    width, nose, neck = b.sample_uniform(0.7, 0.85), b.sample_uniform(0.18, 0.3), b.sample_uniform(1.2, 1.8)
    b.add_ellipsoid("skull", (0, 0.08, 0.25), (width, 0.98, 0.88))
    b.add_ellipsoid("face", (0, -0.28, -0.3), (0.82 * width, 0.62, 0.85), pitch=-0.15)
    b.add_ellipsoid("face", (0, -0.66, -0.92), (0.26, 0.22, 0.2))
    b.add_cylinder("nose", (0, -0.72 - nose / 2, -0.33), (0, -0.84, 0.15), 0.17, taper=0.3)
    b.add_ellipsoid("mouth", (0, -0.84, -0.6), (0.25, 0.12, 0.08))
    for x in SIDE_SIGNS:
        b.add_ellipsoid("ear", (x * width, 0.12, -0.1), (0.08, 0.15, 0.26))
        b.add_ellipsoid("eye", (0.32 * x, -0.79, 0.02), (0.14, 0.08, 0.07))
        b.add_ellipsoid("skull", (0.3 * x, -0.76, 0.22), (0.26, 0.13, 0.08))
    b.add_lathe("neck", (0, 0.22, -neck), [(b.sample_uniform(0.5, 0.7), 0), (0.46, 0.4), (0.5, neck - 0.3)])
    if b.sample_bool(0.4):
        b.add_box("shoulders", (0, 0.25, -neck - 0.25), (b.sample_uniform(2, 3), 1.3, 0.8), taper=0.6)


def build_duck(b: MeshBuilder) -> None:
    """Build a sitting or floating bird with a short or a long neck."""
    width = b.sample_uniform(0.22, 0.38)
    skull = b.sample_uniform(0.1, 0.26)
    neck = b.sample_uniform(0.1, 0.6)
    tail = b.sample_uniform(0.3, 0.6)
    body = [(-0.5, 0.05, 0.15, 0.25), (-0.38, 0.8 * width, 0.02, 0.38), (0, width, 0, 0.45)]
    sections = [*body, (0.35, 0.75 * width, 0.06, 0.4), (b.sample_uniform(0.55, 0.75), 0.04, tail, tail + 0.03)]
    b.add_superellipse_loft("body", sections, 0.8)
    head = np.array([0, -b.sample_uniform(0.25, 0.42), 0.4 + neck])
    b.add_cylinder("neck", (0, -0.25, 0.25), head, 0.14, taper=b.sample_uniform(0.45, 0.9))
    b.add_ellipsoid("head", head, (0.85 * skull, 1.1 * skull, skull))
    beak_center = head + skull * np.array([0, -1.3, -0.25])
    b.add_ellipsoid("beak", beak_center, (0.45 * skull, 0.8 * skull, 0.16 * skull), pitch=0.2)
    for x in SIDE_SIGNS:
        b.add_ellipsoid("wing", (0.8 * x * width, 0.1, 0.3), (0.08, 0.35, 0.13), pitch=b.sample_uniform(0.1, 0.2))


def build_flier(b: MeshBuilder) -> None:
    """Build a bird in level flight, at a random phase of its wingbeat."""
    girth = b.sample_uniform(0.1, 0.2)
    neck = b.sample_uniform(0.5, 0.85)
    span = b.sample_uniform(0.7, 1.7)
    chord = b.sample_uniform(0.25, 0.6)
    b.add_ellipsoid("body", (0, 0, 0), (girth, 0.45, girth))
    b.add_cylinder("neck", (0, -0.25, 0), (0, -neck, 0.06), 0.7 * girth, taper=0.55)
    b.add_ellipsoid("head", (0, -neck, 0.07), (0.55 * girth, 0.75 * girth, 0.6 * girth))
    b.add_cylinder("beak", (0, -neck, 0.06), (0, -neck - b.sample_uniform(0.18, 0.35), 0), 0.3 * girth, taper=0.1)
    fan, tail = b.sample_uniform(0.05, 0.3), b.sample_uniform(0.6, 0.9)
    outline = [(0, 0.2, 0.04), (fan, tail, 0), (0, tail + b.sample_uniform(-0.1, 0.1), 0), (-fan, tail, 0)]
    b.add_extrusion("tail", outline, 0.03 * Z)
    elevation, sweep, has_feet = b.sample_uniform(-0.4, 1.1), b.sample_uniform(0, 0.5), b.sample_bool()
    angles = np.array([elevation, elevation - b.sample_uniform(-0.1, 0.7)])
    elbow, tip = np.cumsum(span / 2 * np.c_[np.cos(angles), np.zeros(2), np.sin(angles)], axis=0)
    spars = np.array([0 * tip, elbow - 0.1 * Y, (elbow + tip) / 2 + (sweep / 3 - 0.1) * Y, tip + sweep * Y])
    section = np.array([(0, 0, 0), (0, 0.25, 0.09), (0, 1, -0.06), (0, 0.25, 0)])
    rings = spars[:, None] + np.multiply.outer([1, 1.05, 0.8, 0.2], chord * section) + [0, -0.25, girth / 2]
    for x in SIDE_SIGNS:
        b.add_loft("wing", rings * [x, 1, 1])
        if has_feet:
            leg_points = [(0.06 * x, 0.1, -girth / 2), (0.06 * x, 0.3, -girth - 0.06), (0.06 * x, 0.45, -girth)]
            b.add_tube("leg", leg_points, 0.02)


def build_fish(b: MeshBuilder) -> None:
    """Build a fish or, with a horizontal tail, a dolphin."""
    depth = b.sample_uniform(0.12, 0.5)
    width = b.sample_uniform(0.08, 0.2)
    snout = b.sample_uniform(0.15, 0.6)
    is_level = b.sample_bool(0.3)
    sizes = zip((-1, -0.8, -0.3, 0.3, 0.8), (0.1, snout + 0.15, 1, 0.75, 0.18), strict=True)
    b.add_superellipse_loft("body", [(y, width * size, -depth * size, depth * size) for y, size in sizes])
    across, fork, fin = X if is_level else Z, b.sample_uniform(0.2, 0.45), depth + b.sample_uniform(0.12, 0.35)
    outline = np.array([(0.7, 0), (1.2, fork), (b.sample_uniform(1, 1.2), 0), (1.15, -fork * b.sample_uniform(0.6, 1))])
    b.add_extrusion("tail", outline @ [Y, across], 0.03 * np.cross(Y, across))
    fin_tip, fin_end = b.sample_uniform(-0.1, 0.2), b.sample_uniform(0.1, 0.6)
    b.add_extrusion("fin", [(0, -0.4, 0.8 * depth), (0, fin_tip, fin), (0, fin_end, depth / 2)], 0.03 * X)
    reach = np.array([width + b.sample_uniform(0.1, 0.35), -0.1, -0.4 * depth - b.sample_uniform(0.05, 0.2)])
    for x in SIDE_SIGNS:
        outline = np.array([(0, -0.55, -0.3 * depth), reach, (0, -0.3, -0.4 * depth)]) * [x, 1, 1]
        b.add_extrusion("fin", outline, 0.03 * Z)
        b.add_ellipsoid("eye", (x * width * (snout + 0.15), -0.75, 0.2 * depth), np.full(3, 0.035))


def build_toy(b: MeshBuilder) -> None:
    """Build a stuffed animal that sits or stands on its hind legs."""
    belly = b.sample_uniform(0.35, 0.5)
    skull = b.sample_uniform(0.28, 0.48)
    limb = b.sample_uniform(0.11, 0.18)
    ear = b.sample_uniform(0.1, 0.35)
    head = np.array([0, -0.05, 0.45 + 0.8 * skull])
    is_sitting = b.sample_bool(0.6)
    elevation = b.sample_uniform(-0.35, 0.3)
    b.add_ellipsoid("body", (0, 0, 0), (belly, 0.85 * belly, 0.55))
    b.add_ellipsoid("head", head, (1.05 * skull, 0.9 * skull, 0.9 * skull))
    nose_radii = skull * np.array([0.4, b.sample_uniform(0.3, 0.6), 0.32])
    b.add_ellipsoid("nose", head + skull * np.array([0, -0.8, -0.2]), nose_radii)
    b.add_ellipsoid("tail", (0, 0.8 * belly, -0.35), np.full(3, b.sample_uniform(0.03, 0.13)))
    for x in SIDE_SIGNS:
        b.add_ellipsoid("ear", head + np.array([0.7 * x * skull, 0, 0.6 * skull + 0.7 * ear]), (0.12, 0.06, ear))
        foot = (0.42 * x, -0.6, -0.4) if is_sitting else (0.24 * x, -0.05, -0.9)
        for start, end in (
            ((0.2 * x, 0, -0.36), foot),
            ((0.25 * x, 0, 0.28), (x * (belly + 0.3), -0.25, 0.2 + elevation)),
        ):
            b.add_cylinder("limb", start, end, limb)
            b.add_ellipsoid("limb", end, np.full(3, 1.1 * limb))


def build_insect(b: MeshBuilder) -> None:
    """Build an arthropod with six or eight legs."""
    height = b.sample_uniform(0.2, 0.5)
    reach = b.sample_uniform(0.5, 1)
    rear = b.sample_uniform(0.25, 0.5)
    pair_count = b.sample_integer(3, 4)
    b.add_ellipsoid("body", (0, 0, height), (0.14, 0.28, 0.13))
    rear_radii = (rear * b.sample_uniform(0.45, 0.8), rear, rear * b.sample_uniform(0.4, 0.6))
    b.add_ellipsoid("body", (0, 0.2 + rear, height), rear_radii)
    b.add_ellipsoid("head", (0, -0.38, height), np.full(3, b.sample_uniform(0.09, 0.17)))
    knee, antenna_length = height + b.sample_uniform(0, 0.3), b.sample_uniform(0.55, 0.9)
    for x in SIDE_SIGNS:
        antenna = [(0.05 * x, -0.42, height), (0.12 * x, -0.55, height + 0.2), (0.25 * x, -antenna_length, knee)]
        b.add_tube("feeler", antenna, 0.012)
        for y in np.linspace(-0.6, 0.8, pair_count):
            b.add_tube("leg", [(0.1 * x, y / 5, height), (reach * x / 2, y / 2, knee), (reach * x, y, 0)], 0.025)
