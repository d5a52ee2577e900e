"""The editor for text USD, binary USD (crate) and USDZ packages. Only the root layer is modified."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdUtils

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import SUFFIXES, limits
from canon_core.formats.mesh_data import check_finite
from canon_core.formats.protocol import BlenderCall, EditRequest, TopLevelObject
from canon_core.formats.scene_graph import bake_or_compose
from canon_core.formats.sidecar_links import FileLink
from canon_core.formats.usd import materialx, transform
from canon_core.formats.usd.layers import open_layer, translate_usd_errors
from canon_core.formats.usd.stage import compute_world_matrix, find_top_prim, get_start_time, has_geometry, open_stage
from canon_core.formats.usd.writer import save_root_layer
from canon_core.geometry.affine import FLOAT32_TOLERANCE, WORLD_FROM_Y_UP, is_similarity, make_affine

_PACKAGE_MEMBER_PATTERN = re.compile(r"\[.*\]$")  # as in `chair.usdz[wood.png]`


@translate_usd_errors()
def prepare_import(path: Path, temporary_directory: Path) -> Path:
    """Validate the stage. Return `path`, or a flattened copy if the encoding of a layer had to be normalized."""
    stage = open_stage(path)
    _check_stage(stage)
    if not any(layer.dirty for layer in stage.GetUsedLayers()):
        return path
    stage.Export(str(copy_path := temporary_directory / "view.usdc"), addSourceFileComment=False)
    return copy_path


@translate_usd_errors()
def read_world_from_file(path: Path) -> Array:
    """Return the conversion (3, 3) from the stage's up axis and unit to Blender's axes and meters."""
    stage = open_stage(path)
    if not (top_prim := find_top_prim(stage)).IsPseudoRoot():
        return _invert_generated_root(top_prim)
    meters_per_unit = UsdGeom.GetStageMetersPerUnit(stage)
    if not 0 < meters_per_unit < np.inf:
        raise AssetError(f"metersPerUnit is {meters_per_unit}, but must be positive and finite")
    return meters_per_unit * (WORLD_FROM_Y_UP if UsdGeom.GetStageUpAxis(stage) == UsdGeom.Tokens.y else np.eye(3))


@translate_usd_errors()
def find_links(path: Path) -> list[FileLink]:
    """Return the links for the asset paths in the root layer. Links to other 3D files are required."""
    if path.suffix.lower() == ".usdz":  # a package is self-contained
        return []
    layer = Sdf.Layer.CreateAnonymous()
    layer.TransferContent(open_layer(path))
    asset_paths: list[str] = []
    UsdUtils.ModifyAssetPaths(layer, lambda name: asset_paths.append(name) or name)  # type: ignore[func-returns-value]
    names = dict.fromkeys(_PACKAGE_MEMBER_PATTERN.sub("", name) for name in asset_paths if name)
    links = [FileLink(path.parent, name, is_required=name.lower().endswith(SUFFIXES)) for name in names]
    documents = filter(None, (link.find_file() for link in links if link.raw_path.lower().endswith(materialx.SUFFIX)))
    return links + [link for document in documents for link in materialx.find_links(document)]


@translate_usd_errors()
def replace_paths(path: Path, new_paths: Mapping[str, str]) -> None:
    """Replace the asset paths in the layer `path` that are keys of `new_paths`, in place."""
    layer = open_layer(path)
    UsdUtils.ModifyAssetPaths(layer, lambda name: new_paths.get(name, name))
    save_root_layer(layer, path, path)


@translate_usd_errors()
def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Write a layer for each top-level object, which includes `path` and deactivates the other objects."""
    stage = open_stage(path)
    _check_stage(stage)
    prims_by_name, objects = transform.find_top_objects(stage), []
    for index, (name, prims) in enumerate(prims_by_name.items()):
        layer = Sdf.Layer.CreateAnonymous()
        layer.subLayerPaths.append(str(path.absolute()))
        layer.pseudoRoot.SetInfo("upAxis", UsdGeom.GetStageUpAxis(stage))
        layer.pseudoRoot.SetInfo("metersPerUnit", UsdGeom.GetStageMetersPerUnit(stage))
        for other_prim in (prim for group in prims_by_name.values() if group is not prims for prim in group):
            Sdf.CreatePrimInLayer(layer, other_prim.GetPath()).active = False
        layer.Export(str(layer_path := temporary_directory / f"part{index}.usda"))
        objects.append(TopLevelObject(name, layer_path, compute_world_matrix(prims[0])[:3, 3]))
    return objects


