"""Moving codewords that no frame uses to where frames are."""

import numpy as np
import torch
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.training.engines.plain import Engine


class Restarts(nn.Module):
    def __init__(self, codebook_size: int, interval: int) -> None:
        super().__init__()
        self.interval = interval
        self.used = nn.Buffer(torch.zeros(codebook_size, dtype=torch.bool))

    @torch.no_grad()
    def forward(
        self, step: int, counts: Tensor, frames: Tensor, places: np.ndarray, engine: Engine, ranks: Collectives
    ) -> int:
        """Returns how many moved. `frames` has a frame of each of this rank's clips, at `places` in the batch."""
        codebook = engine.learner.head.codebook
        if codebook is None or not self.interval:
            return 0
        self.used.logical_or_(counts.to(self.used.device) > 0)
        if step % self.interval:
            return 0
        # In the batch's own order, which is random and the same on any number of workers.
        candidates = ranks.gather(frames)[0][ranks.gather(torch.from_numpy(places))[0].argsort()]
        dead = (~self.used).nonzero()[: len(candidates), 0]
        chosen = torch.linspace(0, len(candidates) - 1, len(dead)).long()
        codebook.shifts[dead] = candidates[chosen] - engine.whole(codebook.words)[dead]
        self.used.zero_()
        return len(dead)
