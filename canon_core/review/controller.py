"""Renders the gallery's images on demand, and rewrites an asset when a reviewer changes its pose. Loads no model."""

import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.batch.database import (
    CachedResult,
    ResultDatabase,
    StoredTask,
    lock_migrated_directory,
    open_result_database,
    to_display_name,
)
from canon_core.batch.report_file import ReportFile
from canon_core.batch.task_runner import TaskRunner
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.errors import CanonError
from canon_core.formats.fingerprints import refresh_fingerprints
from canon_core.formats.ownership import WritePolicy
from canon_core.geometry.rotations import OCTAHEDRAL_ROTATIONS, compute_rotation_angle, find_nearest_octahedral
from canon_core.options import Setup
from canon_core.pipeline.process_asset import ROUNDING_RADIANS
from canon_core.pipeline.request import WHOLE_ASSET_NAME
from canon_core.pipeline.targets import get_reference_source, open_solve_targets
from canon_core.rendering.views import rotation_from_orbit
from canon_core.review import queries
from canon_core.review.pose_image import render_pose_image

STALE_VERSION_MESSAGE = "It was changed in another tab or by a run. The page now shows its current state."
ORTHONORMAL_TOLERANCE = 1e-6

FlatRotation = Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)]
"""A row-major (3, 3) matrix."""


@dataclass(frozen=True)
class ImageRequest:
    """The query parameters of an image. The camera's angles are in degrees, and azimuth 0 shows the front."""

    revision: str
    rotation: FlatRotation
    size_pixels: Annotated[int, msgspec.Meta(ge=16, le=640)]
    azimuth: Annotated[float, msgspec.Meta(ge=-360, le=360)] = 35.0
    elevation: Annotated[float, msgspec.Meta(ge=-90, le=90)] = 25.0
    source: Literal["asset", "reference"] = "asset"


@dataclass(frozen=True)
class Decision:
    """A reviewer's change to the `version` of a card that was on screen.

    `accept` appends `rotation` to the card's overrides, `undo` removes the last one, and `flag` keeps them.
    Every action sets the card's flag to `is_flagged`.
    """

    card_id: str
    version: str
    action: Literal["accept", "undo", "flag"]
    rotation: FlatRotation | None = None
    is_flagged: bool = False


@dataclass(frozen=True)
class DecisionResult:
    """The current card, or None if it was removed, and the reason if the decision was rejected."""

    card: queries.Card | None
    error: str | None


