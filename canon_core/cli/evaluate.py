"""Define `canon evaluate`, which measures pose accuracy or, with `--landmarks`, correspondence error."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.progress import track

from canon_core.cli import shared_options as shared
from canon_core.cli.shared_options import make_correspondence_option, make_option, make_pose_option
from canon_core.errors import CanonError, UsageError
from canon_core.options import Options, Setup
from canon_core.perception import part_names

app = typer.Typer()

MAX_ROTATION_COUNT = 1000
DEFAULT_PAIR_COUNT = 500  # takes a few minutes; KeypointNet's largest categories have a million pairs


@app.command("evaluate")
def evaluate_accuracy(
    directory: Annotated[Path, typer.Argument(help="Correctly posed models, in one subdirectory for each category.")],
    output_directory: Annotated[
        Path, make_option("--out", "The directory for scores.json and scores.png.", metavar="DIR")
    ],
    method: Annotated[
        Literal["auto", "paper", "none"], make_pose_option("--method", "none is a baseline that rotates nothing.")
    ] = "auto",
    reference_path: Annotated[
        Path | None, make_pose_option("--reference", "One reference for all models.", metavar="FILE")
    ] = None,
    reference_directory: Annotated[
        Path | None, make_pose_option("--references", "A directory of <category>.<ext>.", metavar="DIR")
    ] = None,
    rotation_count: Annotated[
        int, make_option("--rotations", "Test rotations of each model.", min=1, max=MAX_ROTATION_COUNT)
    ] = 3,
    input_pose: Annotated[
        Literal["random", "axis", "heading", "tilt", "clean"],
        make_option("--pose", "The test rotations: arbitrary, 90° steps, 90° steps about up, 12-25° pitch, or none."),
    ] = "random",
    labels_path: Annotated[
        Path | None, make_option("--labels", "The models to score, with their symmetry and kind.", metavar="CSV")
    ] = None,
    limit: Annotated[int | None, make_option("--limit", "Score only this many models, drawn at random.", min=1)] = None,
    seed: Annotated[int, make_option("--seed", "The random seed of the rotations and of --limit.", min=0)] = 0,
    ignore_input_pose: shared.IgnoreInputPoseOption = False,
    head: shared.HeadOption = None,
    landmarks: Annotated[
        bool, make_correspondence_option("--landmarks", "Score `canon match` on annotated shapes instead.")
    ] = False,
    embedding_paths: Annotated[
        list[Path] | None, make_correspondence_option("--embedding", "Also score this embedding.", metavar="FILE")
    ] = None,
    pair_count: Annotated[
        int, make_correspondence_option("--pairs", "Score at most this many ordered pairs.", min=1)
    ] = DEFAULT_PAIR_COUNT,
    parts: shared.PartsOption = None,
    category: shared.CategoryOption = None,
    ask: shared.AskOption = False,
    language_model: shared.LanguageModelOption = part_names.DEFAULT_LANGUAGE_MODEL,
    detector: shared.DetectorOption = None,
    overwrite: shared.OverwriteOption = False,
    blender: shared.BlenderOption = None,
    renderer: shared.RendererOption = Setup.renderer,
    device: shared.DeviceOption = Setup.device,
) -> None:
    """Rotate correctly posed models at random, and score how well their poses are recovered."""
    from canon_core.batch.references import ReferenceResolver
    from canon_core.engine import Engine
    from canon_core.evaluation import pose_report, runner
    from canon_core.evaluation.labels import read_labels
    from canon_core.formats.guards import OutputFiles

    setup = Setup(blender, renderer, device)
    if landmarks or embedding_paths:
        scores_path = output_directory / "correspondence.json"
        _evaluate_landmarks(directory, scores_path, embedding_paths or [], pair_count, limit, seed, setup, overwrite)
        return
    if not (reference_path or reference_directory):
        if method == "paper":
            raise UsageError("--method paper needs a reference: give --reference or --references")
        if parts or category or detector:
            raise UsageError("parts need a reference to be compared with: give --reference or --references")
    names = part_names.resolve_part_names(parts, category, ask, language_model)
    options = None
    if method != "none":
        options = Options(method, head=head, parts=names, detector=detector, trust_pose=not ignore_input_pose)
    resolver = ReferenceResolver(reference_path, reference_directory)
    labels = None if labels_path is None else read_labels(labels_path)
    models = runner.find_models(directory, output_directory, resolver, labels, limit, seed)
    rotations = runner.sample_test_rotations(input_pose, len(models), rotation_count, seed)
    outputs = OutputFiles([output_directory / "scores.json", output_directory / "scores.png"], [directory], overwrite)
    outputs.check_replaceable()
    console = Console(stderr=True, markup=False, highlight=False)
    with Engine(setup) as engine:
        trials = runner.run_trials(engine, models, resolver, options, rotations)
        results = list(track(trials, "Scoring", len(models), console=console, disable=not console.is_terminal))
    scored = [result for result in results if isinstance(result, runner.ModelTrials)]
    skipped = [result for result in results if isinstance(result, runner.SkippedModel)]
    for model in skipped:
        console.print(f"{model.name} is left out: {model.error_message}", soft_wrap=True)
    if not scored:
        raise CanonError("no model could be scored")
    report = pose_report.score_trials(scored)
    with outputs.stage_files() as (scores_path, plot_path):
        pose_report.save_pose_scores(report, scored, skipped, scores_path)
        pose_report.save_plot(report, plot_path)
    for titles in (pose_report.ACCURACY_TITLES, pose_report.CONSISTENCY_TITLES):
        Console().print(pose_report.build_score_table(report, titles), "")
    raise typer.Exit(1 if skipped else 0)


def _evaluate_landmarks(
    annotations_path: Path,
    scores_path: Path,
    embedding_paths: list[Path],
    max_pair_count: int,
    max_shape_count: int | None,
    seed: int,
    setup: Setup,
    overwrite: bool,
) -> None:
    import numpy as np

    from canon_core.correspondence.annotations import read_annotations
    from canon_core.correspondence.embedding import Dinov2Embedding, Embedding
    from canon_core.correspondence.learned.network import load_embedding
    from canon_core.engine import Engine
    from canon_core.evaluation import correspondence
    from canon_core.formats.guards import OutputFiles, check_outputs

    all_shapes, console = read_annotations(annotations_path), Console(stderr=True)
    check_outputs([scores_path], embedding_paths)
    outputs = OutputFiles([scores_path], [annotations_path], overwrite)
    outputs.check_replaceable()
    indices = np.sort(np.random.default_rng(seed).permutation(len(all_shapes))[:max_shape_count])
    shapes = [all_shapes[index] for index in indices]
    pairs = correspondence.sample_pairs(shapes, max_pair_count, seed)
    embeddings: dict[str, Embedding] = {"default": Dinov2Embedding()}
    for path in embedding_paths:
        embeddings[str(path) if path.name in embeddings else path.name] = load_embedding(path, setup.device)
    with outputs.stage_files() as (staged_path,), Engine(setup) as engine:
        pair_scores = correspondence.score_pairs(engine, shapes, pairs, embeddings, seed)
        results = list(track(pair_scores, "Scoring", len(pairs), console=console, disable=not console.is_terminal))
        correspondence.save_correspondence_scores(results, staged_path)
    Console().print(correspondence.build_error_table(results))
