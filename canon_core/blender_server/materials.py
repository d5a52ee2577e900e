"""Reduces any material to its base color and alpha, as an unlit emission shader."""

from pathlib import Path
from typing import Any

import bpy

COLOR_ATTRIBUTE = "canon_color"  # the only color attribute of the render mesh
UV_LAYER = "canon_uv"  # its only UV map
MIN_ALPHA = 0.1  # alpha is thresholded, since one sample cannot blend: foliage is cut out and glass stays opaque


def get_constant_color(material: Any) -> tuple[float, ...] | None:
    """Return the material's RGBA color, or None if nodes compute its color or alpha."""
    color, alpha = _find_color_inputs(material)
    if color is None:
        return tuple(material.diffuse_color)
    return None if color.is_linked or (alpha is not None and alpha.is_linked) else tuple(color.default_value)


def is_invisible(material: Any) -> bool:
    """Return whether the material's alpha is a constant zero."""
    alpha = None if material is None else _find_color_inputs(material)[1]
    return alpha is not None and not alpha.is_linked and alpha.default_value == 0


def create_vertex_color_material() -> Any:
    """Create an unlit material that shows `COLOR_ATTRIBUTE`."""
    material = bpy.data.materials.new("Vertex Color")
    if bpy.app.version < (5, 0):  # later versions always use nodes
        material.use_nodes = True
    color_node = material.node_tree.nodes.new("ShaderNodeVertexColor")
    color_node.layer_name = COLOR_ATTRIBUTE
    _connect_emission(material, color_node.outputs["Color"], None)
    return material


def create_unlit_material(original: Any) -> Any:
    """Copy `original` as an unlit material that reads `UV_LAYER` and `COLOR_ATTRIBUTE`."""
    material = original.copy()
    for node in list(material.node_tree.nodes):
        if node.type == "UVMAP":
            node.uv_map = UV_LAYER
        elif node.type == "VERTEX_COLOR":
            node.layer_name = COLOR_ATTRIBUTE
        elif node.type == "ATTRIBUTE" and node.outputs["Color"].is_linked:
            node.attribute_name = COLOR_ATTRIBUTE
        elif node.type == "TEX_IMAGE" and _is_image_missing(node.image):
            material.node_tree.nodes.remove(node)  # Blender would render it magenta
    color, alpha = _find_color_inputs(material)
    if not color.is_linked:
        constant = material.node_tree.nodes.new("ShaderNodeRGB").outputs[0]
        constant.default_value = color.default_value
        material.node_tree.links.new(constant, color)
    _connect_emission(
        material, color.links[0].from_socket, alpha.links[0].from_socket if alpha and alpha.is_linked else None
    )
    return material


def _is_image_missing(image: Any) -> bool:
    if image is None:
        return True
    is_external = image.source == "FILE" and image.packed_file is None
    return is_external and not Path(bpy.path.abspath(image.filepath, library=image.library)).is_file()


def _find_color_inputs(material: Any) -> tuple[Any, Any]:
    """Return the color and alpha sockets of the shader nearest to the output that has a color input."""
    output = material.node_tree and material.node_tree.get_output_node("CYCLES")
    pending, visited = [link.from_node for link in output.inputs["Surface"].links] if output else [], set()
    for node in pending:
        sockets = list(node.inputs)
        colors = [
            socket
            for socket in sockets
            if socket.type == "RGBA" and (node.type == "GROUP" or socket.name.endswith("Color"))
        ]
        if colors and node.type != "BSDF_TRANSPARENT":
            return colors[0], next(
                (socket for socket in sockets if socket.name == "Alpha" and socket.type == "VALUE"), None
            )
        visited.add(node)
        upstream = (link.from_node for socket in sockets if socket.type == "SHADER" for link in socket.links)
        pending += [shader for shader in upstream if shader not in visited]
    return None, None


def _connect_emission(material: Any, color: Any, alpha: Any) -> None:
    nodes, connect = material.node_tree.nodes, material.node_tree.links.new
    for node in [node for node in nodes if node.type == "OUTPUT_MATERIAL"]:
        nodes.remove(node)
    shader = nodes.new("ShaderNodeEmission")
    connect(color, shader.inputs["Color"])
    if alpha is not None:
        threshold, mix = nodes.new("ShaderNodeMath"), nodes.new("ShaderNodeMixShader")
        threshold.operation, threshold.inputs[1].default_value = "GREATER_THAN", MIN_ALPHA
        connect(alpha, threshold.inputs[0])
        connect(threshold.outputs[0], mix.inputs[0])
        connect(nodes.new("ShaderNodeBsdfTransparent").outputs[0], mix.inputs[1])
        connect(shader.outputs[0], mix.inputs[2])
        shader = mix
    connect(shader.outputs[0], nodes.new("ShaderNodeOutputMaterial").inputs["Surface"])
    material.cycles.emission_sampling = "NONE"
    material.surface_render_method = "DITHERED"
    material.use_backface_culling = False
