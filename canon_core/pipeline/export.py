"""Write the outputs that are not lossless edits: conversions to another format, and files without their ground."""

import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from canon_core import formats
from canon_core.common.filesystem import open_staging_directory
from canon_core.common.paths import get_data_directory
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.errors import AssetError
from canon_core.formats import ply
from canon_core.formats.gltf.document import GltfDocument
from canon_core.formats.gltf.splats import has_splats
from canon_core.formats.guards import guard_write
from canon_core.formats.mesh_data import MAX_IMPORTED_FACES, PolygonMesh
from canon_core.formats.ownership import OutputSource, OwnershipStore, WritePolicy
from canon_core.formats.ply import selection
from canon_core.formats.ply.header import read_header
from canon_core.formats.staging import StagingArea, open_staging_area
from canon_core.formats.writer import WriteResult, write_asset
from canon_core.options import Placement
from canon_core.pipeline.clutter import ClutterSelector
from canon_core.pipeline.output_names import get_output_name
from canon_core.pipeline.request import AssetRequest
from canon_core.pipeline.sizing import compute_real_scale
from canon_core.pipeline.targets import make_snapshot_target
from canon_core.pose import Pose
from canon_core.sources import Mesh, Snapshot

_EXPORTED_SUFFIXES = (".glb", ".fbx", ".usd", ".obj", ".blend")


def export_files(
    engine: Engine,
    request: AssetRequest,
    transform: Array | Mapping[str, Array],
    select_clutter: ClutterSelector | None,
) -> WriteResult:
    """Write `request.asset` under `transform`, converted and without its clutter, or raise AssetError and write none.

    The lossless editors first write a transformed copy, which is verified and is not limited to float32 coordinates.
    """
    asset, placement = request.asset, request.placement
    assert request.output_directory is not None
    with (
        tempfile.TemporaryDirectory(prefix="canon-export-") as temporary,
        open_staging_area(request.output_directory, request.write_policy) as staging_area,
    ):
        copy_directory = Path(temporary, "copy")
        copy = write_asset(asset, transform, copy_directory, Placement(), engine.blender_client.run_blend_job)
        notes, output_names = list(copy.notes), []
        for name in asset.files:
            source, origin = copy_directory / name, asset.root / name
            output_names.append(get_output_name(name, placement, name in request.ambiguous_names))
            if not placement.format and formats.get_format_name(source) == "ply":
                assert select_clutter is not None
                with formats.open_format(source):
                    selection.write_without_vertices(source, staging_area.stage_file(name, origin), select_clutter)
                for sidecar_name in copy.sidecar_files:
                    shutil.copyfile(copy_directory / sidecar_name, staging_area.stage_file(sidecar_name, origin))
                continue
            if not placement.format and _has_splats(source):
                raise AssetError("--remove-ground can remove splats only from an uncompressed PLY file")
            if PurePosixPath(output_names[-1]).suffix.lower() not in _EXPORTED_SUFFIXES:
                raise AssetError(f"--remove-ground cannot write {source.suffix} files: add --format, such as glb")
            directory = Path(tempfile.mkdtemp(dir=temporary))
            job, source_notes = prepare_export_source(source, directory)
            removal_mask = None
            if select_clutter is not None:
                response = engine.blender_client.run_blend_job(job="read_vertex_positions", source=job)
                removal_mask = select_clutter(response["positions"])
            arguments = {
                "allowed_directories": [temporary],
                "bake_mode": placement.bake_mode,
                "removal_mask": removal_mask,
            }
            notes += (
                source_notes + run_export(engine, job, staging_area, output_names[-1], origin, **arguments)["notes"]
            )
    sidecar_names = tuple(name for name in staging_area.names if name not in output_names)
    return WriteResult(tuple(output_names), sidecar_names, tuple(notes))


