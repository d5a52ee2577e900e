"""Measure properties of the default method that `canon evaluate` does not cover."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import trimesh
import typer

from benchmarks.common import CorpusArgument, PoseTrial, compute_accuracy, run_pose_trial, sample_corpus
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.formats import SUFFIXES
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import (
    OCTAHEDRAL_ROTATIONS,
    UP_AXIS,
    compute_rotation_angle,
    find_nearest_octahedral,
    rotation_from_axis_angle,
    sample_random_rotation,
)
from canon_core.methods.multiview.head import PoseHead
from canon_core.options import Options
from canon_core.sources import Mesh, RotatedSource
from canon_core.synthetic.environments import generate_height_field
from canon_core.training.dataset import TrainingAsset, split_folds
from canon_core.training.head.cross_validation import collect_examples, fit_networks
from canon_core.training.head.feature_cache import HeadExample

CLOUD_POINT_COUNT = 50_000
DOWNSTREAM_TOLERANCE_DEGREES = 30

app = typer.Typer()


@app.command("reference-tilt")
def check_reference_tilt(corpus: CorpusArgument) -> None:
    """Check that rotating the reference rotates the results of 12 chairs. Fail if more than one differs."""
    rng = np.random.default_rng(0)
    (path,) = (model.path for model in sample_corpus(corpus, "reference") if model.category == "chair")
    chairs = [model for model in sample_corpus(corpus, "dev") if model.category == "chair"][:12]
    tilt, match_count = sample_random_rotation(rng), 0
    with Engine() as engine:
        references = [engine.reference(RotatedSource(path, rotation), "chair") for rotation in (np.eye(3), tilt)]
        for chair in chairs:
            asset = engine.open(RotatedSource(chair.path, sample_random_rotation(rng)))
            upright, tilted = (engine.solve(asset, reference=reference).rotation for reference in references)
            match_count += int(compute_rotation_angle(tilt @ upright, tilted) < np.radians(2))
    print(f"{match_count} of {len(chairs)} chairs follow the reference's tilt within 2°")
    raise typer.Exit(int(match_count < len(chairs) - 1))


@app.command("kits")
def check_kit_pieces(directory: Path) -> None:
    """Check that the modular kit pieces in DIRECTORY keep their authored pose. Fail if over 2% are rotated."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in SUFFIXES)
    with Engine() as engine:
        rotated = [path for path in paths if not np.array_equal(engine.solve(engine.open(path)).rotation, np.eye(3))]
    print(f"{len(paths) - len(rotated)} of {len(paths)} kit pieces are unchanged", *rotated, sep="\n  rotated: ")
    raise typer.Exit(int(len(rotated) > 0.02 * len(paths)))


@app.command("scans")
def check_scans(corpus: CorpusArgument, limit: int | None = None) -> None:
    """Measure up-axis accuracy on uncolored point clouds and meshes with ground. Fail if it drops by over 0.1."""
    rng = np.random.default_rng(0)
    trials: dict[str, list[PoseTrial]] = {"mesh": [], "cloud": [], "ground": []}
    with Engine() as engine:
        for model in sample_corpus(corpus, "dev", limit):
            mesh = engine.open(model.path).mesh
            sources: list[Path | Mesh] = [model.path, _sample_point_cloud(mesh, rng), _add_ground(mesh, rng)]
            for name, source in zip(trials, sources, strict=True):
                trials[name].append(run_pose_trial(engine, model, rng, source=source))
    accuracies = {name: compute_accuracy(trials[name], symmetry="cinf") for name in trials}
    print(f"up, on {len(trials['mesh'])} dev models:", ", ".join(f"{name} {accuracies[name]:.3f}" for name in trials))
    raise typer.Exit(int(min(accuracies.values()) < accuracies["mesh"] - 0.1))


