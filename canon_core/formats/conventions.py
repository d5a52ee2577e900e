"""Define the up and front axes of each target program and format.

"World" axes are those in which Blender imports a file. "Canonical" axes have up at +Z and the front at -Y.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core import formats
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.options import Axis, Convention, Placement

UpFrontAxes = tuple[Axis, Axis]

_BLENDER_AXES: UpFrontAxes = ("+z", "-y")
_Y_UP_AXES: UpFrontAxes = ("+y", "+z")
_X_FORWARD_AXES: UpFrontAxes = ("+z", "+x")
_SPLAT_AXES: UpFrontAxes = ("-y", "-z")  # the axes of the first photograph's camera, which viewers correct for
_DEFAULT_FRONT_BY_UP: dict[Axis, Axis] = {"+z": "-y", "-z": "+y", "+y": "+z", "-y": "-z", "+x": "+z", "-x": "+z"}


@dataclass(frozen=True)
class _ConventionAxes:
    scene: UpFrontAxes
    """In world axes, for formats that declare their axes, which importers convert."""
    plain: UpFrontAxes | None
    """In file axes, for formats that declare none. None selects the default of Blender's importer."""
    splat: UpFrontAxes
    unconverted_formats: tuple[str, ...] = ()
    """Formats whose declared axes the program ignores, so that they count as plain."""
    fbx: UpFrontAxes | None = None
    """Replaces `scene` for FBX."""
    needs_identity_root: bool = False
    """Whether the program misreads a glTF scene whose only root node has a transform."""


_AXES_BY_CONVENTION: dict[Convention | None, _ConventionAxes] = {
    None: _ConventionAxes(_BLENDER_AXES, None, _SPLAT_AXES),
    "blender": _ConventionAxes(_BLENDER_AXES, None, _BLENDER_AXES),
    "gltf": _ConventionAxes(_BLENDER_AXES, _Y_UP_AXES, _Y_UP_AXES),
    "unity": _ConventionAxes(_BLENDER_AXES, _Y_UP_AXES, _Y_UP_AXES),  # UnityGaussianSplatting applies no rotation
    "godot": _ConventionAxes(_BLENDER_AXES, _Y_UP_AXES, _SPLAT_AXES),
    "unreal": _ConventionAxes(_X_FORWARD_AXES, _X_FORWARD_AXES, _SPLAT_AXES),
    # assimp converts FBX to Y up, and RViz then treats that Z axis, which is -Y in world axes, as up.
    "ros": _ConventionAxes(_X_FORWARD_AXES, _X_FORWARD_AXES, _X_FORWARD_AXES, (), ("-y", "+x"), True),
    "gazebo": _ConventionAxes(_X_FORWARD_AXES, _X_FORWARD_AXES, _X_FORWARD_AXES, ("fbx", "gltf"), None, True),
    "print": _ConventionAxes(_BLENDER_AXES, _BLENDER_AXES, _BLENDER_AXES),  # slicers convert no axes
    "shapenet": _ConventionAxes(("+z", "+y"), ("+y", "-z"), ("+y", "-z")),
}


@dataclass(frozen=True, eq=False)
class ConventionFrames:
    """The axis-aligned rotations (3, 3) that relate one file to the canonical axes."""

    solver_from_world: Array
    """Rotates an input that is correct for its convention into the canonical pose."""
    world_from_canonical: Array
    """Rotates the canonical pose into the pose that the output's convention requires."""


def compute_convention_frames(path: Path, placement: Placement) -> ConventionFrames:
    """Return the frames of `path` under the convention and the explicit axes of `placement`."""
    world_from_file = read_file_axes(path)
    default_basis = _get_default_basis(path, placement.convention, world_from_file)
    if placement.convention or placement.up or placement.front:
        output_basis = _override_basis(default_basis, placement.up, placement.front)
        input_basis = _override_basis(output_basis, placement.input_up, placement.input_front)
    else:  # with only input axes given, the outputs keep them
        output_basis = input_basis = _override_basis(default_basis, placement.input_up, placement.input_front)
    return ConventionFrames((world_from_file @ input_basis).T, world_from_file @ output_basis)


def compute_export_rotation(format_name: str, world_from_file: Array, placement: Placement) -> Array:
    """Return `world_from_canonical` (3, 3) for a new file of `format_name` with the axes `world_from_file` (3, 3)."""
    basis = _get_format_basis(format_name, placement.convention, world_from_file)
    return world_from_file @ _override_basis(basis, placement.up, placement.front)


def needs_identity_root(convention: Convention | None) -> bool:
    """Return whether the only root node of a glTF scene must have no transform under `convention`."""
    return _AXES_BY_CONVENTION[convention].needs_identity_root


def read_world_from_file(path: Path) -> Array:
    """Return the change of axes and units (3, 3) that Blender's importer applies to `path`."""
    with formats.open_format(path) as file_format:
        return file_format.read_world_from_file(path)


def read_file_axes(path: Path) -> Array:
    """Return `read_world_from_file` (3, 3) without the change of units."""
    linear = read_world_from_file(path)
    return np.rint(linear / np.abs(linear).max())


def _get_default_basis(path: Path, convention: Convention | None, world_from_file: Array) -> Array:
    """Return file_from_canonical (3, 3) under `convention`."""
    format_name = formats.get_format_name(path)
    if formats.is_splat_file(path):
        axes = _AXES_BY_CONVENTION[convention].splat
        # SPZ specifies Y up, which viewers and Blender's importer follow.
        is_converted = format_name == "spz" and axes in (_SPLAT_AXES, _BLENDER_AXES)
        return _build_basis(*map(_axis_to_vector, _Y_UP_AXES if is_converted else axes))
    return _get_format_basis(format_name, convention, world_from_file)


def _get_format_basis(format_name: str, convention: Convention | None, world_from_file: Array) -> Array:
    """Return file_from_canonical (3, 3) for a mesh or a scene in the format `format_name`."""
    axes = _AXES_BY_CONVENTION[convention]
    if format_name in formats.SCENE_FORMATS and format_name not in axes.unconverted_formats:
        world_axes = axes.fbx if axes.fbx and format_name == "fbx" else axes.scene
        return world_from_file.T @ _build_basis(*map(_axis_to_vector, world_axes))
    return world_from_file.T if axes.plain is None else _build_basis(*map(_axis_to_vector, axes.plain))


def _override_basis(file_from_canonical: Array, up: Axis | None, front: Axis | None) -> Array:
    new_up, new_front = file_from_canonical[:, 2], -file_from_canonical[:, 1]
    if up and not np.array_equal(_axis_to_vector(up), new_up):
        new_up, new_front = _axis_to_vector(up), _axis_to_vector(_DEFAULT_FRONT_BY_UP[up])
    if front and _axis_to_vector(front) @ new_up:
        raise AssetError(f"the front axis {front} is parallel to the up axis: give the up axis too")
    new_front = _axis_to_vector(front) if front else new_front
    return _build_basis(new_up, new_front, handedness=np.linalg.det(file_from_canonical))


def _axis_to_vector(axis: Axis) -> Array:
    return np.eye(3)["xyz".index(axis[1])] * (1 if axis[0] == "+" else -1)


def _build_basis(up: Array, front: Array, *, handedness: float = 1) -> Array:
    """Return the matrix (3, 3) whose columns are the images of the canonical X, Y and Z."""
    return np.column_stack([np.sign(handedness) * np.cross(up, front), -front, up]) + 0.0
