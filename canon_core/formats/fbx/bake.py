"""Bakes the root transforms and the model transforms of a static FBX file into its vertices."""

from collections.abc import Callable, Mapping

import numpy as np

from canon_core.common.types import Array
from canon_core.formats.fbx.records import FbxRecord
from canon_core.formats.fbx.root_transform import transform_world_records
from canon_core.formats.fbx.scene import FbxScene, compute_euler_degrees
from canon_core.formats.fbx.winding import find_corner_arrays, reverse_winding
from canon_core.formats.protocol import BakeMode
from canon_core.formats.scene_graph import BakeError, is_same_matrix, plan_bake
from canon_core.geometry import affine

_TRS_PROPERTIES = (b"Lcl Translation", b"Lcl Rotation", b"Lcl Scaling")
_OFFSET_PROPERTIES = (b"PreRotation", b"PostRotation", b"RotationOffset", b"ScalingOffset")
_TRANSFORM_BY_LAYER = {
    (b"LayerElementNormal", b"Normals"): affine.transform_normals,
    (b"LayerElementTangent", b"Tangents"): affine.transform_tangents,
    (b"LayerElementBinormal", b"Binormals"): affine.transform_tangents,
}


def bake_transforms(scene: FbxScene, transforms: Mapping[int, Array], bake_mode: BakeMode) -> None:
    """Bake the root `transforms` (4, 4) into `scene`, or raise `BakeError` without modifying it."""
    _check_static(scene)
    models = scene.tree.parents
    geometry_by_model = {model: ids[0] for model in models if (ids := scene.find_inputs(model, b"Geometry"))}
    local_matrices = {model: scene.compute_local_matrix(model) for model in models}
    plan = plan_bake(scene.tree, local_matrices, transforms, geometry_by_model, bake_mode)
    geometry_matrices = _compute_geometry_matrices(scene, geometry_by_model, plan.vertex_matrices)
    transform_world_records(scene, transforms)
    for geometry, matrix in geometry_matrices.items():
        if not is_same_matrix(matrix, np.eye(4)):
            _bake_geometry(scene, geometry, matrix)
    for model, matrix in plan.local_matrices.items():
        pivot = np.zeros(3)
        if model in geometry_by_model and bake_mode != "flat":
            pivot = affine.transform_points(plan.vertex_matrices[model], scene.get_vector(model, b"RotationPivot"))
        has_geometric_transform = not is_same_matrix(scene.compute_geometric_matrix(model), np.eye(4))
        if not is_same_matrix(matrix, local_matrices[model]) or has_geometric_transform or pivot.any():
            _set_matrix(scene, model, matrix, pivot)


def _check_static(scene: FbxScene) -> None:
    if scene.find_ids(b"Deformer", b"Skin") or any(map(scene.is_bone, scene.tree.parents)):
        raise BakeError("the file has a skeleton")
    if scene.find_ids(b"Constraint") or scene.find_ids(b"Cache"):
        raise BakeError("the file has constraints or geometry caches")
    for model, parent in scene.tree.parents.items():
        if any(scene.find_inputs(model, b"AnimationCurveNode", name) for name in _TRS_PROPERTIES):
            raise BakeError("the file has animated nodes")
        if scene.has_ambiguous_transform(model):
            raise BakeError(f"importers disagree on the transform of {scene.get_name(model)!r}")
        if any(scene.get_subtype(geometry) != b"Mesh" for geometry in scene.find_inputs(model, b"Geometry")):
            raise BakeError("the file has curves or surfaces that are not meshes")
        if scene.tree.children[model] and scene.get_subtype(model) in (b"Camera", b"Light"):
            raise BakeError("a camera or a light is the parent of other objects")
        # Only InheritType 1 always gives the product of the parent's matrix and the local matrix.
        if parent is not None and (inherit_type := scene.get_number(model, b"InheritType")) != 1:
            scale = scene.get_vector(parent, b"Lcl Scaling")
            if not np.allclose(scale, 1 if inherit_type else scale[0]):
                raise BakeError(f"a node with InheritType {inherit_type} has a scaled parent")


def _compute_geometry_matrices(
    scene: FbxScene, geometry_by_model: Mapping[int, int], vertex_matrices: Mapping[int, Array]
) -> dict[int, Array]:
    matrices: dict[int, Array] = {}
    for model, geometry in geometry_by_model.items():
        matrix = vertex_matrices[model] @ scene.compute_geometric_matrix(model)
        if not is_same_matrix(matrices.setdefault(geometry, matrix), matrix):
            raise BakeError("instances of one mesh would become copies")
        if np.linalg.det(matrix) < 0:
            find_corner_arrays(scene.objects[geometry])  # raises before anything is modified
        if not affine.is_similarity(matrix) and _find_blend_shapes(scene, geometry):
            raise BakeError("a mesh with blend shapes is scaled non-uniformly")
    return matrices


def _find_blend_shapes(scene: FbxScene, geometry: int) -> set[int]:
    return {shape for channel in scene.find_subdeformers(geometry) for shape in scene.find_inputs(channel, b"Geometry")}


def _bake_geometry(scene: FbxScene, geometry: int, matrix: Array) -> None:
    def transform_arrays(owner: FbxRecord, name: bytes, transform_values: Callable[[Array, Array], Array]) -> None:
        for record in owner.iter_children(name):
            record.set_array("d", transform_values(matrix, record.decode_array().reshape(-1, 3)))

    mesh = scene.objects[geometry]
    if np.linalg.det(matrix) < 0:
        reverse_winding(mesh)
    transform_arrays(mesh, b"Vertices", affine.transform_points)
    for (layer_name, array_name), transform_values in _TRANSFORM_BY_LAYER.items():
        for layer in mesh.iter_children(layer_name):
            transform_arrays(layer, array_name, transform_values)
    for shape in _find_blend_shapes(scene, geometry):  # a shape stores offsets from the mesh
        transform_arrays(scene.objects[shape], b"Vertices", affine.transform_vectors)
        transform_arrays(scene.objects[shape], b"Normals", affine.transform_normals)
    if mesh.find_property(b"BBoxMin") and (vertices := mesh.find_child(b"Vertices")):
        scene.set_vector(geometry, b"BBoxMin", vertices.decode_array().reshape(-1, 3).min(axis=0))
        scene.set_vector(geometry, b"BBoxMax", vertices.decode_array().reshape(-1, 3).max(axis=0))


def _set_matrix(scene: FbxScene, model: int, matrix: Array, pivot: Array) -> None:
    """Store `matrix` as plain TRS. `pivot` is nonzero only for a pure translation, on which it has no effect."""
    rotation, scale = affine.decompose_rotation_scale(matrix)
    scene.set_trs(model, matrix[:3, 3], compute_euler_degrees(rotation.as_matrix()), scale)
    for name in (*_OFFSET_PROPERTIES, b"GeometricTranslation", b"GeometricRotation"):
        scene.set_vector(model, name, np.zeros(3))
    scene.set_vector(model, b"GeometricScaling", np.ones(3))
    scene.set_vector(model, b"RotationPivot", pivot)
    scene.set_vector(model, b"ScalingPivot", pivot)
    scene.reset_rotation_order(model)
