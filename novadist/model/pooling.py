"""From packed frames to one vector for each clip."""

import torch
from torch import Tensor, nn

from novadist.encoders.packing import sum_by


class AttentionPooling(nn.Module):
    """A softmax over each clip's frames of their products with one shared vector. It starts as the mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(width))

    def forward(self, frames: Tensor, owner: Tensor, clips: int) -> Tensor:
        scores = frames @ self.query
        highest = scores.new_full((clips,), -torch.inf).scatter_reduce(0, owner, scores.detach(), "amax")
        weights = (scores - highest[owner]).exp()[:, None]
        return sum_by(weights * frames, owner, clips) / sum_by(weights, owner, clips)
