"""Imports files with Blender's default settings and without Canon, and saves their world-space points and bones.

Usage, with bpy installed: python reimport.py OUT.npz FBX_IMPORTER FILE...
"""

import sys

import bpy
import numpy as np

SAMPLE_TIME_FRACTIONS = (0.37, 0.71)  # of each action's length


def import_file(path, fbx_importer):
    suffix = path.rpartition(".")[2].lower()
    if suffix == "blend":
        bpy.ops.wm.open_mainfile(filepath=path, use_scripts=False)
        if bpy.context.mode != "OBJECT":
            bpy.ops.object.mode_set(mode="OBJECT")
        return
    bpy.data.batch_remove([*bpy.data.objects, *bpy.data.actions, *bpy.data.collections, *bpy.data.cache_files])
    bpy.data.orphans_purge(do_recursive=True)
    if suffix in ("glb", "gltf"):
        bpy.ops.import_scene.gltf(filepath=path, disable_bone_shape=True, loglevel=50)
    elif suffix == "fbx":
        (bpy.ops.import_scene.fbx if fbx_importer == "python" else bpy.ops.wm.fbx_import)(filepath=path)
    elif suffix == "off":
        raise RuntimeError("Blender has no importer")
    else:
        getattr(bpy.ops.wm, f"{suffix[:3]}_import")(filepath=path)


def read_mesh_points(mesh):
    """Return the face centers, which vertex merging and winding do not affect, or a point cloud's vertices."""
    items, field = (mesh.polygons, "center") if len(mesh.polygons) else (mesh.vertices, "co")
    points = np.empty((len(items), 3), np.float32)
    items.foreach_get(field, points.ravel())
    return points


def read_scene_points():
    """Return points (N, 3) on each mesh, camera and light, in an order that is independent of the transform."""
    keyed_points = []
    for instance in bpy.context.evaluated_depsgraph_get().object_instances:
        obj, matrix = instance.object, np.array(instance.matrix_world)
        if obj.type == "MESH":
            local = read_mesh_points(obj.data)
        elif obj.type in ("CAMERA", "LIGHT"):
            local = np.vstack([np.zeros(3), np.eye(3)])
        else:
            continue
        key = (obj.name, instance.parent.name if instance.is_instance else "", tuple(instance.persistent_id))
        keyed_points.append((key, local[:: 1 + len(local) // 500] @ matrix[:3, :3].T + matrix[:3, 3]))
    return np.concatenate([np.empty((0, 3)), *(points for _, points in sorted(keyed_points, key=lambda pair: pair[0]))])


def read_joint_positions():
    rigs = sorted((obj for obj in bpy.context.scene.objects if obj.type == "ARMATURE"), key=lambda rig: rig.name)
    depsgraph = bpy.context.evaluated_depsgraph_get()
    rigs = [rig.evaluated_get(depsgraph) for rig in rigs]
    heads = [(rig.matrix_world @ bone.head)[:] for rig in rigs for bone in rig.pose.bones]
    return np.array(heads).reshape(-1, 3)


def sample_frames():
    """Yield the points at the first frame, and at frames inside each action."""
    scene = bpy.context.scene

    def sample_frame(frame):
        scene.frame_set(int(frame))
        return np.vstack([read_scene_points(), read_joint_positions()])

    yield sample_frame(1)
    for obj in sorted(scene.objects, key=lambda obj: obj.name):
        animation = obj.animation_data
        strips = [strip for track in animation.nla_tracks for strip in track.strips] if animation else []
        for strip in strips:
            animation.action = strip.action
            if hasattr(strip, "action_slot"):
                animation.action_slot = strip.action_slot
            yield sample_frame(np.interp(SAMPLE_TIME_FRACTIONS[0], (0, 1), strip.action.frame_range))
    end_frames = [action.frame_range[1] for action in bpy.data.actions]
    last_frame = max(end_frames, default=scene.frame_end if bpy.data.cache_files else 1)
    for fraction in SAMPLE_TIME_FRACTIONS if last_frame > 1 else ():
        yield sample_frame(1 + fraction * (last_frame - 1))


def main(output_path, fbx_importer, *paths):
    arrays = {}
    for index, path in enumerate(paths):
        # Points are ordered by name, and Blender does not reuse name suffixes above 1,000.
        if index == 0 or paths[index - 1].endswith(".blend") or len(bpy.data.objects) > 1000:
            bpy.ops.wm.read_factory_settings(use_empty=True)
        try:
            import_file(path, fbx_importer)
        except RuntimeError:
            continue
        arrays[f"points{index}"] = np.array(list(sample_frames()))
        bones = (bone for rig in bpy.data.armatures for bone in rig.bones)
        bone_names = sorted(f"{bone.name}<{bone.parent and bone.parent.name}" for bone in bones)
        arrays[f"bones{index}"] = np.array(bone_names, str)
    np.savez(output_path, **arrays)


if __name__ == "__main__":
    main(*sys.argv[1:])
