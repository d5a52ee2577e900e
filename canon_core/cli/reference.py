"""Define `canon reference`."""

from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli.shared_options import BlenderOption, make_option
from canon_core.options import Placement, Setup

app = typer.Typer(name="reference", help="Manage the references for --library.", no_args_is_help=True)


@app.command("add")
def add_reference(
    file: Annotated[
        Path, typer.Argument(help="An asset in the pose that similar assets should have.", exists=True, dir_okay=False)
    ],
    name: Annotated[str | None, make_option("--name", "The name in reports.", show_default="the file's stem")] = None,
    force: Annotated[bool, make_option("--force", "Replace a reference of the same name.")] = False,
    blender: BlenderOption = None,
) -> None:
    """Add a reference. The library keeps its own copy."""
    from canon_core.engine import Engine
    from canon_core.formats.guards import prefix_asset_errors
    from canon_core.pipeline.targets import get_reference_source

    name = file.stem if name is None else name
    with Engine(Setup(blender)) as engine, prefix_asset_errors(file):
        engine.library.add_reference(get_reference_source(file, Placement()), name, overwrite=force)
    print(f"Added {name}")


@app.command("list")
def list_references() -> None:
    """Print the names of the references, one per line."""
    from canon_core import reference_library

    for entry in reference_library.list_references():
        print(entry.name)


@app.command("remove")
def remove_reference(name: Annotated[str, typer.Argument(help="A name from `canon reference list`.")]) -> None:
    """Remove a reference."""
    from canon_core import reference_library

    reference_library.remove_reference(name)
    print(f"Removed {name}")
