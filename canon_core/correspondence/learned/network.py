"""Apply, save and load a trained embedding."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canon_core.common.types import Array
from canon_core.correspondence.learned import backbones
from canon_core.correspondence.learned.config import MAX_POINT_COUNT, MIN_POINT_COUNT, EmbeddingTrainingConfig
from canon_core.correspondence.nonrigid import DeformationField
from canon_core.correspondence.prepared_shape import OrientedShape
from canon_core.errors import UsageError
from canon_core.extras import require_extra
from canon_core.formats.guards import guard_write
from canon_core.geometry.geodesics import GRAPH_POINT_COUNT
from canon_core.perception.devices import select_device
from canon_core.tensor_file import TensorFormat, read_tensor_file, write_tensor_file

with require_extra("torch"):
    import torch

EMBEDDING_FORMAT = TensorFormat("canon-embedding", 1, "an embedding", "run `canon train-embedding` again")
WEIGHTS_PREFIX = "weights."  # distinguishes the backbone's tensors from a checkpoint's optimizer state
_STORED_TENSOR_NAMES = {
    "embed.local_projection.weight": "embed.own.weight",
    "embed.global_projection.weight": "embed.whole.weight",
}


@dataclass(frozen=True, eq=False)
class LearnedEmbedding:
    """A trained backbone and the configuration that produced it."""

    config: EmbeddingTrainingConfig
    backbone: torch.nn.Module

    @torch.inference_mode()
    def embed_points(self, points: Array) -> Array:
        """Embed `points` (N, 3) as (N, 128), in clouds of the size that was used in training."""
        cloud_size, device = self.config.point_count, next(self.backbone.parameters()).device
        clouds = np.resize(points, (-(-len(points) // cloud_size), cloud_size, 3)).astype(np.float32)
        return self.backbone.eval()(torch.from_numpy(clouds).to(device)).flatten(0, 1)[: len(points)].cpu().numpy()

    def compute_field(self, source: OrientedShape, target: OrientedShape) -> DeformationField:
        """Map each source sample to the target sample with the nearest embedding."""
        count = max(GRAPH_POINT_COUNT, self.config.point_count)
        nodes, target_points = (shape.to_canonical(shape.prepared_shape.points[:count]) for shape in (source, target))
        queries, keys = self.embed_points(nodes), self.embed_points(target_points)
        queries, keys = queries - keys.mean(0), keys - keys.mean(0)
        nearest = (queries @ keys.T - (keys**2).sum(1) / 2).argmax(1)
        return DeformationField(nodes, target_points[nearest], target.extents / source.extents, neighbor_count=1)

    def save_weights(self, path: Path, tensors: dict[str, torch.Tensor] | None = None, **metadata: str) -> None:
        """Write the embedding to `path` atomically. A checkpoint adds `tensors` and `metadata`."""
        state = self.backbone.state_dict()
        weights = {WEIGHTS_PREFIX + _STORED_TENSOR_NAMES.get(name, name): tensor for name, tensor in state.items()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in (weights | (tensors or {})).items()}
        metadata["recipe"] = json.dumps(self.config.to_stored())
        with guard_write(path):
            write_tensor_file(path, EMBEDDING_FORMAT, arrays, metadata)


def load_embedding(path: Path, device: str = "auto") -> LearnedEmbedding:
    """Load the embedding at `path` onto `device`."""
    return read_embedding_file(path, device)[0]


def read_embedding_file(path: Path, device: str) -> tuple[LearnedEmbedding, dict[str, torch.Tensor], dict[str, str]]:
    """Return the embedding at `path`, the file's other tensors, and its metadata."""
    arrays, metadata = read_tensor_file(path, EMBEDDING_FORMAT)
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    stored_names = [name.removeprefix(WEIGHTS_PREFIX) for name in tensors if name.startswith(WEIGHTS_PREFIX)]
    current_names = {stored: name for name, stored in _STORED_TENSOR_NAMES.items()}
    weights = {current_names.get(name, name): tensors.pop(WEIGHTS_PREFIX + name) for name in stored_names}
    try:
        config = EmbeddingTrainingConfig.from_stored(json.loads(metadata["recipe"]))
        backbone = backbones.build_backbone(config.backbone)
        backbone.load_state_dict(weights)
        is_finite = all(tensor.isfinite().all() for tensor in weights.values())
        is_valid = is_finite and config.point_count in range(MIN_POINT_COUNT, MAX_POINT_COUNT + 1)
    except (KeyError, TypeError, ValueError, RuntimeError):
        is_valid = False
    if not is_valid:
        raise UsageError(f"the embedding {path} is corrupt: its configuration or weights are missing or invalid")
    return LearnedEmbedding(config, backbone.to(select_device(device))), tensors, metadata
