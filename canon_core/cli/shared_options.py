"""Define the command-line options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, cast, get_args

import typer

from canon_core.common.presets import ExportFormat, Origin, Preset
from canon_core.options import Axis, Convention, Grouping, Placement, RenderEngine, SizeRule

INTERRUPTED_EXIT_CODE = 130  # the shell's status for a command ended by Ctrl+C


def _make_option(panel: str | None, flag: str, description: str, *aliases: str, **settings: Any) -> Any:
    return typer.Option(flag, *aliases, help=description, rich_help_panel=panel, **settings)


# Each takes a flag and its help text, and lists the option under one heading of `--help`.
make_option = functools.partial(_make_option, None)
make_pose_option = functools.partial(_make_option, "Pose")
make_runtime_option = functools.partial(_make_option, "Runtime")
make_correspondence_option = functools.partial(_make_option, "Correspondence")
_make_parts_option = functools.partial(_make_option, "Parts")
_make_placement_option = functools.partial(_make_option, "Axes and placement")
_make_export_option = functools.partial(_make_option, "Export")
_make_files_option = functools.partial(_make_option, "File groups and sidecar files")

OverwriteOption = Annotated[
    bool,
    make_option("--overwrite", "Also replace files that Canon did not write or that were modified, except inputs."),
]
HeadOption = Annotated[Path | None, make_pose_option("--head", "A head trained by `canon train`.", metavar="FILE")]
IgnoreInputPoseOption = Annotated[
    bool,
    make_pose_option(
        "--ignore-input-pose", "Do not use the input pose as evidence. An asset that is already correct may be rotated."
    ),
]

BlenderOption = Annotated[
    Path | None, make_runtime_option("--blender", "The Blender executable to use instead of the bpy wheel.")
]
ProgressOption = Annotated[
    Literal["auto", "json", "none"],
    make_runtime_option("--progress", "json prints one event per line, for other programs."),
]
RendererOption = Annotated[RenderEngine, make_runtime_option("--renderer", "The render engine for the views.")]
DeviceOption = Annotated[
    str, make_runtime_option("--device", "The torch device for parts and matching: cpu, cuda:1, mps.")
]

PartsOption = Annotated[
    str | None, _make_parts_option("--parts", "Parts to detect by name, such as 'seat, backrest, leg'.")
]
CategoryOption = Annotated[
    str | None, _make_parts_option("--category", "Detect the parts that Canon lists for this category.")
]
AskOption = Annotated[
    bool,
    _make_parts_option(
        "--ask", "Send the category name to a language model (OPENAI_API_KEY, OPENAI_BASE_URL) to get its parts."
    ),
]
LanguageModelOption = Annotated[str, _make_parts_option("--language-model", "The model for --ask.")]
DetectorOption = Annotated[
    str | None,
    _make_parts_option(
        "--detector",
        "The detector for named parts: grounding-dino (the default), owlv2, a hub name or a directory. "
        "transfer needs no names, and finds the reference's parts.",
    ),
]

CopyRestOption = Annotated[
    bool, _make_files_option("--copy-rest", "Also copy all other files, and the assets that fail.")
]
GroupOption = Annotated[
    Grouping,
    _make_files_option("--group", "Which files share a transform: LODs, colliders and clips by name, or a directory."),
]
BakeOption = Annotated[
    bool | None,
    _make_placement_option(
        "--bake/--no-bake",
        "Apply the transform to the vertices of static assets. The default for game engines and ROS.",
    ),
]


def _parse_axis(text: str) -> str:
    axis = text.lower().rjust(2, "+")
    if axis not in get_args(Axis):
        raise typer.BadParameter(f"{text!r} is not one of x, y, z, -x, -y, -z")
    return axis


def _parse_size(text: str) -> float | str:
    try:
        return text if text in get_args(SizeRule) else float(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a number, auto or reference") from None


_make_axis_option = functools.partial(_make_placement_option, parser=_parse_axis, metavar="AXIS")


def _build_placement(
    convention: Annotated[
        Convention | None,
        _make_placement_option("--convention", "The program in which the outputs are correct after a default import."),
    ] = None,
    up: Annotated[str | None, _make_axis_option("--up", "The up axis of the output files, such as z or -y.")] = None,
    front: Annotated[str | None, _make_axis_option("--front", "The front axis of the output files.")] = None,
    input_up: Annotated[
        str | None, _make_axis_option("--input-up", "The up axis of the input files. By default that of the outputs.")
    ] = None,
    input_front: Annotated[str | None, _make_axis_option("--input-front", "The front axis of the input files.")] = None,
    bake: BakeOption = None,
    floor: Annotated[bool, _make_placement_option("--floor", "Move the lowest point to height zero.")] = False,
    center: Annotated[
        bool, _make_placement_option("--center", "Center the bounding box on the origin, or above it with --floor.")
    ] = False,
    size: Annotated[
        Any,
        _make_placement_option(
            "--size",
            "Scale the longest side to this length, to the reference's, or with auto to a size that fits the category.",
            parser=_parse_size,
            metavar="LENGTH|auto|reference",
        ),
    ] = None,
    height: Annotated[float | None, _make_placement_option("--height", "Scale the asset to this height.")] = None,
    size_table: Annotated[
        Path | None,
        _make_placement_option("--size-table", "A CSV file of category,typical sizes for --size auto.", metavar="FILE"),
    ] = None,
    origin: Annotated[
        Origin | None, _make_placement_option("--origin", "The point that becomes the asset's pivot, at zero.")
    ] = None,
    preset: Annotated[
        Preset | None, _make_export_option("--preset", "Set the convention, --origin base and --bake for a program.")
    ] = None,
    output_format: Annotated[
        ExportFormat | None, _make_export_option("--format", "Convert with Blender's exporter. This can lose data.")
    ] = None,
    remove_ground: Annotated[
        bool, _make_export_option("--remove-ground", "Delete the ground and the floaters of a scan.")
    ] = False,
    turn_maps: Annotated[bool, _make_placement_option("--turn-maps", "Also rotate files in map coordinates.")] = False,
    group: GroupOption = "names",
    each: Annotated[bool, _make_files_option("--each", "Rotate each top-level object of a file separately.")] = False,
) -> Placement:
    axes = cast(tuple[Axis, Axis, Axis, Axis], (up, front, input_up, input_front))
    category_sizes: tuple[tuple[str, float, float, float], ...] = ()
    if size_table is not None:
        from canon_core.pipeline.sizing import read_size_table

        category_sizes = read_size_table(size_table)
    return Placement(
        convention, *axes, bake, floor, center, size, turn_maps, group, each,
        preset, origin, height, category_sizes, output_format, remove_ground,
    )  # fmt: skip


def add_placement_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `placement` of `command` with the options of `_build_placement`."""
    placement_parameters = inspect.signature(_build_placement).parameters

    @functools.wraps(command)
    def call_with_placement(**arguments: Any) -> None:
        placement = _build_placement(**{name: arguments.pop(name) for name in placement_parameters})
        command(**arguments, placement=placement)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in {**inspect.signature(command).parameters, **placement_parameters}.items()
        if name != "placement"
    ]
    call_with_placement.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call_with_placement.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_with_placement
