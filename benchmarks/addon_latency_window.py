"""The part of `addon_latency.py` that runs in Blender. Lines that start with "= " are its results.

A stall is the time between two calls of a timer with an interval of 1 ms. The virtual display renders in software, so
the viewport is left empty, and the stall of a redraw alone is reported for comparison.
"""

import json
import math
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import bpy
import numpy as np
from mathutils import Matrix, Quaternion

from tests.support import addon, addon_window

LARGE_FACE_COUNT = 2_000_000
rng = np.random.default_rng(0)


class Timing(NamedTuple):
    seconds: float
    engine_cpu: float
    """Of the engine and its background Blender, on all cores."""
    stall: float
    stall_cpu: float
    """Of Blender's main thread, which is independent of other load."""


def get_cpu_seconds(pid):
    """Return the CPU time of a process and its descendants."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(get_cpu_seconds, children))


def time_steps(steps):
    start, stall, stall_cpu = time.perf_counter(), 0.0, 0.0
    for _ in steps:
        wall, cpu = time.perf_counter(), time.thread_time()
        yield 0.001
        stall, stall_cpu = max(stall, time.perf_counter() - wall), max(stall_cpu, time.thread_time() - cpu)
    return Timing(time.perf_counter() - start, 0.0, stall, stall_cpu)


def time_click(button, *selected):
    """Time a click, from the mouse event until the result is drawn."""

    def perform_click():
        yield from addon_window.click_mouse(button)
        assert addon_window.is_busy()
        assert (yield from addon_window.wait_for_result()).level != "ERROR"

    addon.select_objects(*selected)
    addon_window.push_undo_step()
    yield from addon_window.move_mouse(*button)
    yield from addon_window.wait_for_redraw()
    before = get_cpu_seconds(addon.get_engine_pid()) if addon.import_addon_module("engine_session")._connection else 0.0
    timing = yield from time_steps(perform_click())
    return timing._replace(engine_cpu=get_cpu_seconds(addon.get_engine_pid()) - before)


def print_timings(label, timings):
    seconds, engine_cpu, stalls, stalls_cpu = zip(*timings, strict=True)
    times = f"{format_seconds(seconds)} (the engine's CPU: {format_seconds(engine_cpu)})"
    print(f"= {label}: {times}; longest stall {1000 * max(stalls):.0f} ms ({1000 * max(stalls_cpu):.0f} ms of CPU)")


def format_seconds(seconds):
    return f"median {statistics.median(seconds):.2f} s, longest " * (len(seconds) > 1) + f"{max(seconds):.2f} s"


def import_asset(path):
    """Import a glTF file under one Empty, and return that Empty."""
    before = set(bpy.data.objects)
    with addon_window.override_context():
        bpy.ops.import_scene.gltf(filepath=path)
    imported, root = set(bpy.data.objects) - before, addon.add_object("Asset", rotation_mode="QUATERNION")
    for child in imported:
        child.parent, child.display_type = child.parent or root, "BOUNDS"
    return root


def rotate_randomly(root):
    root.rotation_quaternion = Quaternion(rng.normal(size=4)).normalized()
    return root


def add_large_chair():
    chair = addon.add_rotated_model()
    chair.display_type = "BOUNDS"
    cut_count = math.ceil(math.sqrt(LARGE_FACE_COUNT / len(chair.data.polygons))) - 1
    with addon_window.override_context():
        bpy.ops.object.mode_set(mode="EDIT")
        bpy.ops.mesh.select_all(action="SELECT")
        bpy.ops.mesh.subdivide(number_cuts=cut_count)
        bpy.ops.object.mode_set(mode="OBJECT")
    return chair


def redraw_viewport():
    addon_window.get_viewport().tag_redraw()
    yield from addon_window.wait_for_redraw()


def measure_upright_scene(button, roots):
    """Click on upright assets with random headings, and count those that are rotated, which is an error."""
    for root in roots:
        root.rotation_quaternion = Matrix.Rotation(rng.uniform(0, math.tau), 3, "Z").to_quaternion()
    before = [root.rotation_quaternion.to_matrix() for root in roots]
    print_timings(f"Select All on {len(roots)} upright assets", [(yield from time_click(button, *roots))])
    angles = [
        addon.compute_rotation_degrees(root.matrix_world.to_3x3() @ initial.transposed())
        for root, initial in zip(roots, before, strict=True)
    ]
    counts = (
        sum(angle < 0.01 for angle in angles),
        sum(0.01 <= angle <= 20 for angle in angles),
        sum(angle > 20 for angle in angles),
    )
    print("=   {} untouched, {} leveled by up to 20 degrees, {} rotated further".format(*counts))


def run_benchmark():
    yield from addon_window.open_sidebar()
    addon_window.get_viewport().spaces.active.overlay.show_overlays = False
    bpy.context.preferences.system.viewport_aa = "OFF"
    roots = [import_asset(path) for path in json.loads(os.environ["CANON_BENCHMARK_MESHES"])]
    addon.select_objects(roots[0])
    yield from addon_window.wait_for_redraw()
    button = yield from addon_window.find_button("object.canonicalize")
    print_timings("A redraw alone", [(yield from time_steps(redraw_viewport()))])
    print_timings("First click", [(yield from time_click(button, rotate_randomly(roots[0])))])
    for label, selected in (("Warm click", roots), ("Warm click with a reference", roots[1:6])):
        timings = []
        for root in selected:
            timings.append((yield from time_click(button, rotate_randomly(root))))
        print_timings(f"{label}, {len(selected)} meshes", timings)
        bpy.context.scene.canon.reference = roots[0]
    bpy.context.scene.canon.reference = None
    yield from measure_upright_scene(button, roots)
    chair = add_large_chair()
    print_timings(f"{len(chair.data.polygons):,} faces", [(yield from time_click(button, chair))])
    print(f"=   {addon.measure_error_degrees(chair):.2f} degrees off")


addon_window.run_script(run_benchmark())
