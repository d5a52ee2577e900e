"""Measure the geodesic and Euclidean landmark errors of embeddings and of two baselines."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.table import Table
from rich.text import Text
from scipy.spatial import KDTree

from canon_core.common.types import Array
from canon_core.correspondence.annotations import AnnotatedShape, AnnotatedSource
from canon_core.correspondence.embedding import Embedding
from canon_core.correspondence.matching import ShapeCorrespondence
from canon_core.correspondence.prepared_shape import OrientedShape
from canon_core.correspondence.relative_pose import estimate_relative_pose
from canon_core.engine import Engine
from canon_core.errors import UsageError
from canon_core.geometry.geodesics import GRAPH_POINT_COUNT, compute_geodesic_distances
from canon_core.geometry.rotations import compute_rotation_angle, sample_random_rotation

FORMAT_VERSION = 1
NEAREST_POINT_BASELINE, RANDOM_BASELINE = "nearest point, true pose", "random"
MAX_POSE_ERROR_RADIANS = np.radians(30)


@dataclass(frozen=True, eq=False)
class EvaluationShape:
    """A randomly rotated shape and its ground-truth pose. Errors are fractions of its diagonal in that pose."""

    annotated_shape: AnnotatedShape
    ground_truth: OrientedShape

    @cached_property
    def _geodesic_graph(self) -> tuple[KDTree, Array]:
        shape = self.annotated_shape
        points = np.concatenate([shape.points, shape.prepared_shape.points[:GRAPH_POINT_COUNT]])
        return KDTree(points), compute_geodesic_distances(points, np.arange(len(shape.points)))

    def compute_errors(self, landmark_indices: list[int], predicted_points: Array) -> Array:
        """Return the geodesic and Euclidean distances (K, 2) from the landmarks to `predicted_points` (K, 3)."""
        tree, graph_distances = self._geodesic_graph
        node_distances, nodes = tree.query(predicted_points, 6)
        geodesic = (graph_distances[np.array(landmark_indices)[:, None], nodes] + node_distances).min(1)
        euclidean = np.linalg.norm(predicted_points - tree.data[landmark_indices], axis=1)
        return np.column_stack([geodesic, euclidean]) / self.ground_truth.diagonal

    def compute_random_baseline_errors(self, landmark_indices: list[int]) -> Array:
        """Return `compute_errors` (K, 2), averaged over all surface samples."""
        (tree, graph_distances), landmark_count = self._geodesic_graph, len(self.annotated_shape.points)
        geodesic = graph_distances[landmark_indices, landmark_count:]
        euclidean = np.linalg.norm(tree.data[landmark_indices, None] - tree.data[landmark_count:], axis=2)
        return np.column_stack([geodesic.mean(1), euclidean.mean(1)]) / self.ground_truth.diagonal


@dataclass(frozen=True, eq=False)
class PairErrors:
    """For one ordered pair, each method's errors (K, 2) on the landmarks `ids`, and the relative pose error."""

    source: str
    target: str
    ids: list[str]
    errors: dict[str, Array]
    pose_error_radians: float


@dataclass(frozen=True)
class MethodErrors:
    """A row of correspondence.json: the two mean errors, and the Euclidean error of the median pair."""

    method: str
    geodesic: float
    euclidean: float
    median_pair: float


def sample_pairs(shapes: Sequence[AnnotatedSource], max_count: int, seed: int) -> list[tuple[int, int]]:
    """Return up to `max_count` random (source, target) index pairs that share a landmark, sorted by target."""
    ids = [set(shape.ids) for shape in shapes]
    pairs = [(a, b) for b in range(len(ids)) for a in range(len(ids)) if a != b and not ids[a].isdisjoint(ids[b])]
    if not pairs:
        raise UsageError("no two of the shapes have a landmark with the same id")
    return [pairs[index] for index in np.sort(np.random.default_rng(seed).permutation(len(pairs))[:max_count])]


