"""Layers that the backbones share. Tensors are (B, N, C)."""

import torch
from torch import nn

from canon_core.correspondence.learned.backbones import EMBEDDING_SIZE


class BatchNormLeakyRelu(nn.BatchNorm1d):
    """Batch normalization over all points, followed by a leaky ReLU."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Normalize and activate `input` (B, N, C)."""
        return nn.functional.leaky_relu(super().forward(input.flatten(0, 1)), 0.2).view_as(input)


def build_pointwise_layer(input_channels: int, output_channels: int) -> nn.Module:
    """Return a linear layer with normalization and activation."""
    return nn.Sequential(nn.Linear(input_channels, output_channels, bias=False), BatchNormLeakyRelu(output_channels))


class GlobalContextHead(nn.Module):
    """An output head that combines each point's features with features max-pooled over its cloud."""

    def __init__(self, input_channels: int, pooled_channels: int = 256, hidden_channels: int = 192) -> None:
        super().__init__()
        self.pool = build_pointwise_layer(input_channels, pooled_channels)
        self.local_projection = nn.Linear(input_channels, hidden_channels, bias=False)
        self.global_projection = nn.Linear(pooled_channels, hidden_channels, bias=False)
        self.head = nn.Sequential(
            BatchNormLeakyRelu(hidden_channels),
            build_pointwise_layer(hidden_channels, EMBEDDING_SIZE),
            nn.Linear(EMBEDDING_SIZE, EMBEDDING_SIZE),
        )

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map `features` (B, N, C) to embeddings (B, N, `EMBEDDING_SIZE`)."""
        context = self.global_projection(self.pool(features).max(dim=1, keepdim=True).values)
        # The factor gives initial embedding distances the magnitude of the geodesic margins.
        return 0.1 * self.head(self.local_projection(features) + context)
