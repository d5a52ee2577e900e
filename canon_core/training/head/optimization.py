"""Fit the head's two networks: one scores geometric descriptors, and the other scores views."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from canon_core.common.types import Array
from canon_core.geometry.descriptors import DESCRIPTOR_SIZE, get_descriptor_permutations
from canon_core.geometry.symmetry import SYMMETRIES
from canon_core.methods.multiview.head import MlpLayers
from canon_core.perception.devices import select_inference_dtype
from canon_core.training import view_head
from canon_core.training.head.feature_cache import HeadExample

GEOMETRY_LAYER_WIDTHS = (192, 64)
GEOMETRY_FRAME_COUNT = 8
GEOMETRY_TARGET_WIDTH_RADIANS = np.radians(7)
BATCH_SIZE = 64
MIN_STEP_COUNT = 300  # a small dataset needs more epochs to converge


def fit_geometry_head(examples: Sequence[HeadExample], seed: int = 0) -> MlpLayers:
    """Fit a softmax over the 24 rotations of each example's most accurate frame and its first other frames."""
    descriptors = np.zeros((len(examples), GEOMETRY_FRAME_COUNT, DESCRIPTOR_SIZE), np.float32)
    targets = np.zeros((len(examples), GEOMETRY_FRAME_COUNT, 24), np.float32)
    padding_mask = np.full((len(examples), GEOMETRY_FRAME_COUNT, 1), -np.inf, np.float32)
    for index, example in enumerate(examples):
        weights = view_head.compute_target_weights(example.frames, example.symmetry, GEOMETRY_TARGET_WIDTH_RADIANS)
        order = np.argsort(np.arange(len(weights)) != weights.max(1).argmax(), kind="stable")[:GEOMETRY_FRAME_COUNT]
        descriptors[index, : len(order)], padding_mask[index, : len(order)] = example.descriptors[order], 0
        targets[index, : len(order)] = weights[order] / weights[order].sum()
    permutations = get_descriptor_permutations()
    sample = descriptors[:: len(descriptors) // 1000 + 1, 0][:, permutations].reshape(-1, DESCRIPTOR_SIZE)
    mean, std = sample.mean(0), sample.std(0) + 0.02
    inputs, labels, masks = map(torch.from_numpy, ((descriptors - mean) / std, targets, padding_mask))
    inverse_permutations = torch.from_numpy(permutations.argsort(1))

    def compute_loss(batch: Tensor) -> Tensor:
        # Permuting the first layer's weights is much cheaper than permuting every descriptor.
        linear: nn.Linear = network[0]  # type: ignore[assignment]
        dropout_mask = functional.dropout(torch.ones(len(batch), 1, DESCRIPTOR_SIZE), 0.25)
        weight = linear.weight[:, inverse_permutations].transpose(0, 1).flatten(0, 1)
        hidden = functional.linear(inputs[batch] * dropout_mask, weight, linear.bias.repeat(24))
        logits = network[1:](hidden.unflatten(2, (24, -1)))[..., 0].float() + masks[batch]
        return -(logits.flatten(1).log_softmax(1).clamp(min=-50) * labels[batch].flatten(1)).sum(1).mean()

    with _fork_seeded_rng(seed):
        widths = pairwise((DESCRIPTOR_SIZE, *GEOMETRY_LAYER_WIDTHS, 1))
        network = nn.Sequential(*[module for pair in widths for module in (nn.Linear(*pair), nn.ReLU())][:-1])
        _train_network(network, compute_loss, len(examples), epoch_count=14, learning_rate=3e-3, weight_decay=0.3)
    first_layer, *other_layers = view_head.export_layers(network)
    first_layer[:-1] /= std[:, None]  # absorb the input normalization
    first_layer[-1] -= mean @ first_layer[:-1]
    return first_layer, *other_layers


def fit_view_head(
    examples: Sequence[HeadExample], sampling_weights: Array, initial_layers: MlpLayers, seed: int = 0
) -> MlpLayers:
    """Fine-tune `initial_layers` on random sets of views, drawing examples in proportion to `sampling_weights`."""
    rng = np.random.default_rng(seed)
    features = np.stack([example.pooled_features for example in examples])
    cameras = np.stack([example.cameras for example in examples])
    symmetries = torch.tensor([SYMMETRIES.index(example.symmetry) for example in examples])

    def compute_loss(batch: Tensor) -> Tensor:
        indices = rng.choice(len(examples), len(batch), p=sampling_weights / sampling_weights.sum())
        views = indices[:, None], rng.random((len(batch), cameras.shape[1])).argsort(1)[:, : view_head.VIEWS_PER_SET]
        logits = network.predict_from_views(torch.from_numpy(features[views]).float())
        frames, targets = map(torch.from_numpy, view_head.sample_hypotheses(rng))
        batch_cameras, batch_symmetries = torch.from_numpy(cameras[views]), symmetries[torch.from_numpy(indices)]
        with torch.autocast("cpu", enabled=False):
            return view_head.compute_view_loss(*logits, batch_cameras, batch_symmetries, frames, targets)

    with _fork_seeded_rng(seed):
        network = view_head.ViewHead()
        network.load_layers(initial_layers)
        _train_network(network, compute_loss, len(examples), epoch_count=20, learning_rate=1e-3, weight_decay=0.1)
    return view_head.export_layers(network)


@contextmanager
def _fork_seeded_rng(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def _train_network(
    network: nn.Module,
    compute_loss: Callable[[Tensor], Tensor],
    example_count: int,
    *,
    epoch_count: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    """Train `network` with AdamW on a one-cycle schedule. `compute_loss` takes a batch of example indices."""
    step_count = max(epoch_count * example_count // BATCH_SIZE, MIN_STEP_COUNT)
    has_bfloat16 = select_inference_dtype(torch.device("cpu")) == torch.bfloat16
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, weight_decay=weight_decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=step_count, pct_start=0.1)
    order = torch.cat([torch.randperm(example_count) for _ in range(step_count * BATCH_SIZE // example_count + 1)])
    for batch in order.split(BATCH_SIZE)[:step_count]:
        with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16):
            loss = compute_loss(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
