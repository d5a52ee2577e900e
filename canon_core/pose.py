"""The result of solving one asset."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from canon_core.common.types import Array

PoseStatus = Literal["ok", "review"]
AssetKind = Literal["object", "object_on_ground", "scene"]


@dataclass(frozen=True, eq=False)
class Alternative:
    """A `rotation` (3, 3) that looks different from the selected one, and the probability that it is correct."""

    rotation: Array
    confidence: float


@dataclass(frozen=True, eq=False)
class Pose:
    """The rotation from an asset, as Blender imports it, to the canonical pose.

    Attributes:
        rotation: (3, 3). Exactly the identity if the input pose is kept.
        pivot: The fixed point (3,): the origin, or the bounding box center if the origin is far from the asset.
        confidence: The probability that the pose is correct.
        symmetry: The rotational symmetry about the up axis: `none`, `c2`, `c4` or `cinf`.
        snapped: Whether flat faces or mirror planes determine all three axes exactly.
        kind: What the asset was solved as. A `scene` is leveled and has no front.
        category: The predicted category, or None if its probability `category_confidence` is too low.
    """

    rotation: Array
    pivot: Array
    confidence: float
    status: PoseStatus
    alternatives: tuple[Alternative, ...] = ()
    symmetry: str = "none"
    snapped: bool = False
    method: str = "auto"
    detector: str | None = None
    reference: str | None = None
    head: str | None = None
    notes: tuple[str, ...] = ()
    kind: AssetKind = "object"
    category: str | None = None
    category_confidence: float = 0.0

    @property
    def transform(self) -> Array:
        """The rotation about the pivot, as a (4, 4) matrix."""
        matrix = np.eye(4)
        matrix[:3, :3] = self.rotation
        matrix[:3, 3] = self.pivot - self.rotation @ self.pivot
        return matrix

    def with_review_notes(self, *notes: str) -> Self:
        """Return a copy with the status `review` and with `notes` appended."""
        return replace(self, status="review", notes=self.notes + notes)
