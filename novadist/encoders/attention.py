"""Self-attention within each clip of packed frames, in the form that suits the device."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from novadist.encoders.dropout import dropout
from novadist.encoders.packing import Spans

# WavLM's bias for position (heads, longest, longest), and how strongly (frames, heads) each frame heeds it.
Bias = tuple[Tensor, Tensor] | None


def _weighted_values(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float) -> Tensor:
    """For one clip on a CPU. All are (heads, frames, width)."""
    if rate or query.requires_grad:
        # The fused kernel has no dropout, and its backward pass in bfloat16 is several times slower.
        scores = query * query.shape[-1] ** -0.5 @ key.mT
        return dropout((scores if bias is None else scores + bias).softmax(-1), rate) @ value
    return scaled_dot_product_attention(query[None], key[None], value[None], bias)[0]


def clip_by_clip(qkv: Tensor, spans: Spans, bias: Bias, rate: float) -> Tensor:
    lengths = spans.sizes.tolist()
    mixed, gates = [], bias[1].split(lengths) if bias else ()
    for number, clip in enumerate(qkv.split(lengths)):
        query, key, value = (part.transpose(0, 1) for part in clip.unbind(1))
        own = gates[number].T[:, :, None] * bias[0][:, : len(clip), : len(clip)] if bias else None
        mixed.append(_weighted_values(query, key, value, own, rate))
    return torch.cat([clip.transpose(0, 1) for clip in mixed])


def all_at_once(qkv: Tensor, spans: Spans, bias: Bias, rate: float) -> Tensor:
    """One kernel on a padded batch. Only attention sees the padding, and not the far larger linear layers."""
    real = torch.arange(spans.longest, device=qkv.device) < spans.sizes[:, None]
    places = spans.owner * spans.longest + spans.place

    def padded(frames: Tensor) -> Tensor:
        return frames.new_zeros(real.numel(), *frames.shape[1:]).index_copy(0, places, frames).unflatten(0, real.shape)

    (query, key, value), mask = padded(qkv).transpose(1, 3).unbind(2), real[:, None, None]
    if bias:
        gates, table = (part.to(query.dtype).contiguous() for part in (padded(bias[1]).mT[..., None], bias[0]))
        mask = (gates * table).masked_fill_(~mask, -torch.inf)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):  # cuDNN would plan anew for each length
        mixed = scaled_dot_product_attention(query, key, value, mask, rate)
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, places)


def clip_by_clip_with_tail(qkv: Tensor, spans: Spans, tail: Tensor, rate: float) -> Tensor:
    """Each clip's keys and values replace the first rows of `tail` (2, heads, window, width)."""
    clips = [clip.permute(1, 2, 0, 3) for clip in qkv.split(spans.sizes.tolist())]
    window, mixed = tail.to(qkv.dtype, copy=True), {}
    # Shortest first, so that each clip covers the one before and a single copy of the tail serves them all.
    for number, clip in sorted(enumerate(clips), key=lambda entry: entry[1].shape[2]):
        window = window.clone() if qkv.requires_grad else window
        window[:, :, : clip.shape[2]] = clip[1:]
        mixed[number] = _weighted_values(clip[0], window[0], window[1], None, rate).transpose(0, 1)
        window = window.detach()
    return torch.cat([mixed[number] for number in range(len(clips))])


def all_at_once_with_tail(qkv: Tensor, spans: Spans, tail: Tensor, rate: float) -> Tensor:
    """The same in one kernel. Every clip has a whole window of keys, so none is masked."""
    clips, rows = len(spans), tail.shape[2]
    places = spans.owner * spans.longest + spans.place
    query = qkv.new_zeros(clips * spans.longest, *qkv.shape[2:]).index_copy(0, places, qkv[:, 0])
    windows = tail.to(qkv.dtype).permute(2, 0, 1, 3).repeat(clips, 1, 1, 1)
    # Only the filler of a batch of fixed shape can be longer than a window.
    windows.index_copy_(0, spans.owner * rows + spans.place.clamp_max(rows - 1), qkv[:, 1:])
    key, value = windows.unflatten(0, (clips, rows)).transpose(1, 3).unbind(2)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        mixed = scaled_dot_product_attention(query.unflatten(0, (clips, -1)).transpose(1, 2), key, value, None, rate)
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, places)


def variable_length(qkv: Tensor, spans: Spans, rate: float) -> Tensor:
    """FlashAttention, called as `torch.nn.attention.varlen` calls it, which does not pass on a dropout rate."""
    edges = (spans.starts, spans.starts, spans.longest, spans.longest)
    mixed: Tensor = torch.ops.aten._flash_attention_forward(*qkv.unbind(1), *edges, rate, False, False)[0]
    return mixed


@cache
def _has_flash(device: torch.device) -> bool:
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device) >= (8, 0)


def attend(qkv: Tensor, spans: Spans, bias: Bias, rate: float, tail: Tensor | None = None) -> Tensor:
    """From queries, keys and values (frames, 3, heads, width) to (frames, heads, width), with dropout at `rate`."""
    if tail is not None:
        return (all_at_once_with_tail if qkv.is_cuda else clip_by_clip_with_tail)(qkv, spans, tail, rate)
    if not qkv.is_cuda:
        return clip_by_clip(qkv, spans, bias, rate)
    if qkv.dtype == torch.bfloat16 and qkv.shape[-1] in range(8, 129, 8) and not bias and _has_flash(qkv.device):
        return variable_length(qkv, spans, rate)
    return all_at_once(qkv, spans, bias, rate)