def score_pairs(
    engine: Engine,
    shapes: Sequence[AnnotatedSource],
    pairs: Sequence[tuple[int, int]],
    embeddings: Mapping[str, Embedding],
    seed: int = 0,
) -> Iterator[PairErrors]:
    """Yield the errors of `pairs`. `shapes` must share one pose; all methods but the baselines get them rotated."""
    loaded_shapes: dict[int, EvaluationShape] = {}
    for indices in pairs:
        for index in set(indices) - set(loaded_shapes):
            rotation = sample_random_rotation(np.random.default_rng([seed, index]))
            shape = shapes[index].load_shape(engine, rotation)
            loaded_shapes[index] = EvaluationShape(shape, OrientedShape(shape.prepared_shape, rotation.T))
        yield _score_pair(loaded_shapes[indices[0]], loaded_shapes[indices[1]], embeddings)


def _score_pair(source: EvaluationShape, target: EvaluationShape, embeddings: Mapping[str, Embedding]) -> PairErrors:
    source_indices, target_indices = source.annotated_shape.find_shared_landmarks(target.annotated_shape)
    source_truth, target_truth = source.ground_truth, target.ground_truth
    source_shape, target_shape = source_truth.prepared_shape, target_truth.prepared_shape
    points, pair = source.annotated_shape.points[source_indices], estimate_relative_pose(source_shape, target_shape)
    world_points = source_shape.to_world(points)
    predictions = {
        name: target_shape.from_world(ShapeCorrespondence(pair, embedding).transfer_points(world_points))
        for name, embedding in embeddings.items()
    }
    scaled = source_truth.to_canonical(points) * target_truth.extents / source_truth.extents
    predictions[NEAREST_POINT_BASELINE] = target_shape.find_closest_points(target_truth.from_canonical(scaled))
    errors = {name: target.compute_errors(target_indices, predicted) for name, predicted in predictions.items()}
    errors[RANDOM_BASELINE] = target.compute_random_baseline_errors(target_indices)
    true_rotation = source_truth.canonical_from_shape.T @ target_truth.canonical_from_shape
    pose_error = float(compute_rotation_angle(pair.source_from_target, true_rotation))
    ids = [source.annotated_shape.ids[index] for index in source_indices]
    return PairErrors(source_shape.name, target_shape.name, ids, errors, pose_error)


def summarize_errors(pairs: Sequence[PairErrors]) -> list[MethodErrors]:
    """Average each method's errors over the pairs and then over the landmark ids, as in the paper."""
    labels = np.unique([name for pair in pairs for name in pair.ids], return_inverse=True)[1]
    rows = []
    for method in pairs[0].errors:
        errors = np.concatenate([pair.errors[method] for pair in pairs])
        geodesic, euclidean = (float(np.mean(np.bincount(labels, column) / np.bincount(labels))) for column in errors.T)
        median = float(np.median([pair.errors[method][:, 1].mean() for pair in pairs]))
        rows.append(MethodErrors(method, geodesic, euclidean, median))
    return rows


def build_error_table(pairs: Sequence[PairErrors]) -> Table:
    """Return the console table of `summarize_errors`."""
    wrong_count = sum(pair.pose_error_radians > MAX_POSE_ERROR_RADIANS for pair in pairs)
    max_degrees = np.degrees(MAX_POSE_ERROR_RADIANS)
    caption = f"{len(pairs):,} ordered pairs, {wrong_count:,} with a pose error over {max_degrees:.0f}°"
    table = Table("method", box=None, pad_edge=False, caption=caption, caption_justify="left")
    for heading in ("mean geodesic", "mean Euclidean", "median pair"):
        table.add_column(heading, justify="right")
    for row in summarize_errors(pairs):
        table.add_row(Text(row.method), *(f"{error:.3f}" for error in (row.geodesic, row.euclidean, row.median_pair)))
    return table


def save_correspondence_scores(pairs: Sequence[PairErrors], path: Path) -> None:
    """Write the summary and each pair's errors to `path` as JSON."""
    records = [
        {
            "source": pair.source,
            "target": pair.target,
            "pose_degrees": float(np.degrees(pair.pose_error_radians)),
            "euclidean": {method: float(errors[:, 1].mean()) for method, errors in pair.errors.items()},
        }
        for pair in pairs
    ]
    document = {
        "version": FORMAT_VERSION,
        "methods": [asdict(row) for row in summarize_errors(pairs)],
        "pairs": records,
    }
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")
