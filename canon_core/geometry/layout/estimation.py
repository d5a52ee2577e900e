"""Decide whether an asset is a single object, an object on ground, a scene or a facade, and find its up direction."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from canon_core.common.types import Array
from canon_core.geometry.layout.features import compute_front_features, compute_layout_features
from canon_core.geometry.layout.ground import GroundPlane, fit_ground_plane
from canon_core.geometry.layout.network import LAYOUT_CLASSES, load_weights, predict_layout
from canon_core.geometry.layout.samples import (
    GATE_SAMPLE_COUNT,
    NEIGHBOR_COUNT,
    LayoutSamples,
    find_dominant_plane_normal,
    propose_up_axes,
)
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.snap import EXACT_TOLERANCE_RADIANS

GATE_OBJECT_PROBABILITY = 0.97  # above it, a mesh is a single object without further analysis
MESH_OBJECT_ODDS = 8.0  # single objects are this much more common among closed meshes than among training examples
MIN_OPEN_MEAN_NORMAL = 0.3  # the length of the mean normal: 0 for a closed surface, and about 0.5 for one side of it
MIN_FLOOR_FRACTION, MIN_FLOOR_WIDTH = 0.15, 0.2  # a smaller floor determines the tilt less precisely than the walls
MAX_REFINEMENT_RADIANS = np.radians(12)


@dataclass(frozen=True, eq=False)
class Layout:
    """Candidate up `directions` (C, 3), with their `probabilities` (C, 3) in each of `LAYOUT_CLASSES`."""

    samples: LayoutSamples
    directions: Array
    probabilities: Array
    object_probability: float

    @property
    def best_index(self) -> int:
        """The index of the most probable up direction."""
        return int(self.probabilities.sum(1).argmax())

    @property
    def class_name(self) -> str:
        """`object`, or one of `LAYOUT_CLASSES`."""
        if self.object_probability > 0.5:
            return "object"
        return LAYOUT_CLASSES[self.probabilities[self.best_index].argmax()]

    def predict_fronts(self, up: Array) -> tuple[Array, Array]:
        """Return the directions (4, 3) that a facade with the direction `up` (3,) may face, and their probabilities."""
        fronts, features = compute_front_features(self.samples, up)
        return fronts, softmax(features @ load_weights("front")["weights"])

    def fit_ground(self, index: int) -> GroundPlane | None:
        """Return the ground under `directions[index]`, if there is one."""
        ground = fit_ground_plane(self.samples, self.directions[index])
        return ground if ground and ground.normal @ self.directions[index] > np.cos(MAX_REFINEMENT_RADIANS) else None

    def refine_up(self, index: int) -> Array:
        """Return the exact normal (3,) of the ground under `directions[index]`, or that direction if it has little."""
        up, ground = self.directions[index], self.fit_ground(index)
        is_large = ground and ground.area_fraction > MIN_FLOOR_FRACTION and ground.relative_width > MIN_FLOOR_WIDTH
        if ground and (is_large or self.class_name == "object_on_ground"):
            up = ground.normal
        # Modeled floors are exactly flat, so their face normal is more precise than any fit.
        normals = self.samples.normals[np.abs(self.samples.normals @ up) > np.cos(np.radians(1))]
        counts = (np.abs(normals[:16] @ normals.T) > np.cos(EXACT_TOLERANCE_RADIANS)).sum(1)
        if counts.max(initial=0) > 0.05 * len(self.samples.normals):
            return normals[counts.argmax()] * np.sign(normals[counts.argmax()] @ up)
        return up


def estimate_mesh_layout(mesh: TriangleMesh) -> Layout | None:
    """Return the layout of `mesh`, or None if a test of its dominant plane alone shows a single object."""
    samples = LayoutSamples.from_mesh(mesh, GATE_SAMPLE_COUNT)
    if np.linalg.norm(samples.normals.mean(0)) > MIN_OPEN_MEAN_NORMAL:
        return _predict_from_samples(LayoutSamples.from_mesh(mesh), 1.0)
    features = compute_layout_features(samples, find_dominant_plane_normal(samples)[None])
    if predict_layout(load_weights("gate"), features).object_probability > GATE_OBJECT_PROBABILITY:
        return None
    return _predict_from_samples(LayoutSamples.from_mesh(mesh), MESH_OBJECT_ODDS)


def estimate_cloud_layout(points: Array) -> Layout | None:
    """Return the layout of `points` (N, 3), or None if they are too few to show planes."""
    return _predict_from_samples(LayoutSamples.from_points(points), 1.0) if len(points) > 20 * NEIGHBOR_COUNT else None


def _predict_from_samples(samples: LayoutSamples, object_odds: float) -> Layout:
    axes = propose_up_axes(samples)
    prediction = predict_layout(load_weights("full"), compute_layout_features(samples, axes))
    total = 1 + (object_odds - 1) * prediction.object_probability
    return Layout(
        samples,
        np.stack([axes, -axes], axis=1).reshape(-1, 3),
        prediction.up_probabilities / total,
        object_odds * prediction.object_probability / total,
    )
