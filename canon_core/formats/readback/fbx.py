"""Samples the meshes and bones of an FBX file, in the rest pose."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.formats import readback
from canon_core.formats.fbx.scene import FbxScene
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import BASIS_POINTS, Comparison, Sample
from canon_core.formats.scene_graph import resolve_root_transforms


def read_comparisons(edit: EditRequest, output_path: Path) -> Iterator[Comparison]:
    """Yield the source and output points of each sampled model."""
    scene = FbxScene(edit.source)
    tree, transforms = scene.tree, resolve_root_transforms(edit.transform, scene.tree.roots, scene.find_top_objects)
    models = [model for model in tree.parents if scene.is_bone(model) or scene.find_inputs(model, b"Geometry")]
    models = readback.select_nodes(models)
    source_samples = _sample_models(scene, models)
    del scene  # releases the content of the source
    scene = FbxScene(output_path)
    for model, source, output in zip(models, source_samples, _sample_models(scene, models), strict=True):
        transform = transforms.get(tree.root_by_node[model], np.eye(4))
        yield Comparison(f"model {scene.get_name(model)!r}", transform, source, output)


def _sample_models(scene: FbxScene, models: list[int]) -> list[Sample]:
    matrices = readback.compute_world_matrices(scene.tree, models, scene.compute_local_matrix)
    sample_geometry, samples = cache(partial(_sample_geometry, scene)), []
    for model in models:
        geometries = scene.find_inputs(model, b"Geometry")
        points = sample_geometry(geometries[0]) if geometries else BASIS_POINTS
        samples.append(Sample(points, matrices[model] @ scene.compute_geometric_matrix(model)))
    return samples


def _sample_geometry(scene: FbxScene, geometry: int) -> Array:
    if scene.get_subtype(geometry) != b"Mesh":
        return BASIS_POINTS
    record = scene.objects[geometry].find_child(b"Vertices")
    vertices = record.decode_array().reshape(-1, 3) if record else np.empty((0, 3))
    return vertices[readback.select_indices(len(vertices), readback.MESH_SAMPLE_COUNT)]
