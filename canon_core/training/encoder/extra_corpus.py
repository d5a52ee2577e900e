"""Read the extra corpus: decimated meshes in `.npz` shards, of which most have a label for the up axis only."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from canon_core.formats.csv_table import read_csv_table
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.symmetry import classify_symmetry
from canon_core.sources import Mesh
from canon_core.synthetic.glb import GLTF_FROM_BLENDER
from canon_core.training.dataset import TrainingAsset

MANIFEST_COLUMNS = ("shard", "index", "name", "category", "front", "family", "source")
POSITION_STEP_COUNT = 65534  # along the longest side
FRONTLESS_CATEGORIES = ("bottle", "bowl", "can", "cup", "plant", "tree", "vase")


def iter_extra_assets(directory: Path) -> Iterator[TrainingAsset]:
    """Yield each row of `directory`/manifest.csv. Pass an asset to `resolve_symmetry` before using its pose labels."""
    rows = (row for _, row in read_csv_table(directory / "manifest.csv", MANIFEST_COLUMNS).iter_records())
    for shard_name, shard_rows in groupby(rows, lambda row: row["shard"]):
        with np.load(directory / shard_name) as shard:
            for row in shard_rows:
                positions, faces, face_colors = (shard[prefix + row["index"]] for prefix in "vfc")
                corners = (positions @ GLTF_FROM_BLENDER / POSITION_STEP_COUNT).astype(np.float32)[faces.ravel()]
                colors = (face_colors / np.float32(255)).repeat(3, axis=0)
                yield TrainingAsset(
                    f"{row['source']} {row['name']}",
                    Mesh(corners, np.arange(len(corners), dtype=np.int32).reshape(-1, 3), colors),
                    "cinf" if row["category"] in FRONTLESS_CATEGORIES else None,
                    row["source"],
                    row["family"],
                    row["category"],
                    is_front_known=row["front"] == "known",
                )


def resolve_symmetry(asset: TrainingAsset) -> TrainingAsset:
    """Return an extra asset with its symmetry measured. An asset with fourfold or continuous symmetry needs no front.

    If the front stays unknown, the symmetry is "cinf", under which every heading is correct.
    """
    symmetry, mesh = asset.symmetry, asset.source
    if symmetry is None:
        assert isinstance(mesh, Mesh) and mesh.faces is not None
        symmetry = classify_symmetry(TriangleMesh(mesh.vertices.astype(float), mesh.faces).normalized, np.eye(3))
    is_front_known = asset.is_front_known or symmetry in ("c4", "cinf")
    return replace(asset, symmetry=symmetry if is_front_known else "cinf", is_front_known=is_front_known)
