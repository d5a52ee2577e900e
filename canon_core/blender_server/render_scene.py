"""A dedicated scene that renders one merged copy of the asset.

The scene settings of a loaded file, such as its compositor and its output paths, are never used.
"""

import os
from pathlib import Path
from typing import Any

import bpy
import numpy as np
from mathutils import Matrix

from canon_core.blender_server import materials
from canon_core.blender_server.mesh_extraction import ExtractedMesh
from canon_core.common.types import Array

DEFAULT_COLOR = (0.6, 0.6, 0.6, 1.0)  # for geometry without a color
MAX_TRANSPARENT_BOUNCES = 32  # cut-out surfaces that a ray passes through
# With one thread on several cores, the oneTBB in Blender 4.5 busy-waits on a second core, even between renders.
MIN_THREAD_COUNT = 1 if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1 else 2


class _RenderState:
    """Data blocks that are reused between assets. Opening a .blend file invalidates them."""

    scene: Any = None
    vertex_color_material: Any = None
    mesh: Any = None

    @classmethod
    def is_valid(cls) -> bool:
        try:
            return cls.scene is not None and bool(cls.scene.name)
        except ReferenceError:
            return False


def is_render_data(data_block: Any) -> bool:
    """Return whether `data_block` belongs to the render scene, and so outlives the asset."""
    return _RenderState.is_valid() and data_block in (
        _RenderState.vertex_color_material,
        _RenderState.scene.camera,
        _RenderState.scene.camera.data,
    )


def set_render_mesh(sources: list[ExtractedMesh], vertices: Array, faces: Array, source_indices: Array) -> None:
    """Set the mesh to render to `vertices` (V, 3) and `faces` (F, 3).

    Each face takes its color from the face or point of `sources` at its index in the sorted `source_indices` (F,).
    """
    if not _RenderState.is_valid():
        _RenderState.scene = _create_scene()
        _RenderState.vertex_color_material = materials.create_vertex_color_material()
    _set_instance_count(0)
    mesh: Any = bpy.data.meshes.new("Render Mesh")
    _RenderState.mesh = mesh
    mesh.vertices.add(len(vertices))
    mesh.loops.add(faces.size)
    mesh.polygons.add(len(faces))
    mesh.attributes["position"].data.foreach_set("vector", vertices.astype(np.float32).ravel())
    mesh.attributes[".corner_vert"].data.foreach_set("value", faces.astype(np.int32).ravel())
    mesh.polygons.foreach_set("loop_start", np.arange(0, faces.size, 3, dtype=np.int32))
    mesh.update(calc_edges=True)
    mesh.shade_flat()
    _assign_materials(mesh, sources, source_indices)


def _assign_materials(mesh: Any, sources: list[ExtractedMesh], source_indices: Array) -> None:
    """Store constant colors in one attribute, so that Cycles compiles only the textured materials."""
    all_materials = list(
        dict.fromkeys(material for source in sources for material in source.materials if material is not None)
    )
    constant_colors: dict[Any, Any] = {material: materials.get_constant_color(material) for material in all_materials}
    textured = [material for material in all_materials if constant_colors[material] is None]
    slot_by_material: dict[Any, int] = {material: slot for slot, material in enumerate(textured, start=1)}
    colors, uvs = np.empty((len(source_indices), 3, 4), np.float32), np.zeros((len(source_indices), 3, 2), np.float32)
    slots = np.zeros(len(source_indices), np.int32)
    offsets = np.cumsum([0, *(len(source.faces) or len(source.vertices) for source in sources)])
    bounds = np.searchsorted(source_indices, offsets)
    for source, offset, start, stop in zip(sources, offsets, bounds, bounds[1:], strict=False):
        local_indices = source_indices[start:stop] - offset
        slot = (
            np.zeros_like(local_indices) if source.material_indices is None else source.material_indices[local_indices]
        )
        slot = slot.clip(0, len(source.materials) - 1)
        slots[start:stop] = np.array([slot_by_material.get(material, 0) for material in source.materials])[slot]
        slot_colors = [constant_colors.get(material) for material in source.materials]
        colors[start:stop] = np.array([color or DEFAULT_COLOR for color in slot_colors])[slot, None]
        if source.colors is not None:
            uses_attribute = np.array([color is None for color in slot_colors])[slot]
            corner_colors = source.colors.reshape(-1, 3 if len(source.faces) else 1, 4)
            colors[start:stop][uses_attribute] = corner_colors[local_indices[uses_attribute]]
        if source.uvs is not None and textured:
            uvs[start:stop] = source.uvs.reshape(-1, 3, 2)[local_indices]
    for material in (_RenderState.vertex_color_material, *map(materials.create_unlit_material, textured)):
        mesh.materials.append(material)
    mesh.attributes.new(materials.COLOR_ATTRIBUTE, "FLOAT_COLOR", "CORNER").data.foreach_set("color", colors.ravel())
    if textured:
        _clear_texture_cache()
        mesh.attributes.new("material_index", "INT", "FACE").data.foreach_set("value", slots)
        mesh.uv_layers.new(name=materials.UV_LAYER, do_init=False).uv.foreach_set("vector", uvs.ravel())