@translate_usd_errors()
def write_transformed(edit: EditRequest) -> list[str]:
    """Write the transformed file, unless the root layer is unchanged. Return report notes."""
    stage = open_stage(edit.source)
    transforms = transform.find_root_transforms(stage, edit.transform)
    with transform.preserve_environment(stage):
        notes = bake_or_compose(
            edit,
            lambda: transform.bake_transforms(stage, transforms, edit.bake_mode),
            lambda: transform.compose_root_transform(stage, transforms),
        )
    if stage.GetRootLayer().dirty:
        notes += save_root_layer(stage.GetRootLayer(), edit.source, edit.target)
    return notes


def _invert_generated_root(root: Usd.Prim) -> Array:
    """Invert the axis and unit conversion in the root that Blender exports. Its importer skips that conversion."""
    matrix = compute_world_matrix(root)
    scale = np.abs(matrix[:3, :3]).max()
    axes = np.rint(matrix[:3, :3] / scale)
    is_axis_aligned = np.allclose(matrix, make_affine(scale * axes), rtol=0, atol=FLOAT32_TOLERANCE * scale)
    if not (is_axis_aligned and is_similarity(matrix)):
        raise AssetError(f"Blender ignores the transform of {root.GetPath()}, and other programs do not: apply it")
    return axes.T / scale


def _check_stage(stage: Usd.Stage) -> None:
    _count_elements(stage.GetPseudoRoot(), get_start_time(stage), {}, 0)
    if not has_geometry(stage.GetPseudoRoot()):
        raise AssetError("the file has no geometry")


def _count_elements(prim: Usd.Prim, time: Usd.TimeCode, cache: dict[Sdf.Path, Array], depth: int) -> Array:
    """Return the face and object counts (2,) of `prim` with its instances, after checking them against the limits."""
    limits.DEPTH_LIMIT.check_count(depth)  # also ends a cycle of prototypes
    if prim.GetPath() in cache:
        return cache[prim.GetPath()]
    counts = np.array([0, int(prim.IsA(UsdGeom.Gprim))])
    if prim.IsA(UsdGeom.Mesh):
        check_finite(np.array(UsdGeom.Mesh(prim).GetPointsAttr().Get(time) or []))
        counts[0] = len(UsdGeom.Mesh(prim).GetFaceVertexCountsAttr().Get(time) or [])
    for child, repeat_count in _list_repeated_children(prim, time):
        counts += repeat_count * _count_elements(child, time, cache, depth + 1)
        limits.SCENE_FACE_LIMIT.check_count(int(counts[0]))
        limits.OBJECT_LIMIT.check_count(int(counts[1]))
    limits.SCENE_FACE_LIMIT.check_count(int(counts[0]))
    return cache.setdefault(prim.GetPath(), counts)


def _list_repeated_children(prim: Usd.Prim, time: Usd.TimeCode) -> list[tuple[Usd.Prim, int]]:
    """Return each child with the count 1, or each prototype of an instancer, at any path, with its instance count."""
    if not prim.IsA(UsdGeom.PointInstancer):
        # The descendants of a prototype below an `over` or a class are not defined, or abstract, like the prototype.
        is_hidden_prototype = prim.IsAbstract() or not prim.IsDefined()
        predicate = Usd.PrimIsActive if is_hidden_prototype else Usd.PrimDefaultPredicate
        return [(child, 1) for child in prim.GetFilteredChildren(Usd.TraverseInstanceProxies(predicate))]
    instancer = UsdGeom.PointInstancer(prim)
    prototypes = [prim.GetStage().GetPrimAtPath(path) for path in instancer.GetPrototypesRel().GetTargets()]
    indices = np.array(instancer.GetProtoIndicesAttr().Get(time) or [], int)
    limits.OBJECT_LIMIT.check_count(len(indices))
    counts = np.bincount(indices[(indices >= 0) & (indices < len(prototypes))], minlength=len(prototypes))
    return [(prototype, int(count)) for prototype, count in zip(prototypes, counts, strict=True) if prototype]
