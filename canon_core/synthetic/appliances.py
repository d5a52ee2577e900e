"""Generate beds, bathroom fixtures and appliances. Sizes are in meters, and the front is -Y."""

from itertools import product

import numpy as np

from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, X, Y, Z


def build_bed(b: MeshBuilder) -> None:
    """Build a plain, bunk or canopy bed."""
    width, length, frame = b.sample_uniform(0.8, 1.8), b.sample_uniform(1.8, 2.1), b.sample_uniform(0.15, 0.4)
    head, foot, post = b.sample_uniform(0.7, 1.2), b.sample_uniform(0.3, 0.65), b.sample_uniform(0.02, 0.045)
    style = b.rng.choice(["plain", "bunk", "canopy"], p=[0.6, 0.2, 0.2])
    for height in (frame, frame + 1.1)[: 1 + (style == "bunk")]:
        b.add_box("frame", (0, 0, height), (width, length, 0.12))
        b.add_box("mattress", (0, 0, height + 0.15), (width - 0.04, length - 0.05, 0.2), taper=0.96)
        if b.sample_bool(0.7):
            b.add_box("blanket", (0, -0.22, height + 0.17), (width + 0.02, length - 0.5, 0.22), taper=0.95)
        for x in [0] if width < 1.2 else np.multiply(SIDE_SIGNS, width / 4):
            b.add_ellipsoid("pillow", (x, length / 2 - 0.28, height + 0.28), (0.3, 0.19, 0.07))
    for side, rise in zip(SIDE_SIGNS, (foot, head), strict=True):
        y, top = side * length / 2, rise if style == "plain" else 1.9
        b.add_box("frame", (0, y, rise - 0.04), (width, 0.04, 0.08))
        for x in np.linspace(-width / 2, width / 2, 8)[1:-1]:
            slat_size = (width / (7 if post > 0.03 else 30), 0.025, abs(rise - frame))
            b.add_box("frame", (x, y, (frame + rise) / 2), slat_size)
        for x in np.multiply(SIDE_SIGNS, width / 2):
            b.add_cylinder("post", (x, y, 0), (x, y, top + 0.04), post)
    if style == "canopy":
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) @ [width / 2 * X, length / 2 * Y] + 1.9 * Z
        b.add_tube("post", corners, post)


def _add_basin(b: MeshBuilder, width: float, depth: float, low: float, high: float, is_boxed: bool) -> None:
    angles, roundness = np.arange(24) * np.pi / 12, b.sample_uniform(0.35, 0.9)
    circle = np.c_[np.cos(angles), np.sin(angles)].round(9)
    inner, square = (np.sign(circle) * np.abs(circle) ** power * [width / 2, depth / 2] for power in (roundness, 0.05))
    freestanding = [(0.7 * inner, low), (0.95 * inner, high - 0.04), (inner, high)]
    outside = [(square, low), (square, high)] if is_boxed else freestanding
    rings = [*outside, (0.88 * inner, high), (0.8 * inner, (low + high) / 2), (0.6 * inner, low + 0.04)]
    b.add_loft("basin", [np.c_[outline, np.full(24, height)] for outline, height in rings])


def build_bathtub(b: MeshBuilder) -> None:
    """Build a built-in or a freestanding bathtub."""
    length = b.sample_uniform(1.4, 1.9)
    width = b.sample_uniform(0.65, 0.9)
    height = b.sample_uniform(0.45, 0.65)
    is_boxed = b.sample_bool()
    b.symmetry = "c2"
    _add_basin(b, length, width, 0 if is_boxed else 0.12, height, is_boxed)
    for x, y in product(SIDE_SIGNS, SIDE_SIGNS) if not is_boxed else ():
        foot_top = (0.25 * length * x, 0.22 * width * y, 0.15)
        b.add_cylinder("foot", foot_top, (0.28 * length * x, 0.27 * width * y, 0), 0.04, 0.6)
    if b.sample_bool():
        tap_points = np.array([(0.47, 0, 0), (0.47, 0, 0.12), (0.39, 0, 0.12)]) * [length, 1, 1] + height * Z
        b.add_tube("tap", tap_points, 0.02)


def build_toilet(b: MeshBuilder) -> None:
    """Build a toilet with an open or a closed lid."""
    reach, seat, tank = b.sample_uniform(0.45, 0.55), b.sample_uniform(0.38, 0.44), b.sample_uniform(0.3, 0.42)
    _add_basin(b, 0.37, reach, 0.18, seat, is_boxed=False)
    b.add_box("foot", (0, 0.1, 0.12), (0.22, reach, 0.24), taper=b.sample_uniform(0.8, 1))
    tank_size = (b.sample_uniform(0.36, 0.5), 0.18, tank)
    b.add_box("tank", (0, reach / 2 + 0.08, seat + tank / 2 - 0.03), tank_size, taper=1.06)
    b.add_lathe("button", (0, reach / 2 + 0.08, seat + tank - 0.03), [(0.03, 0), (0.03, 0.015)])
    if b.sample_bool():
        b.add_ellipsoid("lid", (0, 0, seat), (0.185, reach / 2, 0.025))
    else:
        b.add_ellipsoid("lid", (0, reach / 2 - 0.04, seat + 0.21), (0.18, 0.015, 0.22))


