"""The add-on's preferences."""

import os
from typing import Any

import bpy
from bpy.props import EnumProperty, StringProperty
from bpy.types import Context

from .. import engine_session, widgets
from ..engine_client import location
from ..operators.installation import CANON_OT_copy_install_command

API_KEY_VARIABLE = "OPENAI_API_KEY"

python_errors: dict[str, str | None] = {}
"""The result of checking each value that Existing Python was set to in this session."""


def _check_python(preferences: Any, context: Context) -> None:
    if path := preferences.python:
        python_errors[path] = location.check_python(location.resolve_python(bpy.path.abspath(path)))


class CanonPreferences(bpy.types.AddonPreferences):
    """The engine's interpreter, device, renderer and models."""

    bl_idname = engine_session.ADDON_ID

    python: StringProperty(
        name="Existing Python",
        description="An environment's directory or interpreter that has Canon, used instead of the bundled engine",
        subtype="FILE_PATH",
        update=_check_python,
    )
    device: EnumProperty(
        name="Device",
        description="Where the PyTorch models of an Existing Python run",
        items=[
            ("AUTO", "Automatic", "A graphics card if PyTorch can use one, else the processor"),
            ("CPU", "CPU", "The processor"),
            ("CUDA", "CUDA", "An NVIDIA card"),
            ("MPS", "Metal", "Apple silicon"),
        ],
    )
    renderer: EnumProperty(
        name="Renderer",
        description="The renderer for the engine's views. The scene's render settings are not used",
        items=[("CYCLES", "Cycles", "Fast on any processor"), ("EEVEE", "EEVEE", "Needs a graphics card to be fast")],
    )
    detector: StringProperty(
        name="Detector",
        description="The Hugging Face id or directory of the model that finds parts by name. If empty, Grounding DINO",
    )
    server: StringProperty(
        name="Server",
        description="The address of an OpenAI-compatible server, for Suggest Parts. If empty, OpenAI's API",
    )
    language_model: StringProperty(name="Model", description="The model name on that server. If empty, Canon's default")
    key: StringProperty(
        name="Key",
        description=f"Kept until Blender closes, and never saved. To keep it longer, set {API_KEY_VARIABLE}",
        subtype="PASSWORD",
        get=lambda self: engine_session.secret_variables.get(API_KEY_VARIABLE, ""),
        set=lambda self, value: engine_session.secret_variables.update({API_KEY_VARIABLE: value.strip()}),
    )

    def draw(self, context: Context) -> None:
        layout = self.layout
        if os.environ.get("CANON_PYTHON"):
            widgets.draw_paragraph(
                layout, f"CANON_PYTHON names the engine: {engine_session.get_configured_python()}", "INFO"
            )
        elif engine_session.get_poll_error():
            draw_engine_error(layout)
        elif self.python in python_errors:
            error = python_errors[self.python]
            widgets.draw_paragraph(layout, error or "This Python has Canon", "ERROR" if error else "CHECKMARK")
        column = widgets.add_property_column(layout)
        for name in ("python", "device", "renderer", "detector"):
            column.prop(self, name)
        draw_install_command(layout)
        header, body = layout.panel("canon_language_model", default_closed=True)
        header.label(text="Language Model")
        if body is not None:
            column = widgets.add_property_column(body)
            for name in ("server", "language_model", "key"):
                column.prop(self, name)


def draw_engine_error(layout: Any) -> None:
    """Draw the reason why no engine is available."""
    widgets.draw_paragraph(layout, engine_session.NO_ENGINE_MESSAGE, "ERROR")


def draw_install_command(layout: Any) -> None:
    """Draw the command that creates an Existing Python, unless one is set."""
    if engine_session.get_configured_python() is None:
        box = layout.box()
        widgets.draw_paragraph(box, "Finding parts by name and training need PyTorch. Run this in a terminal:")
        widgets.draw_paragraph(box, location.build_install_command(), "CONSOLE")
        box.operator(CANON_OT_copy_install_command.bl_idname, icon="COPYDOWN")
        widgets.draw_paragraph(box, 'Then set Existing Python to "canon-blender" in the directory from "uv tool dir".')


CLASSES = (CanonPreferences,)
