"""Scene builders. Each returns the object that the user selects, rotated by `TEST_ROTATION`."""

import bmesh
import bpy

from tests.support import addon
from tests.support.addon import TEST_ROTATION, add_object, add_rotated_model, load_mesh

ROTATED_TRANSFORM = {"rotation_euler": TEST_ROTATION.to_euler(), "location": (1, 2, 3)}


def build_plain():
    return add_rotated_model()


def build_baked_rotation():
    return add_object("Chair", load_mesh(rotation=TEST_ROTATION))


def build_hierarchy():
    root = add_object("Chair", **ROTATED_TRANSFORM)
    for parity in (0, 1):
        half = load_mesh()
        _delete_every_other_face(half, parity)
        add_object("Half", half, root)
    add_object("Lamp", bpy.data.lights.new("Lamp", "POINT"), root, location=(0, 0, 1))
    return root


def build_parented():
    return add_object(
        "Chair", load_mesh(), add_object("Room", scale=(2, 2, 2), **ROTATED_TRANSFORM), location=(1, 0, 0)
    )


def build_nonuniform_parent():
    return add_object(
        "Chair", load_mesh(), add_object("Room", scale=(1.3, 1, 0.8), **ROTATED_TRANSFORM), location=(1, 0, 0)
    )


def build_negative_scale():
    return add_object("Chair", load_mesh(), scale=(-1, 1, 1), **ROTATED_TRANSFORM)


def build_delta_transform():
    deltas = {"delta_rotation_euler": TEST_ROTATION.to_euler(), "delta_location": (1, 0, 2), "delta_scale": (2, 2, 2)}
    return add_object("Chair", load_mesh(), **deltas)


def build_quaternion_mode():
    return add_object(
        "Chair", load_mesh(), rotation_mode="QUATERNION", rotation_quaternion=TEST_ROTATION.to_quaternion()
    )


def build_shape_keys():
    chair = add_rotated_model()
    chair.shape_key_add()
    key = chair.shape_key_add()
    for point in key.data:
        point.co.x *= 1.2
    key.value = 0.5
    return chair


def build_custom_normals():
    chair = add_rotated_model()
    chair.data.shade_smooth()
    chair.data.normals_split_custom_set_from_vertices([(0, 0.6, 0.8)] * len(chair.data.vertices))
    return chair


def build_keyframed():
    chair = add_object("Chair", load_mesh(), rotation_euler=(0, 2, 0))
    chair.keyframe_insert("rotation_euler", frame=1)
    chair.rotation_euler = TEST_ROTATION.to_euler()
    chair.keyframe_insert("rotation_euler", frame=20)
    bpy.context.scene.frame_set(20)
    return chair


def build_nla_strip():
    chair = build_keyframed()
    animation = chair.animation_data
    animation.nla_tracks.new().strips.new("Fall", 1, animation.action)
    animation.action = None
    bpy.context.scene.frame_set(20)
    return chair


def build_driven():
    chair = add_object("Chair", load_mesh())
    for curve, angle in zip(chair.driver_add("rotation_euler"), TEST_ROTATION.to_euler(), strict=True):
        curve.driver.expression = f"{angle} * frame / 20"
    bpy.context.scene.frame_set(20)
    return chair


def build_skinned():
    """Build a skinned mesh that is not a child of its armature."""
    rig = addon.select_objects(add_object("Rig", bpy.data.armatures.new("Rig"), **ROTATED_TRANSFORM))
    bpy.ops.object.mode_set(mode="EDIT")
    rig.data.edit_bones.new("Bone").tail = (0, 0, 1)
    bpy.ops.object.mode_set(mode="OBJECT")
    chair = add_rotated_model()
    chair.vertex_groups.new(name="Bone").add(range(len(chair.data.vertices)), 1, "REPLACE")
    chair.modifiers.new("Armature", "ARMATURE").object = rig
    rig.pose.bones["Bone"].location = (0.5, 0, 0)
    rig.pose.bones["Bone"].keyframe_insert("location")
    return chair


def build_posed_rig():
    """Build a rig whose rest pose is canonical and whose current, unkeyed pose is rotated."""
    chair = build_skinned()
    rig = chair.modifiers["Armature"].object
    chair.rotation_euler = rig.rotation_euler = (0, 0, 0)
    rig.pose.bones["Bone"].keyframe_insert("rotation_quaternion")
    bpy.context.view_layer.update()
    rig.pose.bones["Bone"].matrix = TEST_ROTATION.to_4x4() @ rig.data.bones["Bone"].matrix_local
    return chair


