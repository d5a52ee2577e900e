"""Measure `canon match` on annotated shapes, and `canon register` on simulated scans."""

import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, product
from pathlib import Path
from typing import Annotated

import numpy as np
import psutil
import trimesh
import typer
from rich.console import Console

from benchmarks.common import TOLERANCE_DEGREES, CorpusArgument, CorpusModel, read_corpus
from canon_core.common.types import Array
from canon_core.correspondence.annotations import AnnotatedSource, read_annotations
from canon_core.correspondence.embedding import Dinov2Embedding, Embedding
from canon_core.correspondence.file_io import match_points
from canon_core.correspondence.learned.config import EmbeddingTrainingConfig, LossName
from canon_core.correspondence.matching import ShapeCorrespondence
from canon_core.correspondence.points_csv import read_points
from canon_core.correspondence.prepared_shape import OrientedShape, PreparedShape
from canon_core.correspondence.registration import register_shapes
from canon_core.correspondence.relative_pose import OrientedPair
from canon_core.engine import Engine
from canon_core.evaluation.correspondence import (
    build_error_table,
    sample_pairs,
    save_correspondence_scores,
    score_pairs,
)
from canon_core.geometry.closest_point import ClosestPointQuery
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.methods.one_shot.segmentation import detect_in_pose
from canon_core.methods.one_shot.support_poses import build_detection_cameras
from canon_core.options import Options, Setup
from canon_core.perception.patch_features import EncoderPatchExtractor
from canon_core.perception.transfer_detector import PATCHES_PER_SIDE, TransferDetector
from canon_core.sources import Mesh
from canon_core.synthetic import generate_model
from tests.support.depth_scan import simulate_depth_scan

MAX_PAIR_COUNT = 1000
LOSS_NAMES: tuple[LossName, ...] = ("geodesic", "push-pull")

app = typer.Typer()
DataArgument = Annotated[Path, typer.Argument(help="The directory with keypointnet/ and shrec20/.", exists=True)]
OnlyOption = Annotated[list[str] | None, typer.Option(help="A dataset below DATA, such as keypointnet/mug.")]
OutOption = Annotated[Path | None, typer.Option(help="A directory for the errors of each pair.")]


@dataclass(frozen=True, eq=False)
class ScanTrial:
    """A depth `scan` of `model`, rotated by `rotation` (3, 3) and translated, and a `reference` of its category."""

    model: CorpusModel
    scan: Mesh
    rotation: Array
    reference: Path

    def compute_error_degrees(self, rotations: Array) -> Array:
        """Return the error of each of `rotations` (..., 3, 3), modulo the model's symmetry."""
        return np.degrees(compute_pose_errors(rotations @ self.rotation, self.model.symmetry))


def iter_scan_trials(engine: Engine, corpus: Path, split: str) -> Iterator[ScanTrial]:
    """Yield scans of `split` in a seeded order, alternately as point clouds and meshes.

    For the `train` split, the reference is a `train` model of another family.
    """
    rng, has_faces = np.random.default_rng(0), False
    models, references = read_corpus(corpus, split), read_corpus(corpus, "train" if split == "train" else "reference")
    for model in (models[index] for index in rng.permutation(len(models))):
        candidates = [
            reference.path
            for reference in references
            if reference.category == model.category != "misc" and (split != "train" or reference.family != model.family)
        ]
        if candidates:
            rotation, mesh = sample_random_rotation(rng), simulate_depth_scan(engine, model.path, rng)
            scan = Mesh(mesh.vertices @ rotation.T + rng.uniform(-0.5, 0.5, 3), mesh.faces if has_faces else None)
            yield ScanTrial(model, scan, rotation, candidates[rng.integers(len(candidates))])
            has_faces = not has_faces


@app.command("match-ring")
def measure_ring(data: DataArgument, seed: int = 0) -> None:
    """Match each SHREC'20 animal to the next, from file to file."""
    rng, animals, results = np.random.default_rng(seed), read_annotations(data / "shrec20"), []
    with Engine() as engine, tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{animal.name}.ply") for animal in animals]
        landmarks = {path: _write_rotated_shape(animal, rng, path) for animal, path in zip(animals, paths, strict=True)}
        points_path, output_path = Path(directory, "in.csv"), Path(directory, "out.csv")
        for source, target in pairwise([*paths, paths[0]]):
            ids = [landmark_id for landmark_id in landmarks[source] if landmark_id in landmarks[target]]
            source_points, expected = (np.array([landmarks[path][key] for key in ids]) for path in (source, target))
            _write_points(source_points, points_path)
            pair = match_points(engine, source, target, points_path, output_path, overwrite=True).pair
            table = read_points(output_path)
            errors = np.linalg.norm(table.points - expected, axis=1)
            results.append(np.column_stack([errors, np.array(table.get_column("confidence"), float)]))
            print(f"{source.stem:15} {target.stem:15} {errors.mean():.3f}  pose confidence {pair.confidence:.2f}")
    errors, confidence = np.concatenate(results).T
    print(f"mean Euclidean error {errors.mean():.4f} over {len(errors)} landmarks")
    for label, mask in (("at least", confidence >= 0.5), ("under", confidence < 0.5)):
        print(f"confidence {label} 0.5: {mask.sum()}, {np.mean(errors[mask] < 0.05):.0%} within 0.05")


