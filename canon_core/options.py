"""Validated settings: `Options` for solving, `Setup` for the engine, and `Placement` for output files."""

import math
import os
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Literal, get_args

from canon_core.common.presets import SETTINGS_BY_PRESET, ExportFormat, Origin, Preset
from canon_core.errors import UsageError
from canon_core.validation import check_choice, check_optional_path, check_parameter, is_number

Method = Literal["auto", "paper"]
Constraint = Literal["none", "keep-up", "up-only", "square-only"]
RenderEngine = Literal["cycles", "eevee"]


@dataclass(frozen=True)
class Options:
    """The settings that affect a pose.

    Attributes:
        constraint: `keep-up` solves only the heading, `up-only` levels the asset by the smallest rotation, and
            `square-only` aligns it with the nearest axes without rendering.
        threshold: The minimum confidence for the status `ok`.
        head: A head from `canon train`, which replaces the built-in one.
        library: Whether to use the nearest library reference if no reference is given.
        parts: Names of the parts that indicate the orientation, for the text detector.
        detector: The hub name or directory of a zero-shot object detector, or `transfer`.
        trust_pose: Whether the input pose is evidence. If it is not, a correctly posed asset may be rotated.
    """

    method: Method = "auto"
    constraint: Constraint = "none"
    threshold: float = 0.85
    head: Path | None = None
    library: bool = False
    parts: tuple[str, ...] = ()
    detector: str | None = None
    trust_pose: bool = True

    def __post_init__(self) -> None:
        check_choice("method", self.method, get_args(Method))
        check_choice("constraint", self.constraint, get_args(Constraint))
        is_probability = is_number(self.threshold) and 0 <= self.threshold <= 1
        check_parameter("threshold", self.threshold, is_probability, "a number from 0 to 1")
        check_optional_path("head", self.head)
        check_choice("library", self.library, (True, False))
        are_names = isinstance(self.parts, tuple | list) and all(isinstance(name, str) for name in self.parts)
        check_parameter("parts", self.parts, are_names, "a tuple or list of strings")
        is_detector = self.detector is None or isinstance(self.detector, str | os.PathLike)
        check_parameter("detector", self.detector, is_detector, "a model name, a directory or None")
        check_choice("trust_pose", self.trust_pose, (True, False))


@dataclass(frozen=True)
class Setup:
    """The resources that an engine uses.

    Attributes:
        blender: The Blender executable that imports and renders. The default is the `bpy` wheel, if it is installed.
        device: The torch device for parts and matching. `auto` prefers CUDA, then MPS, then the CPU.
        threads: The CPU thread count for rendering and inference. The default is all threads.
        time_limit: The timeout of one Blender request, in seconds.
    """

    blender: Path | None = None
    renderer: RenderEngine = "cycles"
    device: str = "auto"
    threads: int | None = None
    time_limit: float = 300.0

    def __post_init__(self) -> None:
        check_optional_path("blender", self.blender)
        check_choice("renderer", self.renderer, get_args(RenderEngine))
        # Whether the device exists is checked when a model is loaded, because that requires torch.
        is_device = isinstance(self.device, str) and bool(self.device)
        check_parameter("device", self.device, is_device, "'auto' or the name of a torch device, such as 'cuda:1'")
        is_count = self.threads is None or (isinstance(self.threads, Integral) and self.threads >= 1)
        check_parameter("threads", self.threads, is_count, "an integer of at least 1, or None")
        is_duration = is_number(self.time_limit) and 0 < self.time_limit < math.inf
        check_parameter("time_limit", self.time_limit, is_duration, "a finite number of seconds above 0")


Convention = Literal["blender", "gltf", "unity", "unreal", "godot", "ros", "shapenet", "print", "gazebo"]
Axis = Literal["+x", "-x", "+y", "-y", "+z", "-z"]
Grouping = Literal["names", "folder", "none"]
SizeRule = Literal["auto", "reference"]
BakeMode = Literal["no", "keep-pivots", "keep-child-pivots", "flat"]
"""What moves from the node transforms into the vertices: nothing, rotation and scale, also the translation of a single
root, or everything."""

_ENGINE_CONVENTIONS = ("unity", "unreal", "godot", "ros", "gazebo")


