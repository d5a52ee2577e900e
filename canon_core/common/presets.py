"""Define the export presets, formats and origins that the command line and the add-on share."""

from typing import Literal, NamedTuple

Preset = Literal["unity", "unreal", "godot", "web", "print"]
ExportFormat = Literal["glb", "fbx", "usd", "obj", "blend"]
Origin = Literal["base", "center", "keep"]


class PresetSettings(NamedTuple):
    """The convention that a preset selects, and the format that its target program prefers."""

    convention: Literal["unity", "unreal", "godot", "gltf", "print"]
    preferred_format: ExportFormat


SETTINGS_BY_PRESET: dict[Preset, PresetSettings] = {
    "unity": PresetSettings("unity", "fbx"),
    "unreal": PresetSettings("unreal", "fbx"),
    "godot": PresetSettings("godot", "glb"),
    "web": PresetSettings("gltf", "glb"),
    "print": PresetSettings("print", "obj"),
}
