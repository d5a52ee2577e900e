"""The remote methods that the add-on calls. Results are JSON values, and large arrays are passed as .npz files."""

import base64
import filecmp
import shutil
import tempfile
import zlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canon_core.common.catalog import PREVIEW_SIZE_PIXELS
from canon_core.common.ipc import Message
from canon_core.common.presets import ExportFormat, Preset
from canon_core.common.types import Array
from canon_core.options import Options, Placement, Setup
from canon_core.perception import part_names
from canon_core.perception.part_validation import normalize_part_names
from canon_core.service.messages import ReferenceMessage, SnapshotMessage, convert_arguments

if TYPE_CHECKING:
    from canon_core.assets.reference import Reference
    from canon_core.engine import Engine

MAX_CANDIDATE_COUNT = 4  # the number of thumbnails that fit in the panel
THUMBNAIL_PIXELS = 80  # their size in the panel


class EngineSession:
    """Each public method is a remote method. Modules are imported on first use, so that startup is fast."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._cached_reference: tuple[ReferenceMessage, Reference] | None = None
        self._reference_directory = tempfile.TemporaryDirectory()

    @cached_property
    def _engine(self) -> "Engine":
        from canon_core.engine import Engine

        return Engine(self._setup)

    def warm_up(self, with_dino: bool = False) -> None:
        """Start Blender and load the models."""
        self._engine.warm_up(with_dino)

    @convert_arguments
    def solve_pose(self, asset: SnapshotMessage, options: Options, reference: ReferenceMessage | None) -> Message:
        """Return the pose of `asset` followed by its alternatives, each with a thumbnail."""
        from canon_core.methods.placed_heading import keep_placed_heading

        options, loaded_reference = _normalize_parts(options), self._load_reference(reference)
        snapshot = asset.to_snapshot()
        loaded_asset = self._engine.open(snapshot)
        pose = self._engine.solve(loaded_asset, options, loaded_reference, turn_maps=not options.trust_pose)
        placed = keep_placed_heading(pose, next(iter(snapshot.anchors.values())), options.threshold)
        notes = [note.replace("--turn-maps", "Ignore Input Pose") for note in pose.notes]
        candidates = (pose, *pose.alternatives)[:MAX_CANDIDATE_COUNT]
        thumbnails = loaded_asset.render_thumbnails([candidate.rotation for candidate in candidates], THUMBNAIL_PIXELS)
        return {
            "candidates": [
                _encode_candidate(candidate) | {"thumbnail": encode_thumbnail(thumbnail)}
                for candidate, thumbnail in zip(candidates, thumbnails, strict=True)
            ],
            "status": pose.status,
            "category": pose.category,
            "longest_side": float(
                np.ptp(loaded_asset.hull_vertices @ pose.rotation.T, axis=0).max() * loaded_asset.radius
            ),
            "has_reference": pose.reference is not None,
            "as_placed": placed and _encode_candidate(placed) | {"status": placed.status},
            "notes": [*notes, *([_format_library_note(pose.reference)] if options.library else [])],
        }

    @convert_arguments
    def describe_asset(self, asset: SnapshotMessage) -> Message:
        """Return the `category` of `asset`, or None if it is uncertain, and a `preview` of its current pose."""
        loaded_asset = self._engine.open(asset.to_snapshot())
        preview = loaded_asset.render_thumbnails([np.eye(3)], PREVIEW_SIZE_PIXELS)[0]
        category = self._engine.solve(loaded_asset, turn_maps=True).category
        return {"category": category, "preview": encode_thumbnail(preview)}

    @convert_arguments
    def export_asset(
        self,
        asset: SnapshotMessage,
        path: Path,
        preset: Preset,
        file_format: ExportFormat,
        source_id: str,
        overwrite: bool,
    ) -> tuple[str, ...]:
        """Export `asset` in its current pose, and return notes. See `pipeline.export.export_snapshot`."""
        from canon_core.pipeline.export import export_snapshot

        placement = Placement(preset=preset, format=file_format)
        return export_snapshot(
            self._engine, asset.to_snapshot(), path, placement, source_id=source_id, overwrite=overwrite
        )

    @convert_arguments
    def add_reference(self, asset: SnapshotMessage, name: str) -> None:
        """Store `asset` in the reference library."""
        self._engine.library.add_reference(asset.to_snapshot(), name)

    def remove_reference(self, name: str) -> None:
        """Delete a reference from the library."""
        from canon_core import reference_library

        reference_library.remove_reference(name)

    def list_references(self) -> list[str]:
        """Return the names in the reference library."""
        from canon_core import reference_library

        return [entry.name for entry in reference_library.list_references()]

    def get_built_in_part_names(self, category: str) -> tuple[str, ...]:
        """Return the built-in part names of `category`, or () if there are none."""
        return part_names.get_built_in_part_names(category)

    def request_part_names(self, category: str, model: str | None) -> tuple[str, ...]:
        """Request the part names of `category` from a language model."""
        model = model or part_names.DEFAULT_LANGUAGE_MODEL
        return part_names.resolve_part_names(category=category, ask=True, model=model)

    @convert_arguments
    def build_parts_overlay(
        self, asset: SnapshotMessage, options: Options, reference: ReferenceMessage | None, path: Path
    ) -> list[Message]:
        """Detect the parts of `asset`, write the overlay's arrays to `path`, and return its legend."""
        from canon_core.methods.one_shot.overlay import build_parts_overlay

        options, loaded_reference = _normalize_parts(options), self._load_reference(reference)
        loaded_asset = self._engine.open(asset.to_snapshot())
        parts = self._engine.detect_parts(loaded_asset, options, loaded_reference)
        arrays: dict[str, Any] = build_parts_overlay(loaded_asset, parts)
        labels = np.where(parts.confidence.max(1) > 0, parts.confidence.argmax(1), -1)
        np.savez(path, points=parts.points, labels=labels, **arrays)
        return [
            {"name": name, "color": color.tolist(), "is_detected": bool(mass)}
            for name, color, mass in zip(parts.names, parts.colors, parts.gaussians.mass, strict=True)
        ]

    @convert_arguments
    def compute_alignment(self, asset: SnapshotMessage, reference: ReferenceMessage) -> Message:
        """Register `asset` to `reference`. See `matching.compute_alignment`."""
        from canon_core.service.matching import compute_alignment

        return compute_alignment(*self._prepare_shapes(asset, reference))

    @convert_arguments
    def transfer_attributes(self, asset: SnapshotMessage, reference: ReferenceMessage, path: Path) -> None:
        """Transfer the arrays in `path` from `reference` to `asset`, and overwrite the file with the result."""
        from canon_core.service.matching import transfer_attributes

        target, source = self._prepare_shapes(asset, reference)
        with np.load(path) as file:
            arrays = dict(file)
        np.savez(path, **transfer_attributes(source, target, arrays))

    def _prepare_shapes(self, asset: SnapshotMessage, reference: ReferenceMessage) -> tuple[Any, Any]:
        from canon_core.correspondence.prepared_shape import PreparedShape

        reference_shape = PreparedShape(self._engine, self._load_reference(reference))
        return PreparedShape.from_source(self._engine, asset.to_snapshot()), reference_shape

    def _load_reference(self, reference: ReferenceMessage | None) -> Any:
        """Load `reference` unless it equals the cached one. Its file is copied, because the add-on deletes it."""
        if reference is None:
            return None
        path, copy_path = reference.snapshot.path, Path(self._reference_directory.name, "reference.blend")
        key = replace(reference, snapshot=replace(reference.snapshot, path=copy_path))
        if not (self._cached_reference and self._cached_reference[0] == key and filecmp.cmp(path, copy_path, False)):
            self._cached_reference = None
            shutil.copyfile(path, copy_path)
            self._cached_reference = key, self._engine.reference(key.snapshot.to_snapshot(), key.name)
        return self._cached_reference[1]


def encode_thumbnail(image: Array) -> str:
    """Compress RGBA bytes (H, W, 4) to base64, in the layout of Blender's previews: bottom-up and premultiplied."""
    pixels = image[::-1].copy()
    pixels[..., :3] = pixels[..., :3] * (pixels[..., 3:] / 255)
    return base64.b64encode(zlib.compress(pixels.tobytes())).decode()


def _encode_candidate(candidate: Any) -> Message:
    return {"rotation": candidate.rotation.tolist(), "confidence": float(candidate.confidence)}


def _format_library_note(name: str | None) -> str:
    return f'the pose follows the saved reference "{name}"' if name else "no saved reference is similar enough"


def _normalize_parts(options: Options) -> Options:
    return replace(options, parts=normalize_part_names(options.parts)) if options.parts else options
