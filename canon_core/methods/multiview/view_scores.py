"""The embeddings of an asset's rendered views, and the head's predictions from them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.geometry.rotations import (
    OCTAHEDRAL_INVERSE_TABLE,
    OCTAHEDRAL_PRODUCT_TABLE,
    OCTAHEDRAL_ROTATIONS,
    compute_rotation_angle,
    find_nearest_octahedral,
    rotation_from_axis_angle,
)
from canon_core.geometry.symmetry import CINF_SYMMETRY_INDEX, FREE_SYMMETRY_INDEX
from canon_core.methods.multiview.direction_logits import compute_view_logits
from canon_core.methods.multiview.head import PoseHead
from canon_core.methods.pose_prior import ViewCues
from canon_core.perception.encoder import VIEW_EMBEDDING_SHAPE, ViewEncoder
from canon_core.rendering.views import THREE_QUARTER_ROTATION

INITIAL_VIEW_COUNT, EXTENDED_VIEW_COUNT, FULL_VIEW_COUNT = 4, 12, 24
HALF_WEIGHT_VIEW_COUNT = 3  # errors of views are correlated, so n views have the weight n / (n + 3)
SAME_VIEW_DISTANCE_RATIO = 0.04  # of the mean squared distance between two view embeddings
TILT_ITERATION_COUNT = 2
_TILT_RADIANS = np.radians(np.arange(-40, 41, 5))
_TILT_ROTATIONS = np.array([[rotation_from_axis_angle(axis, angle) for angle in _TILT_RADIANS] for axis in np.eye(3)])


def _compute_view_order() -> Array:
    """Order the octahedral rotations greedily, so that each view differs as much as possible from earlier ones."""
    directions, up_vectors = THREE_QUARTER_ROTATION[2] @ OCTAHEDRAL_ROTATIONS, OCTAHEDRAL_ROTATIONS[:, 2]
    order = [0]
    while len(order) < FULL_VIEW_COUNT:
        density = np.exp(3 * (directions @ directions[order].T - 1)).sum(1)
        cost = density + 0.2 * (up_vectors @ up_vectors[order].T > 0.5).sum(1) - 0.3 * up_vectors[:, 2]
        cost[order] = np.inf
        order.append(int(cost.round(6).argmin()))
    return np.array(order)


VIEW_ORDER = _compute_view_order()


@dataclass(frozen=True, eq=False)
class ViewFeatures:
    """`view_embeddings` (n, ...) of an asset after `OCTAHEDRAL_ROTATIONS[VIEW_ORDER[:n]] @ rotation`."""

    head: PoseHead
    rotation: Array
    view_embeddings: Array = field(default_factory=lambda: np.empty((0, *VIEW_EMBEDDING_SHAPE), np.float32))

    def __len__(self) -> int:
        return len(self.view_embeddings)

    def with_view_count(self, view_count: int, asset: LoadedAsset, encoder: ViewEncoder) -> "ViewFeatures":
        """Return features with at least `view_count` views, rendering only the missing ones."""
        if view_count <= len(self):
            return self
        views = asset.render_octahedral_views(self.rotation, VIEW_ORDER[len(self) : view_count])
        embeddings = np.concatenate([self.view_embeddings, encoder.embed_views(views)])
        return ViewFeatures(self.head, self.rotation, embeddings)

    @property
    def is_extended(self) -> bool:
        """Whether there are more views than `INITIAL_VIEW_COUNT`."""
        return len(self) > INITIAL_VIEW_COUNT

    @property
    def weight(self) -> float:
        """The weight of the mean logits, from 0 to 1."""
        return len(self) / (len(self) + HALF_WEIGHT_VIEW_COUNT)

    @property
    def symmetry_probabilities(self) -> Array:
        """The probability of each of `SYMMETRIES`."""
        return self._head_outputs[1]

    def compute_mean_logits(self, frames: Array) -> Array:
        """Return the mean logit (F, 24) over views that each rotation of `frames` (F, 3, 3) is canonical."""
        cameras = THREE_QUARTER_ROTATION @ OCTAHEDRAL_ROTATIONS[VIEW_ORDER[: len(self)]] @ self.rotation
        return compute_view_logits(self._head_outputs[0], cameras.astype(np.float32), frames.astype(np.float32)).mean(0)

    def estimate_tilt(self, rotation: Array) -> Array:
        """Return the expected correction (3,) to `rotation`, in radians about each canonical axis.

        The correction about the up axis is 0 for an asset without a heading.
        """
        logits = self.compute_mean_logits((_TILT_ROTATIONS @ rotation).reshape(-1, 3, 3))[:, 0].reshape(3, -1)
        has_heading = self.symmetry_probabilities[CINF_SYMMETRY_INDEX] <= 0.5
        return softmax(self.weight * logits, axis=1) @ _TILT_RADIANS * [1, 1, has_heading]

    def refine_rotation(self, rotation: Array) -> Array:
        """Return the views' continuous estimate (3, 3) of the canonical pose near `rotation`."""
        for _ in range(TILT_ITERATION_COUNT):
            rotation = Rotation.from_rotvec(self.estimate_tilt(rotation)).as_matrix() @ rotation
        return rotation

    def compute_prior_cues(self, input_frame: Array, frames: Array, logits: Array) -> ViewCues:
        """Return the prior's inputs. `logits` (F, 24) score the `frames` (F, 3, 3), which include `input_frame`."""
        best_rotation = OCTAHEDRAL_ROTATIONS[self.compute_mean_logits(input_frame[None]).argmax()] @ input_frame
        input_index = compute_rotation_angle(OCTAHEDRAL_ROTATIONS @ frames[:, None], input_frame).argmin()
        return ViewCues(
            float(np.linalg.norm(self.estimate_tilt(best_rotation))),
            self.symmetry_probabilities[FREE_SYMMETRY_INDEX],
            logits.max() - logits.flat[input_index],
        )

    def get_view_rotation_indices(self, frames: Array) -> Array:
        """Return the index (n, F, 24) of the octahedral rotation from each hypothesis to the pose in each view."""
        frame_offsets = find_nearest_octahedral(self.rotation @ frames.swapaxes(1, 2))
        view_from_frame = OCTAHEDRAL_PRODUCT_TABLE[VIEW_ORDER[: len(self), None], frame_offsets]
        return OCTAHEDRAL_PRODUCT_TABLE[view_from_frame[..., None], OCTAHEDRAL_INVERSE_TABLE]

    def reorder_embeddings(self, frame: Array) -> Array:
        """Return all 24 embeddings in the order of `OCTAHEDRAL_ROTATIONS @ frame`. A view must show `frame`."""
        return self.view_embeddings[np.argsort(self.get_view_rotation_indices(frame[None])[:, 0, 0])]

    @cached_property
    def view_symmetries(self) -> Array:
        """The rotations (k, 3, 3) of the asset that change no view. With fewer than 24 views, only the identity."""
        if len(self) < FULL_VIEW_COUNT:
            return OCTAHEDRAL_ROTATIONS[:1]
        embeddings = self.reorder_embeddings(self.rotation).reshape(24, -1)
        embeddings = embeddings - embeddings.mean(0)
        gram = embeddings @ embeddings.T
        distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
        rotation_distances = distances[np.arange(24)[:, None], OCTAHEDRAL_PRODUCT_TABLE].mean(0)
        is_symmetry = rotation_distances <= SAME_VIEW_DISTANCE_RATIO * distances.mean() + 1e-3
        return self.rotation.T @ OCTAHEDRAL_ROTATIONS[is_symmetry] @ self.rotation

    @cached_property
    def _head_outputs(self) -> tuple[Array, Array]:
        return self.head.predict_from_views(self.view_embeddings)
