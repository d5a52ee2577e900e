"""Define `canon parts` and `canon part-names`."""

from pathlib import Path
from typing import Annotated

import typer

from canon_core.cli import shared_options as shared
from canon_core.cli.shared_options import make_option
from canon_core.errors import UsageError
from canon_core.options import Options, Setup
from canon_core.perception import part_names

app = typer.Typer()


@app.command("parts")
def show_parts(
    asset_path: Annotated[Path, typer.Argument(help="The file to segment.", metavar="ASSET")],
    output_directory: Annotated[
        Path, make_option("--out", "The directory for NAME.parts.ply and NAME.parts.png.", metavar="DIR")
    ] = Path(),
    reference_path: Annotated[
        Path | None, make_option("--reference", "Find this asset's parts.", metavar="FILE")
    ] = None,
    parts: shared.PartsOption = None,
    category: shared.CategoryOption = None,
    ask: shared.AskOption = False,
    language_model: shared.LanguageModelOption = part_names.DEFAULT_LANGUAGE_MODEL,
    detector: shared.DetectorOption = None,
    overwrite: shared.OverwriteOption = False,
    blender: shared.BlenderOption = None,
    renderer: shared.RendererOption = Setup.renderer,
    device: shared.DeviceOption = Setup.device,
) -> None:
    """Write an asset's parts as a colored mesh, and an image of its views, detections and Gaussians."""
    from canon_core.engine import Engine
    from canon_core.evaluation.runner import open_reference
    from canon_core.formats.guards import OutputFiles, check_outputs, prefix_asset_errors
    from canon_core.methods.one_shot import visualization

    names = part_names.resolve_part_names(parts, category, ask, language_model)
    options = Options("paper", parts=names, detector=detector)
    mesh_path, image_path = (output_directory / f"{asset_path.stem}.parts{suffix}" for suffix in (".ply", ".png"))
    input_paths = [path for path in (asset_path, reference_path) if path is not None]
    for path in input_paths:
        if not path.is_file():
            raise UsageError(f"{path} is not a file")
    check_outputs([mesh_path, image_path], input_paths)
    outputs = OutputFiles([mesh_path, image_path], [asset_path], overwrite)  # another reference may replace them
    outputs.check_replaceable()
    with Engine(Setup(blender, renderer, device)) as engine:
        reference = None if reference_path is None else open_reference(engine, reference_path)
        with prefix_asset_errors(asset_path):
            asset = engine.open(asset_path)
        detected_parts = engine.detect_parts(asset, options, reference)
    with outputs.stage_files() as (staged_mesh_path, staged_image_path):
        visualization.save_parts_mesh(asset, detected_parts, staged_mesh_path)
        visualization.save_parts_figure(asset, detected_parts, staged_image_path)
    for name, mass in zip(detected_parts.names, detected_parts.gaussians.mass, strict=True):
        print(f"{name}: {mass:.1%} of the surface" if mass else f"{name}: not detected in any view")
    print(f"Wrote {mesh_path} and {image_path}")


@app.command("part-names")
def print_part_names(
    category: Annotated[str, typer.Argument(help="A category of object, such as chair.")],
    ask: shared.AskOption = False,
    language_model: shared.LanguageModelOption = part_names.DEFAULT_LANGUAGE_MODEL,
) -> None:
    """Print the parts that determine a category's orientation, in the form that --parts accepts."""
    print(", ".join(part_names.resolve_part_names(None, category, ask, language_model)))
