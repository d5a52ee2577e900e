"""Define the `canon` command. Each subcommand imports its slow dependencies only when it runs."""

import sys

import typer

from canon_core.cli import (
    apply,
    catalog,
    demo,
    evaluate,
    match,
    parts,
    reference,
    register,
    review,
    run,
    train,
    train_embedding,
)
from canon_core.errors import CanonError, UsageError

app = typer.Typer(
    help="Rotate 3D assets so that they stand upright and face front.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (run, review, catalog, demo, reference, apply, match, register, train, train_embedding, parts, evaluate):
    app.add_typer(module.app)


def main() -> None:
    """Run the command. The exit status is 2 for a usage error, and 1 for any other `CanonError`."""
    try:
        app(prog_name="canon")
    except CanonError as error:
        print(f"canon: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