def _clear_texture_cache() -> None:
    """Reset Cycles' persistent data. It caches images by address, and a new image can reuse a freed address."""
    _RenderState.scene.render.use_persistent_data = False
    _RenderState.scene.render.use_persistent_data = True


def render_views(
    path: Path,
    instance_matrices: Array,
    resolution: list[int],
    extent: float,
    is_perspective: bool,
    renderer: str,
    thread_count: int,
) -> None:
    """Write color, depth and normals to `path`, with a mesh instance for each of `instance_matrices` (N, 4, 4).

    The camera is at the origin and looks along -Z. `extent` is the image width in scene units, at distance 1 for a
    perspective camera. `resolution` is [width, height] in pixels. A `thread_count` of 0 uses all cores.
    """
    scene = _RenderState.scene
    for instance, matrix in zip(_set_instance_count(len(instance_matrices)), instance_matrices, strict=True):
        instance.matrix_world = Matrix(matrix.tolist())
    camera = scene.camera.data
    camera.type = "PERSP" if is_perspective else "ORTHO"
    camera.ortho_scale, camera.lens = extent, camera.sensor_width / extent
    eevee = "BLENDER_EEVEE" if bpy.app.version >= (5, 0) else "BLENDER_EEVEE_NEXT"
    engine = "CYCLES" if renderer == "cycles" else eevee
    if scene.render.engine != engine:
        scene.render.engine = engine
    scene.render.resolution_x, scene.render.resolution_y = resolution
    scene.render.threads_mode = "FIXED" if thread_count else "AUTO"
    scene.render.threads = max(thread_count, MIN_THREAD_COUNT)
    scene.render.filepath = str(path)
    bpy.ops.render.render(write_still=True, scene=scene.name)


def _set_instance_count(count: int) -> list[Any]:
    instances = [instance for instance in _RenderState.scene.objects if instance.type == "MESH"]
    bpy.data.batch_remove(instances[count:])
    for _ in range(count - len(instances)):
        instances.append(bpy.data.objects.new("Instance", _RenderState.mesh))
        _RenderState.scene.collection.objects.link(instances[-1])
    return instances[:count]


def _create_scene() -> Any:
    scene = bpy.data.scenes.new("Render Scene")
    scene.camera = bpy.data.objects.new("Render Camera", bpy.data.cameras.new("Render Camera"))
    scene.collection.objects.link(scene.camera)
    camera: Any = scene.camera.data
    camera.sensor_fit, camera.clip_start, camera.clip_end = "HORIZONTAL", 0.01, 1000
    settings = scene.render
    settings.film_transparent = settings.use_persistent_data = True
    settings.use_compositing = settings.use_sequencer = False
    settings.resolution_percentage, settings.filter_size = 100, 0
    image: Any = settings.image_settings
    if bpy.app.version >= (5, 0):
        image.media_type = "MULTI_LAYER_IMAGE"
    image.file_format, image.exr_codec, image.color_depth = "OPEN_EXR_MULTILAYER", "NONE", "32"
    scene.view_layers[0].use_pass_z = scene.view_layers[0].use_pass_normal = True
    cycles = scene.cycles
    cycles.samples, cycles.filter_width = 1, 0.01
    cycles.max_bounces, cycles.transparent_max_bounces = 0, MAX_TRANSPARENT_BOUNCES
    cycles.use_denoising = cycles.use_adaptive_sampling = cycles.use_light_tree = cycles.use_auto_tile = False
    scene.eevee.taa_render_samples = 1
    return scene
