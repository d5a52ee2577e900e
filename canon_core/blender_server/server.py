"""The remote methods of the Blender server. `rendering.blender_client` is their client."""

from pathlib import Path
from typing import Any, NoReturn

import bpy

from canon_core.blender_server import convex_hull, loader, mesh_extraction, render_scene
from canon_core.blender_server.blend_writer import writer
from canon_core.common.ipc import Message, RpcServer
from canon_core.common.types import Array


class BlenderSession:
    """Holds the loaded asset. Each public method is a remote method."""

    def __init__(self, temporary_directory: Path) -> None:
        self._temporary_directory = temporary_directory
        self._meshes: list[mesh_extraction.ExtractedMesh] = []

    def load_asset(self, members: list[Message]) -> Message:
        """Replace the loaded asset with `members`, and return its merged geometry."""
        self._unload_asset()
        self._meshes = loader.load_members(members)
        return mesh_extraction.merge_meshes(self._meshes)

    def set_render_mesh(self, vertices: Array, faces: Array, source_indices: Array) -> Message:
        """Set the mesh to render, colored from the loaded asset. See `render_scene.set_render_mesh`."""
        render_scene.set_render_mesh(self._meshes, vertices, faces, source_indices)
        return {}

    def render_views(self, **settings: Any) -> Message:
        """Render to an EXR file, and return its path. See `render_scene.render_views`."""
        path = self._temporary_directory / "views.exr"
        render_scene.render_views(path, **settings)
        return {"path": path}

    def compute_hull(self, points: Array) -> Message:
        """Return the convex hull of `points` (N, 3). See `convex_hull.compute_hull_polygons`."""
        return convex_hull.compute_hull_polygons(points)

    def get_vertex_groups(self) -> Message:
        """Return the names and weights of the loaded asset's vertex groups."""
        return mesh_extraction.read_vertex_groups(self._meshes)

    def run_blend_job(self, **arguments: Any) -> Message:
        """Inspect or transform a .blend file, which unloads the asset. See `writer.run_blend_job`."""
        self._unload_asset()
        return writer.run_blend_job(**arguments)

    def _unload_asset(self) -> None:
        self._meshes = []
        loader.clear_scene()


def run_server(server: RpcServer, temporary_directory: Path) -> NoReturn:
    """Configure Blender, and serve a `BlenderSession` until the client closes the pipe."""
    bpy.context.preferences.edit.use_global_undo = False
    bpy.context.preferences.filepaths.use_scripts_auto_execute = False
    server.send_handshake(blender_version=bpy.app.version[:])
    server.serve_requests(BlenderSession(temporary_directory), _format_error)


def _format_error(error: Exception) -> str:
    """Return the last line of the message: an operator's error contains the importer's whole traceback."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("Location:")]
    return lines[-1].removeprefix("Error: ") if lines else type(error).__name__
