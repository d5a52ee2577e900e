"""Send snapshots of assets to the engine, and decode its responses."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import bpy
from mathutils import Matrix

from . import thumbnails
from .engine_client.connection import EngineConnection
from .errors import EngineError, OperationError
from .progress import ProgressUpdate, Result, Steps
from .scene import assets, snapshots
from .scene.assets import AssetHandle, SceneAsset
from .scene.rotations import compute_inverse_heading, round_rotation


@dataclass(frozen=True)
class SolveRequest:
    """All inputs of a solve other than the asset. It is the key of the redo cache."""

    reference: str = ""
    """The name of an object in the scene."""
    library: bool = False
    method: str = "auto"
    keep_up: bool = False
    parts: tuple[str, ...] = ()
    detector: str | None = None
    keep_heading: bool = False
    """Remove each asset's heading from its snapshot, so that the input pose prior applies to its local axes."""
    trust_pose: bool = True

    def to_engine_options(self) -> dict[str, Any]:
        """Return the fields of a `canon_core.options.Options`."""
        return {
            "method": self.method,
            "constraint": "keep-up" if self.keep_up else "none",
            "library": self.library and not self.reference,
            "parts": self.parts,
            "detector": self.detector,
            "trust_pose": self.trust_pose,
        }


@dataclass(frozen=True, eq=False)
class PoseCandidate:
    """A world-space rotation (3, 3) of an asset, and the probability that it is correct."""

    rotation: Matrix
    confidence: float
    is_confident: bool = False
    thumbnail_key: str = ""


@dataclass(frozen=True, eq=False)
class SolveResponse:
    """The engine's result for one asset."""

    candidates: tuple[PoseCandidate, ...]
    """The best pose, then its alternatives."""
    placed_pose: PoseCandidate | None
    """The pose to use with Keep Headings, or None if the asset needs the full rotation."""
    notes: tuple[str, ...]
    has_reference: bool = False
    """Whether a reference, from the scene or the library, defined the pose."""
    category: str | None = None
    longest_side: float = 0.0
    """Of the bounding box in the best pose, in Blender units."""


def solve_assets(
    engine: EngineConnection, handles: Sequence[AssetHandle], request: SolveRequest
) -> Steps[dict[AssetHandle, SolveResponse | OperationError]]:
    """Solve each asset in `handles`, and return its response or its error."""
    yield from engine.warm_up()
    with open_reference_snapshot(engine, request) as reference:
        return (
            yield from request_per_asset(handles, "Canonicalizing", partial(_solve_asset, engine, request, reference))
        )


def request_per_asset(
    handles: Sequence[AssetHandle],
    progress_label: str,
    send_request: Callable[[SceneAsset, ProgressUpdate], Steps[Result]],
) -> Steps[dict[AssetHandle, Result | OperationError]]:
    """Call `send_request` for each asset, and return its result or its error. Only an `EngineError` aborts."""
    responses: dict[AssetHandle, Result | OperationError] = {}
    for index, handle in enumerate(handles):
        counter = f" ({index + 1} of {len(handles)})" if len(handles) > 1 else ""
        progress = ProgressUpdate(f"{progress_label} {handle.name}{counter}", (index + 0.5) / len(handles))
        try:
            responses[handle] = yield from send_request(handle.resolve_asset(assets.index_objects_by_uid()), progress)
        except EngineError:
            raise
        except OperationError as error:
            responses[handle] = error
    return responses


def resolve_handles(
    responses: Mapping[AssetHandle, Result | OperationError],
) -> tuple[dict[SceneAsset, Result], dict[Any, OperationError]]:
    """Resolve each `AssetHandle` in `responses`. Return (response by asset, error by handle)."""
    objects, resolved, errors = assets.index_objects_by_uid(), {}, {}
    for handle, response in responses.items():
        try:
            if isinstance(response, OperationError):
                raise response
            resolved[handle.resolve_asset(objects)] = response
        except OperationError as error:
            errors[handle] = error
    return resolved, errors


def find_reference(name: str) -> SceneAsset:
    """Return the asset that contains the scene object `name`."""
    member = bpy.context.scene.objects.get(name)
    if member is None:
        raise OperationError(f'The reference "{name}" is not in the scene')
    reference_assets = assets.collect_assets([member])
    if not reference_assets:
        raise OperationError(f'The reference "{name}" has no geometry')
    return reference_assets[0]


@contextmanager
def open_reference_snapshot(engine: EngineConnection, request: SolveRequest) -> Iterator[dict[str, Any] | None]:
    """Yield the `reference` argument for `request`, or None. The engine loads a reference once for all requests."""
    if not request.reference:
        yield None
        return
    with ExitStack() as stack:
        asset = find_reference(request.reference)
        try:
            snapshot = stack.enter_context(open_snapshot(engine, asset))
        except OperationError as error:
            raise OperationError(f'The reference "{request.reference}" cannot be used: {error}') from None
        yield {"snapshot": snapshot, "name": request.reference}


@contextmanager
def open_snapshot(
    engine: EngineConnection, asset: SceneAsset, rotation: Matrix | None = None, all_members: bool = False
) -> Iterator[dict[str, Any]]:
    """Write a temporary snapshot of `asset`, optionally under `rotation` (3, 3), and yield its request argument."""
    path = engine.temporary_directory / f"{uuid.uuid4().hex}.blend"
    try:
        yield snapshots.write_snapshot(asset, path, rotation, all_members)
    finally:
        with suppress(OSError):  # otherwise deleted with the engine's temporary directory
            path.unlink()


def _solve_asset(
    engine: EngineConnection,
    request: SolveRequest,
    reference: dict[str, Any] | None,
    asset: SceneAsset,
    progress: ProgressUpdate,
) -> Steps[SolveResponse]:
    world = asset.roots[0].matrix_world
    snapshot_from_world = compute_inverse_heading(world) if request.keep_heading else Matrix.Identity(3)
    with open_snapshot(engine, asset, snapshot_from_world) as snapshot:
        reply = yield from engine.send_request(
            "solve_pose", progress, asset=snapshot, options=request.to_engine_options(), reference=reference
        )
    candidates = tuple(
        PoseCandidate(
            Matrix(candidate["rotation"]) @ snapshot_from_world,
            candidate["confidence"],
            is_confident=index == 0 and reply["status"] == "ok",
            thumbnail_key=thumbnails.store_thumbnail(candidate["thumbnail"]),
        )
        for index, candidate in enumerate(reply["candidates"])
    )
    placed_pose = None
    if placed := reply["as_placed"]:
        rotation = round_rotation(snapshot_from_world.transposed() @ Matrix(placed["rotation"]) @ snapshot_from_world)
        placed_pose = PoseCandidate(rotation, placed["confidence"], is_confident=placed["status"] == "ok")
    return SolveResponse(
        candidates, placed_pose, tuple(reply["notes"]), reply["has_reference"], reply["category"], reply["longest_side"]
    )
