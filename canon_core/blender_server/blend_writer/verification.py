"""Samples the world positions of the open scene after constraints, modifiers and instancing, to verify a transform."""

from collections import defaultdict
from typing import Any

import bpy
import numpy as np
from numpy.typing import NDArray

from canon_core.blender_server.blend_writer.transform import RootTransforms, find_root
from canon_core.blender_server.importers import mute_scripted_drivers

PointArray = NDArray[np.float64]

_SAMPLES_PER_MESH = 8  # vertices; three would determine a rigid transform
_RELATIVE_TOLERANCE = 1e-4  # of the largest coordinate: float32 error through parents and modifiers
_AXIS_POINTS = np.vstack([np.zeros(3), np.eye(3)])  # sampled for a camera or a light
_PROJECTION_DIRECTIONS = np.array([[0.36, 0.48, 0.8], [0.8, -0.6, 0.0], [0.48, 0.64, -0.6]])  # not axis-aligned
_SIMULATION_MODIFIERS = {"CLOTH", "SOFT_BODY", "FLUID", "DYNAMIC_PAINT", "PARTICLE_SYSTEM"}


def sample_scene_points(include_cameras: bool = True) -> list[dict[tuple[str, str], PointArray]]:
    """Return world-space points (N, 3) by (top-level object name, object name), for each of up to four frames."""
    mute_scripted_drivers()
    scene = bpy.context.scene
    samples = [_sample_frame(include_cameras)]
    if bpy.data.actions and not has_simulation():  # a simulation would write its cache beside the input
        for frame in np.linspace(scene.frame_start, scene.frame_end, 12)[[1, 5, 11]]:
            scene.frame_set(int(frame))
            samples.append(_sample_frame(include_cameras))
    return samples


def has_simulation() -> bool:
    """Return whether the scene has rigid bodies or a simulation modifier."""
    scene = bpy.context.scene
    modifiers = (modifier for obj in scene.objects for modifier in obj.modifiers)
    return bool(scene.rigidbody_world) or any(modifier.type in _SIMULATION_MODIFIERS for modifier in modifiers)


def compute_expected_points(transforms: RootTransforms) -> list[dict[str, PointArray]]:
    """Return each object's sampled points after `transforms`, for each frame."""

    def transform_points(root: str, points: PointArray) -> PointArray:
        matrix = np.array(transforms.get_transform(root))
        return points @ matrix[:3, :3].T + matrix[:3, 3]

    return [
        _group_by_object({key: transform_points(key[0], points) for key, points in frame.items()})
        for frame in sample_scene_points()
    ]


def find_first_mismatch(expected_points: list[dict[str, PointArray]]) -> str | None:
    """Return the name of an object whose points differ from `expected_points`, in any order of instances."""
    for expected, actual in zip(expected_points, map(_group_by_object, sample_scene_points()), strict=True):
        tolerance = _RELATIVE_TOLERANCE * max((np.abs(points).max() for points in expected.values()), default=0)
        for name in sorted(expected.keys() | actual.keys()):
            expected_keys, actual_keys = (
                np.sort(points.get(name, np.empty((0, 3))) @ _PROJECTION_DIRECTIONS.T, axis=0)
                for points in (expected, actual)
            )
            if expected_keys.shape != actual_keys.shape or np.abs(expected_keys - actual_keys).max() > tolerance:
                return name
    return None


def _group_by_object(frame: dict[tuple[str, str], PointArray]) -> dict[str, PointArray]:
    point_arrays = defaultdict(list)
    for (_, name), points in frame.items():
        point_arrays[name].append(points)
    return {name: np.concatenate(arrays) for name, arrays in point_arrays.items()}


def _sample_frame(include_cameras: bool) -> dict[tuple[str, str], PointArray]:
    point_arrays = defaultdict(list)
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        evaluated, matrix = instance.object, np.array(instance.matrix_world)
        if evaluated.type == "MESH" and (count := len(evaluated.data.vertices)):
            indices = range(0, count, 1 + count // _SAMPLES_PER_MESH)
            coordinates = [evaluated.data.vertices[index].co for index in indices]
            local_points = np.array(coordinates)
        elif include_cameras and evaluated.type in ("CAMERA", "LIGHT"):
            local_points = _AXIS_POINTS
        else:
            continue
        instancer: Any = instance.parent if instance.is_instance else evaluated
        root = find_root(instancer.original)
        point_arrays[root.name, evaluated.original.name].append(local_points @ matrix[:3, :3].T + matrix[:3, 3])
    return {key: np.concatenate(arrays) for key, arrays in point_arrays.items()}
