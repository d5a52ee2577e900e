"""Define `canon match`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli.shared_options import BlenderOption, DeviceOption, OverwriteOption, make_option
from canon_core.options import Options, Setup

app = typer.Typer()


@app.command("match")
def match_objects(
    source: Annotated[Path, typer.Argument(help="The object that the points are on.")],
    target: Annotated[Path, typer.Argument(help="Another object of its category, in any pose and at any size.")],
    output_path: Annotated[
        Path, make_option("--out", "The CSV file to write. Without --points, a directory for the colored shapes.")
    ],
    points_path: Annotated[
        Path | None, make_option("--points", "Columns x, y and z in the source file's own axes.", metavar="IN.csv")
    ] = None,
    embedding_path: Annotated[
        Path | None, make_option("--embedding", "An embedding trained by `canon train-embedding`.", metavar="FILE")
    ] = None,
    overwrite: OverwriteOption = False,
    blender: BlenderOption = None,
    device: DeviceOption = Setup.device,
) -> None:
    """Transfer points from one object to another, or color both so that corresponding points match."""
    from canon_core.correspondence import file_io
    from canon_core.engine import Engine
    from canon_core.formats.guards import check_outputs

    output_paths = [output_path] if points_path else [output_path / name for name in file_io.COLOR_TRANSFER_FILE_NAMES]
    with Engine(Setup(blender, device=device)) as engine:
        engine.blender_client.start_process()
        embedding = None
        if embedding_path is not None:
            from canon_core.correspondence.learned.network import load_embedding

            check_outputs(output_paths, [embedding_path])
            embedding = load_embedding(embedding_path, device)
        if points_path is None:
            matching = file_io.match_colors(engine, source, target, output_path, embedding, overwrite)
            print(f"Wrote {', '.join(file_io.COLOR_TRANSFER_FILE_NAMES)} to {output_path}")
        else:
            matching = file_io.match_points(engine, source, target, points_path, output_path, embedding, overwrite)
            print(f"Wrote {output_path}")
    if (confidence := matching.pair.confidence) < Options.threshold:
        advice = ". Run without --points to see the match" if points_path else ""
        print(f"canon: the confidence in the pose of {target.name} is only {confidence:.0%}{advice}", file=sys.stderr)
