"""Define `canon demo`."""

from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli.shared_options import OverwriteOption, make_option

app = typer.Typer()


@app.command("demo")
def show_demo(
    output_directory: Annotated[Path, make_option("--out", "The directory for all files.", metavar="DIR")] = Path(
        "demo"
    ),
    overwrite: OverwriteOption = False,
) -> None:
    """Generate randomly rotated models, canonicalize them, and render them before and after."""
    from canon_core.demo import run_demo

    print(f"Before and after: {run_demo(output_directory, overwrite)}")
