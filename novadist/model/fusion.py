"""Joining each continuous frame with its token."""

import torch
from torch import Tensor, nn

from novadist.geometry.base import Geometry
from novadist.geometry.norms import norms


class Fusion(nn.Module):
    def __init__(self, geometry: Geometry, kind: str, width: int) -> None:
        super().__init__()
        self.geometry, self.kind = geometry, kind
        if kind == "concatenate":
            self.mlp = nn.Sequential(nn.Linear(2 * width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, tangent: Tensor, length: Tensor, tokens: Tensor, apart: Tensor) -> Tensor:
        """Fused tangent vectors (frames, width), given the frames' lengths and squared distances from the tokens."""
        if self.kind == "tokens":
            return tokens
        if self.kind == "concatenate":
            return self.mlp(torch.cat([tangent, tokens], dim=1))
        own, theirs = self.geometry.sum_weights(length, norms(tokens), apart)
        return own * tangent + theirs * tokens
