"""Replaces the primitives of KHR_gaussian_splatting by their visible points, in the copy that Blender imports."""

import numpy as np

from canon_core.common.color import GAMMA
from canon_core.common.splat_visibility import compute_base_colors, get_sample_slice, select_visible_splats
from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.gltf import accessors
from canon_core.formats.gltf.document import GltfDocument, Json
from canon_core.formats.splat_codec import NO_VISIBLE_SPLATS_MESSAGE

_EXTENSION = "KHR_gaussian_splatting"
_POINTS_MODE = 0


def has_splats(document: GltfDocument) -> bool:
    """Return whether any primitive holds Gaussian splats."""
    return any(map(_is_splat_primitive, document.list_primitives()))


def replace_splats_with_points(document: GltfDocument) -> bool:
    """Replace the splats of each mesh by one primitive of colored points. Return whether there were any."""
    if not has_splats(document):
        return False
    meshes, empty_indices = document.get_items("meshes"), []
    for mesh_index, mesh in enumerate(meshes):
        tables = [_read_splats(document, item) for item in mesh["primitives"] if _is_splat_primitive(item)]
        if not tables:
            continue
        table = np.concatenate(tables)
        table = table[get_sample_slice(len(table))]
        table = table[select_visible_splats(table[:, :3], table[:, 3], table[:, 4:7])]
        mesh["primitives"] = [item for item in mesh["primitives"] if not _is_splat_primitive(item)]
        if len(table):
            mesh["primitives"].append(_add_points(document, table[:, :3], table[:, 7:]))
        if not mesh["primitives"]:
            empty_indices.append(mesh_index)
    for node in document.get_items("nodes"):
        if node.get("mesh") in empty_indices:
            del node["mesh"]
    if not any("mesh" in node for node in document.get_items("nodes")):
        raise AssetError(NO_VISIBLE_SPLATS_MESSAGE)
    return True


def _is_splat_primitive(primitive: Json) -> bool:
    return _EXTENSION in primitive.get("extensions", {})


def _read_splats(document: GltfDocument, primitive: Json) -> Array:
    """Return rows (N, 10) of a position, an opacity, three scales and an sRGB color."""
    attributes = primitive["attributes"]

    def read_attribute(*names: str) -> Array | None:
        index = next((attributes[name] for name in names if name in attributes), None)
        return None if index is None else accessors.read_accessor(document, index).astype(np.float32)

    if not document.get_item("accessors", attributes["POSITION"]).keys() & {"bufferView", "sparse"}:
        raise AssetError("the splats are compressed by a glTF extension that Canon cannot decode: decompress them")
    positions = accessors.read_accessor(document, attributes["POSITION"]).astype(np.float32)
    opacities, scales = read_attribute(f"{_EXTENSION}:OPACITY"), read_attribute(f"{_EXTENSION}:SCALE", "_SCALE")
    coefficients, rgba = read_attribute(f"{_EXTENSION}:SH_DEGREE_0_COEF_0"), read_attribute("COLOR_0")
    # Drafts of the extension store the color and the opacity in COLOR_0, and the scales as logarithms.
    if rgba is None:
        rgba = np.full_like(positions, 0.5)
    if opacities is None:
        opacities = rgba[:, 3:] if rgba.shape[1] == 4 else np.ones_like(positions[:, :1])
    if scales is None:
        scales = np.zeros_like(positions)
    elif (scales < 0).any():
        scales = np.exp(scales.clip(max=80))
    colors = np.nan_to_num(rgba[:, :3]).clip(0, 1) if coefficients is None else compute_base_colors(coefficients)
    columns = (positions, opacities, scales, colors)
    if [column.shape for column in columns] != [(len(positions), width) for width in (3, 1, 3, 3)]:
        raise AssetError(f"the attributes of a {_EXTENSION} primitive differ in count, or have the wrong type")
    return np.hstack(columns)


def _add_points(document: GltfDocument, positions: Array, colors: Array) -> Json:
    attributes = {}
    for name, values in (("POSITION", positions), ("COLOR_0", colors**GAMMA)):
        accessor = accessors.append_values(document, {"type": "VEC3"}, np.ascontiguousarray(values, "<f4"))
        attributes[name] = document.add_item("accessors", accessor)
    return {"attributes": attributes, "mode": _POINTS_MODE}
