"""PointNet's segmentation network (Qi et al., 2017), without alignment networks because the input is upright."""

import torch
from torch import nn

from canon_core.correspondence.learned.backbones._layers import GlobalContextHead, build_pointwise_layer


class Backbone(nn.Module):
    """Two pointwise layers and an output head."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = build_pointwise_layer(3, 64), build_pointwise_layer(64, 128)
        self.embed = GlobalContextHead(64 + 128)

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        """Embed `points` (B, N, 3)."""
        features = self.first(points)
        return self.embed(torch.cat([features, self.second(features)], dim=2))
