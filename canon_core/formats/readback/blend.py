"""Parses the blocks of a written .blend file. `blender_server.blend_writer.verification` compares its vertices."""

from pathlib import Path

import numpy as np

from canon_core.errors import AssetError
from canon_core.formats.blend.blocks import read_metadata
from canon_core.formats.protocol import EditRequest
from canon_core.formats.readback import Comparison
from canon_core.geometry.affine import FLOAT32_TOLERANCE


def read_comparisons(edit: EditRequest, output_path: Path) -> list[Comparison]:
    """Check that Blender saved a complete file if the transform requires one. Return no comparisons."""
    transforms = [edit.transform] if isinstance(edit.transform, np.ndarray) else edit.transform.values()
    is_identity = all(np.allclose(transform, np.eye(4), atol=FLOAT32_TOLERANCE) for transform in transforms)
    if output_path == edit.source and not is_identity:
        raise AssetError("Blender saved no file")
    read_metadata(output_path)
    return []
