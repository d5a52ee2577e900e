"""Generate handheld objects and figures. The front is -Y, and a vessel's handle points to +X."""

from itertools import product

import numpy as np
from scipy.interpolate import PchipInterpolator

from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, X, Y, Z


def _add_handle(b: MeshBuilder, radius: float, height: float) -> None:
    angles = np.linspace(-np.pi / 2, np.pi / 2, 7)
    reach = b.sample_uniform(0.5, 0.8)
    span = b.sample_uniform(0.22, 0.33) * height
    center = b.sample_uniform(0.5, 0.6) * height
    points = np.c_[0.95 * radius + reach * np.cos(angles), np.zeros(7), center + span * np.sin(angles)]
    b.add_tube("handle", points, b.sample_uniform(0.07, 0.13))


def build_mug(b: MeshBuilder) -> None:
    """Build a hollow mug."""
    height, foot, wall = b.sample_uniform(1.7, 2.8), b.sample_uniform(0.7, 1), b.sample_uniform(0.05, 0.12)
    outside = [(0.9 * foot, 0), (foot, 0.1), (1, 0.3 * height), (1, height)]
    b.add_lathe("body", (0, 0, 0), [*outside, (1 - wall, height), (1 - wall, 0.3 * height), (foot - wall, 0.15)])
    _add_handle(b, 1, height)


def build_teapot(b: MeshBuilder) -> None:
    """Build a teapot with its spout toward -X."""
    height, belly = b.sample_uniform(1.2, 2.2), b.sample_uniform(0.3, 0.5)
    profile = [(0.6, 0), (0.9, belly * height / 2), (1, belly * height), (0.9, 0.75 * height), (0.55, height)]
    b.add_lathe("body", (0, 0, 0), profile)
    b.add_lathe("lid", (0, 0, height), [(0.55, 0), (0.3, 0.12), (0.06, 0.16), (0.14, 0.3), (0.05, 0.36)])
    b.add_cylinder("spout", (-0.8, 0, 0.35 * height), (-b.sample_uniform(1.4, 1.8), 0, 0.95 * height), 0.25, taper=0.4)
    _add_handle(b, 0.9, height)


def build_guitar(b: MeshBuilder) -> None:
    """Build a guitar or, with a narrower waist, a violin."""
    waist = b.sample_uniform(0.5, 0.75)
    upper = b.sample_uniform(0.7, 0.85)
    depth = b.sample_uniform(0.2, 0.6)
    neck = b.sample_uniform(1.4, 2.8)
    widths = [0.3, 0.75, 0.97, 1, 0.85, waist, (waist + upper) / 2, upper, 0.8 * upper, 0.25]
    side = np.c_[widths, np.zeros(10), [0, 0.15, 0.45, 0.8, 1.15, 1.5, 1.8, 2.1, 2.4, 2.55]]
    b.add_extrusion("body", np.concatenate([side, side[::-1] * [-1, 1, 1]]), depth * Y)
    face, top = -depth / 2, 2.5 + neck
    b.add_box("neck", (0, face, (1.9 + top) / 2), (0.3, 0.14, top - 1.9), taper=0.8)
    b.add_box("head", (0, face + 0.1, top + 0.35), (0.38, 0.09, 0.8), pitch=-b.sample_uniform(0, 0.3))
    b.add_box("bridge", (0, face - 0.03, 0.7), (0.7, 0.08, 0.14))
    b.add_lathe("hole", (0, face + 0.01, 1.55), [(0.26, 0), (0.26, 0.02)], -Y)
    for x in SIDE_SIGNS:
        b.add_cylinder("strings", (0.08 * x, face - 0.09, 0.7), (0.06 * x, face - 0.09, top), 0.012)
        for height in top + np.array([0.15, 0.35, 0.55]):
            b.add_cylinder("head", (0, face + 0.1, height), (0.32 * x, face + 0.1, height), 0.04)


