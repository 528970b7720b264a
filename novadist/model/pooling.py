"""From packed frames to one vector for each clip."""

import torch
from torch import Tensor, nn

from novadist.encoders.packing import Spans


class AttentionPooling(nn.Module):
    """A softmax over each clip's frames of their products with one shared vector. It starts as the mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(width))

    def forward(self, frames: Tensor, stretch: Tensor, spans: Spans) -> Tensor:
        """Pools `frames` times `stretch` (frames, 1), without forming that product."""
        scores = stretch[:, 0] * (frames @ self.query)
        highest = scores.new_full((len(spans),), -torch.inf).scatter_reduce(0, spans.owner, scores.detach(), "amax")
        weights = (scores - highest[spans.owner]).exp()[:, None]
        return spans.sums(weights * stretch * frames) / spans.sums(weights)
