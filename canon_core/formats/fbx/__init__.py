"""The editor for binary and ASCII FBX 7. It edits records, so bones, takes and custom properties are preserved."""

from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np

from canon_core.errors import AssetError
from canon_core.formats import limits
from canon_core.formats.fbx.bake import bake_transforms
from canon_core.formats.fbx.records import FbxRecord
from canon_core.formats.fbx.root_transform import compose_root_transform
from canon_core.formats.fbx.scene import ROOT_ID, FbxScene, read_world_from_file
from canon_core.formats.mesh_data import check_finite
from canon_core.formats.protocol import BlenderCall, EditRequest, TopLevelObject
from canon_core.formats.scene_graph import bake_or_compose, resolve_root_transforms
from canon_core.formats.sidecar_links import FileLink, decode_path, encode_path
from canon_core.geometry.affine import transform_points

__all__ = ["find_links", "prepare_import", "read_world_from_file", "split_objects", "write_transformed"]


def prepare_import(path: Path, temporary_directory: Path) -> Path:
    """Validate the file. Return a binary copy, which every Blender version reads, with resolved texture paths."""
    return _load_for_import(path).save_file(temporary_directory / "view.fbx", as_binary=True)


def find_links(path: Path) -> list[FileLink]:
    """Return the links to external textures and geometry caches."""
    scene = FbxScene(path)
    links = [_find_image_link(path, image) for image in _iter_images(scene) if not _is_embedded(scene, image)]
    caches = [scene.get_property(cache, b"CacheFile") for cache in scene.find_ids(b"Cache")]
    return [*filter(None, links), *(FileLink(path.parent, decode_path(cache[0])) for cache in caches if cache)]


def split_objects(path: Path, temporary_directory: Path, call_blender: BlenderCall) -> list[TopLevelObject]:
    """Write an importable copy of each top-level object into `temporary_directory`."""
    scene = _load_for_import(path)
    objects, connections = scene.root_record.get_child(b"Objects"), scene.root_record.get_child(b"Connections")
    all_connections, top_objects = list(connections.iter_children(b"C")), []
    for index, (name, roots) in enumerate(scene.find_top_objects().items()):
        used_ids = scene.collect_dependencies(roots)
        objects.children = [record for object_id, record in scene.objects.items() if object_id in used_ids]
        connections.children = [record for record in all_connections if {*record.values[1:3]} - {ROOT_ID} <= used_ids]
        origin = transform_points(scene.compute_local_matrix(roots[0]), scene.get_vector(roots[0], b"RotationPivot"))
        copy_path = scene.save_file(temporary_directory / f"part{index}.fbx", as_binary=True)
        top_objects.append(TopLevelObject(name, copy_path, origin))
    return top_objects


def write_transformed(edit: EditRequest) -> list[str]:
    """Write the transformed file, unless no record changes. Return report notes."""
    scene = FbxScene(edit.source)
    transforms = resolve_root_transforms(edit.transform, scene.tree.roots, scene.find_top_objects)
    notes = bake_or_compose(
        edit,
        lambda: bake_transforms(scene, transforms, edit.bake_mode),
        lambda: compose_root_transform(scene, transforms),
    )
    if _has_modified_children(scene.root_record):
        scene.save_file(edit.target)
    return notes


def replace_paths(path: Path, new_paths: Mapping[str, str]) -> None:
    """Replace all paths of each image that has one among the keys of `new_paths`, in place."""
    scene = FbxScene(path)
    for image in _iter_images(scene):
        records = list(_iter_path_records(image))
        if new_path := next(filter(None, (new_paths.get(decode_path(record.values[0])) for record in records)), None):
            for record in records:
                record.set_values("S", [encode_path(new_path)])
    scene.save_file(path)


def _load_for_import(path: Path) -> FbxScene:
    scene, face_count = FbxScene(path), 0
    for geometry in scene.find_ids(b"Geometry", b"Mesh"):
        mesh = scene.objects[geometry]
        if (vertices := mesh.find_child(b"Vertices")) and (corners := mesh.find_child(b"PolygonVertexIndex")):
            check_finite(vertices.decode_array())
            polygon_count = int(np.count_nonzero(corners.decode_array() < 0))  # a negative index ends a polygon
            face_count += max(polygon_count, 1) * len(scene.find_owners(geometry, b"Model"))
            limits.SCENE_FACE_LIMIT.check_count(face_count)
    if not (scene.tree.roots and scene.find_ids(b"Geometry")):
        raise AssetError("the file has no geometry")
    for image in _iter_images(scene):
        if link := _find_image_link(path, image):
            file_name = PureWindowsPath(link.raw_path).name  # embedded images are shared by name
            image_path = None if _is_embedded(scene, image) else link.find_file()
            for record in _iter_path_records(image):
                record.set_values("S", [encode_path(image_path or file_name)])
    return scene


def _iter_images(scene: FbxScene) -> Iterator[FbxRecord]:
    return (scene.objects[object_id] for kind in (b"Texture", b"Video") for object_id in scene.find_ids(kind))


def _iter_path_records(image: FbxRecord) -> Iterator[FbxRecord]:
    return (record for name in (b"RelativeFilename", b"FileName", b"Filename") for record in image.iter_children(name))


def _is_embedded(scene: FbxScene, image: FbxRecord) -> bool:
    owners = (image, *(scene.objects[video] for video in scene.find_inputs(image.values[0], b"Video")))
    return any(len(data) for owner in owners for content in owner.iter_children(b"Content") for data in content.values)


def _find_image_link(path: Path, image: FbxRecord) -> FileLink | None:
    """Return the first of the image's paths that resolves to a file, or else its first path."""
    raw_paths = filter(None, (record.values[0] for record in _iter_path_records(image)))
    links = [FileLink(path.parent, decode_path(raw_path)) for raw_path in raw_paths]
    return next(filter(FileLink.find_file, links), links[0] if links else None)


def _has_modified_children(record: FbxRecord) -> bool:
    return any(child.raw_values is None or _has_modified_children(child) for child in record.children or ())
