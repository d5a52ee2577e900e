"""The shared engine process. It starts on first use, and restarts when the preferences change."""

import os
from pathlib import Path
from typing import Any

import bpy

from .engine_client import location
from .engine_client.connection import EngineConnection, LaunchConfig

ADDON_ID = __package__
NO_ENGINE_MESSAGE = "The engine's wheels are missing. Install Canon's zip for this platform, or set Existing Python"

secret_variables: dict[str, str] = {}
"""Environment variables for the engine. Unlike preferences, they are never saved to a .blend file."""
_connection: EngineConnection | None = None


def get_preferences() -> Any:
    """Return the add-on's preferences."""
    return bpy.context.preferences.addons[ADDON_ID].preferences


def get_configured_python() -> Path | None:
    """Return the interpreter that CANON_PYTHON or the Existing Python preference names, if any."""
    path = os.environ.get("CANON_PYTHON") or get_preferences().python
    return location.resolve_python(bpy.path.abspath(path)) if path else None


def find_bundled_variables() -> dict[str, str] | None:
    """Return the variables that run the bundled engine on Blender's Python, or None if its wheels are missing."""
    return location.find_bundled_variables(bpy.utils.user_resource("EXTENSIONS"), bpy.utils.resource_path("LOCAL"))


def get_poll_error() -> str | None:
    """Return the reason why no engine is available, or None."""
    has_engine = get_configured_python() or find_bundled_variables()
    return None if has_engine else NO_ENGINE_MESSAGE


def build_launch_config() -> LaunchConfig:
    """Build the engine's configuration from the preferences and Blender's online access."""
    preferences = get_preferences()
    variables = {"OPENAI_BASE_URL": preferences.server.strip(), **secret_variables}
    if not bpy.app.online_access:
        variables["HF_HUB_OFFLINE"] = "1"
    setup = {
        "blender": bpy.app.binary_path or None,
        "renderer": preferences.renderer.lower(),
        "device": preferences.device.lower(),
    }
    if (python := get_configured_python()) is None:
        python = location.find_blender_python()
        variables |= find_bundled_variables() or {}
    return LaunchConfig(python, setup, {name: value for name, value in variables.items() if value})


def get_connection() -> EngineConnection:
    """Return the connection to the engine, starting a new process if it exited or its configuration changed."""
    global _connection
    launch_config = build_launch_config()
    if _connection is None or not _connection.is_alive or _connection.launch_config != launch_config:
        stop_engine()
        _connection = EngineConnection(launch_config)
    return _connection


def stop_engine() -> None:
    """Stop the engine process, if there is one."""
    global _connection
    if _connection is not None:
        _connection.close()
    _connection = None
