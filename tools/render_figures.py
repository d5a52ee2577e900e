"""Render the figures of the docs. Run as `python -m tools.render_figures`."""

import io
import math
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial.transform import Rotation

from benchmarks.common import TOLERANCE_DEGREES, CorpusArgument, PoseTrial, run_pose_trial, sample_corpus
from canon_core.engine import Engine
from canon_core.geometry.symmetry import compute_frame_errors
from canon_core.options import Options
from canon_core.synthetic import generate_model, write_glb
from tests.support.batch import collect_run_events, read_report, sample_rotation, serve_gallery, write_rotated_model
from tests.support.browser import open_page, wait_for_images

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs/images"
CONFIDENCE_BIN_EDGES = np.array([0, 0.4, 0.6, 0.75, 0.85, 0.95, 1.001])
FAILURE_COLUMN_COUNT, MAX_FAILURE_COUNT = 8, 24
GALLERY_SEED = 9000
GALLERY_CATEGORIES = {
    "furniture": ("chair", "bench", "couch", "piano", "lamp", "cabinet"),
    "vehicles": ("truck", "helicopter", "boat", "locomotive", "bicycle"),
    "props": ("teapot", "guitar", "camera", "bird", "animal"),
}
GALLERY_MODELS = {
    f"{group}/{category}/{category}_{number:02}.glb": (category, GALLERY_SEED + number)
    for group, categories in GALLERY_CATEGORIES.items()
    for category in categories
    for number in (1, 2)
}

app = typer.Typer(help=__doc__, add_completion=False, no_args_is_help=True)


@app.command("reliability")
def render_reliability(corpus: CorpusArgument, out: Path = IMAGE_DIRECTORY, limit: int | None = None) -> None:
    """Solve randomly rotated `dev` models without a reference, and write reliability.png and misses.png."""
    rng = np.random.default_rng(0)
    with Engine() as engine:
        trials = [run_pose_trial(engine, model, rng) for model in sample_corpus(corpus, "dev", limit)]
        failures = [
            (trial, _classify_failure(engine, trial))
            for trial in trials
            if trial.compute_error_degrees() >= TOLERANCE_DEGREES
        ]
        print(f"{len(failures)} failures of {len(trials)}:", dict(Counter(cause for _, cause in failures)))
        _plot_reliability(trials, out / "reliability.png")
        _plot_failures(engine, failures, out / "misses.png")


@app.command("gallery")
def render_gallery(out: Path = IMAGE_DIRECTORY) -> None:
    """Run Canon on generated models, and write a screenshot of the review gallery as gallery.png."""
    with tempfile.TemporaryDirectory() as directory:
        inputs, references, output = (Path(directory, name) for name in ("in", "references", "library"))
        for name, (category, seed) in GALLERY_MODELS.items():
            write_glb(generate_model(category, GALLERY_SEED).mesh, references / f"{category}.glb")
            write_rotated_model(inputs / name, category, seed)
        (inputs / "props/unfinished.glb").touch()
        collect_run_events(inputs, "--out", output, "--references", references)
        with serve_gallery(output) as url, open_page(color_scheme="dark", reduced_motion="reduce") as page:
            page.goto(url)
            page.locator(".tabs").get_by_text("All").click()
            page.locator("#list .name").nth(len(GALLERY_MODELS)).wait_for()
            page.locator("#list").get_by_title(_find_least_confident_correct(read_report(output))).click()
            page.mouse.move(0, 0)
            wait_for_images(page)
            Image.open(io.BytesIO(page.screenshot())).save(out / "gallery.png", optimize=True)


def _find_least_confident_correct(records: dict[str, dict]) -> str:
    correct_names = (
        name
        for name, model in GALLERY_MODELS.items()
        if (Rotation.from_matrix(records[name]["rotation"]) * sample_rotation(*model)).magnitude() < 0.1
    )
    return min(correct_names, key=lambda name: records[name]["confidence"])


def _classify_failure(engine: Engine, trial: PoseTrial) -> str:
    symmetry, tolerance = trial.model.symmetry, np.radians(TOLERANCE_DEGREES)
    if compute_frame_errors(trial.residual_rotation, symmetry) < tolerance:
        return "wrong heading" if trial.compute_error_degrees("cinf") < TOLERANCE_DEGREES else "wrong up"
    frames = engine.open(trial.model.path).candidate_frames
    return "wrong frame" if compute_frame_errors(frames, symmetry).min() < tolerance else "no correct frame"


def _plot_reliability(trials: list[PoseTrial], path: Path) -> None:
    confidences = np.array([trial.pose.confidence for trial in trials])
    is_correct = np.array([trial.compute_error_degrees() < TOLERANCE_DEGREES for trial in trials])
    bins = np.digitize(confidences, CONFIDENCE_BIN_EDGES) - 1
    counts = np.bincount(bins)
    confidence, accuracy = np.bincount(bins, confidences) / counts, np.bincount(bins, is_correct) / counts
    print(f"expected calibration error: {np.nansum(counts * np.abs(confidence - accuracy)) / len(trials):.3f}")
    figure = Figure(figsize=(4.6, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1, label="perfect calibration")
    axes.axvline(Options.threshold, color="0.7", linestyle=":", label="default threshold")
    standard_error = np.sqrt(accuracy * (1 - accuracy) / counts)
    axes.errorbar(confidence, accuracy, standard_error, fmt="o-", capsize=3, label="Canon, ± 1 standard error")
    for x, y, count in zip(confidence, accuracy, counts, strict=True):
        axes.annotate(f"{count}", (x, y), (7, -13), textcoords="offset points", fontsize=8)
    axes.set(xlabel="confidence", ylabel="fraction within 10°", xlim=(0, 1.05), ylim=(0, 1.05))
    axes.legend(frameon=False, loc="upper left")
    figure.savefig(path, dpi=120)


def _plot_failures(engine: Engine, failures: list[tuple[PoseTrial, str]], path: Path) -> None:
    """Draw a grid of the failures that are licensed CC0, with their causes."""
    failures = [failure for failure in failures if failure[0].model.license.startswith("CC0")][:MAX_FAILURE_COUNT]
    row_count = max(1, math.ceil(len(failures) / FAILURE_COLUMN_COUNT))
    figure = Figure(figsize=(1.35 * FAILURE_COLUMN_COUNT, 1.6 * row_count), layout="constrained")
    for number, (trial, cause) in enumerate(sorted(failures, key=lambda failure: failure[1]), start=1):
        axes = figure.add_subplot(row_count, FAILURE_COLUMN_COUNT, number)
        axes.imshow(engine.open(trial.model.path).render_thumbnails([trial.residual_rotation], 128)[0])
        axes.set_title(f"{trial.model.category}, {trial.pose.confidence:.0%}\n{cause}", fontsize=8)
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    app()
