"""Prosody tokens: each frame's nearest codeword."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from novadist.geometry.base import Geometry
from novadist.geometry.norms import squares


class Quantised(NamedTuple):
    tangent: Tensor
    """(frames, width): the codewords' values, with the frames' gradients (straight-through)."""
    codes: Tensor
    """(frames,)"""
    error: Tensor
    """(frames,): the codebook term plus β times the commitment term."""
    apart: Tensor
    """(frames, 1): each frame's squared distance from its token. The two move together, so it has no gradient."""


class Codebook(nn.Module):
    """Codewords are tangent vectors at the origin, so that AdamW can train them; they are matched in the ball."""

    def __init__(self, geometry: Geometry, size: int, width: int, commitment: float, start_norm: float) -> None:
        super().__init__()
        self.geometry, self.commitment = geometry, commitment
        # All of one length: among random codewords, the shortest would be the nearest to most frames.
        self.words = nn.Parameter(start_norm * nn.functional.normalize(torch.randn(size, width)))
        # A restart moves a codeword through this buffer, and need not reach into a parameter that ZeRO has split.
        self.shifts = nn.Buffer(torch.zeros(size, width))

    def forward(self, tangent: Tensor, length: Tensor) -> Quantised:
        """The frames as tangent vectors (frames, width), and their lengths (frames, 1)."""
        geometry = self.geometry
        words = geometry.bound(self.words + self.shifts)
        with torch.no_grad():
            codes = geometry.nearest(tangent * (geometry.exp0(length) / length), geometry.exp0(words))
        chosen = words.index_select(0, codes)
        away_from_words = tangent - chosen.detach()
        apart = squares(away_from_words)
        error = (squares(chosen - tangent.detach()) + self.commitment * apart)[:, 0] / words.shape[1]
        return Quantised(tangent - away_from_words.detach(), codes, error, apart.detach())
