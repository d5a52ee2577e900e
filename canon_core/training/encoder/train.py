"""Fine-tune the encoder together with the view head, with resumable checkpoints.

A checkpoint holds the averaged parameters of `EncoderTrainingModel`, and the metadata `categories`. To be resumable, it
also has the metadata `step`, and the tensors "<parameter>/value" and "<parameter>/<optimizer state>".
"""

import copy
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from rich.progress import track
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from canon_core.common.types import Array
from canon_core.methods.multiview.head import DIRECTION_LOGIT_COUNT
from canon_core.perception.devices import select_inference_dtype
from canon_core.perception.encoder import POOLED_FEATURE_INDEX, VIEW_SIZE_PIXELS
from canon_core.training import view_head
from canon_core.training.encoder.batches import DeviceMeshDataset, ViewBatch
from canon_core.training.encoder.model import EMBEDDING_WIDTH, LARGE_VIEW_SIZE_PIXELS, EncoderNetwork
from canon_core.training.view_head import VIEWS_PER_SET

HEAD_LR_SCALE = 6  # relative to the last block
LAYER_LR_DECAY = 0.85  # relative to the next block
WEIGHT_DECAY = 0.05  # of the linear layers' weights
WARMUP_STEP_COUNT = 100
AVERAGED_STEP_FRACTION = 0.1  # the weight average covers about this fraction of the steps so far
SUPERVISED_PATCH_COUNT = 24  # the most salient patches of each view


@dataclass(frozen=True)
class EncoderTrainingConfig:
    """The settings of a training run.

    `batch_size` counts sets of views, and is halved in the `large_view_fraction` of the steps that use 224 px views.
    `learning_rate` is that of the last block. `checkpoint_interval` is in steps.
    """

    step_count: int = 1500
    batch_size: int = 16
    learning_rate: float = 6e-5
    large_view_fraction: float = 0.0
    checkpoint_interval: int = 200


class EncoderTrainingModel(nn.Module):
    """The encoder and the view head, with two auxiliary heads.

    `patch_head` predicts the pose from single patches, so that the encoder uses parts as well as outlines.
    `category_head` predicts which of `categories` each set shows.
    """

    def __init__(self, categories: Sequence[str], drop_rate: float = 0.0) -> None:
        super().__init__()
        self.categories, self.encoder, self.view_head = (
            list(categories),
            EncoderNetwork(drop_rate),
            view_head.ViewHead(),
        )
        self.patch_head = nn.Linear(EMBEDDING_WIDTH, DIRECTION_LOGIT_COUNT)
        self.category_head = nn.Linear(EMBEDDING_WIDTH, len(categories))

    def load_checkpoint(self, path: Path) -> None:
        """Load the averaged parameters. `category_head` is left unchanged if the checkpoint has other categories."""
        state = self.state_dict()
        with safe_open(path, "pt") as file:
            has_same_categories = json.loads(file.metadata()["categories"]) == self.categories
            names = [name for name in state if has_same_categories or not name.startswith("category_head.")]
            self.load_state_dict(state | {name: file.get_tensor(name) for name in names})

    def forward(self, batch: ViewBatch, frames: Tensor, target_distribution: Tensor) -> Tensor:
        """Return the loss. `frames` and `target_distribution` come from `view_head.sample_hypotheses`."""
        has_bfloat16 = frames.is_cuda or select_inference_dtype(frames.device) == torch.bfloat16
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=has_bfloat16):
            embeddings, patches, _ = (
                output.unflatten(0, (-1, VIEWS_PER_SET)) for output in self.encoder(*batch.passes)
            )
            view_outputs = self.view_head.predict_from_views(embeddings[POOLED_FEATURE_INDEX])
            patch_outputs = self.patch_head(patches[:, :, -1, :SUPERVISED_PATCH_COUNT])
            category_logits = self.category_head(embeddings[:, :, -1, 0])
        patch_directions = patch_outputs.float().permute(2, 0, 1, 3).unflatten(3, (3, -1))
        patch_logits = view_head.compute_hypothesis_logits(patch_directions, batch.cameras, frames[:1])
        patch_targets = functional.normalize(target_distribution[batch.symmetries, None, :24], p=1, dim=2)
        return (
            view_head.compute_view_loss(
                *view_outputs, batch.cameras, batch.symmetries, frames, target_distribution, batch.is_front_known
            )
            + 0.3 * view_head.compute_pose_loss(patch_logits, patch_targets, batch.is_front_known[:, None])
            + 0.2 * functional.cross_entropy(category_logits.float().mean(1), batch.categories, label_smoothing=0.1)
        )

    def build_parameter_groups(self) -> list[dict]:
        """Return one optimizer group for each parameter, with its `lr_scale` from layer-wise decay."""
        groups, depth = [], len(self.encoder.blocks)
        for name, parameter in self.named_parameters():
            match name.split("."):
                case ["encoder", "blocks", index, *_]:
                    lr_scale = LAYER_LR_DECAY ** (depth - 1 - int(index))
                case ["encoder", module, *_]:
                    lr_scale = 1 if module == "geometry_projection" else LAYER_LR_DECAY**depth
                case _:
                    lr_scale = HEAD_LR_SCALE
            weight_decay = WEIGHT_DECAY * (name.endswith(".weight") and parameter.ndim == 2)
            groups.append({"params": [parameter], "lr_scale": lr_scale, "weight_decay": weight_decay})
        return groups


