"""Define `canon review`."""

import contextlib
import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli.shared_options import BlenderOption, OverwriteOption
from canon_core.options import Setup

app = typer.Typer()


@app.command("review")
def review_results(
    output_directory: Annotated[Path, typer.Argument(help="The output directory of a run.", metavar="DIR")],
    port: Annotated[int, typer.Option(help="The port on 127.0.0.1.", min=0, max=65535, show_default="a free one")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    overwrite: OverwriteOption = False,
    blender: BlenderOption = None,
) -> None:
    """Check and correct a run's results in the browser, lowest confidence first."""
    from canon_core.review.server import serve_gallery

    def announce_url(url: str) -> None:
        print(f"The gallery is at {url}\nPress Ctrl+C to stop. Every accepted pose is saved immediately.", flush=True)
        if browser:  # in a thread, because a browser may block until it is closed
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    with contextlib.suppress(KeyboardInterrupt):
        serve_gallery(output_directory, Setup(blender=blender), port, announce_url, overwrite)
