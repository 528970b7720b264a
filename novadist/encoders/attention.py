"""Self-attention within each clip of packed frames, in the form that suits the device."""

from functools import cached_property
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from novadist.encoders.dropout import dropout
from novadist.encoders.packing import Lengths


class Spans:
    """Where the clips lie. It is made once for all layers, so that its tables go to the device once."""

    def __init__(self, lengths: Lengths, device: torch.device) -> None:
        self.lengths, self.longest, self.device = list(lengths), max(lengths), device

    @cached_property
    def starts(self) -> Tensor:
        """(clips + 1,)"""
        return torch.tensor([*accumulate(self.lengths, initial=0)], dtype=torch.int32, device=self.device)

    @cached_property
    def padding(self) -> tuple[Tensor, Tensor]:
        """Which places of a padded batch (clips, longest) are real, and their flat positions (frames,)."""
        real = torch.arange(self.longest) < torch.tensor(self.lengths)[:, None]
        return real.to(self.device), real.flatten().nonzero()[:, 0].to(self.device)

    def padded(self, frames: Tensor) -> Tensor:
        real, places = self.padding
        return frames.new_zeros(real.numel(), *frames.shape[1:]).index_copy(0, places, frames).unflatten(0, real.shape)


# WavLM's bias for position (heads, longest, longest), and how strongly (frames, heads) each frame heeds it.
Bias = tuple[Tensor, Tensor] | None


def clip_by_clip(qkv: Tensor, spans: Spans, bias: Bias, rate: float) -> Tensor:
    mixed, gates = [], bias[1].split(spans.lengths) if bias else ()
    for number, clip in enumerate(qkv.split(spans.lengths)):
        query, key, value = (part.transpose(0, 1) for part in clip.unbind(1))
        own = gates[number].T[:, :, None] * bias[0][:, : len(clip), : len(clip)] if bias else None
        if rate or query.requires_grad:
            # On a CPU the fused kernel has no dropout, and its backward pass in bfloat16 is several times slower.
            scores = query * query.shape[-1] ** -0.5 @ key.mT
            mixed.append(dropout((scores if own is None else scores + own).softmax(-1), rate) @ value)
        else:
            mixed.append(scaled_dot_product_attention(query[None], key[None], value[None], own)[0])
    return torch.cat([clip.transpose(0, 1) for clip in mixed])


def all_at_once(qkv: Tensor, spans: Spans, bias: Bias, rate: float) -> Tensor:
    """One kernel on a padded batch. Only attention sees the padding, and not the far larger linear layers."""
    (real, places), (query, key, value) = spans.padding, spans.padded(qkv).transpose(1, 3).unbind(2)
    mask = real[:, None, None]
    if bias:
        mask = (spans.padded(bias[1]).mT[..., None] * bias[0]).to(query.dtype).masked_fill(~mask, -torch.inf)
    return scaled_dot_product_attention(query, key, value, mask, rate).transpose(1, 2).flatten(0, 1)[places]


def variable_length(qkv: Tensor, spans: Spans) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.transpose(0, 1).contiguous()
    mixed = varlen_attn(query, key, value, spans.starts, spans.starts, spans.longest, spans.longest)
    assert isinstance(mixed, Tensor)
    return mixed


def attend(qkv: Tensor, spans: Spans, bias: Bias, rate: float) -> Tensor:
    """From queries, keys and values (frames, 3, heads, width) to (frames, heads, width), with dropout at `rate`."""
    if not qkv.is_cuda:
        return clip_by_clip(qkv, spans, bias, rate)
    # PyTorch's variable-length kernel is FlashAttention's, with no dropout and no bias.
    fits = qkv.dtype == torch.bfloat16 and qkv.shape[-1] % 8 == 0 and torch.backends.cuda.is_flash_attention_available()
    if fits and not (rate or bias) and torch.cuda.get_device_capability(qkv.device) >= (8, 0):
        return variable_length(qkv, spans)
    return all_at_once(qkv, spans, bias, rate)
