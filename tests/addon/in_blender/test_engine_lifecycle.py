"""Starting, reusing, losing and stopping the engine process."""

import os
import signal
import sys
from pathlib import Path

import bpy
import pytest

from tests.support import addon


def get_connection():
    return addon.import_addon_module("engine_session").get_connection()


def test_engine_is_reused_and_snapshots_are_deleted():
    addon.add_rotated_model()
    bpy.ops.object.canonicalize()
    first_connection = get_connection()
    bpy.ops.object.canonicalize()
    assert get_connection() is first_connection
    assert not list(first_connection.temporary_directory.glob("*.blend"))


def test_engine_crash_is_reported_and_engine_restarts():
    engine_requests = addon.import_addon_module("engine_requests")
    handles = [
        asset.create_handle()
        for asset in addon.import_addon_module("scene.assets").collect_assets([addon.add_rotated_model()])
    ]
    connection = get_connection()
    steps = engine_requests.solve_assets(connection, handles, engine_requests.SolveRequest())
    next(steps)
    os.kill(addon.get_engine_pid(), signal.SIGTERM)
    with pytest.raises(Exception, match=r"engine process exited|could not run"):
        addon.import_addon_module("progress").run_to_completion(steps)
    assert not connection.temporary_directory.exists()
    assert get_connection().is_alive


def test_unusable_interpreter_is_reported(monkeypatch, assert_rejected, tmp_path):
    addon.add_rotated_model()
    monkeypatch.setenv("CANON_PYTHON", str(tmp_path / "missing"))
    assert_rejected("missing could not be started", bpy.ops.object.canonicalize)
    monkeypatch.setenv("CANON_PYTHON", sys._base_executable)
    assert_rejected("could not run Canon's engine: .*canon_core", bpy.ops.object.canonicalize)


def test_engine_version_mismatch_is_rejected(monkeypatch, assert_rejected):
    addon.add_rotated_model()
    addon.import_addon_module("engine_session").stop_engine()
    monkeypatch.setattr(addon.import_addon_module("engine_client.location"), "get_addon_version", lambda: "99.0")
    assert_rejected("the add-on needs 99.0", bpy.ops.object.canonicalize)


def test_missing_wheels_are_reported(monkeypatch, assert_rejected):
    addon.add_rotated_model()
    monkeypatch.delenv("CANON_PYTHON")
    assert_rejected("wheels are missing", bpy.ops.object.canonicalize)


def test_existing_python_accepts_directory_and_is_checked_when_set(monkeypatch, tmp_path):
    python = Path(os.environ["CANON_PYTHON"])
    monkeypatch.delenv("CANON_PYTHON")
    session, errors = (
        addon.import_addon_module("engine_session"),
        addon.import_addon_module("ui.preferences").python_errors,
    )
    try:
        session.get_preferences().python = str(tmp_path)
        assert "not a Python environment" in errors[str(tmp_path)]
        session.get_preferences().python = str(python.parents[1])
        assert errors[str(python.parents[1])] is None
        assert session.build_launch_config().python.parent == python.parent
    finally:
        session.get_preferences().python = ""


def test_online_access_preference_is_respected():
    assert addon.import_addon_module("engine_session").build_launch_config().environment["HF_HUB_OFFLINE"] == "1"


def list_registered_names():
    handlers = [
        function
        for name in dir(bpy.app.handlers)
        if isinstance(handler_list := getattr(bpy.app.handlers, name), list)
        for function in handler_list
    ]
    menus = (bpy.types.VIEW3D_MT_object, bpy.types.STATUSBAR_HT_header)
    functions = [*handlers, *(function for menu in menus for function in menu._dyn_ui_initialize())]
    owners = (bpy.types.Object, bpy.types.Scene, bpy.types.WindowManager)
    names = [*dir(bpy.types), *(name for owner in owners for name in owner.bl_rna.properties.keys())]  # noqa: SIM118
    return [name for name in [*names, *(function.__module__ for function in functions)] if "canon" in name.lower()]


def test_disable_and_reinstall_unregister_everything():
    connection, registered_names = get_connection(), sorted(list_registered_names())
    bpy.ops.preferences.addon_disable(module=addon.ADDON_ID)
    assert list_registered_names() == []
    assert not connection.is_alive and not connection.temporary_directory.exists()
    bpy.ops.preferences.addon_enable(module=addon.ADDON_ID)
    connection = get_connection()
    addon.install_addon()
    assert sorted(list_registered_names()) == registered_names
    assert not connection.is_alive
