"""The emotion lens: a learned calibration of intensity, which is the distance from the origin."""

import torch
from torch import Tensor, nn


class Lens(nn.Module):
    """v ↦ r^α · v / r, with r = ‖v‖ + 1e-8. α is positive and starts at 1."""

    def __init__(self) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(1))

    def forward(self, tangent: Tensor) -> tuple[Tensor, Tensor]:
        """The calibrated vectors, and α: under ZeRO-3 a parameter can be read only inside `forward`."""
        alpha = self.log_alpha.exp()
        radius = torch.linalg.vector_norm(tangent, dim=-1, keepdim=True) + 1e-8
        return tangent * radius ** (alpha - 1), alpha.detach()
