"""Build scenes inside Blender, and measure them independently of the add-on's code."""

import importlib
import os
from pathlib import Path

import bpy
import numpy as np
from mathutils import Euler, Matrix

ADDON_ID = "bl_ext.user_default.canon"
DATA_DIRECTORY = Path(os.environ["CANON_TEST_DATA"])
TEST_ROTATION = Euler((1.1, -2.3, 0.7)).to_matrix()


def install_addon():
    (path,) = DATA_DIRECTORY.glob("canon-*.zip")
    bpy.ops.extensions.package_install_files(filepath=str(path), repo="user_default", enable_on_install=True)
    assert ADDON_ID in bpy.context.preferences.addons


def import_addon_module(name):
    return importlib.import_module(f"{ADDON_ID}.{name}")


def clear_scene():
    bpy.ops.wm.read_homefile(use_empty=True)


def add_object(name, data=None, parent=None, **values):
    new_object = bpy.data.objects.new(name, data)
    bpy.context.scene.collection.objects.link(new_object)
    new_object.parent = parent
    for field, value in values.items():
        setattr(new_object, field, value)
    return new_object


def load_mesh(model="chair0", rotation=None):
    """Return a generated model's mesh in its canonical pose, or with `rotation` applied to its vertices."""
    with np.load(DATA_DIRECTORY / f"{model}.npz") as arrays:
        vertices, faces, colors = arrays["vertices"], arrays["faces"], arrays["colours"]
    data = bpy.data.meshes.new(model)
    data.from_pydata(vertices.tolist(), [], faces.tolist())
    attribute = data.color_attributes.new("Color", "FLOAT_COLOR", "POINT")
    attribute.data.foreach_set("color_srgb", np.pad(colors, ((0, 0), (0, 1)), constant_values=1).ravel().tolist())
    data.color_attributes.render_color_index = data.color_attributes.active_color_index = 0
    if rotation is not None:
        data.transform(rotation.to_4x4())
    return data


def add_rotated_model(model="chair0", rotation=TEST_ROTATION, location=(1, 2, 3), name="Chair"):
    """Add and select an object that is in its canonical pose when its rotation is zero."""
    return select_objects(add_object(name, load_mesh(model), rotation_euler=rotation.to_euler(), location=location))


def select_objects(*objects):
    bpy.context.view_layer.update()
    for member in bpy.context.view_layer.objects:
        member.select_set(member in objects)
    bpy.context.view_layer.objects.active = objects[0]
    return objects[0]


def read_world_vertices(*owners):
    """Return the evaluated world-space vertices (V, 3) of `owners`, or of all objects."""
    chunks = [np.empty((0, 3))]
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        owner = (instance.parent if instance.is_instance else instance.object).original
        if instance.object.type == "MESH" and (not owners or owner in owners):
            local = np.empty((len(instance.object.data.vertices), 3), np.float32)
            instance.object.data.vertices.foreach_get("co", local.ravel())
            matrix = np.array(instance.matrix_world)
            chunks.append(local @ matrix[:3, :3].T + matrix[:3, 3])
    return np.concatenate(chunks)


def fit_rotation(before, after):
    """Return the rotation from the points `before` to `after` (N, 3). Assert that the motion is rigid."""
    before, after = before - before.mean(0), after - after.mean(0)
    left, _, right = np.linalg.svd(after.T @ before)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    np.testing.assert_allclose(before @ rotation.T, after, atol=1e-4 * np.ptp(before))
    return Matrix(rotation.tolist())


def compute_rotation_degrees(rotation):
    """Return the angle of `rotation`."""
    return float(np.degrees(2 * np.arcsin(min(np.linalg.norm(np.array(rotation) - np.eye(3)) / 8**0.5, 1))))


def measure_error_degrees(target):
    bpy.context.view_layer.update()
    return compute_rotation_degrees(target.matrix_world.to_3x3().normalized())


def read_pose_result(target):
    return import_addon_module("scene.object_state").read_record(target).pose_result


def apply_pose(target, rotation=None, confidence=1.0, needs_review=False, **placement):
    """Apply a pose to the asset of `target` without the engine. Return the message about skipped options, if any."""
    module, state = import_addon_module("scene.apply_pose"), import_addon_module("scene.object_state")
    (asset,) = import_addon_module("scene.assets").collect_assets([target])
    result, options = state.PoseResult(confidence, needs_review), state.PlacementOptions(**placement)
    update = module.PoseUpdate(asset, rotation or Matrix.Identity(3), result, options)
    report = module.apply_pose_updates([update])
    for error in report.errors.values():
        raise RuntimeError(str(error))
    return report.skipped.get(asset, "")


def get_last_result(task_group="engine"):
    return import_addon_module("operators.base").last_results[task_group]


def apply_engine_response(target, candidates, placed_pose=None, size_mode=None, **fields):
    """Apply a response whose `candidates` and `placed_pose` are pairs of a rotation and a low confidence."""
    requests = import_addon_module("engine_requests")
    (asset,) = import_addon_module("scene.assets").collect_assets([target])
    response = requests.SolveResponse(
        tuple(requests.PoseCandidate(*candidate) for candidate in candidates),
        placed_pose and requests.PoseCandidate(*placed_pose),
        (),
        **fields,
    )
    placement = import_addon_module("scene.object_state").PlacementOptions()
    import_addon_module("operators.canonicalize")._apply_responses(
        {asset.create_handle(): response}, True, placement, size_mode
    )


def capture_scene_state():
    """Return the state that a rejected operation must leave unchanged."""
    bpy.context.view_layer.update()
    objects = {
        member.name: (
            member.parent,
            member.data,
            np.array([member.matrix_basis, member.matrix_parent_inverse]).tolist(),
        )
        for member in bpy.data.objects
    }
    records = {member.name: member.canon_record for member in bpy.data.objects}
    return objects, records, {mesh.name: [vertex.co[:] for vertex in mesh.vertices] for mesh in bpy.data.meshes}


def get_engine_pid():
    return import_addon_module("engine_session").get_connection()._child._popen.pid