@app.command("match-pairs")
def measure_pairs(
    data: DataArgument, only: OnlyOption = None, pair_count: int = MAX_PAIR_COUNT, seed: int = 0, out: OutOption = None
) -> None:
    """Score the ordered pairs of KeypointNet shapes in each category."""
    with Engine() as engine:
        for name in only or ("keypointnet/chair", "keypointnet/airplane", "keypointnet/mug"):
            shapes = read_annotations(data / name)
            _report_pairs(engine, name, shapes, {"default": Dinov2Embedding()}, pair_count, seed, out)


@app.command("match-learned")
def measure_learned(
    data: DataArgument,
    only: OnlyOption = None,
    step_count: int = 400,
    point_count: int = 256,
    pair_count: int = MAX_PAIR_COUNT,
    out: OutOption = None,
) -> None:
    """Train each backbone with each loss, and score a held-out third. Shapes of one species stay together."""
    from canon_core.correspondence.learned.dataset import build_landmark_dataset
    from canon_core.correspondence.learned.training import EmbeddingTrainer

    with Engine() as engine:
        for name in only or ("keypointnet/mug", "shrec20"):
            shapes = read_annotations(data / name)
            species = list(dict.fromkeys(shape.name.split("_")[0] for shape in shapes))
            held_out = [shape for shape in shapes if shape.name.split("_")[0] in species[1::3]]
            dataset = build_landmark_dataset(shape.load_shape(engine) for shape in shapes if shape not in held_out)
            print(f"trained on {len(dataset.shapes)}, scored on {', '.join(shape.name[:9] for shape in held_out)}")
            embeddings: dict[str, Embedding] = {"default": Dinov2Embedding()}
            for loss, backbone in product(LOSS_NAMES, ("pointnet", "dgcnn")):
                trainer = EmbeddingTrainer(dataset, EmbeddingTrainingConfig(backbone, loss, step_count, point_count))
                start_time = time.process_time()
                pull, push = np.mean([(step.pull_loss, step.push_loss) for step in trainer.run_steps()][-50:], axis=0)
                seconds, distance = time.process_time() - start_time, trainer.compute_mean_embedding_distance()
                embeddings[label := f"{backbone}, {loss}"] = trainer.network
                print(f"{label}: pull {pull:.4f}, push {push:.4f}, mean distance {distance:.3f}, {seconds:.0f} s")
            _report_pairs(engine, name, held_out, embeddings, pair_count, 0, out)


@app.command("patch-features")
def compare_patch_features(target_count: int = 2, seed: int = 100) -> None:
    """Compare DINOv2 with the built-in encoder on generated shapes in their true poses: matching and part transfer."""
    with Engine() as engine:
        extractors = {"DINOv2": engine.patch_extractor, "built-in encoder": EncoderPatchExtractor(engine.encoder)}
        for name, extractor in extractors.items():
            engine.patch_extractor = extractor
            scores = [
                score
                for category in ("animal", "plane", "chair", "mug")
                for score in _iter_part_scores(engine, category, range(seed, seed + target_count + 1))
            ]
            matched, detected = np.mean(scores, axis=0)
            print(f"{name}, {len(scores)} pairs: matched to the right part {matched:.1%}, labeled right {detected:.1%}")


def _iter_part_scores(engine: Engine, category: str, seeds: range) -> Iterator[tuple[float, float]]:
    """Yield, for each shape after the first, the fractions of surface that matching and transfer assign correctly."""
    shapes = []
    for model in (generate_model(category, seed) for seed in seeds):
        shape = OrientedShape(PreparedShape.from_source(engine, model.mesh), np.eye(3))
        query = ClosestPointQuery(TriangleMesh(model.mesh.vertices, np.asarray(model.mesh.faces)))
        points = shape.prepared_shape.to_world(shape.prepared_shape.asset.surface_samples.points)
        shapes.append((shape, points, query, np.array(model.part_names)[model.face_part_indices]))
    (source, source_points, source_query, source_names), *targets = shapes
    asset, labels = source.prepared_shape.asset, source_names[source_query(source_points).face_indices]
    cameras = build_detection_cameras(np.eye(3), asset.hull_vertices)
    views = asset.render_views(cameras, engine.patch_extractor.get_view_size(PATCHES_PER_SIDE))
    groups = {name: (labels == name).astype(float) for name in np.unique(labels)}
    detector = TransferDetector(engine.patch_extractor, views, asset.surface_samples.points, groups)
    for target, points, query, names in targets:
        correspondence = ShapeCorrespondence(OrientedPair(source, target, 1.0), Dinov2Embedding())
        matched = names[query(correspondence.transfer_points(source_points)).face_indices]
        confidence = detect_in_pose(target.prepared_shape.asset, detector, np.eye(3)).confidence
        is_correct = np.array(detector.parts)[confidence.argmax(1)] == names[query(points).face_indices]
        yield float(np.mean(matched == labels)), float(is_correct[confidence.any(1)].mean())


