"""Reverses the winding of an FBX mesh, so that its faces still point outward after a reflection is baked."""

import numpy as np

from canon_core.formats.fbx.records import FbxRecord
from canon_core.formats.scene_graph import BakeError


def find_corner_arrays(mesh: FbxRecord) -> list[FbxRecord]:
    """Return the layer arrays that have one row for each polygon corner, or raise `BakeError` if that is unclear."""
    corner_count, arrays = len(mesh.get_child(b"PolygonVertexIndex").decode_array()), []
    for layer in mesh.children or ():
        mapping = layer.find_child(b"MappingInformationType")
        if mapping is None or mapping.values[0] != b"ByPolygonVertex":
            continue
        if layer.name == b"LayerElementUserData":
            raise BakeError("a mirrored mesh has user data on its corners")
        layer_arrays = [child for child in layer.children or () if child.values and callable(child.values[0])]
        if layer.get_child(b"ReferenceInformationType").values[0] != b"Direct":
            layer_arrays = [child for child in layer_arrays if child.name.endswith(b"Index")] or layer_arrays
        if not corner_count or any(len(array.decode_array()) % corner_count for array in layer_arrays):
            raise BakeError("a layer of a mirrored mesh does not match its corners")
        arrays += layer_arrays
    return arrays


def reverse_winding(mesh: FbxRecord) -> None:
    """Reverse the corners of each polygon after the first, in the index array, the edges and all layers."""
    corner_arrays, index_record = find_corner_arrays(mesh), mesh.get_child(b"PolygonVertexIndex")
    stored = index_record.decode_array().astype(np.int64)
    is_last = stored < 0  # the last index of a polygon is stored as its complement
    sizes = np.diff(np.flatnonzero(is_last), prepend=-1)
    starts, sizes = np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sizes, sizes)
    positions = np.arange(len(stored)) - starts
    order = starts + -positions % sizes
    indices = np.where(is_last, ~stored, stored)[order]
    index_record.set_array("i", np.where(is_last, ~indices, indices))
    for record in corner_arrays:
        values = record.decode_array().reshape(len(stored), -1)[order]
        is_integer = record.name.endswith(b"Index") or record.type_codes == "i"
        record.set_array("i" if is_integer else "d", values)
    for record in mesh.iter_children(b"Edges"):  # an edge is stored as the corner at which it starts
        record.set_array("i", (starts + sizes - 1 - positions)[record.decode_array().astype(np.int64)])
