"""Composes a transform into the root models of an FBX file.

A new parent that holds the transform is exact in every importer, but changes the path of each node. So a model holds
the transform itself where that is known to be exact too. The rotation then goes into `PreRotation`, which premultiplies
the model's own rotation, so rotation curves are unchanged.
"""

from collections.abc import Mapping

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.fbx.curves import ComposeError, store_track, transform_tracks
from canon_core.formats.fbx.records import NAME_SEPARATOR, FbxRecord
from canon_core.formats.fbx.scene import FbxScene, compute_euler_degrees
from canon_core.formats.scene_graph import WRAPPER_NAME, format_wrapper_note
from canon_core.geometry.affine import SimilarityTransform, make_affine, transform_normals, transform_points

_IGNORES_PARENT_SCALE = 2  # a value of InheritType: Maya's segment scale compensation
_STATIC_PROPERTIES = (b"PreRotation", b"RotationPivot", b"RotationOffset", b"ScalingPivot", b"ScalingOffset")
_TRANSLATION_LIMIT_FLAGS = [f"Translation{bound}{axis}".encode() for bound in ("Min", "Max") for axis in "XYZ"]
_CAMERA_VECTORS = {b"Position": transform_points, b"InterestPosition": transform_points, b"UpVector": transform_normals}


def compose_root_transform(scene: FbxScene, transforms: Mapping[int, Array]) -> list[str]:
    """Premultiply each root model by its matrix (4, 4) in `transforms`. Return a note for each wrapper added."""
    transform_world_records(scene, transforms)
    notes = []
    for root, transform in transforms.items():
        try:
            _compose_model_transform(scene, root, transform)
        except ComposeError as reason:
            _add_wrapper(scene, root, SimilarityTransform.from_matrix(transform), str(reason))
            notes.append(format_wrapper_note(scene.get_name(root), str(reason)))
    return notes


def transform_world_records(scene: FbxScene, transforms: Mapping[int, Array]) -> None:
    """Apply the root `transforms` to the data that FBX stores in world space: bind poses and camera vectors."""
    model_matrices = {model: transforms[root] for model, root in scene.tree.root_by_node.items() if root in transforms}

    def transform_matrix_record(record: FbxRecord, model: int) -> None:
        if model in model_matrices:
            record.set_array("d", record.decode_array().reshape(4, 4) @ model_matrices[model].T)

    for pose in scene.find_ids(b"Pose", b"BindPose"):
        for entry in scene.objects[pose].iter_children(b"PoseNode"):
            transform_matrix_record(entry.get_child(b"Matrix"), entry.get_child(b"Node").values[0])
    for cluster in scene.find_ids(b"Deformer", b"Cluster"):  # its `Transform` record is relative to the bone
        for bone in scene.find_inputs(cluster, b"Model")[:1]:
            for name in (b"TransformLink", b"TransformAssociateModel"):
                for record in scene.objects[cluster].iter_children(name):
                    transform_matrix_record(record, bone)
    for camera in scene.find_ids(b"NodeAttribute", b"Camera"):
        for model in model_matrices.keys() & scene.find_owners(camera, b"Model")[:1]:
            for name in filter(scene.objects[camera].find_property, _CAMERA_VECTORS):
                vectors = _CAMERA_VECTORS[name](model_matrices[model], scene.get_vector(camera, name)[None])
                scene.set_vector(camera, name, vectors[0])


def _compose_model_transform(scene: FbxScene, model: int, transform: Array) -> None:
    similarity = SimilarityTransform.from_matrix(transform)
    _check_composable(scene, model, similarity)
    pivot = scene.get_vector(model, b"RotationPivot")
    center = scene.get_vector(model, b"RotationOffset") + pivot  # of the rotation, relative to the translation
    matrices = {
        b"Lcl Translation": make_affine(translation=-center) @ transform @ make_affine(translation=center),
        b"Lcl Scaling": make_affine(similarity.scale * np.eye(3)),
    }
    # All tracks are computed before any is stored, so that a ComposeError leaves the model unmodified.
    tracks = [track for name, matrix in matrices.items() for track in transform_tracks(scene, model, name, matrix)]
    for track in tracks:
        store_track(scene, track)
    for name, matrix in matrices.items():
        scene.set_vector(model, name, transform_points(matrix, scene.get_vector(model, name)))
    if not np.allclose(similarity.rotation, np.eye(3), rtol=0, atol=1e-12):
        _set_pre_rotation(scene, model, similarity.rotation @ scene.get_rotation(model, b"PreRotation"))


def _check_composable(scene: FbxScene, model: int, similarity: SimilarityTransform) -> None:
    if scene.has_ambiguous_transform(model):
        raise ComposeError("importers disagree on its transform")
    pivot_delta = scene.get_vector(model, b"ScalingPivot") - scene.get_vector(model, b"RotationPivot")
    if not np.allclose([pivot_delta, scene.get_vector(model, b"ScalingOffset")], 0, rtol=0, atol=1e-9):
        raise ComposeError("it scales and rotates about different pivots")
    if any(scene.find_inputs(model, b"AnimationCurveNode", name) for name in _STATIC_PROPERTIES):
        raise ComposeError("its pivots or rotation offsets are animated")
    if any(scene.get_number(model, name) for name in _TRANSLATION_LIMIT_FLAGS):
        raise ComposeError("its translation has limits")
    if similarity.scale != 1 and any(_has_scale_compensation(scene, child) for child in scene.tree.children[model]):
        raise ComposeError("its children do not inherit its scale")


def _set_pre_rotation(scene: FbxScene, model: int, rotation: Array) -> None:
    if not scene.get_number(model, b"RotationActive"):
        scene.set_property(model, b"RotationActive", (b"bool", b"", b""), "I", [1])
    scene.set_vector(model, b"PreRotation", compute_euler_degrees(rotation))


def _has_scale_compensation(scene: FbxScene, model: int) -> bool:
    return scene.get_number(model, b"InheritType") == _IGNORES_PARENT_SCALE


def _add_wrapper(scene: FbxScene, root: int, similarity: SimilarityTransform, reason: str) -> None:
    """Add a parent that holds `similarity`. The parent is not animated, so a later edit composes into it."""
    root_name = scene.get_name(root)
    if scene.is_bone(root):
        raise AssetError(f"root bone {root_name!r} cannot be transformed, because {reason}: export it baked")
    if similarity.scale != 1 and _has_scale_compensation(scene, root):
        raise AssetError(f"model {root_name!r} cannot be scaled, because {reason}")

    def add_null_object(kind: bytes, child: FbxRecord) -> int:
        name = WRAPPER_NAME.encode() + NAME_SEPARATOR + kind
        return scene.add_object(FbxRecord(kind, "LSS", [0, name, b"Null"], [child]))

    wrapper = add_null_object(b"Model", FbxRecord(b"Version", "I", [232]))
    scene.add_connection(add_null_object(b"NodeAttribute", FbxRecord(b"TypeFlags", "S", [b"Null"])), wrapper)
    scene.reparent_root(root, wrapper)
    scene.set_property(wrapper, b"DefaultAttributeIndex", (b"int", b"Integer", b""), "I", [0])
    angles = compute_euler_degrees(similarity.rotation)
    scene.set_trs(wrapper, similarity.translation, angles, np.full(3, similarity.scale))
