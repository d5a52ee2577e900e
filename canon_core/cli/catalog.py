"""Define `canon catalog`."""

from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli import shared_options as shared
from canon_core.cli.shared_options import make_option
from canon_core.options import Setup

app = typer.Typer()


@app.command("catalog")
def catalog_assets(
    run_directory: Annotated[Path, typer.Argument(help="The --out directory of a `canon run`.", metavar="OUTPUT_DIR")],
    library_directory: Annotated[Path, make_option("--out", "The directory of the asset library.", metavar="LIBRARY")],
    overwrite: shared.OverwriteOption = False,
    blender: shared.BlenderOption = None,
    progress: shared.ProgressOption = "auto",
) -> None:
    """Make an asset library for Blender's Asset Browser, with previews, a catalog for each category, and tags."""
    from canon_core.batch.catalog import build_asset_library
    from canon_core.batch.progress import create_progress_reporter

    with (reporter := create_progress_reporter(progress)):
        summary = build_asset_library(run_directory, library_directory, Setup(blender), reporter, overwrite)
    reporter.report_end(summary)
    raise typer.Exit(summary.exit_status)
