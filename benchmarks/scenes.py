"""Measure leveling on scans that are generated from a corpus, and how often a single object is taken for one."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from threadpoolctl import threadpool_limits

from benchmarks.common import CorpusArgument
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.geometry.layout.estimation import estimate_mesh_layout
from canon_core.geometry.mesh import TriangleMesh
from canon_core.geometry.rotations import UP_AXIS, normalize_vectors, sample_random_rotation
from canon_core.options import Options
from canon_core.sources import Mesh
from canon_core.synthetic.scenes import SCENE_GENERATORS, SceneComposer
from canon_core.training.scene_layout import group_meshes, load_corpus_meshes, load_extra_meshes

ONE_SIDED_GENERATORS = ("depth_frame", "facade", "one_sided_object")
RANSAC_ITERATION_COUNT, RANSAC_POINT_COUNT, RANSAC_TOLERANCE = 300, 2000, 0.03

app = typer.Typer()


@app.command("scenes")
def measure_scenes(
    corpus: CorpusArgument,
    count: Annotated[int, typer.Option(help="The number of scans from each generator.")] = 100,
    generator: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(SCENE_GENERATORS)}.")] = None,
) -> None:
    """Level randomly rotated scans of the `dev` split, beside RANSAC's largest plane."""
    meshes = group_meshes(load_corpus_meshes(corpus, "dev"))
    print("generator          tolerance  Canon  RANSAC     ok  wrong and ok")
    with Engine() as engine:
        for name in generator or SCENE_GENERATORS:
            composer, rows = SceneComposer(meshes, np.random.default_rng(list(name.encode()))), []
            for _ in range(count):
                scan, rotation = SCENE_GENERATORS[name](composer), sample_random_rotation(composer.rng)
                scan, up = Mesh(scan.vertices @ rotation.T, scan.faces), rotation @ UP_AXIS
                pose = engine.solve(engine.open(scan), Options(constraint="up-only"))
                rows.append([pose.rotation[2] @ up, estimate_ransac_up(scan) @ up, pose.status == "ok"])
            degrees = 10 if name in ONE_SIDED_GENERATORS else 5
            is_correct, is_baseline_correct, is_ok = np.transpose(rows) > np.cos(np.radians(degrees))
            print(
                f"{name:18} {degrees:8}° {is_correct.mean():6.0%} {is_baseline_correct.mean():7.0%} "
                f"{is_ok.mean():6.0%} {np.sum(is_ok & ~is_correct):7} of {count}",
                flush=True,
            )


@app.command("scene-false-positives")
def measure_false_positives(corpus: CorpusArgument, split: str = "dev", extra_corpus: Path | None = None) -> None:
    """Count the single objects that are classified as something else, and time the classification."""
    meshes = load_extra_meshes(extra_corpus) if extra_corpus else load_corpus_meshes(corpus, split)
    milliseconds, is_tipped = [], []
    with threadpool_limits(1):
        for _, mesh in meshes:
            mesh.normalized.surface_samples  # noqa: B018 - a cached property that every asset needs anyway
            start_time = time.process_time()
            layout = estimate_mesh_layout(mesh)
            milliseconds.append(1000 * (time.process_time() - start_time))
            if layout and layout.class_name != "object":
                is_tipped.append(layout.directions[layout.best_index, 2] < np.cos(np.radians(10)))
    print(f"{len(is_tipped)} of {len(milliseconds)} are not single objects, {sum(is_tipped)} with a wrong up direction")
    print(f"CPU time: median {np.median(milliseconds):.1f} ms, mean {np.mean(milliseconds):.1f} ms")


def estimate_ransac_up(scan: Mesh) -> Array:
    """Return the normal (3,) of the plane with the most inliers, toward the side that has more of the other points."""
    rng = np.random.default_rng(0)
    points = scan.vertices if scan.faces is None else TriangleMesh(scan.vertices, scan.faces).surface_samples.points
    points = rng.permutation(points)[:RANSAC_POINT_COUNT]
    tolerance = RANSAC_TOLERANCE * np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1))
    triples = points[np.array([rng.choice(len(points), 3, replace=False) for _ in range(RANSAC_ITERATION_COUNT)])]
    normals = normalize_vectors(np.cross(triples[:, 1] - triples[:, 0], triples[:, 2] - triples[:, 0]))
    is_inlier = np.abs(points @ normals.T - (triples[:, 0] * normals).sum(1)) < tolerance
    inliers = points[is_inlier[:, is_inlier.sum(0).argmax()]]
    normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    heights = (points - inliers.mean(0)) @ normal
    return normal if np.sum(heights > tolerance) >= np.sum(heights < -tolerance) else -normal