def build_camera(b: MeshBuilder) -> None:
    """Build a compact or a single-lens reflex camera."""
    width, height, depth = b.sample_uniform(1.1, 1.5), b.sample_uniform(0.7, 0.95), b.sample_uniform(0.3, 0.55)
    radius, reach, offset = height * b.sample_uniform(0.33, 0.48), b.sample_uniform(0.2, 1), b.sample_uniform(0, 0.15)
    b.add_box("body", (0, 0, height / 2), (width, depth, height), taper=b.sample_uniform(0.92, 1))
    barrel = [(radius, 0), (radius, 0.6 * reach), (0.88 * radius, 0.6 * reach)]
    barrel += [(0.9 * radius, reach), (0.7 * radius, reach - 0.04)]
    b.add_lathe("lens", (offset, -depth / 2, 0.48 * height), barrel, -Y)
    b.add_box("screen", (0.1, depth / 2, 0.45 * height), (0.6 * width, 0.03, 0.6 * height))
    b.add_lathe("button", (-0.35 * width, 0, height), [(0.08, 0), (0.08, 0.06)])
    if b.sample_bool(0.7):
        b.add_box("finder", (offset, -0.02, height + 0.1), (0.5, depth * 1.1, 0.25), taper=0.55)
        b.add_box("grip", (0.16 - width / 2, -depth / 2, 0.45 * height), (0.3, 0.4, 0.9 * height), taper=0.85)


def build_firearm(b: MeshBuilder) -> None:
    """Build a pistol or a rifle."""
    is_long = b.sample_bool(0.6)
    barrel, rake = b.sample_uniform(3, 6) if is_long else b.sample_uniform(1.3, 2), b.sample_uniform(0.15, 0.45)
    b.add_cylinder("barrel", (0, 0, 0.05), (0, -barrel, 0.05), b.sample_uniform(0.06, 0.1))
    b.add_box("body", (0, -0.3 * barrel + 0.15, 0), (0.24, (0.6 if is_long else 1) * barrel, 0.34))
    b.add_box("grip", (0, 0.1 + rake / 2, -0.55), (0.24, 0.4, 0.95), pitch=rake)
    b.add_tube("trigger", [(0, -0.55, -0.15), (0, -0.5, -0.45), (0, 0, -0.45)], 0.025)
    b.add_box("sight", (0, 0.15 - barrel, 0.2), (0.04, 0.1, 0.2))
    if is_long:
        butt = b.sample_uniform(1.6, 2.3)
        outline = [(0, 0.1, 0.12), (0, 0.1, -0.18), (0, butt, -b.sample_uniform(0.6, 0.9)), (0, butt, 0)]
        b.add_extrusion("stock", outline, 0.2 * X)
        if b.sample_bool():
            magazine_size = (0.16, 0.4, b.sample_uniform(0.8, 1.3))
            b.add_box("magazine", (0, -0.9, -0.6), magazine_size, pitch=-b.sample_uniform(0, 0.3))
        if b.sample_bool():
            b.add_cylinder("sight", (0, -1.2, 0.33), (0, 0.1, 0.33), 0.13, taper=0.8)


def _add_vessel(b: MeshBuilder, profile: list[tuple[float, float]], depth: float = 0) -> None:
    """Add a smooth surface of revolution through (radius, height) pairs, hollow to the fraction `depth`."""
    radii, heights = np.array(profile).T
    steps = np.union1d(heights, np.linspace(0, heights[-1], 12))
    wall = np.c_[PchipInterpolator(heights, radii)(steps), steps]
    inside = wall[steps > (1 - depth) * heights[-1]][::-1] * [0.92, 1]
    b.symmetry = "cinf"
    b.add_lathe("body", (0, 0, 0), np.concatenate([wall, inside]))


def build_vase(b: MeshBuilder) -> None:
    """Build an open or a closed vase."""
    height = b.sample_uniform(2, 5.5)
    belly = b.sample_uniform(0.22, 0.62)
    neck = b.sample_uniform(0.2, 0.6)
    foot = b.sample_uniform(0.35, 0.7)
    stem = [(foot * b.sample_uniform(0.5, 0.9), 0.08 * height)] * b.sample_bool(0.35)
    lip = neck + b.sample_uniform(0, 0.45)
    profile = [(foot, 0), *stem, (1, belly * height), (neck, b.sample_uniform(0.75, 0.9) * height), (lip, height)]
    _add_vessel(b, profile, depth=0.6 * b.sample_bool(0.7))


def build_bottle(b: MeshBuilder) -> None:
    """Build a bottle with a cap."""
    height, shoulder, neck = b.sample_uniform(4, 8), b.sample_uniform(0.5, 0.78), b.sample_uniform(0.25, 0.5)
    throat = min(shoulder + b.sample_uniform(0.06, 0.3), 0.92) * height
    _add_vessel(b, [(0.85, 0), (1, 0.15), (1, shoulder * height), (1.05 * neck, throat), (neck, height)])
    b.add_lathe("cap", (0, 0, height), [(1.15 * neck, -0.4), (1.15 * neck, 0.05)])


