"""Joining each continuous frame with its token."""

import torch
from torch import Tensor, nn

from novadist.geometry.base import Geometry


class Fusion(nn.Module):
    def __init__(self, geometry: Geometry, kind: str, width: int) -> None:
        super().__init__()
        self.geometry, self.kind = geometry, kind
        if kind == "concatenate":
            self.mlp = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, tangent: Tensor, points: Tensor, tokens: Tensor) -> Tensor:
        """Fused tangent vectors (frames, width). `tokens` are tangent vectors, and `points` is exp0(tangent)."""
        if self.kind == "tokens":
            return tokens
        if self.kind == "concatenate":
            return self.mlp(torch.cat([tangent, tokens], dim=1))
        return self.geometry.log0(self.geometry.add(points, self.geometry.exp0(tokens)))
