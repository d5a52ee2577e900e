"""The Python API: functions that share one engine for the life of the process."""

import atexit
import os
import threading
from functools import cache
from pathlib import Path

from numpy.typing import ArrayLike

from canon_core.assets.reference import Reference
from canon_core.batch.catalog import build_asset_library
from canon_core.batch.database import lock_migrated_directory
from canon_core.batch.progress import ProgressReporter
from canon_core.batch.summary import RunSummary
from canon_core.engine import Engine
from canon_core.errors import AssetError, UsageError
from canon_core.formats.discovery import AssetFiles
from canon_core.formats.ownership import WritePolicy
from canon_core.options import Options, Placement, Setup
from canon_core.pipeline.process_asset import process_asset
from canon_core.pipeline.report import ReportRecord
from canon_core.pipeline.request import AssetRequest
from canon_core.pose import Pose
from canon_core.sources import Mesh

PathInput = str | os.PathLike[str]
AssetInput = PathInput | Mesh | tuple[ArrayLike, ArrayLike]

_engine_lock = threading.Lock()  # an engine is not thread-safe


def canonicalize(
    asset: AssetInput,
    reference: AssetInput | Reference | None = None,
    options: Options | None = None,
    *,
    turn_maps: bool = False,
) -> Pose:
    """Return the rotation, in Blender's axes, from `asset` to the canonical pose or to the pose of `reference`.

    Each input is a path, a `Mesh`, or a pair of vertices (V, 3) and triangles (F, 3). No file is written.
    An asset in map coordinates keeps its input pose unless `turn_maps` is set.
    """
    with _engine_lock:
        engine = _get_engine()
        if options is None or options.constraint != "square-only":
            engine.warm_up()
        if reference is not None and not isinstance(reference, Reference):
            reference = _open_reference(engine, reference)
        source = _convert_to_source(asset)
        try:
            return engine.solve(engine.open(source), options, reference, turn_maps=turn_maps)
        except (AssetError, OSError) as error:
            raise AssetError(f"{source}: {error}" if isinstance(source, Path) else str(error)) from None


def export_asset(
    path: PathInput,
    output_directory: PathInput,
    placement: Placement | None = None,
    reference: AssetInput | Reference | None = None,
    options: Options | None = None,
    *,
    overwrite: bool = False,
) -> ReportRecord:
    """Solve the file `path` and write it to `output_directory` as `canon run` would. Return its report record."""
    path, directory, placement = Path(path).absolute(), Path(output_directory).absolute(), placement or Placement()
    if placement.size == "reference" and reference is None:
        raise UsageError("size='reference' needs a reference")
    if directory.resolve() == path.parent.resolve():
        raise UsageError(f"output_directory contains the input {path}: choose another one")
    policy = WritePolicy.for_directory(directory, [path], overwrite)
    asset = AssetFiles(path.parent.resolve(), (path.name,), is_direct_input=True)
    request = AssetRequest(asset, options or Options(), placement, directory, write_policy=policy)
    with _engine_lock, lock_migrated_directory(directory):
        engine = _get_engine()
        if reference is not None and not isinstance(reference, Reference):
            reference = _open_reference(engine, reference)
        try:
            return process_asset(engine, request, reference, geometry_digest="").record
        except (AssetError, OSError) as error:
            raise AssetError(f"{path}: {error}") from None


def create_asset_library(
    run_directory: PathInput, library_directory: PathInput, setup: Setup | None = None, *, overwrite: bool = False
) -> RunSummary:
    """Do what `canon catalog` does. The result has the `status_counts`, and the first `errors`."""
    directories = Path(run_directory), Path(library_directory)
    return build_asset_library(*directories, setup or Setup(), ProgressReporter(), overwrite)


def load_reference(asset: AssetInput) -> Reference:
    """Load a reference whose features are computed once and reused by every call of `canonicalize`."""
    with _engine_lock:
        return _open_reference(_get_engine(), asset)


@cache
def _get_engine() -> Engine:
    engine = Engine()
    atexit.register(engine.close)
    return engine


def _open_reference(engine: Engine, asset: AssetInput) -> Reference:
    source = _convert_to_source(asset)
    name = source.name if isinstance(source, Path) else "mesh"
    try:
        return engine.reference(source, name)
    except (AssetError, OSError) as error:
        raise UsageError(f"the reference {name} cannot be used: {error}") from None


def _convert_to_source(asset: AssetInput) -> Path | Mesh:
    if isinstance(asset, tuple):
        return Mesh(*asset)  # type: ignore[arg-type]
    return asset if isinstance(asset, Mesh) else Path(asset)
