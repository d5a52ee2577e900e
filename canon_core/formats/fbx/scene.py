"""The objects of an FBX file, their properties, and the connections between them."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats.fbx import ascii, binary
from canon_core.formats.fbx.records import NAME_SEPARATOR, FbxRecord
from canon_core.formats.scene_graph import NodeTree
from canon_core.geometry.affine import make_affine

ROOT_ID = 0
_MIN_VERSION = 7100  # FBX 2011; earlier files have another structure, on which Blender's importers disagree
_EULER_ORDERS = ("xyz", "xzy", "yzx", "yxz", "zxy", "zyx", "xyz")  # indexed by RotationOrder
_TRANSFORM_PREFIXES = (b"Lcl ", b"Rotation", b"Scaling", b"PreRotation", b"PostRotation", b"Geometric")
_BONE_SUBTYPES = (b"LimbNode", b"Limb", b"Root")


@dataclass(frozen=True, eq=False)
class _Connection:
    child: int
    parent: int
    to_property: bytes | None
    record: FbxRecord


class FbxScene:
    """An editable FBX file. `objects` maps IDs to records, whose name is the object's kind. A `Model` is a node."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        reader = _create_reader(data)
        self._is_binary, self._version = isinstance(reader, binary.BinaryReader), reader.version
        self._newline = b"\r\n" if b"\r\n" in data[:4096] else b"\n"
        self.root_record = FbxRecord(b"", children=list(reader.read_records()))
        self._footer = reader.read_footer()
        self.objects = {record.values[0]: record for record in self.root_record.get_child(b"Objects").children or ()}
        self._connections_by_parent: dict[int, list[_Connection]] = defaultdict(list)
        self._connections_by_child: dict[int, list[_Connection]] = defaultdict(list)
        for record in self.root_record.get_child(b"Connections").iter_children(b"C"):
            self._index_connection(record)

    @cached_property
    def tree(self) -> NodeTree[int]:
        """The hierarchy of the models. It is not updated when objects are added."""
        models = self.find_ids(b"Model")
        parents = {child: model for model in models for child in self.find_inputs(model, b"Model")}
        return NodeTree({model: parents.get(model) for model in models})

    @cached_property
    def rig_roots(self) -> set[int]:
        """The root models that are bones, or ancestors of bones."""
        return {root for model, root in self.tree.root_by_node.items() if self.is_bone(model)}

    def save_file(self, path: Path, *, as_binary: bool = False) -> Path:
        """Write the file in its original encoding, or `as_binary`, and return `path`."""
        records = self.root_record.children or []
        chunks: Iterable[bytes | memoryview]
        if self._is_binary:
            chunks = binary.encode_records(records, self._version, self._footer)
        elif as_binary:
            chunks = binary.encode_records(list(map(_strip_raw_text, records)), self._version, b"")
        else:
            chunks = itertools.chain(ascii.encode_records(records, self._newline), [self._footer])
        with path.open("wb") as file:
            file.writelines(chunks)
        return path

    def find_ids(self, kind: bytes, subtype: bytes | None = None) -> list[int]:
        """Return the IDs of all objects of `kind`, optionally only of one `subtype`."""
        object_ids = self._filter_by_kind(self.objects, kind)
        return [object_id for object_id in object_ids if subtype in (None, self.get_subtype(object_id))]

    def get_name(self, object_id: int) -> str:
        """Return an object's name without its class suffix."""
        return self.objects[object_id].values[1].partition(NAME_SEPARATOR)[0].decode(errors="replace")

    def get_subtype(self, object_id: int) -> bytes:
        """Return an object's subtype, such as `Mesh`, `Camera` or `LimbNode`."""
        return self.objects[object_id].values[2]

    def is_bone(self, model: int) -> bool:
        """Return whether `model` is part of a skeleton."""
        return self.get_subtype(model) in _BONE_SUBTYPES

    def find_inputs(self, object_id: int, kind: bytes, to_property: bytes | None = None) -> list[int]:
        """Return the objects of `kind` that are connected to an object, or to its property `to_property`."""
        connections = self._connections_by_parent[object_id]
        return self._filter_by_kind((item.child for item in connections if item.to_property == to_property), kind)

    def find_owners(self, object_id: int, kind: bytes) -> list[int]:
        """Return the objects of `kind` to which an object is connected."""
        return self._filter_by_kind((connection.parent for connection in self._connections_by_child[object_id]), kind)

    def find_subdeformers(self, geometry: int) -> list[int]:
        """Return the skin clusters and the blend shape channels of `geometry`."""
        deformers = self.find_inputs(geometry, b"Deformer")
        return [child for deformer in deformers for child in self.find_inputs(deformer, b"Deformer")]

    def collect_dependencies(self, object_ids: list[int]) -> set[int]:
        """Return `object_ids` and all their transitive inputs."""
        visited, pending = set(object_ids), list(object_ids)
        while pending:
            unvisited = {connection.child for connection in self._connections_by_parent[pending.pop()]} - visited
            visited |= unvisited
            pending += unvisited
        return visited

    def find_top_objects(self) -> dict[str, list[int]]:
        """Return the root models of each top-level object. A skinned mesh is grouped with its bones."""
        linked_groups = [
            [model, *self.find_inputs(cluster, b"Model")]
            for model in self.tree.parents
            for geometry in self.find_inputs(model, b"Geometry")
            for cluster in self.find_subdeformers(geometry)
        ]
        mesh_models = [model for model in self.tree.parents if self.find_inputs(model, b"Geometry")]
        used_roots = {self.tree.root_by_node[model] for model in itertools.chain(mesh_models, *linked_groups)}
        names = {root: self.get_name(root) for root in self.tree.roots if root in used_roots}
        return self.tree.group_roots(names, linked_groups)

    def add_object(self, record: FbxRecord) -> int:
        """Add `record` under an unused ID, update the object counts in `Definitions`, and return the ID."""
        object_id = next(number for number in itertools.count(10**9 + len(self.objects)) if number not in self.objects)
        record.set_values(record.type_codes, [object_id, *record.values[1:]])
        self.objects[object_id] = self.root_record.get_child(b"Objects").add_child(record)
        if definitions := self.root_record.find_child(b"Definitions"):
            definition = self._find_definition(record.name)
            definition = definition or definitions.add_child(FbxRecord(b"ObjectType", "S", [record.name], []))
            for owner in (definitions, definition):
                count = owner.find_child(b"Count") or owner.add_child(FbxRecord(b"Count", "I", [0]))
                count.set_values("I", [count.values[0] + 1])
        return object_id

    def add_connection(self, child: int, parent: int, to_property: bytes | None = None) -> None:
        """Connect `child` to `parent`, or to the parent's property `to_property`."""
        values = [b"OO", child, parent] if to_property is None else [b"OP", child, parent, to_property]
        record = FbxRecord(b"C", "SLLS"[: len(values)], values)
        self._index_connection(self.root_record.get_child(b"Connections").add_child(record))

    def reparent_root(self, root: int, parent: int) -> None:
        """Make `root` a child of `parent`, which takes over its position in the order of the roots."""
        for connection in self._connections_by_child[root]:
            if connection.parent == ROOT_ID:
                connection.record.set_values("SLL", [b"OO", parent, ROOT_ID])
        self.add_connection(root, parent)

    def get_property(self, object_id: int, name: bytes) -> list[Any] | None:
        """Return the data of an object's property, falling back to the file's template for its kind."""
        definition = self._find_definition(self.objects[object_id].name)
        template = definition and definition.find_child(b"PropertyTemplate")
        record = self.objects[object_id].find_property(name) or (template and template.find_property(name))
        return record.values[4:] if record else None

    def get_number(self, object_id: int, name: bytes, default: float = 0) -> float:
        """Return a scalar property, or `default`."""
        return (self.get_property(object_id, name) or [default])[0]

    def get_vector(self, object_id: int, name: bytes) -> Array:
        """Return a vector property (3,). The default is one for scales, and otherwise zero."""
        default = [1, 1, 1] if name in (b"Lcl Scaling", b"GeometricScaling") else [0, 0, 0]
        return np.array(self.get_property(object_id, name) or default, np.float64).reshape(3)

    def set_property(self, object_id: int, name: bytes, header: tuple[bytes, ...], codes: str, data: list[Any]) -> None:
        """Set a property to `data` with the type `codes`. A new property gets `header`: its type, label and flags."""
        owner = self.objects[object_id]
        if record := owner.find_property(name):
            record.set_values("SSSS" + codes, record.values[:4] + data)
        else:
            properties = owner.find_child(b"Properties70") or owner.add_child(FbxRecord(b"Properties70", children=[]))
            properties.add_child(FbxRecord(b"P", "SSSS" + codes, [name, *header, *data]))

    def set_vector(self, object_id: int, name: bytes, vector: Array) -> None:
        """Set a vector property (3,), unless it already has that value."""
        header = (name, b"", b"A") if name.startswith(b"Lcl") else (b"Vector3D", b"Vector", b"")
        if not np.allclose(vector, self.get_vector(object_id, name), rtol=1e-13, atol=1e-13):
            self.set_property(object_id, name, header, "DDD", (vector + 0.0).tolist())

    def set_trs(self, model: int, translation: Array, euler_degrees: Array, scale: Array) -> None:
        """Set the local translation, rotation and scale, each of shape (3,)."""
        self.set_vector(model, b"Lcl Translation", translation)
        self.set_vector(model, b"Lcl Rotation", euler_degrees)
        self.set_vector(model, b"Lcl Scaling", scale)

    def reset_rotation_order(self, model: int) -> None:
        """Set the Euler order of `model` to XYZ."""
        if self.get_number(model, b"RotationOrder"):
            self.set_property(model, b"RotationOrder", (b"enum", b"", b""), "I", [0])

    def get_rotation(self, model: int, name: bytes) -> Array:
        """Return a rotation property as a matrix (3, 3). `RotationActive` enables the order, pre- and post-rotation."""
        is_limit_only = self.get_number(model, b"RotationSpaceForLimitOnly")
        is_active = self.get_number(model, b"RotationActive") and not is_limit_only
        if name in (b"PreRotation", b"PostRotation") and not is_active:
            return np.eye(3)
        has_order = is_active and name == b"Lcl Rotation"
        order = _EULER_ORDERS[int(self.get_number(model, b"RotationOrder")) if has_order else 0]
        angles = self.get_vector(model, name)[["xyz".index(axis) for axis in order]]  # always stored as x, y, z
        return Rotation.from_euler(order, angles, degrees=True).as_matrix()

    def has_ambiguous_transform(self, model: int) -> bool:
        """Return whether importers disagree on the matrix of `model`, or on the effect of setting its `PreRotation`.

        Some take the first of two equal properties and some the last. Some ignore the flags that disable a rotation.
        """
        names = [record.values[0] for record in self.objects[model].list_properties()]
        transform_names = [name for name in names if name.startswith(_TRANSFORM_PREFIXES)]
        if len(set(transform_names)) < len(transform_names) or self.get_number(model, b"RotationSpaceForLimitOnly"):
            return True
        has_rotation_offsets = any(self.get_vector(model, name).any() for name in (b"PreRotation", b"PostRotation"))
        has_rotation_space = has_rotation_offsets or self.get_number(model, b"RotationOrder")
        return bool(has_rotation_space and not self.get_number(model, b"RotationActive"))

    def compute_local_matrix(self, model: int) -> Array:
        """Return the matrix (4, 4) of `model` relative to its parent, including pivots and offsets."""
        get_vector, get_rotation = partial(self.get_vector, model), partial(self.get_rotation, model)
        scale, scaling_pivot, pivot = map(get_vector, (b"Lcl Scaling", b"ScalingPivot", b"RotationPivot"))
        rotation = get_rotation(b"PreRotation") @ get_rotation(b"Lcl Rotation") @ get_rotation(b"PostRotation").T
        translation = get_vector(b"Lcl Translation") + get_vector(b"RotationOffset") + pivot
        scaling_translation = get_vector(b"ScalingOffset") + scaling_pivot - scale * scaling_pivot - pivot
        return make_affine(rotation, translation) @ make_affine(np.diag(scale), scaling_translation)

    def compute_geometric_matrix(self, model: int) -> Array:
        """Return the matrix (4, 4) that applies to the mesh of `model`, and not to its children."""
        linear = self.get_rotation(model, b"GeometricRotation") * self.get_vector(model, b"GeometricScaling")
        return make_affine(linear, self.get_vector(model, b"GeometricTranslation"))

    def _filter_by_kind(self, object_ids: Iterable[int], kind: bytes) -> list[int]:
        existing_ids = filter(self.objects.__contains__, object_ids)
        return [object_id for object_id in existing_ids if self.objects[object_id].name == kind]

    def _index_connection(self, record: FbxRecord) -> None:
        connection_type, child, parent, *property_names = record.values
        if connection_type in (b"OO", b"OP"):  # object to object, and object to property
            connection = _Connection(child, parent, property_names[0] if connection_type == b"OP" else None, record)
            self._connections_by_parent[parent].append(connection)
            self._connections_by_child[child].append(connection)

    def _find_definition(self, kind: bytes) -> FbxRecord | None:
        blocks = self.root_record.iter_children(b"Definitions")
        definitions = (definition for block in blocks for definition in block.iter_children(b"ObjectType"))
        return next((definition for definition in definitions if definition.values[0] == kind), None)