def build_bowl(b: MeshBuilder) -> None:
    """Build a bowl with a foot."""
    height, foot = b.sample_uniform(0.4, 1), b.sample_uniform(0.35, 0.6)
    profile = [(foot, 0), (foot + 0.03, 0.06), (b.sample_uniform(0.75, 0.92), height / 2), (1, height)]
    _add_vessel(b, profile, depth=0.88)


def build_can(b: MeshBuilder) -> None:
    """Build a beverage can."""
    height, rim = b.sample_uniform(3, 4.2), b.sample_uniform(0.78, 0.88)
    base = [(0.2, 0.18), (0.65, 0.08), (0.74, 0), (1, b.sample_uniform(0.12, 0.25))]
    top = [(1, height - b.sample_uniform(0.3, 0.5)), (rim, height - 0.08), (rim + 0.02, height), (rim - 0.05, height)]
    b.symmetry = "cinf"
    b.add_lathe("body", (0, 0, 0), [*base, *top, (rim - 0.08, height - 0.1)])
    b.add_box("tab", (0, 0.15, height - 0.07), (0.35, 0.7, 0.04))


def build_pan(b: MeshBuilder) -> None:
    """Build a frying pan or a saucepan."""
    height = b.sample_uniform(0.25, 1.1)
    _add_vessel(b, [(b.sample_uniform(0.75, 0.95), 0), (1, height)], depth=0.92)
    b.symmetry = "none"
    handle_tip = (b.sample_uniform(2.2, 2.8), 0, height + b.sample_uniform(0, 0.35))
    b.add_cylinder("handle", (0.95, 0, 0.85 * height), handle_tip, 0.07, taper=1.5)


def build_phone(b: MeshBuilder) -> None:
    """Build a mobile phone with a keypad or a touchscreen."""
    width, depth, has_keys = b.sample_uniform(0.38, 0.52), b.sample_uniform(0.05, 0.2), b.sample_bool(0.65)
    corner = np.array([(1, 0.93), (0.95, 0.98), (0.8, 1)])
    side = np.concatenate([corner, corner[::-1] * [-1, 1]])
    b.add_extrusion("body", np.concatenate([side, -side]) @ [width / 2 * X, Z / 2], depth * Y)
    screen = b.sample_uniform(0.22, 0.4) if has_keys else 0.76
    b.add_box("screen", (0, -depth / 2, 0.39 - screen / 2), (0.82 * width, 0.012, screen))
    b.add_box("keys", (0, -depth / 2, 0.445), (0.25 * width, 0.015, 0.015))
    b.add_ellipsoid("keys", (0, -depth / 2, 0.33 - screen), (0.05, 0.015, 0.04))
    for x, z in product((-0.28, 0, 0.28), np.linspace(-0.42, 0.22 - screen, 4)) if has_keys else ():
        b.add_box("keys", (x * width, -depth / 2, z), (0.22 * width, 0.03, 0.045))
    if has_keys and b.sample_bool():
        b.add_cylinder("aerial", (0.3 * width, 0, 0.5), (0.3 * width, 0, b.sample_uniform(0.6, 0.8)), 0.03)


def build_hammer(b: MeshBuilder) -> None:
    """Build a hammer or an axe, with its head up."""
    height, thickness = b.sample_uniform(2, 4), b.sample_uniform(0.08, 0.12)
    b.add_cylinder("handle", (0, 0, 0), (0, 0, height + 0.15), 1.2 * thickness, taper=0.75)
    if b.sample_bool():
        b.add_lathe("head", (0, 0.15, height), [(0.16, 0), (0.16, 0.35), (0.11, 0.45), (0.18, 0.55), (0.18, 0.7)], -Y)
        claw_tip = (0, b.sample_uniform(0.5, 0.7), height - b.sample_uniform(0, 0.25))
        b.add_cylinder("head", (0, 0.1, height), claw_tip, 0.15, taper=0.2)
    else:
        edge = b.sample_uniform(0.25, 0.45)
        blade = [(-0.7, 0.7 * edge), (-0.78, 0), (-0.65, -edge)]
        outline = [(0.22, 0.15), (-0.25, 0.13), *blade, (-0.2, -0.15), (0.22, -0.15)]
        b.add_extrusion("head", np.array(outline) @ [Y, Z] + height * Z, 0.1 * X)


