"""Reads glTF accessors (typed arrays), and replaces their values without modifying any other data."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.gltf.document import GltfDocument, Json

_MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_DTYPE_BY_COMPONENT_TYPE = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENT_TYPE_BY_DTYPE = {np.dtype(dtype): code for code, dtype in _DTYPE_BY_COMPONENT_TYPE.items()}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}


@dataclass(frozen=True, eq=False)
class AccessorUpdate:
    """New `values` (count, components) for the accessor whose index is `owner[key]`."""

    owner: Json
    key: str
    values: Array


def get_dtype(accessor: Json) -> np.dtype:
    """Return the dtype of the accessor's stored components."""
    return np.dtype(_DTYPE_BY_COMPONENT_TYPE[accessor["componentType"]])


def get_instance_accessors(node: Json) -> list[int]:
    """Return the indices of the accessors that hold a node's GPU instancing attributes."""
    return list(node.get("extensions", {}).get("EXT_mesh_gpu_instancing", {}).get("attributes", {}).values())


def get_meshopt_extension(view: Json) -> Json | None:
    """Return the meshopt extension of a buffer view, or None if the view is not compressed."""
    return next((view["extensions"][name] for name in _MESHOPT_EXTENSIONS if name in view.get("extensions", {})), None)


def read_accessor(document: GltfDocument, index: int) -> Array:
    """Return the values (count, components) of an accessor, with normalized integers converted to floats."""
    accessor = document.get_item("accessors", index)
    shape, dtype = (accessor["count"], _COMPONENT_COUNTS[accessor["type"]]), get_dtype(accessor)
    limits.ROW_LIMIT.check_count(shape[0])
    if "bufferView" in accessor:
        values = _view_values(document, accessor, shape, dtype).copy()
    else:
        values = np.zeros(shape, dtype)
    if sparse := accessor.get("sparse"):
        rows = _view_values(document, sparse["indices"], (sparse["count"], 1), get_dtype(sparse["indices"]))
        values[rows[:, 0]] = _view_values(document, sparse["values"], (sparse["count"], shape[1]), dtype)
    return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values


def read_buffer_view(document: GltfDocument, index: int) -> memoryview:
    """Return the bytes of a buffer view, decoded if it has meshopt compression."""
    view = document.get_item("bufferViews", index)
    extension = get_meshopt_extension(view)
    location = extension or view
    offset, length = location.get("byteOffset", 0), location["byteLength"]
    data = memoryview(document.get_buffer(location["buffer"]))[offset : offset + length]
    if offset < 0 or len(data) != length:
        raise AssetError(f"buffer view {index} (byteOffset {offset}, byteLength {length}) exceeds its buffer")
    return data if extension is None else _decode_meshopt(extension, data)


def apply_updates(document: GltfDocument, updates: list[AccessorUpdate], *, allow_external_buffers: bool) -> None:
    """Store each update: in place if no other accessor reads those bytes, and otherwise in a new buffer view.

    Buffers in separate files are overwritten only with `allow_external_buffers`.
    """
    use_counts, byte_usage = Counter(_iter_accessor_references(document)), _count_byte_references(document)
    groups_by_accessor: dict[int, dict[bytes, list[AccessorUpdate]]] = defaultdict(lambda: defaultdict(list))
    for update in updates:
        groups_by_accessor[update.owner[update.key]][update.values.tobytes()].append(update)
    for original_index, groups in groups_by_accessor.items():
        template = dict(document.get_item("accessors", original_index))
        is_reusable = sum(map(len, groups.values())) == use_counts[original_index]
        for group in groups.values():
            index = original_index if is_reusable else document.add_item("accessors", dict(template))
            accessor, values = document.get_item("accessors", index), group[0].values
            if not (is_reusable and _try_overwrite(document, accessor, values, byte_usage, allow_external_buffers)):
                append_values(document, accessor, values)
            if "min" in accessor:
                accessor.update(min=values.min(axis=0).tolist(), max=values.max(axis=0).tolist())
            for update in group:
                update.owner[update.key] = index
            is_reusable = False


def append_values(document: GltfDocument, accessor: Json, values: Array) -> Json:
    """Store `values` (count, components) in a new buffer view, point `accessor` at it, and return `accessor`."""
    old_view = document.get_item("bufferViews", accessor["bufferView"]) if "bufferView" in accessor else {}
    for key in ("byteOffset", "sparse", "normalized") if values.dtype.kind == "f" else ("byteOffset", "sparse"):
        accessor.pop(key, None)
    view_index = document.add_buffer_view(values.tobytes())
    accessor.update(bufferView=view_index, componentType=_COMPONENT_TYPE_BY_DTYPE[values.dtype], count=len(values))
    if "target" in old_view:
        document.get_item("bufferViews", view_index)["target"] = old_view["target"]
    return accessor