def read_world_from_file(path: Path) -> Array:
    """Return the conversion (3, 3) from the axes and the unit in `GlobalSettings` to Blender's axes and meters."""
    records = _create_reader(path.read_bytes()).read_records()
    settings = next((record for record in records if record.name == b"GlobalSettings"), None)

    def get_setting(name: bytes, default: float) -> Any:
        record = settings and settings.find_property(name)
        return record.values[4] if record else default

    right, front, up = (
        np.eye(3)[get_setting(name, axis)] * np.sign(get_setting(name + b"Sign", 1))
        for name, axis in ((b"CoordAxis", 0), (b"FrontAxis", 2), (b"UpAxis", 1))
    )
    axes, centimeters_per_unit = np.array([right, -front, up]), get_setting(b"UnitScaleFactor", 1.0)
    if not (np.isfinite(axes).all() and abs(np.linalg.det(axes)) > 0.5 and 0 < centimeters_per_unit < np.inf):
        raise AssetError("GlobalSettings must have three distinct axes and a positive, finite UnitScaleFactor")
    return axes * centimeters_per_unit / 100


def compute_euler_degrees(rotation: Array) -> Array:
    """Convert a rotation (3, 3) to angles (3,) in degrees about X, then Y, then Z."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # in gimbal lock, any solution is valid
        return Rotation.from_matrix(rotation).as_euler("xyz", degrees=True).round(12)


def _create_reader(data: bytes) -> binary.BinaryReader | ascii.AsciiReader:
    reader = binary.BinaryReader(data) if data.startswith(binary.MAGIC) else ascii.AsciiReader(data)
    if reader.version < _MIN_VERSION:
        raise AssetError(f"FBX version {reader.version} is not supported; the minimum is {_MIN_VERSION} (FBX 2011)")
    return reader


def _strip_raw_text(record: FbxRecord) -> FbxRecord:
    children = None if record.children is None else [_strip_raw_text(child) for child in record.children]
    return FbxRecord(record.name, record.type_codes, record.values, children)
