import bpy
import numpy as np
import pytest
from mathutils import Vector

from tests.support import addon
from tests.support.addon import add_object, add_rotated_model, load_mesh, select_objects

SOCKET_OFFSET = np.array([-0.3, -0.1, 0.1])  # from the maximum corner of the bounding box


def read_local_vertices(target):
    return np.array([vertex.co for vertex in target.data.vertices])


def read_weights(target, name):
    index = target.vertex_groups[name].index
    return np.array(
        [sum(element.weight for element in vertex.groups if element.group == index) for vertex in target.data.vertices]
    )


def add_annotated_couch():
    """Add a couch with a vertex group on its +X side, one that grows with height, and a socket Empty."""
    couch = add_object("Source", load_mesh("couch0"), location=(-4, 0, 0), rotation_euler=(0, 0, 0.6))
    points = read_local_vertices(couch)
    couch.vertex_groups.new(name="Side").add(np.flatnonzero(points[:, 0] > 0).tolist(), 1, "REPLACE")
    height = couch.vertex_groups.new(name="Height")
    for index, z in enumerate(points[:, 2] / points[:, 2].max()):
        height.add([index], z, "REPLACE")
    add_object("Socket", parent=couch, location=points.max(0) + SOCKET_OFFSET)["use"] = "lamp"
    return couch


def test_align_superimposes_scaled_copy():
    active, copy = (
        add_object("Active", load_mesh(), rotation_euler=(0.3, 0, 1), location=(5, 0, 1)),
        add_rotated_model(),
    )
    copy.scale = (2, 2, 2)
    select_objects(active, copy)
    before = addon.read_world_vertices(active)
    assert bpy.ops.canon.align_to_active(scale=True) == {"FINISHED"}
    np.testing.assert_array_equal(addon.read_world_vertices(active), before)
    np.testing.assert_allclose(addon.read_world_vertices(copy), before, atol=2e-3)


def test_align_without_move_keeps_location():
    active, other = add_object("Active", load_mesh("couch0")), add_rotated_model("couch1")
    select_objects(active, other)
    bpy.ops.canon.align_to_active(move=False)
    assert addon.measure_error_degrees(other) < 3
    assert (other.location - Vector((1, 2, 3))).length < 1e-5 and other.scale[:] == (1, 1, 1)


def test_transfer_is_idempotent_and_preserves_side():
    source, target = add_annotated_couch(), add_rotated_model("couch1", name="Target")
    target.scale = (2, 2, 2)
    target.modifiers.new("Finer", "SUBSURF").subdivision_type = "SIMPLE"
    target.vertex_groups.new(name="Own").add([0], 0.5, "REPLACE")
    select_objects(source, target)
    for _ in range(2):
        assert bpy.ops.canon.transfer_to_selected() == {"FINISHED"}
    points, (socket,) = read_local_vertices(target), target.children
    assert [group.name for group in target.vertex_groups] == ["Own", "Side", "Height"]
    assert read_weights(target, "Own").sum() == 0.5 and target.modifiers[0].show_viewport
    is_outer = np.abs(points[:, 0]) > 0.4
    assert np.mean((read_weights(target, "Side") > 0.5)[is_outer] == (points[is_outer, 0] > 0)) > 0.97
    assert np.corrcoef(read_weights(target, "Height"), points[:, 2])[0, 1] > 0.9
    bpy.context.view_layer.update()
    relative = target.matrix_world.inverted() @ socket.matrix_world
    np.testing.assert_allclose(relative.translation, points.max(0) + SOCKET_OFFSET, atol=0.2)
    assert (
        relative.translation.z > points[:, 2].max()
        and addon.compute_rotation_degrees(relative.to_3x3().normalized()) < 3
    )
    assert socket["use"] == "lamp"


def test_matching_rejects_unusable_selection(assert_rejected):
    source, target = add_object("Source", load_mesh()), add_rotated_model()
    select_objects(source, target)
    assert_rejected("no vertex groups and no child Empties", bpy.ops.canon.transfer_to_selected)
    select_objects(add_object("Lone"), target)
    assert_rejected("has no geometry", bpy.ops.canon.align_to_active)
    select_objects(target)
    with pytest.raises(RuntimeError, match="and then the active one"):
        bpy.ops.canon.align_to_active()
