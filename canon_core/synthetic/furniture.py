"""Generate furniture. Sizes are in meters, and the front is -Y."""

from itertools import product

import numpy as np

from canon_core.synthetic.builder import SIDE_SIGNS, MeshBuilder, Y, Z


def _add_legs(b: MeshBuilder, width: float, depth: float, height: float) -> None:
    thickness = b.sample_uniform(0.03, 0.06)
    splay = b.sample_uniform(0, 0.15) * b.sample_bool()
    is_round = b.sample_bool()
    for x, y in product(SIDE_SIGNS, SIDE_SIGNS):
        top = np.array([x * (width / 2 - thickness), y * (depth / 2 - thickness), height])
        if is_round:
            b.add_cylinder("leg", top, top * [1 + splay, 1 + splay, 0], thickness / 2, taper=0.7)
        else:
            b.add_box("leg", top * [1, 1, 0.5], (thickness, thickness, height))


def _add_seat(b: MeshBuilder, width: float, depth: float, height: float) -> None:
    back, tilt = b.sample_uniform(0.35, 0.6), b.sample_uniform(0, 0.2) * b.sample_bool(0.7)
    _add_legs(b, width, depth, height)
    b.add_box("seat", (0, 0, height), (width, depth, b.sample_uniform(0.03, 0.08)))
    slat_count = b.sample_integer(1, 4)
    for rise in (np.arange(slat_count) + 0.6) / slat_count * back:
        center = (0, depth / 2 + rise * np.tan(tilt), height + rise)
        b.add_box("back", center, (width, 0.03, back / slat_count * (0.85 if slat_count == 1 else 0.6)), pitch=-tilt)
    has_arms = b.sample_bool(0.4)
    for x in np.multiply(SIDE_SIGNS, width / 2 - 0.02):
        b.add_cylinder("back", (x, depth / 2, height), (x, depth / 2 + back * np.tan(tilt), height + back), 0.02)
        if has_arms:
            b.add_box("arm", (x, 0.02, height + 0.22), (0.05, depth, 0.03))
            b.add_box("arm", (x, 0.06 - depth / 2, height + 0.11), (0.03, 0.03, 0.22))


def build_chair(b: MeshBuilder) -> None:
    """Build a chair with a slatted back and optional arms."""
    _add_seat(b, b.sample_uniform(0.4, 0.55), b.sample_uniform(0.4, 0.5), b.sample_uniform(0.38, 0.5))


def build_bench(b: MeshBuilder) -> None:
    """Build a bench with a slatted back and optional arms."""
    _add_seat(b, b.sample_uniform(1.1, 2.2), b.sample_uniform(0.35, 0.55), b.sample_uniform(0.33, 0.48))


def build_couch(b: MeshBuilder) -> None:
    """Build a couch with two or three cushions."""
    seat_count = b.sample_integer(2, 3)
    depth = b.sample_uniform(0.8, 1)
    foot = b.sample_uniform(0.04, 0.15)
    arm = b.sample_uniform(0.1, 0.25)
    width = seat_count * b.sample_uniform(0.55, 0.8)
    back = b.sample_uniform(0.7, 0.95)
    arm_height = b.sample_uniform(0.4, 0.55)
    _add_legs(b, width + 2 * arm, depth, foot)
    b.add_box("seat", (0, 0, foot + 0.1), (width, depth, 0.2))
    b.add_box("back", (0, depth / 2 - 0.08, foot + back / 2), (width, 0.16, back))
    for x in (np.arange(seat_count) + 0.5 - seat_count / 2) * width / seat_count:
        b.add_box("seat", (x, -0.08, foot + 0.27), (width / seat_count - 0.02, depth - 0.14, 0.14), taper=0.94)
        cushion_size = (width / seat_count - 0.03, 0.15, back - 0.34)
        b.add_box("back", (x, depth / 2 - 0.24, foot + 0.17 + back / 2), cushion_size, -0.15)
    for side in SIDE_SIGNS:
        b.add_box("arm", (side * (width + arm) / 2, 0, foot + arm_height / 2), (arm, depth, arm_height))


def build_table(b: MeshBuilder) -> None:
    """Build a rectangular table."""
    width, depth, height = b.sample_uniform(1, 2), b.sample_uniform(0.55, 0.85), b.sample_uniform(0.4, 0.8)
    b.symmetry = "c2"
    b.add_box("top", (0, 0, height), (width, depth, b.sample_uniform(0.02, 0.06)))
    _add_legs(b, 0.94 * width, 0.92 * depth, height)
    if b.sample_bool():
        b.add_box("apron", (0, 0, height - 0.06), (0.9 * width, 0.85 * depth, 0.08))


def build_cabinet(b: MeshBuilder) -> None:
    """Build a cabinet with doors or drawers."""
    width, depth, height = b.sample_uniform(0.4, 1.4), b.sample_uniform(0.35, 0.6), b.sample_uniform(0.6, 1.9)
    column_count = b.sample_integer(1, 1 + int(width / 0.5))
    row_count = b.sample_integer(1, 4)
    foot = b.sample_uniform(0.04, 0.15)
    b.add_box("body", (0, 0, foot + height / 2), (width, depth, height))
    if b.sample_bool():
        _add_legs(b, width, depth, foot)
    else:
        b.add_box("body", (0, 0.02, foot / 2), (width - 0.03, depth - 0.05, foot))
    if b.sample_bool():
        b.add_box("top", (0, -0.01, foot + height), (width + 0.04, depth + 0.03, 0.03))
    for column, row in product(range(column_count), range(row_count)):
        center = np.array(
            [((column + 0.5) / column_count - 0.5) * width, -depth / 2, foot + (row + 0.5) / row_count * height]
        )
        b.add_box("door", center, (width / column_count - 0.03, 0.03, height / row_count - 0.03))
        offset = 0.3 * width / column_count * (1 - 2 * (column % 2)) * (row_count == 1)
        handle_size = (0.02, 0.03, 0.14) if row_count == 1 else (0.14, 0.03, 0.02)
        b.add_box("handle", center + np.array([offset, -0.03, 0.02]), handle_size)


