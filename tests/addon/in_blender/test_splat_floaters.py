"""Floaters do not affect the placement of a splat."""

import bpy
import numpy as np
import pytest

from tests.support import addon


def test_floor_ignores_floaters(tmp_path):
    surface = np.random.default_rng(0).normal(size=(3000, 3))
    surface /= 2 * np.abs(surface).max(axis=1, keepdims=True)
    names = [*"xyz", "f_dc_0", "f_dc_1", "f_dc_2", "opacity", "scale_0", "scale_1", "scale_2"]
    names += [f"rot_{index}" for index in range(4)]
    table = np.tile(np.array([0, 0, 0, 0, 0, 0, 3, -5, -5, -5, 1, 0, 0, 0], "<f4"), (3003, 1))
    table[:3000, :3], table[3000:, 2], table[3000, 6] = surface, (-0.6, -1.4, -12), -8
    properties = "".join(f"property float {name}\n" for name in names)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(table)}\n{properties}end_header\n"
    (tmp_path / "Splat.ply").write_bytes(header.encode() + table.tobytes())
    bpy.ops.wm.ply_import(filepath=str(tmp_path / "Splat.ply"))
    splat = bpy.context.object
    addon.apply_pose(splat, floor=True)
    assert splat.location[:] == pytest.approx((0, 0, 0.5), abs=1e-5)
