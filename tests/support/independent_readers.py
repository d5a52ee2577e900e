"""Read world-space vertices with libraries that share no code with Canon or Blender's importers.

Each reader returns points (times, N, 3) in the file's own axes, except assimp, which converts FBX to Y up.
"""

import json
import subprocess
import sys

import assimp_py
import numpy as np
from pxr import Usd, UsdGeom
from scipy.spatial import KDTree

from tests.support.formats import VALIDATOR_DIRECTORY, apply_transform, has_validator

# Fractions of an animation's duration. They are irrational, so they fall between keyframes and between frames.
TIME_FRACTIONS = np.arange(12) * 0.618034 % 1


def read_with_ufbx(paths):
    """Return the points of each file, skinned, across its first take and beyond both of its ends."""
    return _run_reader([sys.executable, VALIDATOR_DIRECTORY / "read_vertices.py"], [*TIME_FRACTIONS, -0.3, 1.7], paths)


def read_with_assimp(path, adjust_root=lambda matrix: matrix):
    """Return the vertices of all meshes in the rest pose, after `adjust_root` has replaced the root's matrix."""
    scene = assimp_py.import_file(str(path), assimp_py.Process_Triangulate)

    def iter_blocks(node, matrix):
        for index in node.mesh_indices:
            yield apply_transform(matrix, np.array(scene.meshes[index].vertices, float).reshape(-1, 3))
        for child in node.children:
            yield from iter_blocks(child, matrix @ np.array(child.transformation))

    return np.vstack(list(iter_blocks(scene.root_node, adjust_root(np.array(scene.root_node.transformation)))))[None]


def read_with_pxr(path):
    """Return the points of all meshes, without skinning, across the stage's time range."""
    stage = Usd.Stage.Open(str(path))
    start, end = stage.GetStartTimeCode(), stage.GetEndTimeCode()
    meshes = [UsdGeom.Mesh(prim) for prim in stage.Traverse(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Mesh)]

    def read_points(time):
        pairs = [(mesh.ComputeLocalToWorldTransform(time), np.array(mesh.GetPointsAttr().Get(time))) for mesh in meshes]
        blocks = [apply_transform(np.array(matrix).T, points) for matrix, points in pairs if points.ndim == 2]
        return np.vstack([np.empty((0, 3)), *blocks])

    return np.array([read_points(time) for time in start + TIME_FRACTIONS * (end - start)])


def has_three():
    return has_validator() and (VALIDATOR_DIRECTORY / "node_modules/three").is_dir()


def read_with_three(paths):
    """Return the points of each file across its first clip, or None where three.js cannot load it."""
    return _run_reader(["node", VALIDATOR_DIRECTORY / "read_vertices.mjs"], TIME_FRACTIONS.tolist(), paths)


def _run_reader(command, fractions, paths):
    process = subprocess.run([*command, json.dumps(fractions), *paths], check=True, capture_output=True)
    return [
        None if points is None else np.array(points, float) for points in json.loads(process.stdout.splitlines()[-1])
    ]


def compute_relative_error(source_points, output_points, transform):
    """Return the Hausdorff distance from `source_points` under `transform` (4, 4), relative to their magnitude.

    The order of the points is ignored, because some readers derive it from the winding of the faces.
    """
    expected = apply_transform(transform, source_points)
    if output_points is None or expected.shape != output_points.shape or not np.isfinite(output_points).all():
        return np.inf
    pairs = [*zip(expected, output_points, strict=True), *zip(output_points, expected, strict=True)]
    return max(KDTree(first).query(second)[0].max() for first, second in pairs) / np.abs(expected).max()
