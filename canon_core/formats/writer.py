"""Write transformed assets and their sidecar files, so that the output directory can replace the input directory."""

import posixpath
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from canon_core import formats
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import gltf
from canon_core.formats.conventions import needs_identity_root
from canon_core.formats.discovery import AssetFiles, Inventory
from canon_core.formats.ownership import DEFAULT_POLICY, OutputConflictError, OwnershipStore, WritePolicy
from canon_core.formats.protocol import BakeMode, BlenderCall, EditRequest, FileTransform
from canon_core.formats.relinking import has_texture_paths, relink_file
from canon_core.formats.set_frames import compute_member_transform
from canon_core.formats.sidecar_files import SidecarFiles, find_sidecar_files, is_inside_directory
from canon_core.formats.staging import StagingArea, is_disk_full, is_reserved_name, open_staging_area
from canon_core.formats.verification import verify_output
from canon_core.geometry.affine import change_basis, is_identity, is_similarity
from canon_core.options import Placement


@dataclass(frozen=True)
class WriteResult:
    """The files of a written asset, relative to the output directory, and notes for the report."""

    outputs: tuple[str, ...]
    """The asset's own files, then any new ones, such as a baked buffer."""
    sidecar_files: tuple[str, ...]
    notes: tuple[str, ...]


def write_asset(
    asset: AssetFiles,
    transform: Array | Mapping[str, Array],
    output_directory: Path,
    placement: Placement,
    call_blender: BlenderCall,
    policy: WritePolicy = DEFAULT_POLICY,
) -> WriteResult:
    """Write and verify all files of `asset`, or raise `AssetError` and write none.

    `transform` is (4, 4) in world axes, or one such matrix for each top-level object by name. Only .blend files use
    `call_blender`.
    """
    if not all(map(_is_proper_similarity, _list_matrices(transform))):
        raise AssetError("the transform is not a rotation with a uniform scale and a translation")
    bake_mode: BakeMode = placement.bake_mode
    sidecars = find_sidecar_files(asset)
    notes = list(sidecars.notes)
    with open_staging_area(output_directory, policy) as staging_area:
        _copy_sidecar_files(staging_area, asset.root, sidecars)
        for name in asset.files:
            prefix = "" if name == asset.name else f"{name}: "
            try:
                file_transform = transform
                if name != asset.name and isinstance(transform, np.ndarray):
                    file_transform = compute_member_transform(asset.paths[0], asset.root / name, transform, placement)
                file_notes = _write_file(staging_area, asset.root, name, file_transform, bake_mode, call_blender)
                file_notes += _adapt_staged_file(staging_area, asset.root, name, sidecars, placement)
            except AssetError as error:
                raise AssetError(f"{prefix}{error}") from error
            notes += [prefix + note for note in file_notes]
    sidecar_names = (*sidecars.files, *sidecars.moved_textures.values())
    written_names = (name for name in staging_area.names if name not in sidecar_names)
    return WriteResult(tuple(dict.fromkeys([*asset.files, *written_names])), sidecar_names, tuple(notes))


def list_omitted_files(inventory: Inventory, output_directory: Path) -> list[str]:
    """Return the input files that have no counterpart in `output_directory`."""
    names = [name for asset in inventory.assets for name in asset.files] + [name for _, name in inventory.other_files]
    return sorted(name for name in names if is_reserved_name(name) or not (output_directory / name).exists())


