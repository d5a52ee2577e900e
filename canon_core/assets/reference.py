"""A reference: an asset whose input pose is the target pose for other assets."""

from dataclasses import dataclass

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.common.types import Array


@dataclass(frozen=True, eq=False)
class Reference:
    """`axes` (3, 3) is the asset's intrinsic frame: exactly the identity if it is aligned with the world axes."""

    name: str
    asset: LoadedAsset
    axes: Array
