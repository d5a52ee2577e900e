"""Store the user's references, one self-contained file each, and find the nearest one to an asset."""

import hashlib
import json
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from canon_core.assets.loaded_asset import LoadedAsset
from canon_core.assets.reference import Reference
from canon_core.common.paths import get_data_directory
from canon_core.common.types import Array
from canon_core.errors import UsageError
from canon_core.geometry.descriptors import DESCRIPTOR_SIZE, compute_descriptor_similarity
from canon_core.methods.multiview.candidates import propose_candidates
from canon_core.methods.multiview.category import predict_category
from canon_core.methods.multiview.head import load_head
from canon_core.methods.multiview.reference_features import create_reference
from canon_core.methods.multiview.scoring import compute_view_similarity
from canon_core.methods.multiview.view_scores import EXTENDED_VIEW_COUNT, FULL_VIEW_COUNT, VIEW_ORDER, ViewFeatures
from canon_core.perception.encoder import FEATURES_VERSION, VIEW_EMBEDDING_SHAPE, ViewEncoder
from canon_core.sources import Mesh, Source
from canon_core.tensor_file import TensorFormat, TensorVersionError, read_tensor_file, write_tensor_file

REFERENCE_FORMAT = TensorFormat("canon-reference", 1, "a reference", "upgrade to a newer Canon")
# Stored tensor names. The features are in the order of the fields of `StoredFeatures`.
MESH_TENSOR_NAMES = ("vertices", "faces", "colours")
FEATURE_TENSOR_SHAPES = {
    "axes": (3, 3),
    "descriptor": (DESCRIPTOR_SIZE,),
    "summaries": (FULL_VIEW_COUNT, *VIEW_EMBEDDING_SHAPE),
}
# The maximum is 1.5. On held-out training models, two in three nearest references of the correct category reach this.
MIN_SIMILARITY = 0.74


@dataclass(frozen=True, eq=False)
class StoredFeatures:
    """A reference's axes (3, 3), its geometric descriptor in those axes, and the embeddings of its 24 views."""

    axes: Array
    descriptor: Array
    view_embeddings: Array


@dataclass(frozen=True, eq=False)
class LibraryEntry:
    """One library file. `features` is None if it has another `FEATURES_VERSION`, and is recomputed from the mesh."""

    name: str
    path: Path
    features: StoredFeatures | None


class ReferenceLibrary:
    """The library operations that need to load and render assets."""

    def __init__(self, load_asset: Callable[[Source], LoadedAsset], encoder: ViewEncoder) -> None:
        self._load_asset, self._encoder = load_asset, encoder
        self._open_entry = lru_cache(maxsize=8)(self._load_reference)

    def add_reference(self, source: Source, name: str, overwrite: bool = False) -> None:
        """Store `source` in its input pose under `name`."""
        if not name.strip():
            raise UsageError(f"a reference needs a name, and {name!r} is blank")
        if _get_reference_path(name).exists() and not overwrite:
            raise UsageError(f"the library already has a reference named {name!r}: use another name, or remove it")
        reference = create_reference(name.strip(), self._load_asset(source))
        mesh, colors = reference.asset.mesh, (255 * _sample_vertex_colors(reference)).round().astype(np.uint8)
        self._save_reference(reference, (mesh.vertices.astype(np.float32), mesh.faces.astype(np.int32), colors))

    def find_nearest_reference(self, asset: LoadedAsset) -> Reference | None:
        """Return the most similar reference that reaches `MIN_SIMILARITY`, or one named after `asset`'s category."""
        entries = [entry if entry.features else self._recompute_features(entry) for entry in list_references()]
        if not entries:
            return None
        head = load_head(None)
        candidates = propose_candidates(asset, head)
        descriptor, views = candidates.descriptors[0], ViewFeatures(head, candidates.initial_rotation)
        views = views.with_view_count(EXTENDED_VIEW_COUNT, asset, self._encoder)
        scores = [_compute_similarity(views, descriptor, entry.features) for entry in entries if entry.features]
        if max(scores) >= MIN_SIMILARITY:
            return self._open_entry(entries[np.argmax(scores)])
        category = predict_category(views.view_embeddings, self._encoder)[0]
        return next((self._open_entry(entry) for entry in entries if entry.name.casefold() == category), None)

    def _save_reference(self, reference: Reference, mesh_tensors: Iterable[Array]) -> None:
        asset, axes = reference.asset, reference.axes
        descriptor = asset.compute_frame_descriptors(axes[None])[0]
        view_embeddings = self._encoder.embed_views(asset.render_octahedral_views(axes, np.arange(FULL_VIEW_COUNT)))
        names = (*MESH_TENSOR_NAMES, *FEATURE_TENSOR_SHAPES)
        tensors = dict(zip(names, (*mesh_tensors, axes, descriptor, view_embeddings), strict=True))
        metadata = {"features": str(FEATURES_VERSION), "name": reference.name}
        get_library_directory().mkdir(parents=True, exist_ok=True)
        write_tensor_file(_get_reference_path(reference.name), REFERENCE_FORMAT, tensors, metadata)

    def _load_reference(self, entry: LibraryEntry) -> Reference:
        vertices, faces, colors = _read_reference_file(entry.path, MESH_TENSOR_NAMES)[0]
        asset = self._load_asset(Mesh(vertices, faces, colors / 255))
        if entry.features is None:
            return create_reference(entry.name, asset)
        return Reference(entry.name, asset, entry.features.axes)

    def _recompute_features(self, entry: LibraryEntry) -> LibraryEntry:
        self._save_reference(self._open_entry(entry), _read_reference_file(entry.path, MESH_TENSOR_NAMES)[0])
        return _load_entry(entry.path, entry.path.stat().st_mtime_ns)


