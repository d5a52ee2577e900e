"""Measure category accuracy, real sizes, and the time and memory of the export options."""

import tempfile
from pathlib import Path

import numpy as np
import trimesh
import typer

from benchmarks.common import CorpusArgument, profile_command, run_pose_trial, sample_corpus
from canon_core.common.real_size import SIZE_BY_CATEGORY
from canon_core.engine import Engine
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.options import Setup
from canon_core.synthetic import generate_model
from tests.support.batch import CANON_COMMAND, read_report
from tests.support.formats import run_gltf_validator

WORKFLOW_CATEGORIES = ("chair", "car", "mug", "couch", "bottle")
MEASURED_OPTIONS = (
    "",
    "--preset unity --size auto",
    "--origin center --height 1",
    "--remove-ground",
    *(f"--format {name}" for name in ("glb", "fbx", "usd", "obj", "blend")),
)

app = typer.Typer()


@app.command("category")
def measure_category_accuracy(corpus: CorpusArgument, split: str = "dev", limit: int | None = None) -> None:
    """Print the share of randomly rotated models that get a category, and the share of those that is correct."""
    rng = np.random.default_rng(0)
    with Engine(Setup(threads=1)) as engine:
        trials = [run_pose_trial(engine, model, rng) for model in sample_corpus(corpus, split, limit)]
    is_correct = [trial.pose.category == trial.model.category for trial in trials if trial.pose.category]
    print(
        f"{len(trials)} models: {len(is_correct) / len(trials):.1%} named, {np.mean(is_correct):.1%} of those correct"
    )


@app.command("export-workflow")
def measure_export_workflow(corpus: CorpusArgument, models_per_category: int = 4) -> None:
    """Export dev models as PLY at random rotations and scales, and check the GLB files that a preset makes of them."""
    rng, models = np.random.default_rng(0), sample_corpus(corpus, "dev")
    with tempfile.TemporaryDirectory() as temporary:
        inputs, outputs = Path(temporary, "in"), Path(temporary, "out")
        inputs.mkdir()
        for category in WORKFLOW_CATEGORIES:
            for index, model in enumerate(
                [model for model in models if model.category == category][:models_per_category]
            ):
                mesh = trimesh.load_mesh(model.path)
                vertices = 10 ** rng.uniform(-2, 3) * mesh.vertices @ sample_random_rotation(rng).T
                trimesh.Trimesh(vertices, mesh.faces).export(inputs / f"{category}-{index}.ply")
        options = ("--preset", "unity", "--format", "glb", "--size", "auto", "--jobs", "1")
        profile_command([*CANON_COMMAND, "run", inputs, "--out", outputs, *options])
        records, rows = list(read_report(outputs).values()), []
        for record, errors in zip(records, run_gltf_validator([outputs / r["output"] for r in records]), strict=True):
            scene, sizes = (
                trimesh.load_scene(outputs / record["output"]),
                SIZE_BY_CATEGORY[record["input"].split("-")[0]],
            )
            (low, high), size = scene.bounds, scene.extents.max()
            is_identity = all(np.array_equal(scene.graph[node][0], np.eye(4)) for node in scene.graph.nodes)
            is_at_base = np.abs([low[0] + high[0], low[1], low[2] + high[2]]).max() < 1e-4 * size
            rows.append((not errors, is_identity, is_at_base, sizes.minimum <= size <= sizes.maximum))
            print(
                f"{record['input']:14} {record['category'] or '':10} {record['category_confidence']:.2f} {size:8.3g} m"
            )
    message = "of {}: {} valid, {} with identity nodes, {} with the origin at the base, {} with a plausible size"
    print(message.format(len(rows), *np.sum(rows, axis=0)))


@app.command("export-cost")
def measure_export_cost(face_count: int = 2_000_000) -> None:
    """Print the CPU time and peak memory of each option, on a PLY of a chair on ground with `face_count` faces."""
    with tempfile.TemporaryDirectory() as temporary:
        source = Path(temporary, "scan.ply")
        print(f"{_write_chair_on_ground(source, face_count):,} faces")
        commands = {
            options or "no option": ("run", source, "--out", Path(temporary, str(index)), "-j", 1, *options.split())
            for index, options in enumerate(MEASURED_OPTIONS)
        }
        commands["canon catalog"] = ("catalog", Path(temporary, "0"), "--out", Path(temporary, "library"))
        for label, arguments in commands.items():
            profile = profile_command([*CANON_COMMAND, *arguments], interval_seconds=0.2)
            print(f"{label:28} {profile.cpu_seconds:6.1f} s {profile.peak_megabytes:6.0f} MB", flush=True)


def _write_chair_on_ground(path: Path, face_count: int) -> int:
    model = generate_model("chair").mesh
    chair = trimesh.Trimesh(model.vertices, model.faces)
    chair.apply_translation([0, 0, -chair.bounds[0, 2]])
    while 8 * len(chair.faces) <= face_count:
        chair = chair.subdivide()
    side_count = round(((face_count - len(chair.faces)) / 2) ** 0.5) + 1
    x, y = np.meshgrid(*[np.linspace(-1.5, 1.5, side_count) * chair.extents.max()] * 2)
    corners = np.arange(side_count**2).reshape(side_count, -1)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, 1, side_count + 1, 0, side_count + 1, side_count])).reshape(-1, 3)
    ground = trimesh.Trimesh(np.column_stack([x.ravel(), y.ravel(), 0 * x.ravel()]), faces, process=False)
    scan = trimesh.util.concatenate([chair, ground])
    scan.vertices = scan.vertices @ sample_random_rotation(np.random.default_rng(0)).T
    scan.export(path)
    return len(scan.faces)
