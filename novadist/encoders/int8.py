"""Eight-bit matrix products for a frozen encoder on an x86 CPU, through oneDNN.

Each frame has its own scale, and sums of integers are exact. So a frame's result does not depend on its batch.
"""

from functools import cache

import torch
from torch import Tensor, nn

from novadist.threads import side_by_side

# Adding this to a float32 rounds it to an integer, and leaves that integer plus 128 in the lowest byte.
_ROUNDER = 1.5 * 2**23 + 128
HADAMARD = 16
# Narrower layers spend more time on rounding their inputs than their products save.
NARROWEST = 384


def int8_available() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx2")) and torch.backends.mkldnn.is_available()


def _product(unsigned: Tensor, packed: Tensor, scale: Tensor, precision: torch.dtype) -> Tensor:
    """Of inputs around 128: signed ones would fall to a reference kernel that is a thousand times slower."""
    zeros = torch.zeros(len(scale), dtype=torch.long)
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 128, packed, scale, zeros, None, 1.0, 0, precision, "none", [], ""
    )


@cache
def _largest_weight() -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which only seven-bit weights cannot overflow."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((64, 64), 127, dtype=torch.int8), None)
    sums = _product(torch.full((64, 64), 255, dtype=torch.uint8), packed, torch.ones(64), torch.float32)
    return 127 if (sums == 64 * 127 * 127).all() else 63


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


def quantised_weight(weight: Tensor, largest: int = 127) -> tuple[Tensor, Tensor]:
    """`weight` (outputs, inputs), rotated and as signed bytes, and each output's scale."""
    unsigned, scale = quantised(rotated(weight), largest)
    return unsigned.bitwise_xor_(128).view(torch.int8), scale[:, 0]


class Int8Linear(nn.Module):
    """Stands in for a frozen linear layer."""

    def __init__(self, weight: Tensor, bias: Tensor | None, precision: torch.dtype) -> None:
        super().__init__()
        signed, self.scale = quantised_weight(weight, _largest_weight())
        self.packed = torch.ops.onednn.qlinear_prepack(signed, None)
        self.bias = (torch.zeros(len(weight)) if bias is None else bias).to(precision, copy=True)

    def forward(self, frames: Tensor) -> Tensor:
        precision = self.bias.dtype
        unsigned, scale = quantised(rotated(frames.flatten(0, -2)).to(precision))
        product = _product(unsigned, self.packed, self.scale, precision)
        if precision == torch.bfloat16:  # in float32, whether that is fused would depend on a value's place
            return torch.addcmul(self.bias, product, scale, out=product).unflatten(0, frames.shape[:-1])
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

    def replace(name: str) -> None:
        layer = model.get_submodule(name)
        if isinstance(layer, nn.Linear):
            model.set_submodule(name, Int8Linear(layer.weight, layer.bias, precision))
        elif isinstance(layer, nn.Conv1d) and layer.in_channels >= NARROWEST:
            model.set_submodule(name, Int8Convolution(layer, precision))

    side_by_side(replace, [name for name, _ in model.named_modules()], torch.get_num_threads())
