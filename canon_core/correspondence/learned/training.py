"""Train an embedding. Each step is seeded by its index, so a resumed run equals an uninterrupted one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from canon_core.common.types import Array
from canon_core.correspondence.learned import backbones
from canon_core.correspondence.learned.config import EmbeddingTrainingConfig
from canon_core.correspondence.learned.dataset import LandmarkDataset, LandmarkExample
from canon_core.correspondence.learned.losses import compute_push_pull_loss
from canon_core.correspondence.learned.network import LearnedEmbedding, read_embedding_file
from canon_core.errors import UsageError
from canon_core.perception.devices import select_device

LEARNING_RATE = 2e-3  # initial value of a cosine schedule
CHECKPOINT_INTERVAL_STEPS = 100
TILT_STD_RADIANS = np.radians(4)  # about each axis: the typical residual pose error of an organic shape
LOG_SCALE_STD = 0.1  # along each axis


@dataclass(frozen=True)
class TrainingStep:
    """The progress of training, with the losses of the latest step."""

    completed_step_count: int
    pull_loss: float
    push_loss: float


class EmbeddingTrainer:
    """Trains `network` on `dataset` with Adam, and saves and loads checkpoints."""

    def __init__(self, dataset: LandmarkDataset, config: EmbeddingTrainingConfig, device: str = "auto") -> None:
        self.dataset, self.config, self.completed_step_count = dataset, config, 0
        self._device = select_device(device)
        with torch.random.fork_rng([]):
            torch.manual_seed(config.seed)
            self.network = LearnedEmbedding(config, backbones.build_backbone(config.backbone).to(self._device))
        self._optimizer = torch.optim.Adam(self.network.backbone.parameters())
        distances = dataset.mean_geodesic_distances
        margins = distances if config.loss == "geodesic" else np.ones_like(distances)
        self._margins = torch.tensor(margins, dtype=torch.float32, device=self._device)

    def run_steps(self, checkpoint_path: Path | None = None) -> Iterator[TrainingStep]:
        """Run the remaining steps, and save `checkpoint_path` every `CHECKPOINT_INTERVAL_STEPS` steps."""
        while self.completed_step_count < self.config.step_count:
            pull_loss, push_loss = self._train_step()
            self.completed_step_count += 1
            if checkpoint_path is not None and self.completed_step_count % CHECKPOINT_INTERVAL_STEPS == 0:
                state = self._optimizer.state_dict()["state"]
                moments = {f"{index}.{name}": tensor for index in state for name, tensor in state[index].items()}
                self.network.save_weights(
                    checkpoint_path, moments, done=str(self.completed_step_count), examples=self.dataset.digest
                )
            yield TrainingStep(self.completed_step_count, pull_loss, push_loss)

    def load_checkpoint(self, checkpoint_path: Path) -> None:
        """Restore the training state. The checkpoint must have the same configuration and dataset."""
        network, moments, metadata = read_embedding_file(checkpoint_path, "cpu")
        current, stored = self.config.to_stored(), network.config.to_stored()
        changed_flags = [f"--{name} {value}" for name, value in stored.items() if value != current[name]]
        if changed_flags or metadata.get("examples") != self.dataset.digest:
            cause = " ".join(changed_flags) or "other shapes or landmarks"
            raise UsageError(f"{checkpoint_path} is from a run with {cause}: repeat that run, or restart with --force")
        state: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in moments.items():
            index, name = key.split(".")
            state.setdefault(int(index), {})[name] = tensor
        self.network.backbone.load_state_dict(network.backbone.state_dict())
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
        self.completed_step_count = int(metadata["done"])

    def compute_mean_embedding_distance(self) -> float:
        """Return the mean embedding distance between points of one shape. A value near zero indicates collapse."""
        point_count = self.config.point_count
        clouds = [self.network.embed_points(shape.points[:point_count]) for shape in self.dataset.shapes[:8]]
        return float(np.mean([np.linalg.norm(cloud - np.roll(cloud, 7, axis=0), axis=1).mean() for cloud in clouds]))

    def _train_step(self) -> list[float]:
        config, dataset = self.config, self.dataset
        rng = np.random.default_rng([config.seed, self.completed_step_count])
        shape_indices = np.resize(rng.permutation(len(dataset.shapes)), config.batch_size)
        batch = [
            (index, rng.permutation(len(dataset.landmark_labels[index]))[: config.point_count // 4])
            for index in shape_indices
        ]
        clouds = [_sample_augmented_cloud(dataset.shapes[i], subset, config.point_count, rng) for i, subset in batch]
        labels = np.concatenate([dataset.landmark_labels[index][subset] for index, subset in batch])
        embeddings = self.network.backbone.train()(torch.from_numpy(np.array(clouds, np.float32)).to(self._device))
        landmarks = torch.cat([cloud[: len(subset)] for cloud, (_, subset) in zip(embeddings, batch, strict=True)])
        losses = compute_push_pull_loss(landmarks, torch.from_numpy(labels).to(self._device), self._margins)
        phase = np.pi * self.completed_step_count / config.step_count
        self._optimizer.param_groups[0]["lr"] = LEARNING_RATE * float(1 + np.cos(phase)) / 2
        self._optimizer.zero_grad()
        losses.sum().backward()
        self._optimizer.step()
        return losses.tolist()


def _sample_augmented_cloud(shape: LandmarkExample, subset: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` points: the landmarks in `subset`, then surface points, randomly scaled and tilted."""
    point_indices = np.resize(rng.permutation(len(shape.points)), count - len(subset))
    points = np.concatenate([shape.landmarks[subset], shape.points[point_indices]])
    points = points * np.exp(rng.normal(0, LOG_SCALE_STD, 3))
    points = points @ Rotation.from_rotvec(rng.normal(0, TILT_STD_RADIANS, 3)).as_matrix()
    low, high = points.min(0), points.max(0)
    return (points - (low + high) / 2) / np.linalg.norm(high - low)
