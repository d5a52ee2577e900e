"""Replaces the rest pose of a rig that leans by the mean pose of an animation clip in which it stands upright."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import bpy
import numpy as np

from canon_core.blender_server.mesh_extraction import ExtractedMesh
from canon_core.common.types import Array

MIN_LEAN_DEGREES, MAX_LEAN_DEGREES = 4.0, 30.0  # a posture alone explains less, and a rotated file more
MAX_CLIP_LEAN_RATIO = 0.5  # to the lean of the rest pose
MIN_HEIGHT_VARIANCE_RATIO = 0.5  # to the longest axis; a quadruped's principal axes follow its neck, not the ground
MAX_CLIP_COUNT, FRAMES_PER_CLIP = 4, 8
MAX_VERTEX_COUNT = 1_000_000  # each sampled frame evaluates them all


def list_rig_clips(objects: Iterable[Any]) -> tuple[Any, list[Any]]:
    """Return the only armature among `objects` and its active and NLA actions, or None and no actions."""
    armatures = [item for item in objects if item.type == "ARMATURE"]
    if len(armatures) != 1 or (animation := armatures[0].animation_data) is None or armatures[0].library:
        return None, []
    actions = {animation.action, *(strip.action for track in animation.nla_tracks for strip in track.strips)} - {None}
    ordered = sorted(actions, key=lambda action: action.name)
    return armatures[0], ordered[:: math.ceil(len(ordered) / MAX_CLIP_COUNT) or 1]


def extract_upright_meshes(
    armature: Any, clips: list[Any], extract_meshes: Callable[[], list[ExtractedMesh]]
) -> list[ExtractedMesh]:
    """Return the meshes in the rest pose or, if that leans and half of `clips` do not, in their stillest one."""
    meshes = extract_meshes()
    rest_vertices = _concatenate_rigged_vertices(meshes)
    if not clips or not len(rest_vertices) or sum(len(mesh.vertices) for mesh in meshes) > MAX_VERTEX_COUNT:
        return meshes
    rest_lean_degrees = _compute_lean_degrees(rest_vertices)
    if not MIN_LEAN_DEGREES < rest_lean_degrees < MAX_LEAN_DEGREES:
        return meshes
    upright_poses = []
    for clip in clips:
        frames = _sample_clip(armature, clip, extract_meshes)
        if all(frame.shape == rest_vertices.shape for frame in frames):  # a modifier may depend on the pose
            # Remove root motion, so that a walk stays at its start.
            aligned = np.array([frame - (frame.mean(axis=0) - frames[0].mean(axis=0)) * [1, 1, 0] for frame in frames])
            mean_pose = aligned.mean(axis=0)
            mean_pose[:, 2] += np.median(aligned[..., 2].min(axis=1)) - mean_pose[:, 2].min()  # averaging lifts feet
            # The mean of a clip that swings through the vertical is upright too, but most of its frames are not.
            lean_degrees = max(_compute_lean_degrees(mean_pose), np.median([*map(_compute_lean_degrees, frames)]))
            if lean_degrees < MAX_CLIP_LEAN_RATIO * rest_lean_degrees:
                upright_poses.append((aligned.var(axis=0).sum(), mean_pose))
    if 2 * len(upright_poses) < len(clips):
        return meshes
    vertices = min(upright_poses, key=lambda pair: pair[0])[1]
    blocks = iter(np.split(vertices, np.cumsum([len(mesh.vertices) for mesh in meshes if mesh.is_rigged])))
    return [replace(mesh, vertices=next(blocks)) if mesh.is_rigged else mesh for mesh in meshes]


def _sample_clip(armature: Any, clip: Any, extract_meshes: Callable[[], list[ExtractedMesh]]) -> list[Array]:
    """Return the rigged vertices (V, 3) at evenly spaced frames. Only bones move, and the rest pose is restored."""
    armature.animation_data_clear()
    for bone in armature.pose.bones:
        bone.matrix_basis = np.eye(4).tolist()
        (bone if bpy.app.version >= (5, 0) else bone.bone).select = False  # a selection would limit the action
    armature.data.pose_position, frames = "POSE", []
    for frame in np.linspace(clip.frame_range[0], clip.frame_range[1], FRAMES_PER_CLIP, endpoint=False):
        armature.pose.apply_pose_from_action(clip, evaluation_time=frame)
        armature.update_tag()
        frames.append(_concatenate_rigged_vertices(extract_meshes()))
    armature.data.pose_position = "REST"
    return frames


def _concatenate_rigged_vertices(meshes: list[ExtractedMesh]) -> Array:
    return np.concatenate([np.empty((0, 3)), *(mesh.vertices for mesh in meshes if mesh.is_rigged)])


def _compute_lean_degrees(vertices: Array) -> float:
    """Return the angle between Z and the nearest principal axis, or infinity if the shape is not tall."""
    if not np.isfinite(vertices).all():
        return math.inf
    offsets = vertices - vertices.mean(axis=0)
    variances, axes = np.linalg.eigh(offsets.T @ offsets)
    index = np.abs(axes[2]).argmax()
    is_tall = variances[index] > MIN_HEIGHT_VARIANCE_RATIO * variances[-1]
    return math.degrees(math.acos(min(abs(axes[2, index]), 1))) if is_tall else math.inf