def export_snapshot(
    engine: Engine,
    snapshot: Snapshot,
    target: Path,
    placement: Placement,
    *,
    source_id: str,
    category: str | None = None,
    overwrite: bool = False,
) -> tuple[str, ...]:
    """Export an asset that is already upright to `target`, whose suffix is `placement.format`. Return notes.

    An existing file is replaced only if Canon wrote it for the same `source_id`, or with `overwrite`.
    """
    asset, pose = engine.open(snapshot), Pose(np.eye(3), np.zeros(3), 1.0, "ok", category=category)
    scale, size_note = compute_real_scale(placement, asset, pose, None)
    transform = make_snapshot_target(snapshot, placement).compute_transform(pose.rotation, asset.vertices, scale)
    anchors = [(name, matrix.tolist()) for name, matrix in snapshot.anchors.items()]
    source = {"path": snapshot.path.absolute(), "objects": snapshot.objects, "frame": snapshot.frame}
    store = OwnershipStore(target.parent, get_data_directory() / "outputs")
    with guard_write(target), open_staging_directory(target.parent) as directory:
        staging_area = StagingArea(store, directory, WritePolicy(overwrite))
        arguments = {"allowed_directories": None, "bake_mode": placement.bake_mode, "transform": transform.tolist()}
        job = source | {"anchors": anchors}
        notes = run_export(engine, job, staging_area, target.name, OutputSource(source_id), **arguments)["notes"]
        staging_area.commit_files()
    return (*([size_note] if size_note and placement.size else []), *notes)


def prepare_export_source(path: Path, temporary_directory: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the `source` argument of Blender's export jobs for the file `path`, and notes on what it loses."""
    name, format_name = path.stem.encode(errors="replace").decode(), formats.get_format_name(path)
    is_splat = _has_splats(path)
    notes = ["Gaussian splats became points, with the positions and colors of the visible ones"] if is_splat else []
    if format_name == "ply" and not is_splat:
        return _read_ply_source(path, name)
    prepared = formats.prepare_import(path, temporary_directory)
    if not isinstance(prepared, Mesh):
        return {"path": prepared.absolute(), "name": name}, notes
    if format_name in ("obj", "stl"):  # arrays would be decimated, and have no materials
        return {"path": path.absolute(), "name": name}, []
    if prepared.faces is None:
        points = PolygonMesh(prepared.vertices, np.empty(0, int), np.empty(0, int), prepared.colours)
        return _build_array_source(name, points), notes
    if len(prepared.vertices) > MAX_IMPORTED_FACES // 2:
        raise AssetError(f"a {path.suffix} file with over {MAX_IMPORTED_FACES // 2:,} vertices cannot be converted")
    polygons = PolygonMesh(prepared.vertices, np.full(len(prepared.faces), 3), prepared.faces.ravel(), prepared.colours)
    return _build_array_source(name, polygons), []


def run_export(
    engine: Engine,
    source: dict[str, Any],
    staging_area: StagingArea,
    output_name: str,
    origin: Path | OutputSource,
    **arguments: Any,
) -> dict[str, Any]:
    """Run `blend_writer.export.export_source` with `arguments`, and stage `output_name` and its sidecar files."""
    output = PurePosixPath(output_name)
    with tempfile.TemporaryDirectory(prefix="canon-export-") as temporary:
        target = Path(temporary, output.stem + output.suffix.lower())
        response = engine.blender_client.run_blend_job(job="export", source=source, target=target, **arguments)
        for path in sorted(path for path in Path(temporary).rglob("*") if path.is_file()):
            name = output if path == target else output.parent / path.relative_to(temporary).as_posix()
            shutil.copyfile(path, staging_area.stage_file(str(name), origin))
    return response


def _has_splats(path: Path) -> bool:
    if formats.get_format_name(path) != "gltf":
        return formats.is_splat_file(path)
    with formats.open_format(path):
        return has_splats(GltfDocument(path))


def _read_ply_source(path: Path, name: str) -> tuple[dict[str, Any], list[str]]:
    """Read arrays, because Blender's PLY importer ignores textures and the UVs of faces."""
    header = read_header(path)
    polygons = ply.read_polygons(path, header)
    if not len(polygons.face_sizes):
        return _build_array_source(name, ply.drop_invalid_points(polygons)), []
    normals, uvs = selection.read_shading_attributes(path, header, polygons.corner_indices)
    textures = [link.find_file() for link in ply.find_links(path)]
    texture_path = textures[0] if len(textures) == 1 and uvs is not None else None
    notes = [f"the {len(textures)} textures of the PLY file were not exported"] if len(textures) > 1 else []
    return _build_array_source(name, polygons) | {"normals": normals, "uvs": uvs, "texture_path": texture_path}, notes


def _build_array_source(name: str, polygons: PolygonMesh) -> dict[str, Any]:
    return {"name": name, **vars(replace(polygons, vertices=np.asarray(polygons.vertices, np.float32)))}