class EncoderTrainer:
    """Trains `model` in place on meshes drawn with the probabilities `sampling_weights` (N,), and keeps `average`."""

    def __init__(
        self,
        model: EncoderTrainingModel,
        dataset: DeviceMeshDataset,
        sampling_weights: Array,
        config: EncoderTrainingConfig,
    ) -> None:
        self.model, self.dataset = model.to(dataset.device).train(), dataset
        self.sampling_weights, self.config, self.step = sampling_weights, config, 0
        self.average = copy.deepcopy(model).eval().requires_grad_(False)
        self.optimizer = torch.optim.AdamW(model.build_parameter_groups(), betas=(0.9, 0.98), fused=True)

    def run_training(self, checkpoint_path: Path) -> None:
        """Train up to `config.step_count`, resuming from `checkpoint_path` if it exists, and saving to it."""
        if checkpoint_path.exists():
            self.restore_checkpoint(checkpoint_path)
        for _ in track(range(self.step, self.config.step_count), "Training"):
            loss = self.run_step()
            if self.step % self.config.checkpoint_interval == 0 or self.step == self.config.step_count:
                self.save_checkpoint(checkpoint_path)
                print(f"Step {self.step}: loss {loss:.3f}")

    def run_step(self) -> Tensor:
        """Train on one batch and return its loss. The step number is the seed, so resuming changes no result."""
        config, rng = self.config, np.random.default_rng(self.step)
        torch.manual_seed(self.step)
        is_large = rng.random() < config.large_view_fraction
        set_count = max(config.batch_size // 2, 1) if is_large else config.batch_size
        batch = self.dataset.render_batch(
            rng.choice(len(self.sampling_weights), set_count, p=self.sampling_weights),
            view_head.sample_cameras(rng, set_count, VIEWS_PER_SET),
            LARGE_VIEW_SIZE_PIXELS if is_large else VIEW_SIZE_PIXELS,
        )
        hypotheses = (torch.from_numpy(array).to(self.dataset.device) for array in view_head.sample_hypotheses(rng))
        schedule = min((self.step + 1) / WARMUP_STEP_COUNT, 1, 1.5 * (1 - self.step / config.step_count))
        for group in self.optimizer.param_groups:
            group["lr"] = config.learning_rate * schedule * group["lr_scale"]
        self.optimizer.zero_grad()
        loss = self.model(batch, *hypotheses)
        loss.backward()
        if nn.utils.clip_grad_norm_(self.model.parameters(), 2.0).isfinite():
            self.optimizer.step()
        self.step += 1
        for averaged, parameter in zip(self.average.parameters(), self.model.parameters(), strict=True):
            averaged.lerp_(parameter.detach(), min(1.0, 1 / (AVERAGED_STEP_FRACTION * self.step)))
        return loss.detach()

    def save_checkpoint(self, path: Path) -> None:
        """Write a resumable checkpoint atomically."""
        tensors = dict(self.average.state_dict())
        for name, parameter in self.model.named_parameters():
            state = {"value": parameter.detach(), **self.optimizer.state.get(parameter, {})}
            tensors |= {f"{name}/{key}": tensor for key, tensor in state.items()}
        partial_path = path.with_suffix(".partial")
        save_file(tensors, partial_path, {"categories": json.dumps(self.model.categories), "step": str(self.step)})
        partial_path.replace(path)

    def restore_checkpoint(self, path: Path) -> None:
        """Continue from the state that `save_checkpoint` wrote."""
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if "step" not in metadata or json.loads(metadata["categories"]) != self.model.categories:
            raise ValueError(f"{path} has no optimizer state for these categories: pass it as --start-from instead")
        self.step, tensors = int(metadata["step"]), load_file(path, str(self.dataset.device))
        self.average.load_checkpoint(path)
        self.model.load_state_dict({name: tensors.pop(f"{name}/value") for name in self.model.state_dict()})
        parameters = dict(self.model.named_parameters())
        for tensor_name, tensor in tensors.items():
            name, _, key = tensor_name.partition("/")
            if key:
                self.optimizer.state[parameters[name]][key] = tensor.clone()