def copy_remaining_files(
    inventory: Inventory,
    output_directory: Path,
    failed_assets: Iterable[AssetFiles],
    policy: WritePolicy = DEFAULT_POLICY,
) -> tuple[int, list[str]]:
    """Copy `failed_assets` and the files that are not assets. Return the copy count and the conflict messages.

    Unreadable files, and symbolic links whose target is outside their input directory, are skipped.
    """
    store = OwnershipStore(output_directory)
    failed_files = [
        (asset.root, name)
        for asset in failed_assets
        for name in asset.files
        # The untransformed input of a failed asset replaces nothing but an earlier copy of itself.
        if not (output_directory / name).exists() or any(claim.is_copy for claim in store.find_valid_claims(name))
    ]
    copy_count, conflicts, copied_names = 0, [], set()
    for root, name in (*failed_files, *inventory.other_files):
        if not (root / name).is_file() or not is_inside_directory(root / name, root) or is_reserved_name(name):
            continue
        file_policy = replace(policy, overwrite=False) if name in copied_names else policy
        try:
            with open_staging_area(output_directory, file_policy) as staging_area:
                was_copied = _copy_file(staging_area, root, name)
            copy_count += was_copied
            copied_names.add(name)
        except OutputConflictError as error:
            conflicts.append(f"{root / name}: {error}")
        except AssetError:
            continue
    return copy_count, conflicts


def _write_file(
    staging_area: StagingArea,
    root: Path,
    name: str,
    transform: FileTransform,
    bake_mode: BakeMode,
    call_blender: BlenderCall,
) -> list[str]:
    def stage_sidecar(sidecar_name: str) -> Path:
        return staging_area.stage_file(posixpath.join(posixpath.dirname(name), sidecar_name), source)

    source, notes = root / name, []
    target = staging_area.stage_file(name, source)
    with formats.open_format(source) as file_format:
        flattens_nodes = bake_mode == "flat" and formats.get_format_name(source) in formats.SCENE_FORMATS
        if flattens_nodes or not all(map(is_identity, _list_matrices(transform))):
            file_transform = _convert_to_file_axes(transform, np.linalg.inv(file_format.read_world_from_file(source)))
            edit = EditRequest(source, target, file_transform, bake_mode, stage_sidecar, call_blender)
            notes = file_format.write_transformed(edit)
            verify_output(edit)
        if not target.exists():
            shutil.copyfile(source, target)
    return notes


def _adapt_staged_file(
    staging_area: StagingArea, root: Path, name: str, sidecars: SidecarFiles, placement: Placement
) -> list[str]:
    """Make the edits that move no geometry: to the paths of moved textures, and to the root node. Return notes."""
    with formats.open_format(root / name):
        if sidecars.new_paths and has_texture_paths(name):
            relink_file(staging_area.get_staged_path(name), sidecars.new_paths)
        if needs_identity_root(placement.convention) and formats.get_format_name(root / name) == "gltf":
            return gltf.ensure_identity_root(staging_area.get_staged_path(name))
    return []


def _copy_sidecar_files(staging_area: StagingArea, root: Path, sidecars: SidecarFiles) -> None:
    for name in sidecars.files:
        if sidecars.new_paths and name.lower().endswith(".mtl"):
            relink_file(shutil.copyfile(root / name, staging_area.stage_file(name, root / name)), sidecars.new_paths)
        else:
            _copy_file(staging_area, root, name)
    for name in sidecars.moved_textures.values():
        _copy_file(staging_area, root.parent, name)


def _copy_file(staging_area: StagingArea, root: Path, name: str) -> bool:
    try:
        return staging_area.copy_file(root / name, name)
    except OSError as error:
        if is_disk_full(error):
            raise
        raise AssetError(f"{name} cannot be copied: {error.strerror}") from error


def _list_matrices(transform: FileTransform) -> list[Array]:
    return [transform] if isinstance(transform, np.ndarray) else list(transform.values())


def _is_proper_similarity(matrix: Array) -> bool:
    is_affine = matrix.shape == (4, 4) and np.isfinite(matrix).all() and np.array_equal(matrix[3], [0, 0, 0, 1])
    return bool(is_affine and is_similarity(matrix) and np.linalg.det(matrix) > 0)


def _convert_to_file_axes(transform: FileTransform, file_from_world: Array) -> FileTransform:
    if isinstance(transform, np.ndarray):
        return _convert_matrix(transform, file_from_world)
    return {name: _convert_matrix(matrix, file_from_world) for name, matrix in transform.items()}


def _convert_matrix(matrix: Array, file_from_world: Array) -> Array:
    return matrix if is_identity(matrix) else change_basis(file_from_world, matrix)  # the identity must stay exact
