"""The options. The sidebar stores them in the scene and copies them to the operator, for its redo panel."""

from pathlib import Path
from typing import Any

import bpy
from bpy.props import (
    BoolProperty,
    CollectionProperty,
    EnumProperty,
    FloatProperty,
    IntProperty,
    PointerProperty,
    StringProperty,
)

from . import engine_session, widgets
from .engine_requests import SolveRequest
from .errors import OperationError
from .scene.object_state import PlacementOptions

REFERENCE_PROPERTY_TEXT = {
    "name": "Reference",
    "description": "An object in the correct pose. Assets are rotated to match it",
}
PRESET_ITEMS = [
    ("UNITY", "Unity", "Unity's axes, with the origin at the base and applied transforms"),
    ("UNREAL", "Unreal", "Unreal's axes, with the origin at the base and applied transforms"),
    ("GODOT", "Godot", "Godot's axes, with the origin at the base and applied transforms"),
    ("WEB", "Web", "glTF's axes, with the origin at the base and applied transforms"),
    ("PRINT", "3D Print", "Z up, with the origin at the base and applied transforms"),
]
FORMAT_ITEMS = [(name, name, f"Write .{name.lower()} files") for name in ("GLB", "FBX", "USD", "OBJ", "BLEND")]


class OptionProperties:
    """The options that the scene settings and the Canonicalize operator have in common."""

    library: BoolProperty(
        name="Saved References", description="Match the most similar saved reference, if it is similar enough"
    )
    method: EnumProperty(
        name="Method",
        items=[
            ("AUTO", "Automatic", "Geometry proposes poses, and an image model chooses"),
            ("PAPER", "Parts", "The published method: find parts, and align them with the reference's. Slower"),
        ],
    )
    keep_up: BoolProperty(name="Already Upright", description="Keep the up direction, and find only the front")
    ignore_input_pose: BoolProperty(
        name="Ignore Input Pose",
        description="Do not favor the current pose. For assets that are rotated at random, or are in map coordinates",
    )
    as_one: BoolProperty(name="Selection as One", description="Treat all selected objects as a single asset")
    keep_headings: BoolProperty(
        name="Keep Headings",
        description="With several assets selected and no reference, upright assets and duplicates keep their heading",
        default=True,
    )
    floor: BoolProperty(name="Drop to Floor", description="Put the lowest point at a height of zero")
    centre: BoolProperty(name="Center", description="Move the bounding box center to the world origin, or above it")
    origin_to_base: BoolProperty(
        name="Origin to Base", description="Move the origin to the bottom center of the bounding box"
    )
    use_size: BoolProperty(name="Scale to Size", description="Scale the asset uniformly")
    size_mode: EnumProperty(
        name="Size Mode",
        items=[
            ("LENGTH", "Longest Side", "Scale the longest side to a given length"),
            ("HEIGHT", "Height", "Scale the height to a given length"),
            ("AUTO", "Auto", "Keep a plausible size, correct a wrong unit, or else use the category's typical size"),
            ("REFERENCE", "Reference", "Scale the longest side to that of the reference"),
        ],
    )
    size: FloatProperty(name="Size", description="The longest side or the height", default=1, min=1e-6, unit="LENGTH")
    bake: BoolProperty(
        name="Apply Rotation & Scale", description="Transform the mesh data, and leave rotation at 0 and scale at 1"
    )


class CanonPart(bpy.types.PropertyGroup):
    """An item of the part list. Only its inherited `name` is used."""


class CanonSettings(OptionProperties, bpy.types.PropertyGroup):
    """The sidebar's state, stored as `Scene.canon`."""

    reference: PointerProperty(type=bpy.types.Object, **REFERENCE_PROPERTY_TEXT)
    category: StringProperty(name="Category", description="The asset's category, such as chair")
    parts: CollectionProperty(type=CanonPart)
    active_part: IntProperty(name="Part")
    input_folder: StringProperty(
        name="Input", description="The directory of the input files, which are not modified", subtype="DIR_PATH"
    )
    output_folder: StringProperty(
        name="Output", description="The directory for the results and the report", subtype="DIR_PATH"
    )
    reference_file: StringProperty(
        name="Reference", description="An optional file in the correct pose", subtype="FILE_PATH"
    )
    folder_preset: EnumProperty(name="Preset", items=[("NONE", "None", "Keep each format's axes"), *PRESET_ITEMS])
    folder_format: EnumProperty(
        name="Format", items=[("DEFAULT", "Same as Input", "Edit each file without loss"), *FORMAT_ITEMS]
    )
    remove_ground: BoolProperty(name="Remove Ground", description="Cut the ground and the floaters from scans")
    library_folder: StringProperty(
        name="Library", description="The directory for an asset library of the results", subtype="DIR_PATH"
    )
    export_folder: StringProperty(
        name="Directory", description="The directory for the exported files", subtype="DIR_PATH"
    )
    export_preset: EnumProperty(name="Preset", items=PRESET_ITEMS)
    export_format: EnumProperty(
        name="Format", items=[("DEFAULT", "From Preset", "The format that the preset's program prefers"), *FORMAT_ITEMS]
    )


