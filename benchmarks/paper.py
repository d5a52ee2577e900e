"""Reproduce the paper's ablation, identity baseline and label noise experiment for `--method paper`."""

import functools
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from matplotlib.figure import Figure
from rich.progress import track
from scipy.spatial import KDTree

from benchmarks.common import (
    TOLERANCE_DEGREES,
    CorpusArgument,
    CorpusModel,
    PoseTrial,
    compute_accuracy,
    read_corpus,
    sample_corpus,
)
from canon_core import synthetic
from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.evaluation.metrics import compute_category_consistency, sample_metric_cloud
from canon_core.evaluation.pose_report import PLOT_COLORS
from canon_core.geometry.chamfer import find_chamfer_optima, normalize_point_cloud
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, find_nearest_octahedral, sample_random_rotation
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.methods.one_shot import gaussian_alignment
from canon_core.methods.one_shot.hypotheses import (
    HEADING_ROTATIONS,
    SCORE_TERM_NAMES,
    SCORE_TERM_WEIGHTS,
    LabeledPointCloud,
    Segmentation,
    compute_score_terms,
    propose_hypotheses,
    refine_hypotheses,
)
from canon_core.methods.one_shot.segmentation import get_reference_parts, segment_parts, select_detection_poses
from canon_core.methods.one_shot.solver import align_to_reference, select_intrinsic_frame
from canon_core.methods.selection import select_pose
from canon_core.options import Options
from canon_core.sources import RotatedSource
from tests.support.batch import CANON_COMMAND

PAPER_OPTIONS = Options("paper")
FULL_VARIANT = "both | support poses"
IDENTITY_CATEGORIES = ("plane", "car", "bowl", "bottle", "camera", "can", "mug")
LABEL_NOISE_PERCENTS = (0, 10, 20, 30, 40, 50)
REFERENCE_SEED = 1000

app = typer.Typer()


class ReferenceProblem(NamedTuple):
    """A model that is loaded as `asset` after a random `rotation` (3, 3), and its category's reference."""

    model: CorpusModel
    asset: LoadedAsset
    rotation: Array
    reference: Reference


class Variant(NamedTuple):
    """One row of the ablation: its hypotheses (H, 3, 3), their score terms (H, 5), and the terms that it ignores."""

    name: str
    rotations: Array
    terms: Array
    ignored_terms: tuple[str, ...]


def iter_reference_problems(engine: Engine, corpus: Path, split: str, limit: int) -> Iterator[ReferenceProblem]:
    """Yield a seeded sample of the models in `split` whose category has a reference."""
    paths = {model.category: model.path for model in read_corpus(corpus, "reference")}
    models = [model for model in sample_corpus(corpus, split) if model.category in paths][:limit]
    load_reference = functools.lru_cache(1)(lambda category: engine.reference(paths[category], category))
    rng = np.random.default_rng(0)
    for model in track(sorted(models, key=lambda model: model.category), "Solving"):
        reference, rotation = load_reference(model.category), sample_random_rotation(rng)
        yield ReferenceProblem(model, engine.open(RotatedSource(model.path, rotation)), rotation, reference)


def iter_variants(engine: Engine, asset: LoadedAsset, reference: Reference) -> Iterator[Variant]:
    """Yield each ablation of the method, starting with `FULL_VARIANT`."""
    parts = get_reference_parts(engine.patch_extractor, reference, PAPER_OPTIONS)
    target, frame = parts.cloud, select_intrinsic_frame(asset, PAPER_OPTIONS)
    for label, poses, initial_rotations, undefined_terms in (
        ("support poses", select_detection_poses(asset, PAPER_OPTIONS), HEADING_ROTATIONS, ()),
        ("input pose", np.eye(3)[None], OCTAHEDRAL_ROTATIONS, ("support_alignment", "detection_score")),
    ):
        segmentation = segment_parts(asset, parts.detector, poses)
        points, unlabeled = segmentation.points, replace(segmentation, confidence=0 * segmentation.confidence)
        minima = propose_hypotheses(segmentation, target, initial_rotations)
        optima = propose_hypotheses(unlabeled, target, initial_rotations)
        rows: dict[str, tuple[Array, tuple[str, ...]]] = {
            "both": (refine_hypotheses(minima, frame, points, target.points), ()),
            "geometry only": (refine_hypotheses(optima, frame, points, target.points), ("map", "detection_score")),
            "semantics only": (_align_gaussians(segmentation, target, initial_rotations, frame), ("chamfer",)),
        }
        if not undefined_terms:
            rows["both, selected by the map alone"] = rows["both"][0], SCORE_TERM_NAMES[1:]
            unaligned = find_chamfer_optima(points, target.points, minima)
            rows["both, not refined onto the frame"] = unaligned, ("frame_fit",)
        for name, (rotations, ignored_terms) in rows.items():
            terms = compute_score_terms(rotations, asset.mesh, asset.hull_vertices, segmentation, target)
            yield Variant(f"{name} | {label}", rotations, terms, (*undefined_terms, *ignored_terms))


