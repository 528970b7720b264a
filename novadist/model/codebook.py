"""Prosody tokens: each frame's nearest codeword."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from novadist.geometry.base import Geometry


class Quantised(NamedTuple):
    tangent: Tensor
    """(frames, width): the codewords' values, with the frames' gradients (straight-through)."""
    codes: Tensor
    """(frames,)"""
    error: Tensor
    """(frames,): the codebook term plus β times the commitment term."""


class Codebook(nn.Module):
    """Codewords are tangent vectors at the origin, so that AdamW can train them; they are matched in the ball."""

    def __init__(self, geometry: Geometry, size: int, width: int, commitment: float, start_norm: float) -> None:
        super().__init__()
        self.geometry, self.commitment = geometry, commitment
        # All of one length: among random codewords, the shortest would be the nearest to most frames.
        self.words = nn.Parameter(start_norm * nn.functional.normalize(torch.randn(size, width)))
        # A restart moves a codeword through this buffer, and need not reach into a parameter that ZeRO has split.
        self.shifts = nn.Buffer(torch.zeros(size, width))

    def forward(self, tangent: Tensor, points: Tensor) -> Quantised:
        """`tangent` (frames, width) and `points` are the same frames at the origin and in the ball."""
        words = self.geometry.bound(self.words + self.shifts)
        with torch.no_grad():
            codes = self.geometry.nearest(points, self.geometry.exp0(words))
        chosen = words.index_select(0, codes)
        towards_frames = (chosen - tangent.detach()).square().mean(1)
        away_from_words = tangent - chosen.detach()
        error = towards_frames + self.commitment * away_from_words.square().mean(1)
        return Quantised(tangent - away_from_words.detach(), codes, error)
