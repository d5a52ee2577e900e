"""Define `canon register`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli.shared_options import BakeOption, BlenderOption, DeviceOption, OverwriteOption, make_option
from canon_core.options import Setup

app = typer.Typer()


@app.command("register")
def register_objects(
    source: Annotated[Path, typer.Argument(help="The object to move: a complete one, a fragment or a scan.")],
    target: Annotated[
        Path, typer.Argument(help="The complete object to align with: the same, or one of its category.")
    ],
    output_directory: Annotated[
        Path | None, make_option("--out", "The directory for the transformed source.", metavar="DIR")
    ] = None,
    with_scale: Annotated[bool, make_option("--scale", "Also scale the source uniformly to fit.")] = False,
    bake: BakeOption = None,
    overwrite: OverwriteOption = False,
    blender: BlenderOption = None,
    device: DeviceOption = Setup.device,
) -> None:
    """Align one object with another. Print the transform as a report record, which `canon apply` reads."""
    from canon_core.batch.serialization import encode_json
    from canon_core.correspondence.file_io import register_file
    from canon_core.engine import Engine

    with Engine(Setup(blender, device=device)) as engine:
        record = register_file(engine, source, target, output_directory, with_scale, bake, overwrite)
    print(encode_json(record))
    for note in record.notes:
        print(f"canon: {source.name}: {note}", file=sys.stderr)