def find_correct_hypotheses(problem: ReferenceProblem, rotations: Array) -> Array:
    """Return whether each of `rotations` (H, 3, 3), in the reference's axes, solves `problem`."""
    errors = compute_pose_errors(problem.reference.axes.T @ rotations @ problem.rotation, problem.model.symmetry)
    return np.degrees(errors) < TOLERANCE_DEGREES


@app.command("paper-ablation")
def measure_ablation(corpus: CorpusArgument, split: str = "dev", limit: int = 100) -> None:
    """Score the paper's method with stages removed, and the default method with and without part Gaussians."""
    trials, clouds, has_correct_hypothesis = defaultdict(list), {}, []
    with Engine() as engine:
        for problem in iter_reference_problems(engine, corpus, split, limit):
            model, asset, rotation, reference = problem
            clouds[model] = sample_metric_cloud(asset.surface_samples.points @ rotation)
            poses = {}
            for variant in iter_variants(engine, asset, reference):
                weights = np.where(np.isin(SCORE_TERM_NAMES, variant.ignored_terms), 0, SCORE_TERM_WEIGHTS)
                logits = variant.terms @ weights
                poses[variant.name] = select_pose(asset, variant.rotations, logits, PAPER_OPTIONS, reference.axes)
                if variant.name == FULL_VARIANT:
                    has_correct_hypothesis.append(find_correct_hypotheses(problem, variant.rotations).any())
            poses["auto"] = engine.solve(asset, Options(), reference)
            poses["auto with part Gaussians"] = engine.solve(asset, Options(detector="transfer"), reference)
            for name, pose in poses.items():
                trials[name].append(PoseTrial(model, pose, pose.rotation @ rotation))
    for name, variant_trials in trials.items():
        up, full = compute_accuracy(variant_trials, symmetry="cinf"), compute_accuracy(variant_trials)
        print(f"{name:52} up={up:.2f} full={full:.2f} gec={_compute_gec(variant_trials, clouds):.2f}")
    print(f"fraction with a correct hypothesis: {np.mean(has_correct_hypothesis):.2f}")


@app.command("paper-identity")
def measure_identity(corpus: CorpusArgument) -> None:
    """Run `canon evaluate --method none` on the `dev` models of the categories in the paper's Table 2."""
    with tempfile.TemporaryDirectory() as name:
        models = Path(name, "models")
        for model in read_corpus(corpus, "dev"):
            if model.category in IDENTITY_CATEGORIES:
                (models / model.category).mkdir(parents=True, exist_ok=True)
                shutil.copy(model.path, models / model.category)
        flags = ["--out", str(Path(name, "out")), "--method", "none", "--rotations", "8"]
        subprocess.run([*CANON_COMMAND, "evaluate", str(models), *flags], check=True)


@app.command("paper-labels")
def measure_label_noise(plot: Path, count_per_category: int = 1) -> None:
    """Plot the accuracy as true part labels are removed or dilated (the paper's Figure 2).

    Generated models have known parts, so nothing is rendered or detected. Each is aligned to another of its category.
    """
    with Engine() as engine:
        trials = [
            _run_label_noise_trial(engine, category, seed)
            for category in synthetic.OBJECT_GENERATORS
            for seed in range(count_per_category)
        ]
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, color, style in zip(trials[0], PLOT_COLORS, ("o-", "s--", ":"), strict=True):
        accuracies = np.mean([trial[name] for trial in trials], axis=0)
        axes.plot(LABEL_NOISE_PERCENTS, accuracies, style, color=color, label=name)
        print(f"{name:10} n={len(trials)}", *(f"{accuracy:.2f}" for accuracy in accuracies))
    axes.set(xlabel="labels removed or spread (%)", ylabel="fraction of poses within 10°", ylim=(0, 1.04))
    axes.legend(frameon=False, loc="lower left")
    figure.savefig(plot, dpi=110)


