"""From the encoder's frames to tangent vectors."""

from torch import Tensor, nn
from torch.nn.functional import linear

from novadist.model.standardise import Standardiser


class Projection(nn.Linear):
    def forward(  # type: ignore[override]
        self, frames: Tensor, owner: Tensor, domains: Tensor, noise: Tensor | None, standardiser: Standardiser | None
    ) -> Tensor:
        """W (standardised frame + its clip's noise) + b, in the order that takes the fewest products."""
        if standardiser is None:
            projected = linear(frames, self.weight, self.bias)
        else:
            projected = standardiser(frames, domains[owner], then=self.weight) + self.bias
        return projected if noise is None else projected + linear(noise, self.weight).index_select(0, owner)
