"""Fit the weights that are constants in the source, on generated shapes and a corpus's `train` split.

Run as `python -m tools.fit_weights`.
"""

from collections.abc import Iterator
from itertools import islice, pairwise

import numpy as np
import typer
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import logsumexp

from benchmarks.common import TOLERANCE_DEGREES, CorpusArgument
from benchmarks.correspondence import iter_scan_trials
from benchmarks.paper import find_correct_hypotheses, iter_reference_problems, iter_variants
from canon_core.common.types import Array
from canon_core.correspondence.embedding import Dinov2Embedding
from canon_core.correspondence.matching import MATCH_TOLERANCE_FRACTION, ShapeCorrespondence
from canon_core.correspondence.prepared_shape import OrientedShape, PreparedShape
from canon_core.correspondence.registration import RegistrationProblem
from canon_core.correspondence.relative_pose import OrientedPair
from canon_core.engine import Engine
from canon_core.methods.one_shot.hypotheses import SCORE_TERM_NAMES
from canon_core.sources import Mesh
from canon_core.synthetic import OBJECT_GENERATORS
from canon_core.synthetic.builder import MeshBuilder

FOLD_COUNT = 5
MATCH_RIDGE_WEIGHT, PAPER_RIDGE_WEIGHT = 0.15, 0.002  # on the weights of standardized terms
MAX_NODE_DISTANCE = 0.02  # from a landmark to the nearest node of the deformation field

Example = tuple[Array, Array]
"""The score terms (H, T) of some hypotheses, and whether each is correct (H,)."""

app = typer.Typer(help=__doc__, add_completion=False, no_args_is_help=True)


class WideRangeBuilder(MeshBuilder):
    """Doubles the range of each proportion, because real animals vary more than generated ones."""

    def sample_uniform(self, low: float, high: float) -> float:
        """Draw from the widened range, log-uniformly if it is positive."""
        if low > 0:
            return float(np.sqrt(low * high) * (high / low) ** self.rng.uniform(-1.1, 1.1))
        return float((low + high) / 2 + (high - low) * self.rng.uniform(-0.9, 0.9))


@app.command("match-confidence")
def fit_match_confidence(count: int = 30) -> None:
    """Fit `matching.CONFIDENCE_WEIGHTS`, and print the mean error that selected the constants of `nonrigid`."""
    examples, mean_errors = [], []
    with Engine() as engine:
        for terms, errors in _iter_generated_matches(engine, count):
            mean_errors.append(errors.mean())
            for row, is_near in zip(terms, errors < MATCH_TOLERANCE_FRACTION, strict=True):
                examples.append((np.array([row, 0 * row]), np.array([is_near, not is_near])))
    print(f"mean error {np.mean(mean_errors):.4f} over {len(mean_errors)} pairs")
    _report_cross_validation(examples)


@app.command("scan-poses")
def fit_scan_poses(corpus: CorpusArgument, count: int = 80) -> None:
    """Fit `registration.SCAN_WEIGHTS`."""
    examples = []
    with Engine() as engine:
        for trial in islice(iter_scan_trials(engine, corpus, "train"), count):
            scan, reference = (PreparedShape.from_source(engine, source) for source in (trial.scan, trial.reference))
            problem = RegistrationProblem(scan, reference)
            if problem.scan_axis is not None:
                fits, terms = problem.compute_scan_terms()
                errors = trial.compute_error_degrees(reference.reference.axes.T @ fits.rotations)
                examples.append((terms, errors < TOLERANCE_DEGREES))
    _report_cross_validation(examples)


@app.command("paper")
def fit_paper_weights(corpus: CorpusArgument, count: int = 100) -> None:
    """Fit `hypotheses.SCORE_TERM_WEIGHTS` of the paper's method."""
    examples = []
    with Engine() as engine:
        for problem in iter_reference_problems(engine, corpus, "train", count):
            variant = next(iter_variants(engine, problem.asset, problem.reference))
            if (is_correct := find_correct_hypotheses(problem, variant.rotations)).any():
                examples.append((variant.terms, is_correct))
    std = np.mean([terms.std(axis=0) for terms, _ in examples], axis=0)
    weights = _fit_softmax(examples, std, PAPER_RIDGE_WEIGHT * len(examples))
    print("weights", dict(zip(SCORE_TERM_NAMES, weights.round(1).tolist(), strict=True)))


