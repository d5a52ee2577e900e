import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import bpy
import numpy as np
import pytest

from tests.support import addon


def get_part_names():
    return [part.name for part in bpy.context.scene.canon.parts]


def test_built_in_part_names_are_suggested_and_editable():
    bpy.context.scene.canon.category = "Office chairs"
    bpy.ops.canon.suggest_parts()
    suggested = get_part_names()
    assert any("seat" in name for name in suggested)
    bpy.ops.canon.edit_parts(action="REMOVE")
    bpy.ops.canon.edit_parts(action="ADD")
    assert get_part_names() == [*suggested[1:], "part"]


def assert_parts_become_vertex_groups(chair, parts):
    chair.rotation_euler = (0, 0, 1)  # the parts follow the asset
    bpy.context.view_layer.update()
    assert bpy.ops.canon.add_part_groups() == {"FINISHED"}
    assert len(chair.vertex_groups) > 1
    for vertex in chair.data.vertices:
        offsets = parts.arrays["points"] - np.array(parts.root_from_arrays.inverted() @ vertex.co)
        distances = np.linalg.norm(offsets, axis=1)
        nearest_labels = parts.arrays["labels"][distances < distances.min() + 1e-5]
        expected = [[f"part_{parts.legend[label]['name']}"] if label >= 0 else [] for label in nearest_labels]
        assert [chair.vertex_groups[element.group].name for element in vertex.groups] in expected


def test_show_parts_builds_overlay_and_changes_no_data():
    chair, overlay = addon.add_rotated_model(), addon.import_addon_module("overlay")
    before = addon.capture_scene_state()
    bpy.ops.canon.show_parts()
    assert addon.capture_scene_state() == before
    assert (len(bpy.data.materials), len(chair.data.color_attributes)) == (0, 1)
    arrays, matrix = (
        overlay.active_overlay.arrays,
        np.array(chair.matrix_world @ overlay.active_overlay.root_from_arrays),
    )
    overlay_vertices = arrays["vertices"] @ matrix[:3, :3].T + matrix[:3, 3]
    np.testing.assert_allclose(
        [overlay_vertices.min(0), overlay_vertices.max(0)],
        [addon.read_world_vertices().min(0), addon.read_world_vertices().max(0)],
        atol=1e-4,
    )
    assert len(np.unique(arrays["colors"], axis=0)) > 2
    assert len(arrays["rings"]) == len(arrays["ring_colors"]) > 0
    assert_parts_become_vertex_groups(chair, overlay.active_overlay)
    addon.clear_scene()
    assert overlay.active_overlay is None


@pytest.fixture
def preferences(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    engine_session = addon.import_addon_module("engine_session")
    addon_preferences = engine_session.get_preferences()
    monkeypatch.setattr(engine_session, "_connection", None)  # keeps the running engine for later tests
    yield addon_preferences
    engine_session.stop_engine()
    addon_preferences.server = addon_preferences.key = ""


def test_suggest_parts_requires_language_model_and_online_access(preferences, assert_rejected):
    bpy.context.scene.canon.category = "theremin"
    assert_rejected("set a language model", bpy.ops.canon.suggest_parts)
    assert not bpy.app.online_access
    with pytest.raises(Exception, match="allow online access"):
        addon.import_addon_module("operators.parts").check_language_model_access(
            "theremin", {"OPENAI_API_KEY": "a key"}
        )


def test_suggest_parts_queries_local_server_and_never_saves_key(preferences, tmp_path):
    requests = []

    class LanguageModelStub(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append((self.headers["Authorization"], self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": '{"parts": ["antenna"]}'}}]}).encode())

    with HTTPServer(("127.0.0.1", 0), LanguageModelStub) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        preferences.server, preferences.key = f"http://127.0.0.1:{server.server_port}/v1", "sesame-7431"
        bpy.context.scene.canon.category = "theremin"
        bpy.ops.canon.suggest_parts()
    assert get_part_names() == ["antenna"]
    assert requests[0][0] == "Bearer sesame-7431" and b"theremin" in requests[0][1]

    bpy.context.preferences.filepaths.use_file_compression = False
    bpy.ops.wm.save_userpref()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "scene.blend"), compress=False)
    saved = addon.Path(bpy.utils.user_resource("CONFIG"), "userpref.blend").read_bytes()
    assert preferences.server.encode() in saved
    assert b"sesame" not in saved + (tmp_path / "scene.blend").read_bytes()
