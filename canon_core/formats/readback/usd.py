"""Samples the geometry of a composed USD stage, at its first time code."""

from pathlib import Path

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from canon_core.errors import AssetError
from canon_core.formats import readback
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import BASIS_POINTS, Comparison, Sample, select_indices, select_nodes
from canon_core.formats.usd.layers import open_layer, translate_usd_errors
from canon_core.formats.usd.stage import compute_world_matrix, get_start_time, iter_prims, open_stage
from canon_core.formats.usd.transform import find_root_transforms


@translate_usd_errors()
def read_comparisons(edit: EditRequest, output_path: Path) -> list[Comparison]:
    """Return the source and output points of each sampled prim."""
    stage = open_stage(edit.source)
    transforms = {prim.GetPath(): matrix for prim, matrix in find_root_transforms(stage, edit.transform).items()}
    paths = select_nodes([prim.GetPath() for prim in iter_prims(stage.GetPseudoRoot()) if prim.IsA(UsdGeom.Boundable)])
    source_samples, comparisons = [_sample_prim(stage, path) for path in paths], []
    if output_path.suffix.lower() == ".usdz":
        stage = open_stage(output_path)
    elif output_path != edit.source:
        # Relative asset paths do not resolve from the staging directory. This changes the layer in memory only.
        stage.GetRootLayer().TransferContent(open_layer(output_path))
    for path, source in zip(paths, source_samples, strict=True):
        transform = next((transforms[prefix] for prefix in path.GetPrefixes() if prefix in transforms), np.eye(4))
        comparisons.append(Comparison(f"prim {path}", transform, source, _sample_prim(stage, path)))
    return comparisons


def _sample_prim(stage: Usd.Stage, path: Sdf.Path) -> Sample:
    prim = stage.GetPrimAtPath(path)
    if not prim:
        raise AssetError(f"prim {path} is missing")
    points = BASIS_POINTS
    if prim.IsA(UsdGeom.Mesh):
        values = np.asarray(UsdGeom.Mesh(prim).GetPointsAttr().Get(get_start_time(stage)))
        points = values if values.shape[1:] == (3,) else np.empty((0, 3))  # absent, or authored with another type
    rows = select_indices(len(points), readback.MESH_SAMPLE_COUNT)
    return Sample(points[rows].astype(float), compute_world_matrix(prim))