@dataclass(frozen=True)
class Placement:
    """The axes, position, size, format and grouping of output files. The fields are named after command-line flags.

    Attributes:
        convention: The application whose default import shows the output upright. None is Blender, or a splat viewer.
        up, front: Axes of the output file, as an alternative to `convention`.
        input_up, input_front: The intended axes of the input files. The default is those of the output.
        bake: Whether the transform is applied to the vertices. The default is true for a game engine's convention.
        size: The longest side of the output's bounding box, in Blender units. `auto` derives it from the category.
        turn_maps: Whether assets in map coordinates are rotated too.
        each: Whether each top-level object of a file is solved separately.
        preset: Sets `convention`, and by default `origin="base"` and `bake=True`.
        origin: `base` and `center` move that point of the bounding box to the origin, and put the asset's pivot there.
        height: The height of the output's bounding box, as an alternative to `size`.
        category_sizes: Rows (category, minimum, typical, maximum), in meters, that override those of `size="auto"`.
        format: The format to convert to. None edits each file in its own format, without loss.
    """

    convention: Convention | None = None
    up: Axis | None = None
    front: Axis | None = None
    input_up: Axis | None = None
    input_front: Axis | None = None
    bake: bool | None = None
    floor: bool = False
    center: bool = False
    size: float | SizeRule | None = None
    turn_maps: bool = False
    group: Grouping = "names"
    each: bool = False
    preset: Preset | None = None
    origin: Origin | None = None
    height: float | None = None
    category_sizes: tuple[tuple[str, float, float, float], ...] = ()
    format: ExportFormat | None = None
    remove_ground: bool = False

    def __post_init__(self) -> None:
        self._apply_preset()
        check_choice("convention", self.convention, (*get_args(Convention), None))
        for name in ("up", "front", "input_up", "input_front"):
            check_choice(name, getattr(self, name), (*get_args(Axis), None))
        check_choice("bake", self.bake, (True, False, None))
        for name in ("floor", "center", "turn_maps", "each", "remove_ground"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("group", self.group, get_args(Grouping))
        check_choice("origin", self.origin, (*get_args(Origin), None))
        check_choice("format", self.format, (*get_args(ExportFormat), None))
        self._check_size()
        if self.convention and (self.up or self.front):
            raise UsageError("--convention sets the axes: leave out --up and --front")
        for up, front, prefix in ((self.up, self.front, "--"), (self.input_up, self.input_front, "--input-")):
            if up and front and up[1] == front[1]:
                raise UsageError(f"{prefix}up {up} and {prefix}front {front} are on one axis")
        if self.origin == "center" and self.floor:
            raise UsageError("--origin center and --floor put different points at height zero: give one of them")
        if self.each and self.remove_ground:
            raise UsageError("--remove-ground needs the whole file, which --each splits: give one of them")
        if self.each and self.group == "folder":
            raise UsageError("--each splits what --group folder joins: give one of them")

    @property
    def is_centered(self) -> bool:
        """Whether the bounding box is centered on the origin, or above it if `is_on_floor`."""
        return self.center or self.origin in ("base", "center")

    @property
    def is_on_floor(self) -> bool:
        """Whether the lowest point is moved to height zero."""
        return self.floor or self.origin == "base"

    @property
    def bake_mode(self) -> BakeMode:
        """The part of the transforms that is applied to the vertices."""
        moves_origin = self.origin in ("base", "center")
        if self.bake is not None:
            return "flat" if self.bake else "no"
        if not (moves_origin or self.convention in _ENGINE_CONVENTIONS):
            return "no"
        if self.each:
            return "flat" if moves_origin else "keep-pivots"
        return "keep-child-pivots" if self.is_centered and self.origin != "keep" else "keep-pivots"

    def _apply_preset(self) -> None:
        check_choice("preset", self.preset, (*get_args(Preset), None))
        if self.preset is None:
            return
        convention = SETTINGS_BY_PRESET[self.preset].convention
        if self.up or self.front or self.convention not in (None, convention):
            raise UsageError("--preset sets the axes: leave out --convention, --up and --front")
        object.__setattr__(self, "convention", convention)
        object.__setattr__(self, "origin", self.origin or "base")
        if self.bake is None and self.origin != "keep":
            object.__setattr__(self, "bake", True)

    def _check_size(self) -> None:
        is_size = self.size is None or is_number(self.size) or self.size in get_args(SizeRule)
        check_parameter("size", self.size, is_size, "a number above 0, 'auto', 'reference' or None")
        check_parameter("height", self.height, self.height is None or is_number(self.height), "a number or None")
        for flag, length in (("--size", self.size), ("--height", self.height)):
            if length is not None and not isinstance(length, str) and not 0 < length < math.inf:
                raise UsageError(f"{flag} must be above zero, not {length}")
        if self.size and self.height:
            raise UsageError("--size and --height both set the scale: give one of them")
        if self.category_sizes and self.size != "auto":
            raise UsageError("--size-table needs --size auto")
        are_ranges = all(len(row) == 4 and 0 < row[1] <= row[2] <= row[3] < math.inf for row in self.category_sizes)
        check_parameter("category_sizes", self.category_sizes, are_ranges, "rows (category, minimum, typical, maximum)")
