"""Dropout whose masks cost little on a CPU, where PyTorch draws a double for each element."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def _masked(values: Tensor, kept: Tensor, scale: float) -> Tensor:
    result = kept.to(values.dtype)
    return torch.addcmul(values.new_zeros(()), result, values, value=scale, out=result)


class _Masked(torch.autograd.Function):
    """Keeps a byte for each value until the backward pass, and makes one new tensor each way."""

    @staticmethod
    def forward(context: Any, values: Tensor, kept: Tensor, scale: float) -> Tensor:
        context.save_for_backward(kept)
        context.scale = scale
        return _masked(values, kept, scale)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor, None, None]:
        return _masked(slope, context.saved_tensors[0], context.scale), None, None


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate or values.device.type != "cpu":
        return nn.functional.dropout(values, rate)
    # Seeded from PyTorch's generator, so that seeds and activation checkpointing repeat the mask.
    random = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = random.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    kept = torch.from_numpy((draws >= min(round(rate * _LEVELS), _LEVELS - 1)).view(np.uint8))
    return _Masked.apply(values, kept.view(values.shape), 1 / (1 - rate))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
