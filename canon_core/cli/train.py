"""Define `canon train`."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import track

from canon_core.cli.shared_options import BlenderOption, make_option
from canon_core.errors import UsageError
from canon_core.extras import require_extra
from canon_core.options import Setup

app = typer.Typer()

DEFAULT_OUTPUT_PATH = Path("head.safetensors")


@app.command("train")
def train_pose_head(
    directory: Annotated[Path, typer.Argument(help="Correctly posed assets.")],
    output_path: Annotated[Path, make_option("--out", "The head to write.", metavar="FILE")] = DEFAULT_OUTPUT_PATH,
    manifest: Annotated[
        Path | None,
        typer.Option(help="A CSV file with a column path, and any of split, family, source, symmetry and category."),
    ] = None,
    copy_count: Annotated[int, make_option("--copies", "Augmented copies of each asset.", min=0, max=32)] = 1,
    shape_count: Annotated[int, make_option("--shapes", "Generated shapes of each category.", min=0, max=500)] = 4,
    credit: Annotated[str, typer.Option(help="The attribution of the data, which is stored in the head.")] = "",
    force: Annotated[bool, make_option("--force", "Replace the head if it exists.")] = False,
    blender: BlenderOption = None,
) -> None:
    """Train a head for --head on your own correctly posed assets, and report its accuracy on held-out ones."""
    from canon_core.engine import Engine

    with require_extra("torch"):
        from canon_core.training.dataset import list_training_assets
        from canon_core.training.head.cross_validation import train_head

    if output_path.is_dir() or not output_path.absolute().parent.is_dir():
        raise UsageError(f"--out needs a file in a directory that exists, not {output_path}")
    if output_path.exists() and not (force and output_path.suffix == ".safetensors"):
        raise UsageError(f"{output_path} exists: name another file with --out, or replace a head with --force")
    assets = list_training_assets(directory, manifest)
    with Engine(Setup(blender)) as engine:
        result = train_head(engine, assets, copy_count, shape_count, _track_progress)
    result.head.save_weights(output_path, credit)
    print(*result.format_summary(), sep="\n")
    print(f"Wrote {output_path}. Use it with: canon run --head {output_path}")


def _track_progress(items: Sequence[Any], stage: str) -> Iterable[Any]:
    return track(items, f"{stage:28}", console=Console(stderr=True), update_period=1)
