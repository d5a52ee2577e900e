"""Print, as JSON, the world-space vertices that ufbx loads from each file, at fractions of its first take.

Usage: python read_vertices.py '[0, 0.5]' FILE...

The bindings crash when their objects are freed, so this runs in its own process and frees none.
"""

import gc
import json
import os
import sys

import numpy as np
import ufbx

LIVE_OBJECTS = []


def retain_object(value):
    LIVE_OBJECTS.append(value)
    return value


def list_vertices(scene):
    vertices = []
    for node in sorted(map(retain_object, retain_object(scene.nodes)), key=lambda node: node.name):
        if mesh := retain_object(node.mesh):
            points = np.array(retain_object(list(retain_object(retain_object(mesh.skinned_position).values))))
            columns = np.array(retain_object(node.geometry_to_world))
            vertices += (points @ columns[:3] + columns[3] if mesh.skinned_is_local else points).tolist()
    return vertices


def sample_file(path, fractions):
    scene = retain_object(ufbx.load_file(path))
    take = retain_object(scene.anim)
    times = [take.time_begin + fraction * (take.time_end - take.time_begin) for fraction in fractions]
    return [
        list_vertices(retain_object(ufbx.evaluate_scene(scene, take, time, evaluate_skinning=True))) for time in times
    ]


if __name__ == "__main__":
    gc.disable()
    print(json.dumps([sample_file(path, json.loads(sys.argv[1])) for path in sys.argv[2:]]), flush=True)
    os._exit(0)
