"""Make the encoder's training meshes: each asset with copies that resemble scans and colliders, and scenes."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
from threadpoolctl import threadpool_limits

from canon_core import synthetic
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.point_cloud import build_surfel_mesh
from canon_core.sources import Mesh
from canon_core.synthetic.scans import scan_one_side
from canon_core.synthetic.scenes import SceneComposer
from canon_core.training.augmentation import convert_to_point_cloud, decompose_convex, remesh_with_voxels
from canon_core.training.dataset import SYNTHETIC_GROUP, TrainingAsset, generate_synthetic_asset, is_held_out
from canon_core.training.encoder.extra_corpus import resolve_symmetry
from canon_core.training.encoder.meshes import TrainingMesh, build_training_mesh, load_training_mesh

SCENE_GENERATORS = {
    "tabletop": SceneComposer.generate_tabletop,
    "street": SceneComposer.generate_street,
    "room": SceneComposer.generate_room,
    "depth_frame": SceneComposer.generate_depth_frame,
}
BUST_SAMPLING_WEIGHT = 0.15

MeshConverter = Callable[[TrainingMesh, np.random.Generator], Mesh]


def convert_to_scan(original: TrainingMesh, rng: np.random.Generator) -> Mesh:
    """Remesh `original` and keep its colors. A quarter of the results have no underside."""
    scan = _apply_with_colors(remesh_with_voxels, original, rng)
    assert scan.faces is not None
    is_captured = scan.vertices[scan.faces, 2].max(1) > scan.vertices[:, 2].min() + 0.03 * np.ptp(scan.vertices[:, 2])
    return replace(scan, faces=scan.faces[is_captured]) if rng.random() < 0.25 and is_captured.mean() > 0.5 else scan


def convert_to_partial_scan(original: TrainingMesh, rng: np.random.Generator) -> Mesh:
    """Keep the colored surface that cameras on one side see."""
    return _apply_with_colors(scan_one_side, original, rng)


def convert_to_colored_points(original: TrainingMesh, rng: np.random.Generator) -> Mesh:
    """Sample the whole surface, with its colors."""
    return _apply_with_colors(convert_to_point_cloud, original, rng)


def convert_to_collider(original: TrainingMesh, rng: np.random.Generator) -> Mesh:
    """Approximate `original` by convex hulls without colors."""
    return decompose_convex(_get_geometry(original).normalized, rng)


def place_on_ground(original: TrainingMesh, rng: np.random.Generator) -> Mesh:
    """Stand `original` on a patch of ground, at a random heading."""
    return _triangulate_points(SceneComposer({"": [_get_geometry(original)]}, rng).generate_object_on_ground())


CONVERTER_WEIGHTS: dict[MeshConverter, float] = {
    convert_to_scan: 0.2,
    convert_to_partial_scan: 0.07,
    place_on_ground: 0.05,
    convert_to_collider: 0.04,
    convert_to_colored_points: 0.03,
}
"""The fractions of an asset's views. The other views show the unchanged asset."""
AUGMENTED_FRACTION = sum(CONVERTER_WEIGHTS.values())


def create_mesh_copies(asset: TrainingAsset, has_all_copies: bool) -> list[TrainingMesh]:
    """Return `asset` with a copy from each of `CONVERTER_WEIGHTS` or from a random one. A person also gets a bust."""
    original = load_training_mesh(resolve_symmetry(asset) if isinstance(asset.source, Mesh) else asset)
    rng, weights = np.random.default_rng(zlib.crc32(original.vertices.tobytes())), CONVERTER_WEIGHTS
    if not has_all_copies:
        index = rng.choice(len(weights), p=np.array(list(weights.values())) / AUGMENTED_FRACTION)
        weights = {list(weights)[index]: AUGMENTED_FRACTION}
    meshes = [replace(original, sampling_weight=1 - AUGMENTED_FRACTION)]
    for convert, weight in weights.items():
        labeled_asset = original.asset
        if convert is place_on_ground:
            labeled_asset = replace(labeled_asset, symmetry="cinf", is_front_known=False)
        meshes.append(_build_copy(labeled_asset, convert(original, rng), weight))
    if asset.category == "person" and original.asset.is_front_known:
        meshes.append(
            _build_copy(original.asset, convert_to_scan(_crop_to_bust(original, rng), rng), BUST_SAMPLING_WEIGHT)
        )
    return meshes


