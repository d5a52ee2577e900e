"""Define `canon train-embedding`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from canon_core.cli.shared_options import INTERRUPTED_EXIT_CODE, BlenderOption, DeviceOption, make_option
from canon_core.correspondence.learned import backbones
from canon_core.correspondence.learned.config import MAX_POINT_COUNT, MIN_POINT_COUNT, EmbeddingTrainingConfig, LossName
from canon_core.errors import UsageError
from canon_core.extras import require_extra
from canon_core.options import Setup

app = typer.Typer()

LOG_LINE_COUNT = 20  # progress lines, if there is no terminal for a progress bar
DEFAULT_OUTPUT_PATH = Path("embedding.safetensors")
DEFAULTS = EmbeddingTrainingConfig()


@app.command()
def train_embedding(
    shapes: Annotated[Path, typer.Argument(help="A directory of annotated shapes, or a .json file of KeypointNet.")],
    output_path: Annotated[Path, make_option("--out", "The embedding to write.", metavar="FILE")] = DEFAULT_OUTPUT_PATH,
    backbone: Annotated[
        str, typer.Option(help=f"The network: {' or '.join(backbones.list_backbones())}.")
    ] = DEFAULTS.backbone,
    loss: Annotated[LossName, typer.Option(help="push-pull is a baseline for comparison.")] = DEFAULTS.loss,
    step_count: Annotated[int, make_option("--steps", "Training steps.", min=1)] = DEFAULTS.step_count,
    point_count: Annotated[
        int, make_option("--points", "Points of each shape in a step.", min=MIN_POINT_COUNT, max=MAX_POINT_COUNT)
    ] = DEFAULTS.point_count,
    batch_size: Annotated[int, make_option("--batch", "Shapes in a step.", min=2, max=32)] = DEFAULTS.batch_size,
    seed: Annotated[int, typer.Option(help="The random seed of the weights and the batches.", min=0, max=2**32)] = 0,
    force: Annotated[bool, make_option("--force", "Ignore any checkpoint, and replace the embedding.")] = False,
    blender: BlenderOption = None,
    device: DeviceOption = Setup.device,
) -> None:
    """Train an embedding for --embedding on your own annotated shapes. The same command resumes from a checkpoint."""
    from canon_core.correspondence.annotations import read_annotations
    from canon_core.correspondence.learned.dataset import build_landmark_dataset
    from canon_core.engine import Engine
    from canon_core.formats.guards import check_outputs, guard_write

    backbones.validate_backbone_name(backbone)
    checkpoint_path = output_path.with_name(f"{output_path.name}.checkpoint") if output_path.name else output_path
    check_outputs([output_path, checkpoint_path], [shapes])
    is_resumed = checkpoint_path.exists() and not force
    if output_path.exists() and not (force and output_path.suffix == ".safetensors") and not is_resumed:
        raise UsageError(f"{output_path} exists: name another file with --out, or replace an embedding with --force")
    annotations, console = read_annotations(shapes), Console(stderr=True, markup=False, highlight=False)

    with require_extra("torch"):
        from canon_core.correspondence.learned.training import EmbeddingTrainer

    config = EmbeddingTrainingConfig(backbone, loss, step_count, point_count, batch_size, seed)
    try:
        with Progress(console=console, disable=not console.is_terminal) as progress, guard_write(output_path):
            with Engine(Setup(blender, device=device)) as engine:
                sources = progress.track(annotations, description="Reading shapes")
                dataset = build_landmark_dataset(source.load_shape(engine) for source in sources)
            trainer = EmbeddingTrainer(dataset, config, device)
            if is_resumed:
                trainer.load_checkpoint(checkpoint_path)
                console.print(f"Resuming from step {trainer.completed_step_count:,}")
            task, log_interval = progress.add_task("Training", total=step_count), max(step_count // LOG_LINE_COUNT, 1)
            for step in trainer.run_steps(checkpoint_path):
                losses = f"pull {step.pull_loss:.4f}, push {step.push_loss:.4f}"
                progress.update(task, completed=step.completed_step_count, description=f"Training: {losses}")
                if not console.is_terminal and step.completed_step_count % log_interval == 0:
                    console.print(f"Step {step.completed_step_count:,} of {step_count:,}: {losses}")
    except KeyboardInterrupt:
        print("canon: interrupted. Run the same command, without --force, to resume.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
    trainer.network.save_weights(output_path)
    checkpoint_path.unlink(missing_ok=True)
    distance = trainer.compute_mean_embedding_distance()
    print(f"Trained on {len(annotations):,} shapes. The mean embedding distance within a shape is {distance:.3f}.")
    print(f"Wrote {output_path}. Use it with: canon match SOURCE TARGET --embedding {output_path}")
