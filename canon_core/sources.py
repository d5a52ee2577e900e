"""The input types of the engine. All except files are in Blender's axes: Z up, facing -Y."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from canon_core.common.types import Array


@dataclass(frozen=True, eq=False)
class Mesh:
    """Vertices (V, 3), triangles (F, 3) or None for a point cloud, and sRGB vertex colors (V, 3) from 0 to 1."""

    vertices: Array
    faces: Array | None = None
    colours: Array | None = None


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The named `objects` of a file from `bpy.data.libraries.write`, evaluated at the animation frame `frame`.

    `anchors` overrides the world matrices (4, 4) of some objects. Their descendants follow.
    """

    path: Path
    objects: tuple[str, ...]
    frame: int = 1
    anchors: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Assembly:
    """Several files or meshes that share one coordinate system and are solved as one asset."""

    members: tuple[Path | Mesh, ...]


@dataclass(frozen=True, eq=False)
class RotatedSource:
    """A source that is rotated about the origin by `rotation` (3, 3) after import."""

    source: "Source"
    rotation: Array


Source: TypeAlias = Path | Mesh | Snapshot | Assembly | RotatedSource