def generate_scene_meshes(meshes: Sequence[TrainingMesh], count_per_generator: int) -> list[TrainingMesh]:
    """Compose scenes from the unchanged `meshes` that are not held out. A scene has an up axis and no front."""
    meshes_by_category = defaultdict(list)
    for mesh in meshes:
        if not (mesh.is_augmented or is_held_out(mesh.asset)):
            meshes_by_category[mesh.asset.category].append(_get_geometry(mesh))
    composer, scenes = SceneComposer(meshes_by_category, np.random.default_rng(0)), []
    for name, generate_scene in SCENE_GENERATORS.items():
        for _ in range(count_per_generator):
            scene = _triangulate_points(generate_scene(composer))
            asset = TrainingAsset(name, scene, "cinf", SYNTHETIC_GROUP, category=name, is_front_known=False)
            scenes.append(_build_copy(asset, scene, 1.0))
    return scenes


def load_mesh_groups(
    assets: Sequence[TrainingAsset], extra_assets: Sequence[TrainingAsset], synthetic_count: int, scene_count: int
) -> list[list[TrainingMesh]]:
    """Return the meshes of `assets`, of `extra_assets`, of generated shapes and of scenes. Counts are per generator."""
    synthetic_assets = [
        generate_synthetic_asset(category, seed)
        for category in synthetic.ALL_GENERATORS
        for seed in range(synthetic_count)
    ]
    groups = []
    with get_context("spawn").Pool(initializer=threadpool_limits, initargs=(1,)) as pool:
        for members in (assets, extra_assets, synthetic_assets):
            copies = pool.starmap(create_mesh_copies, [(asset, members is assets) for asset in members], 4)
            groups.append([mesh for meshes in copies for mesh in meshes])
    return [*groups, generate_scene_meshes(groups[0] + groups[1], scene_count)]


def _get_geometry(mesh: TrainingMesh) -> TriangleMesh:
    return TriangleMesh(mesh.vertices.astype(float), mesh.faces)


def _triangulate_points(mesh: Mesh) -> Mesh:
    """Replace a point cloud by surfels, as the engine does."""
    if mesh.faces is not None:
        return mesh
    surfels = build_surfel_mesh(mesh.vertices)[0]
    return Mesh(surfels.vertices, surfels.faces)


def _apply_with_colors(
    augment: Callable[[TriangleMesh, np.random.Generator], Mesh], original: TrainingMesh, rng: np.random.Generator
) -> Mesh:
    """Apply `augment`, and give each vertex of the result the color of the nearest surface sample of `original`."""
    geometry = _get_geometry(original).normalized
    result, samples = _triangulate_points(augment(geometry, rng)), geometry.surface_samples
    corners = original.faces[samples.face_indices]
    colors = original.sample_colors(
        corners[:, 0], (samples.barycentric_weights[..., None] * original.uvs[corners]).sum(1)
    )
    return Mesh(result.vertices, result.faces, colors[samples.tree.query(result.vertices)[1]])


def _build_copy(asset: TrainingAsset, mesh: Mesh, sampling_weight: float) -> TrainingMesh:
    copy = build_training_mesh(asset, mesh)
    return replace(copy, part_centers=0 * copy.part_centers, sampling_weight=sampling_weight, is_augmented=True)


def _crop_to_bust(person: TrainingMesh, rng: np.random.Generator) -> TrainingMesh:
    """Keep the top 20% to 35% of a standing person, unless that has too few faces."""
    corners, top = person.vertices[person.faces], person.vertices[:, 2].max()
    height = rng.uniform(0.2, 0.35) * np.ptp(person.vertices[:, 2])
    mask = (corners[..., 2].min(1) > top - height) & (np.abs(corners[..., 0]).max(1) < 0.8 * height)
    if mask.sum() < 100:
        return person
    bust = _get_geometry(person).select_faces(mask)
    used = np.unique(person.faces[mask])
    attributes = {name: getattr(person, name)[used] for name in ("colors", "uvs", "texture_indices", "part_centers")}
    return replace(person, vertices=bust.vertices, faces=bust.faces, **attributes)
