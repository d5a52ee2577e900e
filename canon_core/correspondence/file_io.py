"""Implement `canon match` and `canon register` on files."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from canon_core import formats
from canon_core.common.placement import RELATIVE_TOLERANCE
from canon_core.common.types import Array
from canon_core.correspondence.embedding import Embedding
from canon_core.correspondence.matching import ShapeCorrespondence, match_shapes
from canon_core.correspondence.point_validation import OffSurfaceError, validate_points_on_surface
from canon_core.correspondence.points_csv import PointTable, read_points, write_points
from canon_core.correspondence.prepared_shape import PreparedShape
from canon_core.correspondence.registration import register_shapes
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.formats.conventions import read_world_from_file
from canon_core.formats.discovery import AssetFiles, discover_assets
from canon_core.formats.guards import OutputFiles, check_outputs, guard_write, prefix_asset_errors
from canon_core.formats.ownership import WritePolicy
from canon_core.formats.sidecar_files import find_sidecar_files
from canon_core.formats.staging import lock_output_directory
from canon_core.formats.writer import write_asset
from canon_core.geometry.affine import transform_points
from canon_core.options import Options, Placement
from canon_core.pipeline.report import ReportRecord

COLOR_TRANSFER_FILE_NAMES = ("source.glb", "target.glb", "match.png")
SIZE_RATIO_THRESHOLD = 1.25  # a larger size ratio adds a note to the report


def match_points(
    engine: Engine,
    source: Path,
    target: Path,
    points_path: Path,
    output_path: Path,
    embedding: Embedding | None = None,
    overwrite: bool = False,
) -> ShapeCorrespondence:
    """Transfer the points in `points_path`, and write them to `output_path` in the target file's axes and units."""
    check_outputs([output_path], [points_path, *_list_input_files(source, target)])
    outputs = OutputFiles([output_path], [source, target, points_path], overwrite)
    if output_path.suffix.lower() in formats.SUFFIXES:
        raise UsageError(f"with --points, --out needs the name of a CSV file, not {output_path}")
    table, source_shape = read_points(points_path), load_prepared_shape(engine, source)
    source_points = get_world_points(table, source_shape, source)
    correspondence = match_shapes(source_shape, load_prepared_shape(engine, target), embedding)
    matches = correspondence.transfer_with_confidence(source_points)
    target_points = matches.points @ np.linalg.inv(read_world_from_file(target)).T
    with outputs.stage_files() as (staged_path,):
        write_points(staged_path, table, target_points, matches.confidence)
    return correspondence


def match_colors(
    engine: Engine,
    source: Path,
    target: Path,
    output_directory: Path,
    embedding: Embedding | None = None,
    overwrite: bool = False,
) -> ShapeCorrespondence:
    """Write both shapes with matching vertex colors, and an image of them, to `output_directory`."""
    from canon_core.correspondence.color_transfer import transfer_colors
    from canon_core.synthetic import write_glb

    if output_directory.suffix.lower() == ".csv":
        raise UsageError(f"--out names the CSV file {output_directory}, so give the points to match with --points")
    paths = [output_directory / name for name in COLOR_TRANSFER_FILE_NAMES]
    check_outputs(paths, _list_input_files(source, target))
    outputs = OutputFiles(paths, [source, target], overwrite)
    correspondence = match_shapes(load_prepared_shape(engine, source), load_prepared_shape(engine, target), embedding)
    colored = transfer_colors(correspondence)
    with outputs.stage_files() as (source_path, target_path, image_path):
        write_glb(colored.source, source_path)
        write_glb(colored.target, target_path)
        colored.image.save(image_path)
    return correspondence


def register_file(
    engine: Engine,
    source: Path,
    target: Path,
    output_directory: Path | None,
    with_scale: bool = False,
    bake: bool | None = None,
    overwrite: bool = False,
) -> ReportRecord:
    """Register `source` to `target` and return its report record. With `output_directory`, also write the result."""
    asset = None if output_directory is None else _discover_source_asset(source, target, output_directory)
    source_shape = load_prepared_shape(engine, source)
    registration = register_shapes(source_shape, load_prepared_shape(engine, target))
    transform, notes = registration.to_matrix(with_scale), source_shape.asset.notes
    if (
        np.abs(_compute_displacements(transform, source_shape)).max()
        < 10 * RELATIVE_TOLERANCE * source_shape.asset.radius
    ):
        transform = np.eye(4)
    if not with_scale and not 1 / SIZE_RATIO_THRESHOLD < registration.scale < SIZE_RATIO_THRESHOLD:
        notes += (f"the size is unchanged; --scale would multiply it by {registration.scale:.4g} to fit {target.name}",)
    record = ReportRecord(
        source.name,
        "ok" if registration.confidence >= Options.threshold else "review",
        transform[:3, :3] / np.cbrt(np.linalg.det(transform[:3, :3])),
        transform,
        registration.confidence,
        method=f"register: {registration.mode}",
        reference=target.name,
        notes=notes,
    )
    if asset is None or output_directory is None:
        return record
    placement = Placement(bake=bake)
    policy = WritePolicy.for_directory(output_directory, _list_input_files(source, target), overwrite)
    with (
        guard_write(output_directory / source.name),
        lock_output_directory(output_directory),
        prefix_asset_errors(source),
    ):
        result = write_asset(asset, transform, output_directory, placement, engine.blender_client.run_blend_job, policy)
    return replace(record, output=asset.name, files=asset.files, placement=placement, notes=notes + result.notes)


def load_prepared_shape(engine: Engine, path: Path) -> PreparedShape:
    """Import the file at `path`. Errors name the file."""
    _check_file(path)
    with prefix_asset_errors(path):
        return PreparedShape.from_source(engine, path, path.name)


def get_world_points(table: PointTable, prepared_shape: PreparedShape, path: Path) -> Array:
    """Return the points (P, 3) of `table` in world space, after validating them against the shape from `path`."""
    world_from_file = read_world_from_file(path)
    try:
        validate_points_on_surface(prepared_shape, table.points, world_from_file)
    except OffSurfaceError as error:
        raise UsageError(f"{table.path}, line {table.line_numbers[error.index]}: {error}") from None
    return table.points @ world_from_file.T


def _discover_source_asset(source: Path, target: Path, output_directory: Path) -> AssetFiles:
    if output_directory.suffix.lower() in formats.SUFFIXES and not output_directory.is_dir():
        raise UsageError(f"--out needs a directory, for sidecar files, not the file {output_directory}")
    source_names, target_names = _list_file_names(source), _list_file_names(target)
    check_outputs(
        [output_directory / name for name in source_names], [source, *(target.parent / name for name in target_names)]
    )
    return discover_assets([source], output_directory).assets[0]


def _list_input_files(*paths: Path) -> list[Path]:
    return [path.parent / name for path in paths for name in _list_file_names(path)]


def _list_file_names(path: Path) -> list[str]:
    """Return `path` and its sidecar files, relative to its directory. `write_asset` reports unreadable sidecars."""
    _check_file(path)
    with suppress(AssetError):
        return [path.name, *find_sidecar_files(AssetFiles(path.parent, (path.name,))).files]
    return [path.name]


def _check_file(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"{path} is not a file")


def _compute_displacements(transform: Array, shape: PreparedShape) -> Array:
    points = shape.to_world(shape.points[:64])
    return transform_points(transform, points) - points
