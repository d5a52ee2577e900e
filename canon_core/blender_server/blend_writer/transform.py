"""Transforms the objects of the open file: through their own channels where that is exact, or else by a new parent."""

from collections.abc import Iterator
from typing import Any

import bpy
import numpy as np
from bpy.types import Collection, Mesh, Object
from mathutils import Euler, Matrix, Quaternion

from canon_core.common.fcurves import is_transform_animated

WRAPPER_NAME = "Canon"
_SCALE_TOLERANCE = 1e-6  # float32 rounding of a unit scale


class RootTransforms:
    """One matrix (4, 4) for all top-level objects, or one matrix for each named top-level object."""

    def __init__(self, transform: list[list[float]] | dict[str, list[list[float]]]) -> None:
        self.file_transform = None if isinstance(transform, dict) else Matrix(transform)
        self._transform_by_name = (
            {name: Matrix(rows) for name, rows in transform.items()} if isinstance(transform, dict) else {}
        )
        self.is_identity = not self._transform_by_name and self.file_transform in (None, Matrix())

    def get_transform(self, root_name: str) -> Matrix:
        """Return the matrix for the top-level object `root_name`, by default the identity."""
        return self._transform_by_name.get(root_name, self.file_transform or Matrix())


def find_root(obj: Object) -> Object:
    """Return the top-level ancestor of `obj`, or `obj` if it has no parent."""
    while obj.parent is not None:
        obj = obj.parent
    return obj


def transform_roots(transforms: RootTransforms, include_instance_sources: bool) -> list[str]:
    """Apply `transforms` to the top-level objects, and return notes for the report.

    Instance sources in excluded collections are transformed only with `include_instance_sources`.
    """
    if transforms.is_identity:
        return []
    scenes = bpy.data.scenes if transforms.file_transform else ()
    notes = [note for scene in scenes for note in _convert_linked_to_instances(scene.collection)]
    included = {
        obj
        for scene in bpy.data.scenes
        for layer in scene.view_layers
        for obj in _iter_included_objects(layer.layer_collection)
    }
    scene_objects = {obj for scene in bpy.data.scenes for obj in scene.objects} or set(bpy.data.objects)
    excluded_sources = set() if include_instance_sources else _find_instance_sources() - included
    transform_by_root = {
        root: transforms.get_transform(root.name)
        for root in set(map(find_root, scene_objects - excluded_sources))
        if not root.library
    }
    for root in sorted(transform_by_root, key=lambda root: root.name):
        if transform_by_root[root] == Matrix():
            continue
        if reason := _get_compose_error(root):
            _add_wrapper(root, transform_by_root[root])
            notes.append(
                f"{root.name!r} has a new parent, {WRAPPER_NAME!r}, that holds the transform, because {reason}"
            )
        else:
            _compose_root_transform(root, transform_by_root[root])
    _offset_instancers(transform_by_root)
    return notes


def get_bake_error() -> str | None:
    """Return why transforms cannot be baked into the scene's vertices, or None if they can."""
    for obj in bpy.context.scene.objects:
        if obj.type == "ARMATURE":
            return "the scene has a skeleton"
        if reason := _get_compose_error(obj):
            return f"{obj.name!r} is not static: {reason}"
        if obj.library or obj.override_library or obj.instance_type != "NONE" or obj.modifiers:
            return f"{obj.name!r} is linked, generates instances or has modifiers"
        if obj.type == "MESH" and (obj.data.users > 1 + obj.data.use_fake_user or obj.data.library):
            return f"{obj.name!r} shares its mesh"
        if obj.type == "MESH" and obj.matrix_world.determinant() == 0:
            return f"{obj.name!r} has a zero scale"
    return None


def bake_transforms(bake_mode: str) -> bool:
    """Bake the rotation and scale of meshes and their parent empties into vertices. Return whether anything changed."""
    bpy.context.view_layer.update()
    objects = bpy.context.scene.objects
    old_world = {obj: obj.matrix_world.copy() for obj in objects}
    baked = [obj for obj in objects if obj.type == "MESH" or (obj.type == "EMPTY" and _has_mesh_descendant(obj))]
    has_one_root = sum(obj.parent is None for obj in baked) == 1
    new_world = {
        obj: Matrix()
        if bake_mode == "flat" or (bake_mode == "keep-child-pivots" and _shares_root_pivot(obj, has_one_root))
        else Matrix.Translation(old_world[obj].translation)
        for obj in baked
    }
    if all(old_world[obj] == matrix for obj, matrix in new_world.items()):
        return False
    for obj in objects:
        if obj in new_world and isinstance(obj.data, Mesh):
            _transform_mesh(obj.data, new_world[obj].inverted() @ old_world[obj])
        if obj in new_world or obj.parent in new_world:
            parent_matrix = new_world.get(obj.parent) or old_world.get(obj.parent) or Matrix()
            _set_local_matrix(obj, parent_matrix.inverted() @ new_world.get(obj, old_world[obj]))
    return True


def _shares_root_pivot(obj: Object, has_one_root: bool) -> bool:
    """Return whether `obj` is the only root, or has no offset from it. Several roots have their own pivots."""
    if obj.parent is None:
        return has_one_root
    return not obj.matrix_local.translation.length and _shares_root_pivot(obj.parent, has_one_root)