def build_lamp(b: MeshBuilder) -> None:
    """Build a floor lamp or a desk lamp."""
    height, foot, shade = b.sample_uniform(0.35, 1.4), b.sample_uniform(0.08, 0.15), b.sample_uniform(0.1, 0.22)
    b.add_lathe("base", (0, 0, 0), [(foot, 0), (foot, 0.02), (0.02, b.sample_uniform(0.025, 0.08))])
    top_radius = shade * b.sample_uniform(0.3, 0.8)
    cone = np.array([(top_radius, 0), (shade, shade * 1.2), (shade * 0.95, shade * 1.2), (top_radius * 0.9, 0.01)])
    if b.sample_bool():
        b.symmetry = "cinf"
        b.add_cylinder("pole", (0, 0, 0), (0, 0, height), b.sample_uniform(0.01, 0.03))
        b.add_lathe("shade", (0, 0, height), cone, -Z)
    else:
        head = (0, -b.sample_uniform(0.2, 0.45), height * b.sample_uniform(0.9, 1.1))
        pole_points = [(0, 0, 0), (0, b.sample_uniform(0, 0.15), height * b.sample_uniform(0.55, 0.95)), head]
        b.add_tube("pole", pole_points, 0.012)
        b.add_lathe("shade", head, cone * 0.6, -Z - b.sample_uniform(0, 1) * Y)


def build_piano(b: MeshBuilder) -> None:
    """Build an upright or a grand piano."""
    is_grand, keys = b.sample_bool(), 0.72
    b.add_box("case", (0, -0.15, keys - 0.05), (1.5, 0.3, 0.08))
    b.add_box("keys", (0, -0.2, keys), (1.35, 0.16, 0.03))
    for x in np.linspace(-0.62, 0.62, 20):
        b.add_box("sharps", (x, -0.17, keys + 0.02), (0.03, 0.09, 0.02))
    b.add_box("pedals", (0, -0.05, 0.08), (0.25, 0.15, 0.04))
    for side in SIDE_SIGNS:
        b.add_cylinder("leg", (0.68 * side, -0.18, keys - 0.05), (0.68 * side, -0.18, 0), 0.05, taper=0.6)
    if not is_grand:
        height = b.sample_uniform(1, 1.35)
        b.add_box("case", (0, 0.12, height / 2), (1.5, b.sample_uniform(0.3, 0.45), height))
        return
    length, lift = b.sample_uniform(1.3, 2.1), b.sample_uniform(0.3, 0.7) * b.sample_bool(0.7)
    outline = np.array(
        [(-0.75, -0.05), (0.75, -0.05), (0.72, 0.25), (0.2, 0.55), (0.05, 0.92), (-0.3, 1), (-0.75, 0.9)]
    )
    x, y = (outline * [1, length]).T
    b.add_extrusion("case", np.c_[x, y, np.full(7, keys + 0.08)], 0.3 * Z)
    lid_outline = np.c_[(x + 0.75) * np.cos(lift) - 0.75, y, keys + 0.24 + (x + 0.75) * np.sin(lift)]
    b.add_extrusion("lid", lid_outline, 0.02 * Z)
    b.add_cylinder("leg", (-0.35, 0.85 * length, keys), (-0.35, 0.85 * length, 0), 0.05, taper=0.6)
    b.add_cylinder("pedals", (0, 0, 0.08), (0, 0, keys), 0.03)


def build_monitor(b: MeshBuilder) -> None:
    """Build a flat-panel or a CRT monitor."""
    width = b.sample_uniform(0.4, 0.7)
    rise = b.sample_uniform(0.04, 0.14)
    tilt = -b.sample_uniform(0, 0.15) * b.sample_bool()
    height = width * b.sample_uniform(0.55, 0.82)
    depth = b.sample_uniform(0.02, 0.05) + b.sample_uniform(0.2, 0.35) * b.sample_bool(0.35)
    center, backward = np.array([0, 0, rise + height / 2]), np.array([0, np.cos(tilt), np.sin(tilt)])
    b.add_box("screen", center - 0.012 * backward, (0.9 * width, 0.01, 0.85 * height), tilt)
    b.add_box("case", center, (width, 0.03, height), tilt)
    rear_center = center + depth / 2 * backward
    rear_size = (0.9 * width, 0.9 * height, depth)
    b.add_box("case", rear_center, rear_size, tilt - np.pi / 2, b.sample_uniform(0.5, 0.8))
    b.add_box("stand", (0, 0.03 + depth / 3, (rise + height / 3) / 2), (0.07, 0.03, rise + height / 3))
    base_size = (width * b.sample_uniform(0.35, 0.6), b.sample_uniform(0.15, 0.25), 0.016)
    b.add_box("stand", (0, depth / 3, 0.008), base_size)
