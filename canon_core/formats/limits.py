"""Reject a file whose size exceeds a value in `common.limits`, before time or memory is spent on it."""

from dataclasses import dataclass

from canon_core.common import limits
from canon_core.errors import AssetError


@dataclass(frozen=True)
class SizeLimit:
    """The `maximum` of a `quantity`, which is named in the error message."""

    maximum: int
    quantity: str

    def check_count(self, count: int) -> None:
        """Raise `AssetError` if `count` exceeds the maximum."""
        if count > self.maximum:
            raise AssetError(f"the {self.quantity} is {count:,}, which exceeds the limit of {self.maximum:,}")


BYTE_LIMIT = SizeLimit(limits.MAX_FILE_BYTES, "size in bytes")
ROW_LIMIT = SizeLimit(limits.MAX_ROW_COUNT, "vertex or face count")
SCENE_FACE_LIMIT = SizeLimit(limits.MAX_SCENE_FACE_COUNT, "face count, including instances,")
OBJECT_LIMIT = SizeLimit(limits.MAX_OBJECT_COUNT, "object and instance count")
DEPTH_LIMIT = SizeLimit(limits.MAX_NESTING_DEPTH, "nesting depth")
