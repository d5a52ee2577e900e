"""Fit the layout networks on scenes that are generated from training meshes.

python -m canon_core.training.scene_layout CORPUS EXTRA_CORPUS CACHE_DIRECTORY
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import typer
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from canon_core import synthetic
from canon_core.common.types import Array
from canon_core.formats.csv_table import read_csv_table
from canon_core.geometry.layout.features import compute_front_features, compute_layout_features
from canon_core.geometry.layout.network import (
    LAYOUT_CLASSES,
    MISSED_INDEX,
    OBJECT_INDEX,
    WEIGHTS_FORMAT,
    WEIGHTS_PATH,
    compute_logits,
)
from canon_core.geometry.layout.samples import (
    GATE_SAMPLE_COUNT,
    MAX_AXIS_COUNT,
    LayoutSamples,
    find_dominant_plane_normal,
    propose_up_axes,
)
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, sample_random_rotation
from canon_core.sources import Mesh
from canon_core.synthetic.glb import GLTF_FROM_BLENDER
from canon_core.synthetic.scans import scan_surface
from canon_core.synthetic.scenes import SCENE_GENERATORS, SceneComposer, generate_open_tile
from canon_core.tensor_file import write_tensor_file

MeshPool = dict[str, list[TriangleMesh]]
Example = tuple[str, str | None, Mesh]  # the generator's name, the layout class and an upright mesh

# Each generator's class, or None for a single object, and its number of examples in one shard.
SHARD_COMPOSITION = {
    "object_on_ground": ("object_on_ground", 70), "tabletop": ("scene", 25), "street": ("scene", 40),
    "room": ("scene", 55), "depth_frame": ("scene", 75), "facade": ("facade", 45), "one_sided_object": (None, 70),
    "object_cloud": (None, 40), "object": (None, 220), "kit_piece": (None, 40), "environment": ("scene", 8),
}  # fmt: skip
MAX_LABEL_RADIANS = np.radians(10)
HELD_OUT_STRIDE = 8  # every eighth mesh appears only in shard 0, which calibrates the confidence
MIN_PLANAR_FRACTION, OPEN_TILE_COUNT, PLANAR_SEED = 0.42, 300, 1000
FACADE_COUNT, FACADE_SEED = 300, 1001
BATCH_SIZE = 128


def load_corpus_meshes(corpus: Path, split: str) -> Iterator[tuple[str, TriangleMesh]]:
    """Yield the category and the Z-up geometry of each glTF model of `split` in the manifest of `corpus`."""
    for _, row in read_csv_table(corpus / "manifest.csv", ("path", "split", "category")).iter_records():
        if row["split"] == split:
            mesh = trimesh.load_mesh(corpus / row["path"], process=False, skip_materials=True)
            yield row["category"], TriangleMesh(np.array(mesh.vertices) @ GLTF_FROM_BLENDER, np.array(mesh.faces))


def load_extra_meshes(corpus: Path) -> Iterator[tuple[str, TriangleMesh]]:
    """Yield the category and the Z-up geometry of each mesh in the `.npz` shards of `corpus`."""
    archives = {path.name: np.load(path) for path in corpus.glob("*.npz")}
    for _, row in read_csv_table(corpus / "manifest.csv", ("shard", "index", "category")).iter_records():
        vertices, faces = (archives[row["shard"]][prefix + row["index"]] for prefix in "vf")
        yield row["category"], TriangleMesh(vertices / 65534 @ GLTF_FROM_BLENDER, faces.astype(np.int32))


def group_meshes(meshes: Iterable[tuple[str, TriangleMesh]]) -> MeshPool:
    """Group (category, mesh) pairs by category."""
    pool = defaultdict(list)
    for category, mesh in meshes:
        pool[category].append(mesh)
    return dict(pool)


def generate_example(composer: SceneComposer, name: str) -> Mesh:
    """Return an upright example of `name`, which is a key of `SHARD_COMPOSITION`."""
    if name in SCENE_GENERATORS:
        return SCENE_GENERATORS[name](composer)
    if name in ("kit_piece", "environment"):
        generators = synthetic.KIT_PIECE_GENERATORS if name == "kit_piece" else synthetic.ENVIRONMENT_GENERATORS
        return synthetic.generate_model(composer.rng.choice(list(generators)), int(composer.rng.integers(10**6))).mesh
    mesh = composer.sample_mesh()
    return scan_surface(mesh, [], composer.rng) if name == "object_cloud" else Mesh(mesh.vertices, mesh.faces)


def generate_mixed_examples(pool: MeshPool, rng: np.random.Generator) -> Iterator[Example]:
    """Yield the examples of `SHARD_COMPOSITION`."""
    composer = SceneComposer(pool, rng)
    for name, (layout_class, count) in SHARD_COMPOSITION.items():
        yield from ((name, layout_class, generate_example(composer, name)) for _ in range(count))


def generate_planar_objects(pool: MeshPool, rng: np.random.Generator) -> Iterator[Example]:
    """Yield the single objects that most resemble ground: those with one large plane, open ones, and floor tiles."""
    for mesh in (mesh for meshes in pool.values() for mesh in meshes):
        samples = LayoutSamples.from_mesh(TriangleMesh(mesh.vertices, mesh.faces), GATE_SAMPLE_COUNT)
        is_parallel = np.abs(samples.normals @ find_dominant_plane_normal(samples)) > 0.95
        if is_parallel.mean() > MIN_PLANAR_FRACTION or np.linalg.norm(samples.normals.mean(0)) > 0.2:
            yield "planar_object", None, Mesh(mesh.vertices, mesh.faces)
    for _ in range(OPEN_TILE_COUNT):
        yield "open_tile", None, generate_open_tile(rng)


def generate_facades(pool: MeshPool, rng: np.random.Generator) -> Iterator[Example]:
    """Yield further facades, which are the most difficult class."""
    composer = SceneComposer(pool, rng)
    yield from (("facade", "facade", composer.generate_facade()) for _ in range(FACADE_COUNT))


def compute_shard(examples: Iterable[Example], rng: np.random.Generator) -> dict[str, Array]:
    """Rotate `examples` at random. Return their features and labels for both networks."""
    columns = defaultdict(list)
    for name, layout_class, example in examples:
        rotation = sample_random_rotation(rng)
        vertices, inputs = example.vertices @ rotation.T, {}
        if example.faces is None:
            samples = LayoutSamples.from_points(vertices)
        else:
            mesh = TriangleMesh(vertices, example.faces)
            samples, gate_samples = LayoutSamples.from_mesh(mesh), LayoutSamples.from_mesh(mesh, GATE_SAMPLE_COUNT)
            inputs["gate"] = gate_samples, find_dominant_plane_normal(gate_samples)[None], 2
        inputs["full"] = samples, propose_up_axes(samples), 2 * MAX_AXIS_COUNT
        if layout_class == "facade":
            fronts, front_features = compute_front_features(samples, rotation @ UP_AXIS)
            columns["front.features"].append(front_features[np.argsort((fronts @ rotation)[:, 1])])
        for network, (samples, axes, row_count) in inputs.items():
            features = compute_layout_features(samples, axes)
            directions = np.stack([axes, -axes], 1).reshape(-1, 3) @ rotation
            up_index = directions[:, 2].argmax()
            label = OBJECT_INDEX if layout_class is None else MISSED_INDEX
            if layout_class and directions[up_index, 2] > np.cos(MAX_LABEL_RADIANS):
                label = 3 * up_index + LAYOUT_CLASSES.index(layout_class)
            columns[f"{network}.features"].append(np.resize(features, (row_count, features.shape[1])))
            columns[f"{network}.counts"].append(len(features))
            columns[f"{network}.labels"].append(label % (3 * row_count + 2))
            columns[f"{network}.names"].append(name)
    return {key: np.array(values) for key, values in columns.items()}


def fit_network(shards: list[dict[str, Array]], name: str, member_count: int, width: int, epoch_count: int) -> Any:
    """Return the weights of the network `name`, fitted on `shards[1:]`, with a temperature fitted on `shards[0]`."""
    import torch  # only this step needs it

    torch.manual_seed(0)
    features, counts, labels = (
        torch.from_numpy(np.concatenate([shard[f"{name}.{column}"] for shard in shards]))
        for column in ("features", "counts", "labels")
    )
    mean, std = features.mean((0, 1)), features.std((0, 1)) + 0.03
    features = ((features - mean) / std).clip(-5, 5)
    shapes = dict.fromkeys(("own", "opposite", "context"), (width, width))
    shapes |= {"input": (features.shape[2], width), "direction": (width, 3), "asset": (width, 2)}
    weights = {
        key: (0.6 * torch.randn(member_count, rows + 1, columns) / rows**0.5).requires_grad_()
        for key, (rows, columns) in shapes.items()
    }

    def compute_losses(indices: Any, dropout: float, temperature: float = 1.0) -> Any:
        inputs = features[indices]
        inputs = inputs * (torch.rand(len(inputs), 1, inputs.shape[2]) >= dropout) / (1 - dropout)
        directions, asset = compute_logits(weights, inputs, torch.relu, lambda x: x.amax(2))
        directions = directions - 1e4 * (torch.arange(inputs.shape[1]) >= counts[indices, None])[..., None]
        rows = torch.arange(len(indices))
        logits = torch.cat([directions.flatten(2), asset], 2) / temperature
        return -logits.log_softmax(2)[:, rows, labels[indices]]

    held_out_count = len(shards[0][f"{name}.labels"])
    orders = [held_out_count + torch.randperm(len(labels) - held_out_count) for _ in range(epoch_count)]
    batches = torch.cat(orders).split(BATCH_SIZE)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=0.15, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=len(batches), pct_start=0.15)
    for indices in batches:
        optimizer.zero_grad()
        compute_losses(indices, 0.2).mean().backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        held_out = torch.arange(held_out_count)
        temperature = min(np.arange(1, 2.5, 0.1), key=lambda t: -(-compute_losses(held_out, 0, t)).logsumexp(0).mean())
        tensors = weights | {"mean": mean, "std": std, "temperature": torch.tensor([temperature])}
        return {f"{name}.{key}": value.detach().half().numpy() for key, value in tensors.items()}


def fit_front_weights(features: Array) -> Array:
    """Fit a softmax regression to `features` (N, 4, D), in which the true front comes first."""

    def compute_loss(weights: Array) -> float:
        return float(0.02 * weights @ weights - log_softmax(features @ weights, axis=1)[:, 0].sum())

    return minimize(compute_loss, np.zeros(features.shape[2])).x


def train_networks(corpus: Path, extra_corpus: Path, cache_directory: Path, shard_count: int = 8) -> None:
    """Generate the shards that `cache_directory` lacks, fit both networks, and replace the built-in weights."""
    cache_directory.mkdir(parents=True, exist_ok=True)
    generators = dict.fromkeys(range(shard_count), generate_mixed_examples)
    generators |= {PLANAR_SEED: generate_planar_objects, FACADE_SEED: generate_facades}
    paths = {seed: cache_directory / f"{seed}.npz" for seed in generators}
    if missing_seeds := [seed for seed, path in paths.items() if not path.exists()]:
        meshes = [*load_corpus_meshes(corpus, "train"), *load_extra_meshes(extra_corpus)]
        held_out_pool = group_meshes(meshes[::HELD_OUT_STRIDE])
        training_pool = group_meshes(pair for index, pair in enumerate(meshes) if index % HELD_OUT_STRIDE)
        for seed in missing_seeds:
            rng = np.random.default_rng(seed)
            shard = compute_shard(generators[seed](training_pool if seed else held_out_pool, rng), rng)
            np.savez(paths[seed], allow_pickle=False, **shard)
    shards = [dict(np.load(path)) for path in paths.values()]
    tensors = fit_network(shards, "gate", 2, 32, 20) | fit_network(shards, "full", 3, 64, 14)
    tensors["front.weights"] = fit_front_weights(shards[-1]["front.features"])
    write_tensor_file(WEIGHTS_PATH, WEIGHTS_FORMAT, tensors, {})


if __name__ == "__main__":
    with threadpool_limits(1):
        typer.run(train_networks)
