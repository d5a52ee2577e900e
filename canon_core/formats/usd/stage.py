"""Opens and traverses USD stages. A stage is the composition of a root layer and the layers that it refers to."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.sidecar_links import FileLink
from canon_core.formats.usd import materialx
from canon_core.formats.usd.layers import open_layer, translate_usd_errors
from canon_core.geometry.affine import change_basis


def open_stage(path: Path) -> Usd.Stage:
    """Open a stage, after checking that its composed prim count and depth are within the limits."""
    layer = open_layer(path)
    counter = _PrimCounter(layer)  # keeps the checked layers open, so that the stage reuses them
    limits.OBJECT_LIMIT.check_count(counter.count_prims(layer.pseudoRoot, 0))
    return Usd.Stage.Open(layer)


def find_top_prim(stage: Usd.Stage) -> Usd.Prim:
    """Return the parent of the topmost prims that Blender imports. Blender skips the root that its exporter adds."""
    prim = stage.GetPseudoRoot()
    while len(children := prim.GetChildren()) == 1 and children[0].HasCustomDataKey("Blender:generated"):
        prim = children[0]
    return prim


def iter_prims(root: Usd.Prim) -> Usd.PrimRange:
    """Iterate over `root` and its descendants, including those inside instances."""
    return Usd.PrimRange(root, Usd.TraverseInstanceProxies())


def get_start_time(stage: Usd.Stage) -> Usd.TimeCode:
    """Return the first time code of `stage`."""
    return Usd.TimeCode(stage.GetStartTimeCode())


def compute_world_matrix(prim: Usd.Prim) -> Array:
    """Return the matrix (4, 4) from `prim` to the stage at its first time code, for column vectors."""
    return np.array(UsdGeom.XformCache(get_start_time(prim.GetStage())).GetLocalToWorldTransform(prim)).T


def to_local_space(prim: Usd.Prim, transform: Array) -> Array:
    """Express `transform` (4, 4), which is in the space of the stage, in the space of `prim`."""
    return change_basis(np.linalg.inv(compute_world_matrix(prim)), transform)


def has_geometry(root: Usd.Prim) -> bool:
    """Return whether `root` or any descendant is a geometric primitive."""
    return any(prim.IsA(UsdGeom.Gprim) for prim in iter_prims(root))


def list_variant_specs(spec: Sdf.PrimSpec) -> list[Sdf.PrimSpec]:
    """Return the prim specs of all variants of `spec`, selected or not."""
    return [variant.primSpec for variant_set in spec.variantSets.values() for variant in variant_set.variants.values()]


class _PrimCounter:
    """Counts prims without composing them. A few lines of nested references can compose to billions of prims."""

    def __init__(self, root_layer: Sdf.Layer) -> None:
        self._layers: dict[str, Sdf.Layer | None] = {root_layer.identifier: root_layer}
        self._counts: dict[tuple[str, Sdf.Path], int] = {}

    def count_prims(self, spec: Sdf.PrimSpec, depth: int) -> int:
        limits.DEPTH_LIMIT.check_count(depth)
        key = (spec.layer.identifier, spec.path)
        if key not in self._counts:
            self._counts[key] = 0  # USD drops a composition arc that closes a cycle
            count = max((self.count_prims(variant, depth + 1) for variant in list_variant_specs(spec)), default=1)
            for child in (*spec.nameChildren, *self._iter_arc_targets(spec)):
                count += self.count_prims(child, depth + 1)
            self._counts[key] = count
        return self._counts[key]

    def _iter_arc_targets(self, spec: Sdf.PrimSpec) -> Iterator[Sdf.PrimSpec]:
        if spec == spec.layer.pseudoRoot:
            arcs = [(name, Sdf.Path.absoluteRootPath) for name in spec.layer.subLayerPaths]
        else:
            references = (*spec.referenceList.GetAppliedItems(), *spec.payloadList.GetAppliedItems())
            classes = (*spec.inheritPathList.GetAppliedItems(), *spec.specializesList.GetAppliedItems())
            arcs = [*((arc.assetPath, arc.primPath) for arc in references), *(("", path) for path in classes)]
        for name, path in arcs:
            if layer := self._open_arc_layer(spec.layer, name) if name else spec.layer:
                target = path or Sdf.Path.absoluteRootPath.AppendPath(layer.defaultPrim.lstrip("/") or ".")
                yield layer.GetPrimAtPath(target) or layer.pseudoRoot  # the target may be in a sublayer

    def _open_arc_layer(self, anchor: Sdf.Layer, name: str) -> Sdf.Layer | None:
        if FileLink(Path(), name).is_remote:
            raise AssetError(f"layer {name!r} is not a local file, and Canon does not download files")
        if name.lower().endswith(materialx.SUFFIX):  # it holds only materials
            return None
        identifier = Sdf.ComputeAssetPathRelativeToLayer(anchor, name)
        if identifier not in self._layers:
            path = Path(identifier)  # not a file if the layer is missing or inside a package
            try:
                with translate_usd_errors():
                    self._layers[identifier] = open_layer(path) if path.is_file() else Sdf.Layer.FindOrOpen(identifier)
            except AssetError as error:
                raise AssetError(f"layer {name!r}: {error}") from None
        return self._layers[identifier]