def build_figure(b: MeshBuilder) -> None:
    """Build a person or a robot."""
    legs = b.sample_uniform(0.3, 0.9)
    chest = b.sample_uniform(0.17, 0.3)
    skull = b.sample_uniform(0.1, 0.26)
    limb = b.sample_uniform(0.045, 0.1)
    shoulders, elevation, is_boxy = legs + b.sample_uniform(0.45, 0.6), b.sample_uniform(0.1, 1.5), b.sample_bool(0.4)
    for part, center, radii in (
        ("body", (0, 0, (legs + shoulders) / 2), (chest, 0.65 * chest, 0.56 * (shoulders - legs))),
        ("head", (0, -0.01, shoulders + 1.15 * skull), (0.9 * skull, skull, 1.1 * skull)),
    ):
        b.add_box(part, center, np.multiply(radii, 1.8)) if is_boxy else b.add_ellipsoid(part, center, radii)
    b.add_ellipsoid("nose", (0, -skull, shoulders + 1.05 * skull), (0.15 * skull, 0.25 * skull, 0.2 * skull))
    for x in SIDE_SIGNS:
        b.add_ellipsoid("eye", (0.35 * skull * x, -0.9 * skull, shoulders + 1.35 * skull), np.full(3, 0.14 * skull))
        b.add_cylinder("leg", (0.5 * chest * x, 0, legs + 0.08), (0.6 * chest * x, 0, 0.03), 1.3 * limb, taper=0.7)
        b.add_box("foot", (0.6 * chest * x, -0.06, 0.035), (2 * limb, 0.25, 0.07), taper=0.85)
        joint = np.array([0.85 * chest * x, 0, shoulders - 0.08])
        axis = np.array([x * np.sin(elevation), 0, -np.cos(elevation)])
        b.add_tube("arm", [joint, joint + 0.28 * axis, joint + 0.52 * axis - 0.08 * Y], limb)


def build_jug(b: MeshBuilder) -> None:
    """Build a jug with its spout toward -X."""
    height, neck = b.sample_uniform(2.2, 4), b.sample_uniform(0.45, 0.9)
    foot, belly = b.sample_uniform(0.55, 1), b.sample_uniform(0.2, 0.45)
    _add_vessel(b, [(foot, 0), (1, belly * height), (neck, 0.8 * height), (neck, height)], 0.8)
    b.symmetry, reach = "none", b.sample_uniform(1.3, 1.7)
    spout_tip = (-neck - b.sample_uniform(0.1, 0.3), 0, height)
    b.add_cylinder("spout", (-neck / 2, 0, 0.8 * height), spout_tip, 0.3, taper=0.5)
    grip = [(neck, 0.9), (0.8 * reach, 0.93), (reach, 0.75), (0.9 * reach, 0.5), (0.9, 0.3)]
    b.add_tube("handle", np.array(grip) @ [X, height * Z], b.sample_uniform(0.07, 0.12))


def build_urn(b: MeshBuilder) -> None:
    """Build a vessel with a foot and a mouth: a pot, a goblet or an amphora."""
    height, foot, waist = b.sample_uniform(1.3, 5), b.sample_uniform(0.3, 0.8), b.sample_uniform(0.08, 0.25)
    stem = [(foot * b.sample_uniform(0.2, 0.8), waist * height)] * b.sample_bool()
    belly, mouth = b.sample_uniform(waist + 0.15, 0.8), b.sample_uniform(0.25, 1.1)
    neck = [(mouth * b.sample_uniform(0.55, 1), b.sample_uniform(belly + 0.08, 0.95) * height)] * b.sample_bool(0.7)
    profile = [(foot, 0), *stem, (1, belly * height), *neck, (mouth, height)]
    _add_vessel(b, profile, (0.95 - waist) * b.sample_uniform(0.15, 1))


def build_camcorder(b: MeshBuilder) -> None:
    """Build a video camera with an optional screen and handle."""
    length, width, radius = b.sample_uniform(1.3, 2.2), b.sample_uniform(0.55, 0.8), b.sample_uniform(0.25, 0.4)
    b.add_superellipse_loft("body", [(y, width / 2, 0, 1) for y in (0, length)], roundness=b.sample_uniform(0.2, 0.6))
    b.add_lathe("lens", (0, 0, 0.6), [(radius, 0), (radius, 0.3), (1.2 * radius, 0.5), (0.9 * radius, 0.45)], -Y)
    eyepiece = (0, length + b.sample_uniform(0.1, 0.4), b.sample_uniform(0.9, 1.2))
    b.add_cylinder("finder", (0, length / 2, 0.95), eyepiece, 0.13, taper=1.3)
    if b.sample_bool():
        b.add_box("screen", (width / 2 + 0.45, 0.25, 0.55), (0.9, 0.08, 0.6))
    if b.sample_bool(0.4):
        b.add_tube("handle", [(0, -0.2, 1.35), (0, length / 2, 1.35), (0, 0.6 * length, 1)], 0.09)