@app.command("downstream")
def measure_downstream(corpus: CorpusArgument, dev_count: int | None = None, train_count: int | None = None) -> None:
    """Train a head on randomly rotated, Canon-aligned and correctly aligned meshes (the paper's Table 5).

    Each `train` mesh is aligned to its category's reference by a head that was not trained on its source. Views are
    rendered once, in the mesh's own frame, and labeled with the octahedral rotation nearest to each training pose.
    """
    rng = np.random.default_rng(0)
    reference_paths = {model.category: model.path for model in sample_corpus(corpus, "reference")}
    models = [model for model in sample_corpus(corpus, "train") if model.category in reference_paths][:train_count]
    models.sort(key=lambda model: model.category)
    model_by_asset = {
        TrainingAsset(str(model.path), model.path, model.symmetry, model.source): model for model in models
    }
    with tempfile.TemporaryDirectory() as directory, Engine() as engine:

        def create_options(head: PoseHead, name: str) -> Options:
            head.save_weights(path := Path(directory, f"{name}.safetensors"))
            return Options(head=path)

        examples, _ = collect_examples(engine, list(model_by_asset), 0, 0, lambda items, _: items)
        references = {category: engine.reference(path, category) for category, path in reference_paths.items()}
        aligned = {}
        for index, fold in enumerate(split_folds(list(examples))):
            options = create_options(fit_networks(examples, set(fold)), f"fold {index}")
            for asset in fold:
                model = model_by_asset[asset]
                aligned[asset] = run_pose_trial(
                    engine, model, rng, options=options, reference=references[model.category]
                )
        accuracy = compute_accuracy(aligned.values(), DOWNSTREAM_TOLERANCE_DEGREES)
        print(f"Canon aligned {accuracy:.3f} of {len(aligned)} training meshes within 30°")
        training_rotations = {
            "randomly rotated": {asset: sample_random_rotation(rng) for asset in examples},
            "Canon-aligned": {asset: aligned[asset].residual_rotation for asset in examples},
            "correctly aligned": dict.fromkeys(examples, np.eye(3)),
        }
        for name, rotations in training_rotations.items():
            head = fit_networks({asset: [_rotate_example(examples[asset][0], rotations[asset])] for asset in examples})
            options, rng = create_options(head, name), np.random.default_rng(1)
            dev_models = sample_corpus(corpus, "dev", dev_count)
            trials = [run_pose_trial(engine, model, rng, options=options) for model in dev_models]
            accuracy = compute_accuracy(trials, DOWNSTREAM_TOLERANCE_DEGREES)
            print(f"trained on {name} meshes: {accuracy:.3f} of {len(trials)} within 30°", flush=True)


def _sample_point_cloud(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    return Mesh(np.array(trimesh.sample.sample_surface(surface, CLOUD_POINT_COUNT, seed=int(rng.integers(2**31)))[0]))


def _add_ground(mesh: TriangleMesh, rng: np.random.Generator) -> Mesh:
    """Merge `mesh` with a rough ground patch that intersects its base, 1.5 to 3 times as wide, at a random heading."""
    low, high = mesh.vertices.min(0), mesh.vertices.max(0)
    half_width = np.linalg.norm((high - low)[:2]) / 2 * rng.uniform(1.5, 3)
    vertices, faces = generate_height_field(rng, rng.uniform(0.03, 0.1))
    heading = rotation_from_axis_angle(UP_AXIS, rng.uniform(0, 7))
    vertices = half_width * (vertices - [0, 0, vertices[:, 2].mean()]) @ heading.T + [*(low + high)[:2] / 2, low[2]]
    return Mesh(np.concatenate([mesh.vertices, vertices]), np.concatenate([mesh.faces, faces + len(mesh.vertices)]))


def _rotate_example(example: HeadExample, rotation: Array) -> HeadExample:
    """Relabel `example` as if its mesh had been rotated by the octahedral rotation nearest to `rotation`."""
    inverse = OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(rotation)].T
    return replace(example, frames=example.frames @ inverse, cameras=example.cameras @ inverse.astype(np.float32))