def build_shared_mesh():
    chair = add_rotated_model()
    add_object("Twin", chair.data, location=(4, 0, 0))
    return chair


def build_mirror_modifier():
    chair = add_rotated_model()
    chair.modifiers.new("Mirror", "MIRROR").use_bisect_axis[0] = True
    return chair


def build_array_modifier():
    chair = add_rotated_model()
    chair.modifiers.new("Array", "ARRAY").relative_offset_displace = (0.3, 0, 0)
    return chair


def build_geometry_nodes_instance():
    source = bpy.data.objects.new("Source", load_mesh())
    tree = bpy.data.node_groups.new("Instance", "GeometryNodeTree")
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
    info = tree.nodes.new("GeometryNodeObjectInfo")
    info.inputs["Object"].default_value, info.inputs["As Instance"].default_value = source, True
    tree.links.new(info.outputs["Geometry"], tree.nodes.new("NodeGroupOutput").inputs[0])
    chair = add_object("Chair", bpy.data.meshes.new("Nothing"), **ROTATED_TRANSFORM)
    chair.modifiers.new("Nodes", "NODES").node_group = tree
    return chair


def build_collection_instance():
    collection = bpy.data.collections.new("Kit")
    collection.objects.link(bpy.data.objects.new("Source", load_mesh()))
    return add_object("Chair", instance_type="COLLECTION", instance_collection=collection, **ROTATED_TRANSFORM)


def build_packed_texture():
    chair = add_rotated_model()
    chair.data.uv_layers.new()
    image = bpy.data.images.new("Wood", 8, 8)
    image.pixels = [0.8, 0.1, 0.1, 1] * 64
    image.pack()
    _add_texture_material(chair, "ShaderNodeTexImage").image = image
    return chair


def build_procedural_texture():
    chair = add_rotated_model()
    _add_texture_material(chair, "ShaderNodeTexNoise")
    return chair


def build_far_from_origin():
    return add_rotated_model(location=(300, -200, 10))


def build_text():
    text_data = bpy.data.curves.new("Text", "FONT")
    text_data.body, text_data.extrude = "F", 0.1
    return add_object("Text", text_data, **ROTATED_TRANSFORM)


def build_curve():
    pipe = bpy.data.curves.new("Pipe", "CURVE")
    pipe.dimensions, pipe.bevel_depth = "3D", 0.1
    spline = pipe.splines.new("POLY")
    spline.points.add(2)
    spline.points.foreach_set("co", [0, 0, 0, 1, 0, 0, 2, 1, 0, -1, 2, 1])
    return add_object("Pipe", pipe, **ROTATED_TRANSFORM)


def build_metaball():
    metaball_data = bpy.data.metaballs.new("Blob")
    for x in (0, 1.5):
        metaball_data.elements.new().co.x = x
    return add_object("Blob", metaball_data, **ROTATED_TRANSFORM)


def link_library_collection(directory):
    """Link a collection "Kit" with a rotated "Chair" from a new file in `directory`."""
    collection = bpy.data.collections.new("Kit")
    collection.objects.link(add_rotated_model())
    bpy.data.libraries.write(str(directory / "kit.blend"), {collection})
    addon.clear_scene()
    with bpy.data.libraries.load(str(directory / "kit.blend"), link=True) as (_, loaded):
        loaded.collections = ["Kit"]
    return loaded.collections[0]


CHAIR_BUILDERS = [
    build_plain, build_baked_rotation, build_hierarchy, build_parented, build_nonuniform_parent, build_negative_scale,
    build_delta_transform, build_quaternion_mode, build_shape_keys, build_custom_normals, build_keyframed,
    build_nla_strip, build_driven, build_skinned, build_shared_mesh, build_mirror_modifier, build_array_modifier,
    build_geometry_nodes_instance, build_collection_instance, build_packed_texture, build_procedural_texture,
    build_far_from_origin,
]  # fmt: skip


def _delete_every_other_face(data, parity):
    editable = bmesh.new()
    editable.from_mesh(data)
    bmesh.ops.delete(editable, geom=list(editable.faces)[parity::2], context="FACES")
    editable.to_mesh(data)
    editable.free()


def _add_texture_material(target, node_type):
    material = bpy.data.materials.new("Paint")
    material.use_nodes = True
    tree = material.node_tree
    texture = tree.nodes.new(node_type)
    tree.links.new(texture.outputs["Color"], tree.nodes["Principled BSDF"].inputs["Base Color"])
    target.data.materials.append(material)
    return texture
