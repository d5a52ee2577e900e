"""Define `canon apply` and `canon export-poses`."""

from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli import shared_options as shared
from canon_core.cli.shared_options import make_option
from canon_core.options import Placement, Setup

app = typer.Typer()

InputsArgument = Annotated[
    list[Path], typer.Argument(help="The files and directories that the poses are for.", metavar="INPUT...")
]


@app.command("apply")
def apply_known_poses(
    poses: Annotated[Path, typer.Argument(help="A report.jsonl, or a .json pose file of Canonical Objaverse.")],
    inputs: InputsArgument,
    output_directory: Annotated[
        Path, make_option("--out", "The directory for the transformed assets and their report.", metavar="DIR")
    ],
    normalize: Annotated[
        bool, make_option("--normalize", "With a pose file, first center each asset and fit it in the unit sphere.")
    ] = False,
    bake: shared.BakeOption = None,
    group: shared.GroupOption = "names",
    copy_rest: shared.CopyRestOption = False,
    overwrite: shared.OverwriteOption = False,
    blender: shared.BlenderOption = None,
    worker_count: Annotated[
        int | None, make_option("--jobs", "Assets in parallel.", "-j", min=1, show_default="one per core")
    ] = None,
    timeout_seconds: Annotated[
        float, make_option("--time-limit", "Seconds after which an asset fails.", min=0.001, max=1e6)
    ] = Setup.time_limit,
) -> None:
    """Write assets in the poses of a report or a pose file, without running a model."""
    from canon_core.batch.apply import apply_poses
    from canon_core.batch.progress import create_progress_reporter
    from canon_core.batch.tasks import BatchJob

    setup, placement = Setup(blender, time_limit=timeout_seconds), Placement(bake=bake, group=group)
    job = BatchJob(
        tuple(inputs),
        output_directory,
        setup=setup,
        placement=placement,
        copy_rest=copy_rest,
        overwrite=overwrite,
        worker_count=worker_count,
    )
    with (reporter := create_progress_reporter("auto")):
        summary = apply_poses(poses, job, normalize, reporter)
    reporter.report_end(summary)
    raise typer.Exit(summary.exit_status)


@app.command()
def export_poses(
    report: Annotated[Path, typer.Argument(help="A report.jsonl.")],
    inputs: InputsArgument,
    output_path: Annotated[Path, make_option("--out", "The pose file to write.", metavar="FILE.json")],
    overwrite: shared.OverwriteOption = False,
) -> None:
    """Write a report's rotations as a pose file of Canonical Objaverse."""
    from canon_core.batch.apply import export_pose_file

    print(f"Wrote {export_pose_file(report, inputs, output_path, overwrite):,} poses to {output_path}")
