"""The input poses that are plausible for a splat file. Captures usually have Y down, and generated splats Y up."""

from pathlib import Path

import numpy as np

from canon_core import formats
from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array
from canon_core.formats.conventions import compute_convention_frames
from canon_core.options import Placement
from canon_core.sources import Assembly, RotatedSource

HALF_TURN_ABOUT_X = np.diag([1.0, -1.0, -1.0])


def list_other_input_poses(asset: LoadedAsset) -> Array:
    """Return the rotations (n, 3, 3) that are as likely as the identity to make `asset` canonical.

    There are none unless the asset is a splat file that is read with its format's default axes.
    """
    source = asset.source
    while isinstance(source, RotatedSource):
        source = source.source
    path = source.members[0] if isinstance(source, Assembly) else source
    if isinstance(path, Path) and formats.is_splat_file(path):
        default_rotation = compute_convention_frames(path, Placement()).solver_from_world
        if np.array_equal(asset.source_from_world, default_rotation):
            return HALF_TURN_ABOUT_X[None]
    return np.empty((0, 3, 3))