def _fit_softmax(examples: list[Example], std: Array, ridge_weight: float) -> Array:
    """Return the weights (T,) that maximize the likelihood of the correct hypotheses. `std` (T,) scales the ridge."""
    width = max(len(is_correct) for _, is_correct in examples)
    terms = np.array([np.pad(terms, ((0, width - len(terms)), (0, 0)), "edge") for terms, _ in examples])
    is_correct = np.array([np.pad(mask, (0, width - len(mask))) for _, mask in examples])
    is_valid = np.array([np.arange(width) < len(mask) for _, mask in examples])

    def compute_loss(weights: Array) -> float:
        logits = terms @ (weights / std)
        log_losses = logsumexp(logits, 1, is_valid) - logsumexp(logits, 1, is_correct)
        return float(log_losses.sum() + ridge_weight * weights @ weights)

    return minimize(compute_loss, np.zeros(len(std)), method="L-BFGS-B").x / std


def _fit_match_weights(examples: list[Example]) -> Array:
    informative = [(terms, is_correct) for terms, is_correct in examples if is_correct.any() and not is_correct.all()]
    std = np.concatenate([terms - terms[0] for terms, _ in informative]).std(0) + 1e-9
    return _fit_softmax(informative, std, MATCH_RIDGE_WEIGHT)


def _report_cross_validation(examples: list[Example]) -> None:
    held_out = []
    for fold in range(FOLD_COUNT):
        weights = _fit_match_weights([example for index, example in enumerate(examples) if index % FOLD_COUNT != fold])
        held_out += [is_correct[(terms @ weights).argmax()] for terms, is_correct in examples[fold::FOLD_COUNT]]
    first, best = np.mean([(is_correct[0], is_correct.any()) for _, is_correct in examples], axis=0)
    print(f"of {len(examples)}, correct: first {first:.1%}, any {best:.1%}, fitted {np.mean(held_out):.1%} held out")
    print("weights", _fit_match_weights(examples).round(1).tolist())


def _iter_generated_matches(engine: Engine, count: int) -> Iterator[tuple[Array, Array]]:
    """Yield the confidence terms (L, T) and errors (L,) of landmarks, for pairs of shapes from one generator.

    Parts with equal vertex counts correspond vertex for vertex.
    """
    for category in ("animal", "bird", "plane", "chair", "mug", "teapot"):
        seeds = range(count // 3 if category == "animal" else count // 10)
        shapes = [_generate_shape(engine, category, seed) for seed in seeds]
        for (source, source_parts), (target, target_parts) in pairwise(shapes + shapes[:1]):
            names = [name for name in source_parts if len(source_parts[name]) == len(target_parts.get(name, ()))]
            points, expected = (
                np.concatenate([parts[name][:: len(parts[name]) // 24 + 1] for name in names])
                for parts in (source_parts, target_parts)
            )
            correspondence = ShapeCorrespondence(OrientedPair(source, target, 1.0), Dinov2Embedding())
            canonical_points = source.to_canonical(source.prepared_shape.from_world(points))
            distances, node_indices = KDTree(correspondence.field.nodes).query(canonical_points)
            errors = np.linalg.norm(correspondence.transfer_points(points) - expected, axis=1)
            errors /= target.diagonal * target.prepared_shape.asset.radius
            is_near = distances < MAX_NODE_DISTANCE
            yield correspondence.compute_confidence_terms()[node_indices[is_near]], errors[is_near]


def _generate_shape(engine: Engine, category: str, seed: int) -> tuple[OrientedShape, dict[str, Array]]:
    """Return a shape and the vertices of each of its parts."""
    builder = WideRangeBuilder(np.random.default_rng([seed, 77]))
    builder.segment_count = 12
    OBJECT_GENERATORS[category](builder)
    model = builder.build_model()
    vertices, faces = model.mesh.vertices, np.asarray(model.mesh.faces)
    parts = {
        name: vertices[np.unique(faces[model.face_part_indices == index])]
        for index, name in enumerate(model.part_names)
    }
    return OrientedShape(PreparedShape.from_source(engine, Mesh(vertices, faces)), np.eye(3)), parts


if __name__ == "__main__":
    app()
