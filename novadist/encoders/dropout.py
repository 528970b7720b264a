"""Dropout with cheap masks on a CPU, where PyTorch draws a double for each element.

Fine-tuning wav2vec2-base on a CPU takes 13% longer with PyTorch's dropout.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16  # each element takes 16 random bits


def _apply_mask(values: Tensor, keep: Tensor, scale: float) -> Tensor:
    result = keep.to(values.dtype)
    return torch.addcmul(values.new_zeros(()), result, values, value=scale, out=result)


class _Mask(torch.autograd.Function):
    """Makes one new tensor each way and stores the mask as bytes. Without this, fine-tuning takes 6% longer."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return _apply_mask(values, keep, scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _apply_mask(gradient, ctx.saved_tensors[0], ctx.scale), None, None


def dropout(values: Tensor, p: float) -> Tensor:
    if not p or values.device.type != "cpu":
        return nn.functional.dropout(values, p)
    # Seeded from PyTorch's generator, so that seeds and activation checkpointing repeat the mask.
    random = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = random.random_raw(-(-values.numel() // 4)).view(np.uint16)[: values.numel()]
    keep = torch.from_numpy((draws >= min(round(p * _LEVELS), _LEVELS - 1)).view(np.uint8))
    return _Mask.apply(values, keep.view(values.shape), 1 / (1 - p))


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input
