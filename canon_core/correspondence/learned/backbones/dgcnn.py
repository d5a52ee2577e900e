"""DGCNN (Wang et al., 2019): edge convolutions on a nearest-neighbor graph that each layer recomputes."""

import torch
from torch import nn

from canon_core.correspondence.learned.backbones._layers import BatchNormLeakyRelu, GlobalContextHead

NEIGHBOR_COUNT = 20
LAYER_WIDTHS = (3, 64, 64, 64)


class EdgeConvolution(nn.Module):
    """The maximum over neighbors of θ(neighbor - point) + φ(point). θ is linear, so it is applied per point."""

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.theta = nn.Linear(input_channels, output_channels, bias=False)
        self.phi = nn.Linear(input_channels, output_channels, bias=False)
        self.activation = BatchNormLeakyRelu(output_channels)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Convolve `features` (B, N, C)."""
        projected = self.theta(features)
        with torch.no_grad():
            nearest = torch.cdist(features, features).topk(NEIGHBOR_COUNT, largest=False, sorted=False).indices
            batch_indices = torch.arange(len(features), device=features.device)[:, None, None]
            argmax_indices = nearest.gather(2, projected[batch_indices, nearest].max(dim=2).indices)
        return self.activation(projected.gather(1, argmax_indices) - projected + self.phi(features))


class Backbone(nn.Module):
    """Three edge convolutions and an output head."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(EdgeConvolution, LAYER_WIDTHS, LAYER_WIDTHS[1:]))
        self.embed = GlobalContextHead(sum(LAYER_WIDTHS[1:]))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """Embed `points` (B, N, 3)."""
        features = [points]
        for layer in self.layers:
            features.append(layer(features[-1]))
        return self.embed(torch.cat(features[1:], dim=2))