def _add_casing(b: MeshBuilder, width: float, depth: float, height: float) -> float:
    """Add a box with optional feet, and return the Y coordinate of its front."""
    b.add_box("case", (0, 0, height / 2), (width, depth, height))
    for x, y in product(SIDE_SIGNS, SIDE_SIGNS) if b.sample_bool() else ():
        profile = [(0.04 * width, 0), (0.03 * width, 0.025 * height)]
        b.add_lathe("foot", (0.42 * width * x, 0.4 * depth * y, 0), profile, -Z)
    return -depth / 2


def _add_dial(b: MeshBuilder, part: str, center: tuple[float, float, float], radius: float, dish: float = 0) -> None:
    profile = [(radius, 0), (radius, 0.02 + dish), (0.85 * radius, 0.02 + dish), (0.3 * radius, 0.02)]
    b.add_lathe(part, center, profile, -Y)


def build_fridge(b: MeshBuilder) -> None:
    """Build a two-door refrigerator."""
    width, height, seam = b.sample_uniform(0.55, 0.9), b.sample_uniform(0.85, 1.9), b.rng.choice([0.35, 0.7])
    front = _add_casing(b, width, b.sample_uniform(0.55, 0.7), height) - 0.025
    for low, high in ((0.04, seam), (seam + 0.01, 1)):
        b.add_box("door", (0, front, (low + high) / 2 * height), (width, 0.05, (high - low) * height))
        near_seam = seam * height + (0.15 if low > seam else -0.15)
        b.add_box("handle", (-0.4 * width, front - 0.045, near_seam), (0.025, 0.04, 0.22))


def build_washer(b: MeshBuilder) -> None:
    """Build a front-loading washing machine."""
    height = b.sample_uniform(0.8, 0.95)
    front = _add_casing(b, 0.6, b.sample_uniform(0.45, 0.62), height)
    b.add_box("panel", (0, front, height - 0.07), (0.58, 0.025, 0.11))
    _add_dial(b, "door", (0, front, height * b.sample_uniform(0.45, 0.52)), b.sample_uniform(0.17, 0.23), 0.03)
    for x in np.linspace(0.05, 0.22, b.sample_integer(1, 3)):
        _add_dial(b, "knob", (x, front - 0.01, height - 0.07), 0.025)


def build_microwave(b: MeshBuilder) -> None:
    """Build a microwave oven."""
    width, height = b.sample_uniform(0.44, 0.6), b.sample_uniform(0.26, 0.34)
    front = _add_casing(b, width, b.sample_uniform(0.32, 0.42), height)
    b.add_box("door", (-0.12 * width, front, height / 2), (0.72 * width, 0.02, 0.94 * height))
    b.add_box("window", (-0.14 * width, front, height / 2), (0.52 * width, 0.03, 0.62 * height))
    b.add_box("panel", (0.37 * width, front, 0.82 * height), (0.16 * width, 0.015, 0.12 * height))
    for rise in (0.25, 0.55):
        _add_dial(b, "knob", (0.37 * width, front, rise * height), 0.025)


def build_speaker(b: MeshBuilder) -> None:
    """Build a loudspeaker with two or three drivers."""
    width, driver_count = b.sample_uniform(0.2, 0.35), b.sample_integer(2, 3)
    height = width * b.sample_uniform(0.75 * driver_count, 1.3 * driver_count)
    front = _add_casing(b, width, width * b.sample_uniform(0.8, 1.3), height)
    _add_dial(b, "tweeter", (0, front, height - 0.3 * width), 0.15 * width)
    for index in range(1, driver_count):
        _add_dial(b, "woofer", (0, front, height - (0.15 + 0.78 * index) * width), 0.36 * width, 0.015)


def build_laptop(b: MeshBuilder) -> None:
    """Build an open laptop."""
    width = 0.34
    depth = b.sample_uniform(0.22, 0.27)
    thickness = b.sample_uniform(0.01, 0.03)
    tilt = b.sample_uniform(0, 0.55)
    b.add_box("case", (0, 0, thickness / 2), (width, depth, thickness))
    for x, y in product(np.linspace(-0.135, 0.135, 10), np.linspace(0, 0.33 * depth, 4)):
        b.add_box("keys", (x, y, thickness), (0.025, 0.02, 0.006))
    b.add_box("pad", (0, -0.3 * depth, thickness), (0.09, 0.055, 0.003))
    center = np.array([0, depth / 2 * (1 + np.sin(tilt)), thickness + depth / 2 * np.cos(tilt)])
    b.add_box("case", center, (width, thickness / 2, depth), -tilt)
    b.add_box("screen", center - thickness / 4 * Y, (0.9 * width, 0.002, 0.86 * depth), -tilt)


def build_streetlight(b: MeshBuilder) -> None:
    """Build a streetlight with a lantern on top or on an arm."""
    height, pole = b.sample_uniform(3, 6), b.sample_uniform(0.04, 0.08)
    profile = [(3 * pole, 0), (2.2 * pole, b.sample_uniform(0.2, 0.9)), (1.2 * pole, 1), (pole, height)]
    b.add_lathe("pole", (0, 0, 0), profile)
    if b.sample_bool(0.4):
        b.symmetry = "cinf"
        b.add_lathe("lantern", (0, 0, height), [(0.1, 0), (0.26, 0.5), (0.32, 0.52), (0.05, 0.75), (0.02, 0.9)])
    else:
        tip = np.array([0, -b.sample_uniform(0.6, 1.6), height + b.sample_uniform(0.1, 0.5)])
        b.add_tube("pole", [height * Z, tip * [1, 0.35, 1], tip], 0.8 * pole)
        b.add_ellipsoid("lantern", tip - 0.05 * Z, (0.17, b.sample_uniform(0.17, 0.4), 0.1))
