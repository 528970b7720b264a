"""Eight-bit matrix products for a frozen encoder on an x86 CPU, through oneDNN.

Each frame has its own scale, and sums of integers are exact. So a frame's result does not depend on its batch.
"""

import os
from functools import cache

import torch
from torch import Tensor, nn

# Adding this to a float32 rounds it to an integer, and leaves that integer plus 128 in the lowest byte.
_ROUNDER = 1.5 * 2**23 + 128
HADAMARD = 16
# Narrower layers spend more time on rounding their inputs than their products save.
NARROWEST = 384


def int8_available() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()


def _largest_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which only seven-bit weights cannot overflow."""
    has = torch.cpu.get_capabilities()
    limited = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA")
    return 127 if (has.get("avx512_vnni") or has.get("avx_vnni")) and not limited else 63


@cache
def hadamard() -> Tensor:
    """Orthogonal and symmetric, (HADAMARD, HADAMARD)."""
    matrix = torch.ones(1, 1)
    while len(matrix) < HADAMARD:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / HADAMARD**0.5


def rotated(rows: Tensor) -> Tensor:
    """Spread each channel over its group, or a few huge ones would set the scale for all.

    Rotating both inputs and weights leaves their product as it was.
    """
    if rows.shape[-1] % HADAMARD:
        return rows
    return (rows.reshape(-1, HADAMARD) @ hadamard()).view_as(rows)


def quantised(rows: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    """`rows` (n, width) as bytes around 128, and each row's scale (n, 1) in their precision."""
    wide = rows.to(torch.float32, copy=True)
    # Rounding the scale to bfloat16 moves the largest value by under a half, so it still rounds to `largest`.
    scale = torch.maximum(wide.amax(1, keepdim=True), -wide.amin(1, keepdim=True)).clamp_min_(1e-30) / largest
    scale = scale.to(rows.dtype)
    # PyTorch's own rounding and conversion to bytes take eight times as long.
    return wide.mul_(scale.float().reciprocal()).add_(_ROUNDER).view(torch.int32).to(torch.uint8), scale


class Int8Linear(nn.Module):
    """Stands in for a frozen linear layer."""

    def __init__(self, weight: Tensor, bias: Tensor | None, precision: torch.dtype) -> None:
        super().__init__()
        unsigned, scale = quantised(rotated(weight), _largest_weight())
        self.packed = torch.ops.onednn.qlinear_prepack(unsigned.bitwise_xor_(128).view(torch.int8), None)
        self.scale, self.zeros = scale[:, 0], torch.zeros(len(scale), dtype=torch.long)
        self.bias = (self.zeros if bias is None else bias).to(precision, copy=True)

    def forward(self, frames: Tensor) -> Tensor:
        rows, precision = frames.flatten(0, -2), self.bias.dtype
        # Unsigned, because signed inputs fall to a reference kernel that is a thousand times slower.
        unsigned, scale = quantised(rotated(rows).to(precision))
        product = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.packed, self.scale, self.zeros, None, 1.0, 0, precision, "none", [], ""
        )
        return product.mul_(scale).add_(self.bias).unflatten(0, frames.shape[:-1])


class Int8Convolution(Int8Linear):
    """On frames (time, channels), with no padding."""

    def __init__(self, layer: nn.Conv1d, precision: torch.dtype) -> None:
        super().__init__(layer.weight.mT.flatten(1), layer.bias, precision)
        self.taps, self.stride = layer.kernel_size[0], layer.stride[0]

    def forward(self, frames: Tensor) -> Tensor:
        return super().forward(frames.unfold(0, self.taps, self.stride).mT.flatten(1))


def quantise(model: nn.Module, precision: torch.dtype) -> None:
    """Replace the linear layers and the wide convolutions. They give frames in `precision`."""
    for name, layer in model.named_children():
        if isinstance(layer, nn.Linear):
            setattr(model, name, Int8Linear(layer.weight, layer.bias, precision))
        elif isinstance(layer, nn.Conv1d) and layer.in_channels >= NARROWEST:
            setattr(model, name, Int8Convolution(layer, precision))
        else:
            quantise(layer, precision)