class ReviewController:
    """Serves image requests and decisions with one Blender process. Thread-safe."""

    def __init__(self, output_directory: Path, setup: Setup, overwrite: bool = False) -> None:
        self._output_directory, self._overwrite = output_directory, overwrite
        self._engine = Engine(setup)
        self._blender_lock = threading.Lock()  # not held while the report is written, so that rendering continues
        self._cached_asset: tuple[tuple[str, ...], LoadedAsset] | None = None
        self._temporary_files = ExitStack()  # those that the cached asset is loaded from

    def warm_up(self) -> None:
        """Start Blender. A failure is reported by the first image request."""
        with self._blender_lock, suppress(CanonError):
            self._engine.blender_client.start_process()

    def render_image(self, card_id: str, request: ImageRequest) -> bytes:
        """Return a PNG image of the card's asset or reference."""
        rotation = _parse_rotation(request.rotation)
        camera_from_canonical = rotation_from_orbit(request.azimuth, request.elevation)
        with self._blender_lock:
            asset = self._load_asset(card_id, request)
            return render_pose_image(asset, rotation, camera_from_canonical, request.size_pixels)

    def apply_decisions(self, decisions: list[Decision]) -> list[DecisionResult]:
        """Apply each decision on its own, and then write the report once. Raise CanonError if none can be applied."""
        directory, results = self._output_directory, []
        with lock_migrated_directory(directory), open_result_database(directory) as database:
            input_roots = [queries.find_input_root(database, decision.card_id) for decision in decisions]
            policy = WritePolicy.for_directory(directory, input_roots, self._overwrite)
            report = ReportFile(directory, policy)
            report.claim_appended_lines(database.read_report_lines)
            report.check_replaceable()
            is_report_stale = False
            try:
                for decision in decisions:
                    message = None
                    try:
                        self._apply_decision(database, decision, policy)
                        is_report_stale |= decision.action != "flag"
                    except CanonError as error:
                        message = to_display_name(str(error))
                    results.append(DecisionResult(queries.load_card(database, decision.card_id), message))
            finally:
                if is_report_stale:
                    report.write_lines(database.read_report_lines())
        return results

    def close(self) -> None:
        """Stop Blender and delete temporary files."""
        with self._blender_lock, self._engine, self._temporary_files:
            self._cached_asset = None

    def _apply_decision(self, database: ResultDatabase, decision: Decision, policy: WritePolicy) -> None:
        name, target_name = queries.locate_card(database, decision.card_id)
        card = queries.load_card(database, decision.card_id)
        if card is None or card.version != decision.version:
            raise CanonError(STALE_VERSION_MESSAGE)
        stored, cached = _get_valid_result(database, name)
        assert stored.override_context is not None
        with self._blender_lock, database.begin_transaction():
            database.store_flag(card.id, decision.is_flagged)
            if decision.action == "flag":
                database.store_cards(database.get_record(name), stored.task.poses)
                return
            history = queries.get_override_history(database, stored, target_name)
            if decision.action == "undo":
                history = history[:-1]
            else:
                known_rotations = [*(candidate.rotation for candidate in card.candidates), *history]
                history = (*history, _remove_rounding_error(_parse_rotation(decision.rotation), known_rotations))
            database.store_override(name, target_name, stored.override_context.make_override(history))
            task = replace(
                stored.task,
                output_directory=self._output_directory if cached.manifest.outputs else None,
                overrides=database.get_overrides(name),
                write_policy=policy,
            )
            result = TaskRunner(self._engine).process_task(task)
            if result.record.error is not None:
                raise CanonError(result.record.error)
            database.store_result(cached.cache_key, task, result)

    def _load_asset(self, card_id: str, request: ImageRequest) -> LoadedAsset:
        cache_key = (card_id, request.revision, request.source)
        if self._cached_asset is None or self._cached_asset[0] != cache_key:
            self._cached_asset = None
            self._temporary_files.close()
            with open_result_database(self._output_directory) as database:
                name, target_name = queries.locate_card(database, card_id)
                stored, cached = _get_valid_result(database, name)
                task, reference = stored.task, queries.get_reference_file(stored, database.get_record(name))
            if request.source == "asset" and request.revision != queries.compute_revision(cached):
                raise CanonError(STALE_VERSION_MESSAGE)
            if request.source == "reference" and reference is not None:
                source = get_reference_source(reference.path, task.placement)
            else:
                context = open_solve_targets(task.asset, task.placement, self._engine)
                targets = self._temporary_files.enter_context(context)
                source = next(target.source for target in targets if (target.name or WHOLE_ASSET_NAME) == target_name)
            self._cached_asset = cache_key, self._engine.open(source)
        return self._cached_asset[1]


def _parse_rotation(values: list[float] | None) -> Array:
    if values is not None:
        rotation = np.reshape(values, (3, 3))
        is_orthonormal = np.allclose(rotation @ rotation.T, np.eye(3), rtol=0, atol=ORTHONORMAL_TOLERANCE)
        if is_orthonormal and np.linalg.det(rotation) > 0:
            return rotation
    raise CanonError(f"rotation must be an orthonormal matrix with determinant 1, got {values}")


def _remove_rounding_error(rotation: Array, candidates: list[Array]) -> Array:
    """Snap to an equal candidate or axis permutation, so that rotating back restores a file byte for byte."""
    exact_rotations = (*candidates, OCTAHEDRAL_ROTATIONS[find_nearest_octahedral(rotation)])
    return next(
        (exact for exact in exact_rotations if compute_rotation_angle(exact, rotation) < ROUNDING_RADIANS), rotation
    )


def _get_valid_result(database: ResultDatabase, name: str) -> tuple[StoredTask, CachedResult]:
    stored, cached = database.get_stored_task(name), database.get_cached_result(name)
    if cached is None or cached.status == "failed":
        raise CanonError("This asset failed, so it has no pose.")
    if refresh_fingerprints(stored.task.asset.root, cached.manifest.inputs) is None:
        raise CanonError(queries.INPUT_CHANGED_MESSAGE.format(path=stored.task.asset.paths[0]))
    return stored, cached