def _align_gaussians(
    segmentation: Segmentation, target: LabeledPointCloud, initial_rotations: Array, frame: Array
) -> Array:
    """Align each part's Gaussian without the Chamfer term, and round the results to rotations of `frame`."""
    gaussians = gaussian_alignment.fit_gaussians(segmentation.points, segmentation.confidence)
    pose_indices, part_indices = np.indices(gaussians.mass.shape).reshape(2, -1)

    def compute_similarity(rotations: Array) -> Array:
        rotated = gaussians[pose_indices, part_indices].apply_rotation(rotations)
        return gaussian_alignment.compute_gaussian_similarity(rotated, target.gaussians[part_indices])

    starts = initial_rotations[:, None] @ segmentation.poses[pose_indices]
    starts = starts[compute_similarity(starts).argmax(axis=0), np.arange(len(pose_indices))]
    optima = gaussian_alignment.solve_levenberg_marquardt(
        lambda rotations: np.sqrt((1 - compute_similarity(rotations)).clip(0))[..., None], starts
    )
    return OCTAHEDRAL_ROTATIONS[np.unique(find_nearest_octahedral(optima @ frame.T))] @ frame


def _compute_gec(trials: list[PoseTrial], clouds: dict[CorpusModel, Array]) -> float:
    """Return the mean GEC of the categories. Each model has its own rotation, so CC's comparisons are those of GEC."""
    values = []
    for category in dict.fromkeys(trial.model.category for trial in trials):
        members = [trial for trial in trials if trial.model.category == category]
        residuals = np.array([[trial.residual_rotation] for trial in members])
        values.append(compute_category_consistency([clouds[trial.model] for trial in members], residuals))
    return float(np.mean([value for value in values if value is not None] or np.nan))


def _sample_part_labels(model: synthetic.SyntheticModel, part_names: tuple[str, ...]) -> tuple[Array, Array]:
    """Return surface points (P, 3) and their one-hot labels (P, parts)."""
    assert model.mesh.faces is not None
    samples = TriangleMesh(model.mesh.vertices, model.mesh.faces).surface_samples
    point_parts = np.array(model.part_names)[model.face_part_indices[samples.face_indices]]
    return samples.points, point_parts[:, None] == np.array(part_names)


def _remove_labels(labels: Array, points: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Unlabel `fraction` of each part's points, on one side of a random plane."""
    labels = labels.copy()
    for column in labels.T:
        inside = np.flatnonzero(column)
        column[inside[np.argsort(points[inside] @ rng.normal(size=3))[: round(fraction * len(inside))]]] = False
    return labels


def _spread_labels(labels: Array, points: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Add to each part the `fraction` of the other points that is nearest to a random point of that part."""
    labels = labels.copy()
    for column in labels.T:
        outside = np.flatnonzero(~column)
        if count := round(fraction * len(outside)) * column.any():
            column[outside[KDTree(points[outside]).query(rng.choice(points[column]), count)[1]]] = True
    return labels


def _run_label_noise_trial(engine: Engine, category: str, seed: int) -> dict[str, list[bool]]:
    """Return whether the pose is correct, for each type of label noise and each of `LABEL_NOISE_PERCENTS`."""
    rng = np.random.default_rng([seed, *category.encode()])
    model, reference = synthetic.generate_model(category, seed), synthetic.generate_model(category, REFERENCE_SEED)
    rotation = sample_random_rotation(rng)
    reference_points, reference_labels = _sample_part_labels(reference, reference.part_names)
    target = LabeledPointCloud(normalize_point_cloud(reference_points), reference_labels.astype(float))
    points, true_labels = _sample_part_labels(model, reference.part_names)
    asset = engine.open(RotatedSource(model.mesh, rotation))
    poses = select_detection_poses(asset, PAPER_OPTIONS)

    def is_solved(labels: Array) -> bool:
        confidence = np.repeat(labels[None].astype(float), len(poses), axis=0)
        segmentation = Segmentation(normalize_point_cloud(points) @ rotation.T, poses, confidence, np.zeros(len(poses)))
        pose = align_to_reference(asset, segmentation, target, PAPER_OPTIONS, np.eye(3))
        return bool(np.degrees(compute_pose_errors(pose.rotation @ rotation, model.symmetry)) < TOLERANCE_DEGREES)

    baseline, results = is_solved(true_labels), {}
    for name, add_noise in (("removed", _remove_labels), ("spread", _spread_labels)):
        noisy_labels = (add_noise(true_labels, points, percent / 100, rng) for percent in LABEL_NOISE_PERCENTS[1:])
        results[name] = [baseline, *map(is_solved, noisy_labels)]
    return results | {"no labels": [is_solved(true_labels & False)] * len(LABEL_NOISE_PERCENTS)}