def add_index_accessor(document: GltfDocument, indices: Array) -> int:
    """Store vertex indices, of any shape, as a new accessor and return its index."""
    accessor = append_values(document, {"type": "SCALAR"}, np.asarray(indices, "<u4").reshape(-1, 1))
    return document.add_item("accessors", accessor)


def _view_values(document: GltfDocument, accessor: Json, shape: tuple[int, int], dtype: np.dtype) -> Array:
    view = document.get_item("bufferViews", accessor["bufferView"])
    return _make_strided_view(read_buffer_view(document, accessor["bufferView"]), view, accessor, shape, dtype)


def _make_strided_view(data: memoryview, view: Json, accessor: Json, shape: tuple[int, int], dtype: np.dtype) -> Array:
    row_bytes, offset = shape[1] * dtype.itemsize, accessor.get("byteOffset", 0)
    stride = view.get("byteStride") or row_bytes
    if stride < row_bytes or offset < 0 or offset + (shape[0] - 1) * stride + row_bytes > len(data):
        raise AssetError(f"the file is truncated or damaged: an accessor exceeds its {len(data):,}-byte buffer view")
    return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))


def _decode_meshopt(extension: Json, data: memoryview) -> memoryview:
    try:
        import meshopt
    except ModuleNotFoundError:
        raise AssetError("the file has meshopt compression, which needs the Python package `meshopt`") from None

    count, stride, mode = extension["count"], extension["byteStride"], extension["mode"]
    limits.BYTE_LIMIT.check_count(count * stride)
    try:
        rows = meshopt.decode_gltf_buffer(bytes(data), count, stride, mode, extension.get("filter", "NONE"))
    except RuntimeError as error:
        raise AssetError(f"the meshopt data cannot be decoded: {error}") from None
    return memoryview(rows.tobytes())


def _iter_accessor_references(document: GltfDocument) -> Iterator[int]:
    for primitive in document.list_primitives():
        for attributes in (primitive["attributes"], *primitive.get("targets", [])):
            yield from attributes.values()
        yield primitive.get("indices", -1)
    for sampler in (sampler for animation in document.get_items("animations") for sampler in animation["samplers"]):
        yield from (sampler["input"], sampler["output"])
    for node in document.get_items("nodes"):
        yield from get_instance_accessors(node)


def _count_byte_references(document: GltfDocument) -> dict[int, Array]:
    """Return, for each byte of each buffer, the number of accessors that read it, saturating at 2."""
    byte_usage: dict[int, Array] = {}
    for accessor in document.get_items("accessors"):
        view = document.get_item("bufferViews", accessor["bufferView"]) if "bufferView" in accessor else None
        if view is not None and get_meshopt_extension(view) is None:
            if view["buffer"] not in byte_usage:
                byte_usage[view["buffer"]] = np.zeros(len(document.get_buffer(view["buffer"])), np.uint8)
            counts = _view_reference_counts(byte_usage, view, accessor)
            counts += counts < 2
    return byte_usage


def _view_reference_counts(byte_usage: dict[int, Array], view: Json, accessor: Json) -> Array:
    row_bytes = _COMPONENT_COUNTS[accessor["type"]] * get_dtype(accessor).itemsize
    data = byte_usage[view["buffer"]][view.get("byteOffset", 0) :].data
    return _make_strided_view(data, view, accessor, (accessor["count"], row_bytes), np.dtype(np.uint8))


def _try_overwrite(
    document: GltfDocument, accessor: Json, values: Array, byte_usage: dict[int, Array], allow_external: bool
) -> bool:
    if "bufferView" not in accessor or "sparse" in accessor or accessor.get("normalized"):
        return False
    view = document.get_item("bufferViews", accessor["bufferView"])
    if _COMPONENT_TYPE_BY_DTYPE[values.dtype] != accessor["componentType"] or get_meshopt_extension(view) is not None:
        return False
    is_writable = allow_external or document.is_embedded(view["buffer"])
    if not is_writable or _view_reference_counts(byte_usage, view, accessor).max() != 1:
        return False
    _view_values(document, accessor, (len(values), values.shape[1]), values.dtype)[:] = values
    document.modified_buffers.add(view["buffer"])
    return True
