"""Dropout whose masks cost little on a CPU, where PyTorch draws a double for each element."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate or values.device.type != "cpu":
        return nn.functional.dropout(values, rate)
    # Seeded from PyTorch's generator, so that seeds and activation checkpointing repeat the mask.
    random = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = random.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    kept = torch.from_numpy((draws >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8))
    return values * kept.view(values.shape).to(values.dtype).mul_(1 / (1 - rate))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
