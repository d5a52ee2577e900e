"""Run a demonstration that needs no assets: generate randomly rotated models, canonicalize them, and render them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from canon_core import synthetic
from canon_core.batch.progress import create_progress_reporter
from canon_core.batch.run import run_batch
from canon_core.batch.tasks import BatchJob
from canon_core.engine import Engine
from canon_core.errors import CanonError, UsageError
from canon_core.formats.guards import OutputFiles
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.pipeline.report import REPORT_FILE_NAME
from canon_core.sources import Mesh

DEMO_CATEGORIES = ("chair", "couch", "truck", "plane", "animal", "teapot")
SEED = 1000  # above the seeds of the shapes that the built-in head was trained on
TILE_PIXELS, PADDING_PIXELS, MARGIN_PIXELS, CAPTION_PIXELS = 200, 10, 90, 30
BACKGROUND_COLOR, TEXT_COLOR = (246, 246, 243), (60, 60, 66)
MARKER_FILE_NAME = ".canon-demo"


def run_demo(directory: Path, overwrite: bool = False) -> Path:
    """Write the inputs, the outputs and a before-and-after image to `directory`. Return the path of the image."""
    is_empty = not directory.exists() or (directory.is_dir() and not any(directory.iterdir()))
    if not is_empty and not (directory / MARKER_FILE_NAME).exists():
        raise UsageError(f"{directory} holds other files: name an empty or new directory with --out")
    input_directory, output_directory = directory / "tumbled", directory / "upright"
    input_directory.mkdir(parents=True, exist_ok=True)
    (directory / MARKER_FILE_NAME).touch()
    rng, input_paths = np.random.default_rng(SEED), [input_directory / f"{name}.glb" for name in DEMO_CATEGORIES]
    with OutputFiles(input_paths, [directory], overwrite).stage_files() as staged_paths:
        for category, path in zip(DEMO_CATEGORIES, staged_paths, strict=True):
            mesh = synthetic.generate_model(category, SEED).mesh
            synthetic.write_glb(Mesh(mesh.vertices @ sample_random_rotation(rng).T, mesh.faces, mesh.colours), path)
    with (reporter := create_progress_reporter("auto")):
        summary = run_batch(BatchJob((input_directory,), output_directory, force=True, overwrite=overwrite), reporter)
    reporter.report_end(summary)
    if summary.status_counts["failed"]:
        raise CanonError(f"some models failed: see {output_directory / REPORT_FILE_NAME}")
    image_path = directory / "before-and-after.png"
    with OutputFiles([image_path], [directory], overwrite).stage_files() as (staged_path,):
        _draw_comparison(input_directory, output_directory).save(staged_path, optimize=True)
    return image_path


def _draw_comparison(input_directory: Path, output_directory: Path) -> Image.Image:
    """Draw one row of the inputs and one of the outputs, as Blender imports them."""
    records = [json.loads(line) for line in (output_directory / REPORT_FILE_NAME).read_bytes().splitlines()]
    size = (MARGIN_PIXELS + TILE_PIXELS * len(records), 2 * TILE_PIXELS + 2 * CAPTION_PIXELS)
    image = Image.new("RGB", size, BACKGROUND_COLOR)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(17)
    with Engine() as engine:
        for row, (label, directory) in enumerate((("Before", input_directory), ("After", output_directory))):
            top = CAPTION_PIXELS // 2 + row * TILE_PIXELS
            draw.text((16, top + TILE_PIXELS // 2), label, TEXT_COLOR, font, anchor="lm")
            for column, record in enumerate(records):
                asset = engine.open(directory / record["input"])
                tile = Image.fromarray(asset.render_thumbnails([np.eye(3)], TILE_PIXELS - 2 * PADDING_PIXELS)[0])
                image.paste(tile, (MARGIN_PIXELS + column * TILE_PIXELS + PADDING_PIXELS, top + PADDING_PIXELS), tile)
    for column, record in enumerate(records):
        position = (MARGIN_PIXELS + column * TILE_PIXELS + TILE_PIXELS // 2, 2 * TILE_PIXELS + CAPTION_PIXELS)
        draw.text(position, f"{record['status']}, {record['confidence']:.0%}", TEXT_COLOR, font, anchor="mm")
    return image
