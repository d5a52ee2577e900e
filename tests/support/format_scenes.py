"""Saves and exports small scenes with Blender. Usage, with bpy installed: python format_scenes.py DIRECTORY"""

import sys
from pathlib import Path

import bpy


def reset_scene():
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.scene.frame_end = 20


def add_wedge(name, location=(0, 0, 0), rotation=(0, 0, 0), scale=(1, 1, 1), parent=None, collection=None):
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata([(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3)], [], [(0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)])
    return add_object(name, mesh, location, rotation, scale, parent, collection)


def add_object(name, data, location=(0, 0, 0), rotation=(0, 0, 0), scale=(1, 1, 1), parent=None, collection=None):
    obj = bpy.data.objects.new(name, data)
    obj.location, obj.rotation_euler, obj.scale, obj.parent = location, rotation, scale, parent
    (collection or bpy.context.scene.collection).objects.link(obj)
    return obj


def add_collection(name):
    collection = bpy.data.collections.new(name)
    bpy.context.scene.collection.children.link(collection)
    return collection


def insert_keyframes(owner, data_path, first, last):
    for frame, value in ((1, first), (20, last)):
        setattr(owner, data_path, value)
        owner.keyframe_insert(data_path, frame=frame)


def save_blend(path):
    bpy.ops.wm.save_as_mainfile(filepath=str(path.with_suffix(".blend")), compress=True)


def export_all_formats(path):
    bpy.context.scene.frame_set(1)
    bpy.ops.export_scene.gltf(filepath=f"{path}.glb", export_cameras=True, export_lights=True)
    bpy.ops.export_scene.fbx(
        filepath=f"{path}.fbx", add_leaf_bones=False, bake_anim_use_all_actions=False, bake_anim_use_nla_strips=False
    )
    usd_options = {"export_animation": True, "export_shapekeys": False, "convert_world_material": False}
    bpy.ops.wm.usd_export(filepath=f"{path}.usdc", **usd_options)
    bpy.ops.wm.usd_export(
        filepath=f"{path}.usda",
        convert_orientation=True,
        export_global_forward_selection="X",
        convert_scene_units="CENTIMETERS",
        **usd_options,
    )
    save_blend(path)


def build_static_scene(directory):
    """Build a hierarchy, a shape key, a collider, a camera and a light."""
    reset_scene()
    body = add_wedge("Body", (1, 0, 0.5), (0.3, 0.2, 0.1), (2, 2, 2))
    add_wedge("Door", (0, 1, 0), (0, 0, 1), (1, 2, 0.5), parent=body)
    add_wedge("UCX_Body_01", (1, 0, 0.5))
    crate = add_wedge("Crate", (9, 2, 0), (0, 0.5, 0))
    crate.shape_key_add(name="Basis")
    crate.shape_key_add(name="Dented").data[3].co = (0.5, 0.5, 2)
    add_object("Camera", bpy.data.cameras.new("Camera"), (0, -9, 2), (1.4, 0, 0))
    add_object("Lamp", bpy.data.lights.new("Lamp", "SPOT"), (0, 0, 3), (0.2, 0, 0), parent=body)
    export_all_formats(directory / "kit")


