"""Define `canon run`, which builds a `BatchJob` and passes it to `batch.run.run_batch`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli import shared_options as shared
from canon_core.cli.shared_options import make_option, make_pose_option, make_runtime_option
from canon_core.errors import UsageError
from canon_core.options import Constraint, Method, Options, Placement, Setup
from canon_core.perception import part_names

app = typer.Typer()

PARTS_TIMEOUT_SECONDS = 3600.0  # detecting parts in over a hundred views takes many minutes on one core
MAX_TIMEOUT_SECONDS = 7 * 24 * 3600  # within the range of every operating system's timers


@app.command("run")
@shared.add_placement_options
def canonicalize_assets(
    *,
    inputs: Annotated[list[Path], typer.Argument(help="Files, and directories to search.", metavar="INPUT...")],
    output_directory: Annotated[
        Path, make_option("--out", "The directory for the rotated assets and the report.", metavar="DIR")
    ],
    dry_run: Annotated[bool, make_option("--dry-run", "Write the report and no assets.")] = False,
    force: Annotated[bool, make_option("--force", "Process finished assets again. Reviewed poses are kept.")] = False,
    overwrite: shared.OverwriteOption = False,
    copy_rest: shared.CopyRestOption = False,
    reference_path: Annotated[
        Path | None, make_pose_option("--reference", "An asset in the pose that all should have.", metavar="FILE")
    ] = None,
    reference_directory: Annotated[
        Path | None,
        make_pose_option(
            "--references",
            "A directory of <category>.<ext>, selected by directory name or predicted category.",
            metavar="DIR",
        ),
    ] = None,
    library: Annotated[bool, make_pose_option("--library", "Use the nearest reference in the library.")] = False,
    method: Annotated[
        Method, make_pose_option("--method", "paper runs the published pipeline, and needs a reference.")
    ] = "auto",
    keep_up: Annotated[bool, make_pose_option("--keep-up", "Keep the up axis and solve only the heading.")] = False,
    up_only: Annotated[bool, make_pose_option("--up-only", "Only stand upright, by the smallest rotation.")] = False,
    square_only: Annotated[bool, make_pose_option("--square-only", "Only align with the nearest axes.")] = False,
    threshold: Annotated[
        float, make_pose_option("--threshold", "The minimum confidence, from 0 to 1, for the status ok.")
    ] = Options.threshold,
    ignore_input_pose: shared.IgnoreInputPoseOption = False,
    head: shared.HeadOption = None,
    parts: shared.PartsOption = None,
    category: shared.CategoryOption = None,
    ask: shared.AskOption = False,
    language_model: shared.LanguageModelOption = part_names.DEFAULT_LANGUAGE_MODEL,
    detector: shared.DetectorOption = None,
    placement: Placement,
    worker_count: Annotated[
        int | None, make_runtime_option("--jobs", "Assets in parallel.", "-j", min=1, show_default="one per core")
    ] = None,
    cluster_address: Annotated[
        str | None, make_runtime_option("--cluster", "Run on this Ray cluster.", metavar="ADDRESS")
    ] = None,
    timeout_seconds: Annotated[
        float | None,
        make_runtime_option(
            "--time-limit",
            "Seconds after which an asset fails.",
            show_default=f"{Setup.time_limit:g}, or {PARTS_TIMEOUT_SECONDS:g} when detecting parts",
        ),
    ] = None,
    blender: shared.BlenderOption = None,
    renderer: shared.RendererOption = Setup.renderer,
    device: shared.DeviceOption = Setup.device,
    progress: shared.ProgressOption = "auto",
) -> None:
    """Rotate assets so that they stand upright and face front. A repeated run processes only what has changed."""
    from canon_core.batch.progress import create_progress_reporter
    from canon_core.batch.run import run_batch
    from canon_core.batch.tasks import BatchJob, is_part_based

    constraint = _select_constraint({"keep-up": keep_up, "up-only": up_only, "square-only": square_only})
    names = part_names.resolve_part_names(parts, category, ask, language_model)
    options = Options(method, constraint, threshold, head, library, names, detector, trust_pose=not ignore_input_pose)
    if timeout_seconds is None:
        timeout_seconds = PARTS_TIMEOUT_SECONDS if is_part_based(options) else Setup.time_limit
    if not timeout_seconds > 0:
        raise UsageError(f"--time-limit needs a number of seconds above 0, not {timeout_seconds:g}")
    setup = Setup(blender, renderer, device, time_limit=min(timeout_seconds, MAX_TIMEOUT_SECONDS))
    job = BatchJob(
        tuple(inputs),
        output_directory,
        reference_path,
        reference_directory,
        options,
        setup,
        placement,
        dry_run,
        copy_rest,
        force,
        worker_count,
        cluster_address,
        overwrite,
    )
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    reporter = create_progress_reporter(progress)
    try:
        with reporter:
            summary = run_batch(job, reporter)
    except KeyboardInterrupt:
        print("canon: interrupted. Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(shared.INTERRUPTED_EXIT_CODE) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    reporter.report_end(summary)
    raise typer.Exit(summary.exit_status)


def _select_constraint(flags: dict[Constraint, bool]) -> Constraint:
    selected = [name for name, is_set in flags.items() if is_set]
    if len(selected) > 1:
        raise UsageError(f"give only one of {' and '.join(f'--{name}' for name in selected)}")
    return selected[0] if selected else "none"