def _transform_mesh(mesh: Any, matrix: Matrix) -> None:
    """Transform the vertices and custom normals. A mirrored mesh gets the reverse winding, to keep its outside."""
    is_mirrored, linear = matrix.determinant() < 0, np.array(matrix.to_3x3())
    gram = linear.T @ linear
    is_uniform = np.allclose(gram / gram[0, 0], np.eye(3), atol=1e-4)
    # Custom normals are stored relative to their faces, so they follow only a rotation with a uniform scale.
    normals = np.empty((len(mesh.loops), 3), np.float32)
    resets_normals = mesh.has_custom_normals and (is_mirrored or not is_uniform)
    if resets_normals:
        mesh.corner_normals.foreach_get("vector", normals.ravel())
    mesh.transform(matrix, shape_keys=True)
    if is_mirrored:
        mesh.flip_normals()
    if resets_normals:
        normals = normals @ np.linalg.inv(linear)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
        mesh.normals_split_custom_set(normals[_compute_flipped_corners(mesh)] if is_mirrored else normals)


def _compute_flipped_corners(mesh: Any) -> Any:
    """Return the earlier index of each corner after `flip_normals`, which keeps the first corner of each face."""
    sizes = np.empty(len(mesh.polygons), np.int32)
    mesh.polygons.foreach_get("loop_total", sizes)
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    return starts + (starts - np.arange(len(starts))) % np.repeat(sizes, sizes)


def _has_mesh_descendant(obj: Object) -> bool:
    return any(child.type == "MESH" for child in obj.children_recursive)


def _set_local_matrix(obj: Object, matrix: Matrix) -> None:
    obj.matrix_parent_inverse, obj.delta_location, obj.delta_scale = Matrix(), (0, 0, 0), (1, 1, 1)
    obj.delta_rotation_euler, obj.delta_rotation_quaternion = (0, 0, 0), (1, 0, 0, 0)
    obj.matrix_basis = matrix


def _iter_included_objects(layer: Any) -> Iterator[Object]:
    if not layer.exclude:
        yield from layer.collection.objects
    for child in layer.children:
        yield from _iter_included_objects(child)


def _find_instance_sources() -> set[Object]:
    """Return the objects in collections that an object, a node tree or a particle system instances."""
    users = bpy.data.user_map(subset=bpy.data.collections, value_types={"OBJECT", "NODETREE", "PARTICLE"})
    return {obj for collection in bpy.data.collections if users[collection] for obj in collection.all_objects}


def _convert_linked_to_instances(collection: Collection) -> Iterator[str]:
    """Replace linked objects, whose transforms are not saved, with collection instances. Yield a note for each."""
    for child in [child for child in collection.children if not child.library]:
        yield from _convert_linked_to_instances(child)
    linked = [child for child in collection.children if child.library]
    for child in linked:
        collection.children.unlink(child)
    for obj in [obj for obj in collection.objects if obj.library]:
        linked.append(bpy.data.collections.new(obj.name))
        linked[-1].objects.link(obj)
        collection.objects.unlink(obj)
    for source in linked:
        instancer = bpy.data.objects.new(source.name, None)
        instancer.instance_type, instancer.instance_collection = "COLLECTION", source
        instancer.location = source.instance_offset
        collection.objects.link(instancer)
        yield f"{source.name!r} is now an instance, because linked objects cannot be moved"


def _get_compose_error(obj: Object) -> str | None:
    if obj.constraints:
        return "the object has constraints"
    return "the object is animated" if is_transform_animated(obj) else None


def _compose_root_transform(root: Object, transform: Matrix) -> None:
    """Apply `transform` channel by channel, which preserves the signs of the scale and the delta transforms."""
    rotation, mode = transform.to_quaternion(), root.rotation_mode
    root.location = transform @ (root.location + root.delta_location) - root.delta_location
    if abs(transform.median_scale - 1) > _SCALE_TOLERANCE:
        root.scale *= transform.median_scale
    if mode == "QUATERNION":
        delta = root.delta_rotation_quaternion.normalized()
        root.rotation_quaternion = delta.inverted() @ rotation @ delta @ root.rotation_quaternion
    elif mode == "AXIS_ANGLE":
        angle, *axis = root.rotation_axis_angle
        new_axis, angle = (rotation @ Quaternion(axis, angle)).to_axis_angle()
        root.rotation_axis_angle = (angle, new_axis.x, new_axis.y, new_axis.z)
    else:
        delta_matrix = Euler(root.delta_rotation_euler[:], mode).to_matrix()
        rotated = (
            delta_matrix.transposed() @ transform.to_3x3().normalized() @ delta_matrix @ root.rotation_euler.to_matrix()
        )
        root.rotation_euler = rotated.to_euler(mode)


def _add_wrapper(root: Object, transform: Matrix) -> None:
    """Parent `root` to a new empty with `transform`. The empty is static, so a later run reuses it."""
    wrapper = bpy.data.objects.new(WRAPPER_NAME, None)
    wrapper.matrix_basis = transform
    for collection in root.users_collection:
        collection.objects.link(wrapper)
    root.parent, root.matrix_parent_inverse = wrapper, Matrix()


def _offset_instancers(transform_by_root: dict[Object, Matrix]) -> None:
    """Apply the inverse transform to instancers of transformed collections, which would otherwise get it twice."""
    for instancer in bpy.data.objects:
        collection = instancer.instance_collection if instancer.instance_type == "COLLECTION" else None
        transform = collection and next(
            (transform_by_root[obj] for obj in collection.all_objects if obj in transform_by_root), None
        )
        if collection and transform and transform != Matrix() and not instancer.library:
            offset = Matrix.Translation(collection.instance_offset)
            compensation = offset.inverted() @ transform.inverted() @ offset
            instancer.matrix_basis = instancer.matrix_basis @ compensation
            for child in instancer.children:
                child.matrix_parent_inverse = compensation.inverted() @ child.matrix_parent_inverse
