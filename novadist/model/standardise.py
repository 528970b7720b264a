"""Taking out what sets one corpus apart from another, by a fixed centre and map for each."""

import torch
from torch import Tensor, nn


class Standardiser(nn.Module):
    """Fitted once, before training, and stored with the model, so a clip alone is treated as in a batch."""

    def __init__(self, domains: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(domains, width))
        self.maps = nn.Buffer(torch.eye(width).repeat(domains, 1, 1))

    def forward(self, frames: Tensor, domain: Tensor, then: Tensor | None = None) -> Tensor:
        """`domain` (frames,) says whose map each frame takes. `then` (outputs, width) is a linear map to follow it."""
        if frames.is_cuda:
            return self.by_all_maps(frames, domain, then)
        result = frames.new_empty(len(frames), frames.shape[1] if then is None else len(then))
        for index in domain.unique().tolist():
            rows = (domain == index).nonzero()[:, 0]
            matrix = self.maps[index] if then is None else self.maps[index] @ then.T
            result.index_copy_(0, rows, frames.index_select(0, rows).sub_(self.centres[index]) @ matrix)
        return result

    def by_all_maps(self, frames: Tensor, domain: Tensor, then: Tensor | None) -> Tensor:
        """The same with more products, which cost a GPU less than asking it which domains are there."""
        matrices = self.maps if then is None else self.maps @ then.T
        mapped = torch.einsum("fw,dwo->fdo", frames - self.centres.index_select(0, domain), matrices)
        return mapped.gather(1, domain.long()[:, None, None].expand(-1, 1, mapped.shape[2]))[:, 0]