def get_library_directory() -> Path:
    """Return the directory that holds the library's files."""
    return get_data_directory() / "references"


def list_references() -> list[LibraryEntry]:
    """Return all references, sorted by name."""
    entries = (_load_entry(path, path.stat().st_mtime_ns) for path in _list_files())
    return sorted(entries, key=lambda entry: entry.name.casefold())


def remove_reference(name: str) -> None:
    """Delete the reference with this name or, so that a corrupt one can be removed, with this filename."""
    for path in (_get_reference_path(name), *(path for path in _list_files() if path.name == name)):
        if path.exists():
            return path.unlink()
    raise UsageError(f"the library has no reference named {name!r}")


def compute_library_fingerprint() -> str:
    """Return a digest of the names, sizes and modification times of the library's files."""
    file_states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in _list_files()]
    return hashlib.sha256(json.dumps(file_states).encode()).hexdigest()


def _list_files() -> list[Path]:
    return sorted(get_library_directory().glob("*.safetensors"))


def _get_reference_path(name: str) -> Path:
    """Hash the normalized name, so that case and Unicode variants share a file and no user text enters a path."""
    normalized_name = unicodedata.normalize("NFC", name.strip()).casefold()
    digest = hashlib.sha256(normalized_name.encode(errors="replace")).hexdigest()
    return get_library_directory() / f"{digest[:16]}.safetensors"


def _compute_similarity(views: ViewFeatures, descriptor: Array, features: StoredFeatures) -> float:
    """Add the similarities of the last class tokens and of the descriptors, each at its best octahedral rotation."""
    view_similarity = compute_view_similarity(views, views.rotation[None], features.view_embeddings)[..., -1, 0]
    shape_similarity = compute_descriptor_similarity(descriptor, features.descriptor).mean(1)
    return float(view_similarity.max() + shape_similarity.max() / 2)


def _sample_vertex_colors(reference: Reference) -> Array:
    """Return each vertex's mean color (V, 3) over the views in which it is visible, or gray if there is none."""
    vertices = reference.asset.mesh.vertices
    views = reference.asset.render_octahedral_views(reference.axes, VIEW_ORDER[:EXTENDED_VIEW_COUNT])
    colors = []
    for chunk in np.array_split(vertices, len(vertices) // 100_000 + 1):
        visible = views.compute_visibility(chunk)[..., None]
        colors.append(((views.sample_images(views.color, chunk) * visible).sum(0) + 0.008) / (visible.sum(0) + 0.01))
    return np.concatenate(colors)


@lru_cache(maxsize=1024)
def _load_entry(path: Path, _modification_time: int) -> LibraryEntry:
    metadata = _read_reference_file(path, ())[1]
    if "name" not in metadata:
        raise _make_corrupt_file_error(path, "the metadata has no name")
    if metadata.get("features") != str(FEATURES_VERSION):
        return LibraryEntry(metadata["name"], path, None)
    tensors = _read_reference_file(path, FEATURE_TENSOR_SHAPES)[0]
    for tensor, (name, shape) in zip(tensors, FEATURE_TENSOR_SHAPES.items(), strict=True):
        if tensor.shape != shape or not np.isfinite(tensor).all():
            raise _make_corrupt_file_error(path, f"tensor {name!r} must be finite and have the shape {shape}")
    features = StoredFeatures(*tensors)
    if not np.allclose(features.axes @ features.axes.T, np.eye(3)):
        raise _make_corrupt_file_error(path, "tensor 'axes' is not orthonormal")
    return LibraryEntry(metadata["name"], path, features)


def _read_reference_file(path: Path, tensor_names: Iterable[str]) -> tuple[list[Array], dict[str, str]]:
    try:
        tensors, metadata = read_tensor_file(path, REFERENCE_FORMAT, tensor_names)
    except TensorVersionError:
        raise
    except UsageError as error:
        raise _make_corrupt_file_error(path, str(error)) from None
    return list(tensors.values()), metadata


def _make_corrupt_file_error(path: Path, reason: str) -> UsageError:
    return UsageError(f"library file {path} is corrupt ({reason}): run `canon reference remove {path.name}`")
