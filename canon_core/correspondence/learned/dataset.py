"""Convert annotated shapes to training examples in canonical coordinates, with geodesics between landmarks."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.correspondence.annotations import AnnotatedShape
from canon_core.correspondence.prepared_shape import OrientedShape
from canon_core.errors import UsageError
from canon_core.geometry.geodesics import GRAPH_POINT_COUNT, compute_geodesic_distances
from canon_core.geometry.rotations import compute_rotation_angle

ANCHOR_CANDIDATE_COUNT = 7  # shapes whose predicted poses determine the common canonical pose
SAME_ORIENTATION_RADIANS = np.radians(30)  # a predicted pose this close to the landmarks' pose is kept
MAX_LANDMARK_ID_COUNT = 2000


@dataclass(frozen=True, eq=False)
class LandmarkExample:
    """Surface points (N, 3), and landmarks (K, 3) with their ids and pairwise geodesic distances (K, K)."""

    points: Array
    landmarks: Array
    ids: tuple[str, ...]
    geodesic_distances: Array


@dataclass(frozen=True, eq=False)
class LandmarkDataset:
    """Examples, the class labels (K,) of each one's landmarks, and the mean geodesic (S, S) between classes."""

    shapes: list[LandmarkExample]
    landmark_labels: list[Array]
    mean_geodesic_distances: Array

    @classmethod
    def from_examples(cls, shapes: list[LandmarkExample]) -> "LandmarkDataset":
        """Assign one class label to each landmark id, and average the geodesic distances over `shapes`."""
        ids = dict.fromkeys(name for shape in shapes for name in shape.ids)
        label_by_id = {name: label for label, name in enumerate(ids)}
        if len(ids) > MAX_LANDMARK_ID_COUNT:
            raise UsageError(f"the landmark id count is {len(ids):,}, which exceeds {MAX_LANDMARK_ID_COUNT:,}")
        landmark_labels = [np.array([label_by_id[name] for name in shape.ids]) for shape in shapes]
        totals, counts = np.zeros((2, len(label_by_id), len(label_by_id)))
        mean_positions = np.zeros((len(label_by_id), 3))
        for shape, labels in zip(shapes, landmark_labels, strict=True):
            totals[np.ix_(labels, labels)] += shape.geodesic_distances
            counts[np.ix_(labels, labels)] += 1
            mean_positions[labels] += shape.landmarks
        mean_positions /= counts.diagonal()[:, None]
        # Two classes that share no shape use the Euclidean distance between their mean positions.
        euclidean = np.linalg.norm(mean_positions[:, None] - mean_positions, axis=2)
        return cls(shapes, landmark_labels, np.where(counts > 0, totals / counts.clip(1), euclidean))

    @property
    def digest(self) -> str:
        """A hash of the shapes and landmarks, which identifies the dataset in a checkpoint."""
        coordinates = (array for shape in self.shapes for array in (shape.points[:64], shape.landmarks))
        arrays = chain(self.landmark_labels, coordinates)
        return hashlib.sha256(b"".join((np.round(array, 3) + 0.0).tobytes() for array in arrays)).hexdigest()


def build_landmark_dataset(shapes: Iterable[AnnotatedShape]) -> LandmarkDataset:
    """Build a dataset from `shapes` in arbitrary poses.

    Landmarks align each shape to an anchor: the candidate whose predicted canonical pose agrees with the most others.
    A wrongly predicted pose therefore does not corrupt the dataset.
    """
    shapes = iter(shapes)
    candidates = list(islice(shapes, ANCHOR_CANDIDATE_COUNT))

    def count_agreeing_shapes(anchor: AnnotatedShape) -> int:
        return sum(
            np.array_equal(_estimate_canonical_rotation(shape, anchor), shape.prepared_shape.canonical_from_shape)
            for shape in candidates
        )

    anchor = max(candidates, key=count_agreeing_shapes)
    return LandmarkDataset.from_examples(
        [_build_example(shape, _estimate_canonical_rotation(shape, anchor)) for shape in chain(candidates, shapes)]
    )


def _estimate_canonical_rotation(shape: AnnotatedShape, anchor: AnnotatedShape) -> Array:
    predicted = shape.prepared_shape.canonical_from_shape
    indices, anchor_indices = shape.find_shared_landmarks(anchor)
    if len(indices) < 3:
        return predicted
    source, target = (points - points.mean(0) for points in (shape.points[indices], anchor.points[anchor_indices]))
    if min(values[1] / (values[0] + 1e-12) for values in np.linalg.svd([source, target], compute_uv=False)) < 0.05:
        return predicted  # collinear landmarks do not determine a rotation
    fitted = anchor.prepared_shape.canonical_from_shape @ Rotation.align_vectors(target, source)[0].as_matrix()
    return predicted if compute_rotation_angle(predicted, fitted) < SAME_ORIENTATION_RADIANS else fitted


def _build_example(shape: AnnotatedShape, canonical_from_shape: Array) -> LandmarkExample:
    oriented = OrientedShape(shape.prepared_shape, canonical_from_shape)
    points = oriented.to_canonical(shape.prepared_shape.points)
    landmarks = oriented.to_canonical(shape.prepared_shape.find_closest_points(shape.points))
    graph_points = np.concatenate([landmarks, points[:GRAPH_POINT_COUNT]])
    distances = compute_geodesic_distances(graph_points, np.arange(len(landmarks)))[:, : len(landmarks)]
    return LandmarkExample(points.astype(np.float32), landmarks.astype(np.float32), shape.ids, distances)