def copy_scene_options(operator: Any, scene: Any) -> None:
    """Copy the sidebar's options to the properties of `operator` that the caller did not set.

    Blender restores the previous run's values as ghost properties. With `ghost=True`, those count as unset.
    """
    values = {name: getattr(scene.canon, name) for name in OptionProperties.__annotations__}
    values["reference"] = scene.canon.reference.name if scene.canon.reference else ""
    for name, value in values.items():
        if name in operator.properties.bl_rna.properties and not operator.properties.is_property_set(name, ghost=True):
            setattr(operator, name, value)


def build_solve_request(options: Any, scene: Any, keep_heading: bool = False, use_parts: bool = False) -> SolveRequest:
    """Build a request from `options`. Part names are sent only if needed, as their detector is a large download."""
    reference = getattr(options.reference, "name", options.reference) or ""
    part_names = get_part_names(scene) if use_parts or options.method == "PAPER" else ()
    detector = (engine_session.get_preferences().detector.strip() or None) if part_names else None
    return SolveRequest(
        reference=reference,
        library=options.library,
        method=options.method.lower(),
        keep_up=options.keep_up,
        parts=part_names,
        detector=detector,
        keep_heading=keep_heading,
        trust_pose=not options.ignore_input_pose,
    )


def get_part_names(scene: Any) -> tuple[str, ...]:
    """Return the non-blank names in the sidebar's part list."""
    return tuple(name for part in scene.canon.parts if (name := part.name.strip()))


def build_placement(options: Any) -> PlacementOptions:
    """Extract the placement options from `options`."""
    size = options.size if get_size_mode(options) == "LENGTH" else None
    return PlacementOptions(options.floor, options.centre, options.origin_to_base, size, options.bake)


def get_size_mode(options: Any) -> str | None:
    """Return the identifier of `options.size_mode`, or None if scaling is off."""
    return options.size_mode if options.use_size else None


def get_format(identifier: str) -> str | None:
    """Convert the value of a format property to a file suffix without its dot, or to None for the default."""
    return None if identifier == "DEFAULT" else identifier.lower()


def resolve_path(path: str) -> Path:
    """Return the absolute path for the value of a path property."""
    if path.startswith("//") and not bpy.data.filepath:
        raise OperationError(f'"{path}" is relative to the .blend file, which is not saved yet')
    return Path(bpy.path.abspath(path)).expanduser().absolute()


def draw_main_options(layout: Any, options: Any, scene: Any) -> None:
    """Draw the most used options, in the sidebar or the redo panel."""
    widgets.add_property_column(layout).prop_search(options, "reference", scene, "objects")
    column = layout.column()  # without a label column, which would truncate the names in a narrow sidebar
    column.use_property_split = False
    row = column.row()
    row.active = not options.reference
    row.prop(options, "library")
    column.prop(options, "keep_up")
    column.prop(options, "floor")


def draw_advanced_options(layout: Any, options: Any) -> None:
    """Draw the less used options."""
    widgets.add_property_column(layout).prop(options, "method")
    column = layout.column()
    column.use_property_split = False
    column.prop(options, "ignore_input_pose")
    column.prop(options, "as_one")
    row = column.row()
    row.active = not (options.as_one or options.keep_up or options.reference)
    row.prop(options, "keep_headings")
    column.separator()
    for name in ("centre", "origin_to_base", "bake"):
        column.prop(options, name)
    row = column.row(align=True)
    row.prop(options, "use_size", text="Size")
    size_row = row.row()
    size_row.active = options.use_size
    size_row.prop(options, "size_mode", text="")
    if get_size_mode(options) in ("LENGTH", "HEIGHT"):
        column.prop(options, "size", text="")


def register() -> None:
    """Add `Scene.canon`."""
    bpy.types.Scene.canon = PointerProperty(type=CanonSettings)  # type: ignore[attr-defined]


def unregister() -> None:
    """Remove `Scene.canon`."""
    del bpy.types.Scene.canon  # type: ignore[attr-defined]


CLASSES = (CanonPart, CanonSettings)
