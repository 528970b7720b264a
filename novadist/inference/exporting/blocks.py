"""Stand-ins for a block's attention and 8-bit layers. They hold what the kernels need, and can only be traced."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from novadist.encoders.int8 import HADAMARD, NARROWEST, hadamard, quantised_weight
from novadist.encoders.packing import Spans
from novadist.encoders.tail import ShortTail
from novadist.encoders.transformer import Attention
from novadist.inference.exporting import kernels
from novadist.inference.exporting.kernels import call


class Int8Linear(nn.Module):
    """With the very weights of `novadist.encoders.int8`, so that the file and the model share their rounding."""

    def __init__(self, original: nn.Linear) -> None:
        super().__init__()
        self.rotation = torch.eye(1) if original.in_features % HADAMARD else hadamard().clone()
        signed, scales = quantised_weight(original.weight)
        self.weight, self.scales = nn.Buffer(signed.T.contiguous()), nn.Buffer(scales)
        self.bias = nn.Buffer(torch.zeros(len(scales)) if original.bias is None else original.bias.data)

    def forward(self, frames: Tensor) -> Tensor:
        shape = frames.shape[0], len(self.bias)
        return call(kernels.int8_linear, frames, self.weight, self.scales, self.bias, self.rotation, shape=shape)


def quantise(model: nn.Module) -> None:
    for name, layer in model.named_children():
        if isinstance(layer, nn.Linear) and layer.in_features >= NARROWEST:
            setattr(model, name, Int8Linear(layer))
        else:
            quantise(layer)


class WholeTail(nn.Module):
    def __init__(self, tail: Tensor) -> None:
        super().__init__()
        self.tail = nn.Buffer(tail)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values that follow the clip's own (2, heads, rows, head width), and a bias for all of them."""
        return self.tail.index_select(2, torch.arange(frames.shape[0], self.tail.shape[2])), torch.zeros(())


class TabledTail(nn.Module):
    """`ShortTail.window` for every length up to `longest` frames, as tables in half precision."""

    def __init__(self, short: ShortTail, longest: int) -> None:
        super().__init__()
        self.kept = nn.Buffer(torch.tensor([short.kept(length) for length in range(longest + 1)]))
        # Every clip takes the same number of exact rows, and a bias hides those that it should not have.
        reach = int((self.kept - torch.arange(longest + 1)).max())
        self.offsets = nn.Buffer(torch.arange(reach))
        self.near = nn.Buffer(pad(short.tail, (0, 0, 0, longest + reach - short.tail.shape[2])).half())

        ends, steps = self.kept.unique(return_inverse=True)
        windows = [short.far(end) for end in ends.tolist()]
        self.steps, self.far_bias = nn.Buffer(steps), nn.Buffer(torch.stack([window.bias for window in windows]))
        # Few clusters change from one step to the next, and only those are stored again.
        rows = torch.stack([window.rows for window in windows], 1).half()
        is_new = torch.cat([torch.ones_like(rows[0, :1, ..., 0]).bool(), rows.diff(dim=1).any(4).any(0)])
        numbers = is_new.flatten().cumsum(0).view_as(is_new) - 1
        self.far, self.places = nn.Buffer(rows[:, is_new]), nn.Buffer((numbers * is_new).cummax(0).values.int())

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        (_, heads, _, width), count = self.near.shape, len(self.offsets) + self.places.shape[2]
        tables = self.near, self.offsets, self.far, self.places, self.steps
        rows = call(kernels.tail_rows, frames, *tables, shape=(2, heads, count, width))
        shape = heads, 1, frames.shape[0] + count
        return rows, call(kernels.tail_bias, frames, self.kept, self.offsets, self.far_bias, self.steps, shape=shape)


class SelfAttention(nn.Module):
    def __init__(self, original: Attention, longest: int) -> None:
        super().__init__()
        self.original, self.tail = original, None
        if original.tail is not None:
            self.tail = TabledTail(original.short_tail, longest) if original.short_tail else WholeTail(original.tail)
        original.tail = original.short_tail = None
        heads, width = original.config.heads, original.config.width // original.config.heads
        self.no_rows, self.no_bias = torch.zeros(2, heads, 0, width), torch.zeros(())
        self.scale = torch.tensor(width**-0.5)

    def forward(self, frames: Tensor, spans: Spans, table: Tensor | None) -> Tensor:
        rows, bias = (self.no_rows, self.no_bias) if self.tail is None else self.tail(frames)
        if self.original.gate is not None and table is not None:
            bias = self.original.gate(frames).T[:, :, None] * table
        qkv = self.original.project(frames)
        return self.original.out(call(kernels.attention, qkv, rows, bias, self.scale, shape=frames.shape))
