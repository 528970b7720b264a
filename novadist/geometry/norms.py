"""Lengths of many wide vectors. Radial maps need no more, and on lengths alone they cost next to nothing."""

from typing import Any

import torch
from torch import Tensor


class _Squares(torch.autograd.Function):
    """One pass over the vectors each way, where autograd's own formulas take two forward or three back."""

    @staticmethod
    def forward(context: Any, vectors: Tensor) -> Tensor:
        context.save_for_backward(vectors)
        return torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).square()

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Tensor:
        return context.saved_tensors[0] * (2 * slope)


def squares(vectors: Tensor) -> Tensor:
    """Squared lengths (..., 1)."""
    return _Squares.apply(vectors)


def norms(vectors: Tensor) -> Tensor:
    """Lengths (..., 1), safe to divide by. A radial map takes them as vectors of one dimension, and gives new ones."""
    return squares(vectors).clamp_min(1e-24).sqrt()
