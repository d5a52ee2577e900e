"""The record that Canon stores on the objects that it moves. It is saved in the .blend file and follows undo."""

import json
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import bpy
from bpy.types import Object
from mathutils import Matrix

from .rotations import MatrixRows, compute_angle_degrees, is_same_pose, matrix_to_rows

RECORD_VERSION = 1
STORED_KEYS = {
    "pose_result": "verdict",
    "center": "centre",
    "needs_review": "review",
    "approved_orientation": "approved",
    "thumbnail_key": "picture",
}
"""The JSON keys of version 1 that differ from the field names."""
FIELD_NAMES = {key: field_name for field_name, key in STORED_KEYS.items()}
IDENTITY_ROWS = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))
SAME_UP_DEGREES = 20.0  # two poses with a smaller angle between their up directions rest on the same side


@dataclass(frozen=True)
class PlacementOptions:
    """The steps that follow the rotation."""

    floor: bool = False
    center: bool = False
    origin_to_base: bool = False
    size: float | None = None
    """The target length of the longest side of the bounding box."""
    bake: bool = False
    """Whether the rotation and the scale are applied to the object data."""
    keep_scale: bool = False
    """Whether `bake` applies only the rotation, because applying the scale would change the asset."""


@dataclass(frozen=True)
class OriginalTransform:
    """An object's transform before Canon first moved it."""

    channels: dict[str, Any]
    parent: str | None
    parent_inverse: MatrixRows
    world: MatrixRows
    """Used if the object has been reparented since."""
    old_from_new: MatrixRows = IDENTITY_ROWS
    """The accumulated change of local axes, which the object's data compensates for."""


@dataclass(frozen=True)
class PoseChoice:
    """A candidate pose that the Pose panel offers."""

    orientation: MatrixRows
    """The root's absolute orientation (3, 3) in this pose, so later rotations do not invalidate it."""
    confidence: float
    thumbnail_key: str


@dataclass(frozen=True)
class PoseResult:
    """The engine's result for an asset, and its review state."""

    confidence: float = 1.0
    needs_review: bool = False
    choices: tuple[PoseChoice, ...] = ()
    notes: tuple[str, ...] = ()
    approved_orientation: MatrixRows | None = None
    """The orientation (3, 3) that the user has chosen or accepted."""
    unrotated_orientation: MatrixRows | None = None
    """The orientation (3, 3) of an asset that Canonicalize left as it was."""

    def find_suggested_choice(self, world: Matrix) -> int | None:
        """Return the index of the best choice, if the asset was left unrotated although it has probably fallen."""
        if not (self.needs_review and self.unrotated_orientation and is_same_pose(self.unrotated_orientation, world)):
            return None
        local_up = Matrix(self.unrotated_orientation).row[2]
        confidences = {
            index: choice.confidence
            for index, choice in enumerate(self.choices)
            if compute_angle_degrees(Matrix(choice.orientation).row[2], local_up) > SAME_UP_DEGREES
        }
        upright_probability = sum(choice.confidence for choice in self.choices) - sum(confidences.values())
        best_index = max(confidences, key=confidences.__getitem__, default=None)
        return best_index if best_index is not None and confidences[best_index] > upright_probability else None

    def is_approved_pose(self, world: Matrix) -> bool:
        """Return whether the root's matrix `world` (4, 4) has the approved orientation."""
        return self.approved_orientation is not None and is_same_pose(self.approved_orientation, world)


@dataclass(frozen=True)
class ObjectRecord:
    """The state on one root object, stored as JSON in its `canon_record` property."""

    original: OriginalTransform
    pose_result: PoseResult | None = None
    """On the first root of an asset only."""
    placement: PlacementOptions = PlacementOptions()
    group: str = ""
    """Shared by the roots of an asset that has several."""


def read_record(owner: Any) -> ObjectRecord | None:
    """Return the record of `owner`, or None if it is absent, corrupt or of a later version."""
    return _parse_record(owner.canon_record) if owner.canon_record else None


def read_pose_result(owner: Any) -> PoseResult | None:
    """Return the `PoseResult` in the record of `owner`, if there is one."""
    record = read_record(owner)
    return record.pose_result if record else None


def write_record(owner: Any, record: ObjectRecord | None) -> None:
    """Store `record` on `owner`, or delete the stored record if `record` is None."""
    if record is None:
        owner.property_unset("canon_record")
    else:
        owner.canon_record = json.dumps({"version": RECORD_VERSION, **asdict(record, dict_factory=_map_to_stored_keys)})


def is_parent_empty(candidate: Any) -> bool:
    """Return whether `candidate` is an Empty that Canon added to rotate an animated or sheared object."""
    return candidate is not None and candidate.canon_carrier


def _map_to_stored_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {STORED_KEYS.get(name, name): value for name, value in items}


def _map_to_field_names(items: list[tuple[str, Any]]) -> dict[str, Any]:
    return {FIELD_NAMES.get(key, key): value for key, value in items}


@lru_cache(maxsize=4096)  # panels read records on every redraw
def _parse_record(text: str) -> ObjectRecord | None:
    try:
        fields = json.loads(text, object_pairs_hook=_map_to_field_names)
        if fields["version"] != RECORD_VERSION:
            return None
        if result := fields["pose_result"]:
            choices = tuple(
                PoseChoice(**choice | {"orientation": matrix_to_rows(choice["orientation"])})
                for choice in result["choices"]
            )
            result = PoseResult(**result | {"choices": choices, "notes": tuple(result["notes"])})
        return ObjectRecord(
            OriginalTransform(**fields["original"]), result, PlacementOptions(**fields["placement"]), fields["group"]
        )
    except (ValueError, KeyError, TypeError):
        return None


def register() -> None:
    """Add the record properties to `Object`."""
    hidden: dict[str, Any] = {"options": {"HIDDEN"}, "override": {"LIBRARY_OVERRIDABLE"}}
    Object.canon_record = bpy.props.StringProperty(**hidden)  # type: ignore[attr-defined]
    Object.canon_carrier = bpy.props.BoolProperty(**hidden)  # type: ignore[attr-defined]


def unregister() -> None:
    """Remove the record properties from `Object`."""
    del Object.canon_record, Object.canon_carrier  # type: ignore[attr-defined]
