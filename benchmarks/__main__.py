"""Measure Canon's accuracy, speed and memory. The pass/fail checks at full size are in tests/slow."""

import typer

from benchmarks import addon_latency, correspondence, export, paper, performance, pose_accuracy, scenes

app = typer.Typer(help=__doc__, add_completion=False, no_args_is_help=True)
for module in (pose_accuracy, scenes, paper, correspondence, performance, export, addon_latency):
    app.add_typer(module.app)

if __name__ == "__main__":
    app()