@app.command("match-speed")
def measure_match_speed(data: DataArgument, threads: int | None = None) -> None:
    """Time matching 100 and 100,000 points from file to file, in a warm engine that caches nothing of the shapes."""
    rng, animals = np.random.default_rng(0), read_annotations(data / "shrec20")
    timings: dict[int, list[Array]] = {100: [], 100_000: []}
    with Engine(Setup(threads=threads)) as engine, tempfile.TemporaryDirectory() as directory:
        source, target, points_path, output_path = (
            Path(directory, name) for name in ("a.ply", "b.ply", "a.csv", "b.csv")
        )
        _write_rotated_shape(animals[1], rng, source)
        _write_rotated_shape(animals[4], rng, target)
        points = trimesh.sample.sample_surface(trimesh.load_mesh(source), max(timings), seed=0)[0]
        for point_count in (100, *list(timings) * 3):  # the first call is a warm-up
            _write_points(points[:point_count], points_path)
            start_times = _read_clocks()
            match_points(engine, source, target, points_path, output_path, overwrite=True)
            timings[point_count].append(_read_clocks() - start_times)
    medians = (np.median(seconds[-3:], axis=0) for seconds in timings.values())
    for clock, small, large in zip(("wall", "CPU"), *medians, strict=True):
        print(f"{clock} seconds: {small:.2f} for 100 points, {large:.2f} for 100,000, ratio {large / small:.2f}")
    peaks = [resource.getrusage(who).ru_maxrss / 2**20 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    print(f"peak memory: at most {sum(peaks):.2f} GB, of which the engine has {peaks[0]:.2f}")


@app.command("register")
def measure_registration(corpus: CorpusArgument, count: int = 40, split: str = "dev") -> None:
    """Register single-view scans to the scanned mesh, and to its category's reference."""
    results = defaultdict(list)
    with Engine() as engine:
        for trial in islice(iter_scan_trials(engine, corpus, split), count):
            for case, path in (("same mesh", trial.model.path), ("reference", trial.reference)):
                start_time = time.process_time()
                result = register_shapes(*(PreparedShape.from_source(engine, source) for source in (trial.scan, path)))
                error = trial.compute_error_degrees(result.rotation)
                results[case].append((error, result.confidence, time.process_time() - start_time))
            print(f"{trial.model.category:12}", *(f"{rows[-1][0]:5.1f}°" for rows in results.values()), flush=True)
    for case, rows in results.items():
        errors, confidence, seconds = np.array(rows).T
        is_correct, is_ok = errors < TOLERANCE_DEGREES, confidence >= Options.threshold
        print(
            f"{case}: {is_correct.mean():.0%} of {len(rows)} within 10°, {np.mean(errors < 1):.0%} within 1°; "
            f"{is_ok.sum()} ok, of which {is_correct[is_ok].sum()} correct; "
            f"{np.median(seconds):.2f} s of CPU time, excluding Blender's"
        )


def _report_pairs(
    engine: Engine,
    name: str,
    shapes: list[AnnotatedSource],
    embeddings: dict[str, Embedding],
    pair_count: int,
    seed: int,
    output_directory: Path | None,
) -> None:
    errors = list(score_pairs(engine, shapes, sample_pairs(shapes, pair_count, seed), embeddings, seed))
    Console(width=110).print(name, build_error_table(errors), sep="\n")
    if output_directory:
        save_correspondence_scores(errors, output_directory / f"{Path(name).name}.json")


def _write_rotated_shape(shape: AnnotatedSource, rng: np.random.Generator, path: Path) -> dict[str, Array]:
    """Write `shape`, scaled to a bounding box diagonal of 1 and rotated at random. Return its landmarks by id."""
    mesh = trimesh.load_mesh(shape.source, process=False)
    linear = sample_random_rotation(rng) / np.linalg.norm(mesh.extents)
    trimesh.Trimesh(mesh.vertices @ linear.T, mesh.faces, process=False).export(path)
    return dict(zip(shape.ids, shape.points @ linear.T, strict=True))


def _write_points(points: Array, path: Path) -> None:
    np.savetxt(path, np.column_stack([np.arange(len(points)), points]), "%.8g", ",", header="id,x,y,z", comments="")


def _read_clocks() -> Array:
    """Return the wall time and the CPU time of this process tree, in seconds."""
    tree = psutil.Process(), *psutil.Process().children(recursive=True)
    return np.array([time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in tree)])