def build_skinned_scene(directory):
    """Build a skinned mesh with root motion, and an animation clip without the mesh."""
    reset_scene()
    rig = add_object("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.view_layer.objects.active = rig
    bpy.ops.object.mode_set(mode="EDIT")
    hips, spine = (rig.data.edit_bones.new(name) for name in ("Hips", "Spine"))
    hips.tail, spine.head, spine.tail, spine.parent = (0, 0, 1), (0, 0, 1), (0, 0.5, 3), hips
    bpy.ops.object.mode_set(mode="OBJECT")
    skin = add_wedge("Skin", parent=rig)
    skin.vertex_groups.new(name="Hips").add([0, 1, 2], 1, "REPLACE")
    skin.vertex_groups.new(name="Spine").add([3], 1, "REPLACE")
    skin.modifiers.new("Rig", "ARMATURE").object = rig
    insert_keyframes(rig, "location", (0, 0, 0), (1, -3, 0.5))
    insert_keyframes(rig, "rotation_euler", (0, 0, 0), (0, 0.2, 1))
    insert_keyframes(rig.pose.bones["Spine"], "rotation_quaternion", (1, 0, 0, 0), (0.8, 0.6, 0, 0))
    export_all_formats(directory / "hero")
    bpy.data.objects.remove(skin)
    export_all_formats(directory / "hero@walk")


def build_delta_transform_scene(directory):
    """Build delta transforms in each rotation mode, and instances of a visible and of an excluded collection."""
    reset_scene()
    for mode in ("QUATERNION", "AXIS_ANGLE", "ZXY"):
        wedge = add_wedge(mode, (len(mode), 1, 0), (0.3, 0.1, 0.9), (1, -2, 1))
        wedge.rotation_mode, wedge.delta_location, wedge.delta_rotation_euler = mode, (0, 0, 1), (0.5, 0, 0)
    for name in ("Visible", "Excluded"):
        source = add_collection(name)
        source.instance_offset = (1, 0, 0)
        add_wedge(f"{name} source", (2, 2, 0), collection=source)
        instancer = add_object(f"{name} instancer", None, (0, 5, len(name)), (0, 0, 1))
        instancer.instance_type, instancer.instance_collection = "COLLECTION", source
    bpy.context.view_layer.layer_collection.children["Excluded"].exclude = True
    bpy.context.view_layer.objects.active = wedge
    bpy.ops.object.mode_set(mode="EDIT")
    save_blend(directory / "delta_transforms")


def build_linked_scene(directory):
    reset_scene()
    (directory / "linked/parts").mkdir(parents=True)
    image = bpy.data.images.new("wood", 2, 2)
    image.filepath_raw = str(directory / "linked/parts/wood.png")
    image.save()
    material = bpy.data.materials.new("Wood")
    material.use_nodes = True
    material.node_tree.nodes.new("ShaderNodeTexImage").image = image
    add_wedge("Leg", (1, 0, 0), collection=add_collection("Legs")).data.materials.append(material)
    save_blend(directory / "linked/parts/legs")
    bpy.ops.file.make_paths_relative()
    save_blend(directory / "linked/parts/legs")
    reset_scene()
    add_wedge("Top")
    save_blend(directory / "linked/table")
    library_path = directory / "linked/parts/legs.blend"
    with bpy.data.libraries.load(str(library_path), link=True, relative=True) as (_, linked_data):
        linked_data.collections = ["Legs"]
    bpy.context.scene.collection.children.link(linked_data.collections[0])
    save_blend(directory / "linked/table")


def build_constrained_scene(directory):
    reset_scene()
    add_wedge("Constrained").constraints.new("LIMIT_ROTATION").use_limit_x = True
    save_blend(directory / "constrained")


def build_scripted_scene(directory):
    """Build a startup script and a driver, each of which creates the file `executed` if it runs."""
    reset_scene()
    code = f"open({str(directory / 'executed')!r}, 'w').close() or 1"
    script = bpy.data.texts.new("start.py")
    script.write(code)
    script.use_module = True
    add_wedge("Driven").driver_add("pass_index").driver.expression = code
    save_blend(directory / "scripted")


def build_nested_instances_scene(directory):
    """Build six levels of ten instances each, a million in total, and save them without evaluating the scene."""
    reset_scene()
    inner = bpy.data.collections.new("0")
    add_wedge("Seed", collection=inner)
    for level in range(6):
        outer = bpy.data.collections.new(f"{level + 1}")
        for _ in range(10):
            instancer = add_object("Copy", None, collection=outer)
            instancer.instance_type, instancer.instance_collection = "COLLECTION", inner
        inner = outer
    bpy.context.scene.collection.children.link(inner)
    bpy.data.libraries.write(str(directory / "nested.blend"), {bpy.context.scene})


if __name__ == "__main__":
    for build_scene in (
        build_static_scene,
        build_skinned_scene,
        build_delta_transform_scene,
        build_linked_scene,
        build_constrained_scene,
        build_scripted_scene,
        build_nested_instances_scene,
    ):
        build_scene(Path(sys.argv[1]))
    for backup in Path(sys.argv[1]).rglob("*.blend1"):
        backup.unlink()
