"""Self-attention within each clip of packed frames: a loop over the clips on a CPU, and one kernel on a GPU.

Every form takes queries, keys and values `qkv` (frames, 3, heads, head width), and gives (frames, heads, head width).
"""

from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from novadist.encoders.dropout import dropout
from novadist.encoders.packing import Spans
from novadist.encoders.rebuilding import Builder, call_rebuilding
from novadist.encoders.tail import NEAR, STEP, ShortTail


class GatedBias(NamedTuple):
    """WavLM's bias for relative position."""

    table: Tensor
    """(heads, longest, longest)"""
    gates: Tensor
    """(frames, heads): each query's scale for its row of the table."""


def attend(
    qkv: Tensor, spans: Spans, bias: GatedBias | None, dropout_p: float, tail: Tensor | ShortTail | None = None
) -> Tensor:
    """`tail` (2, heads, window, head width) holds Whisper's keys and values for the silence after a clip."""
    if isinstance(tail, Tensor):
        attention = padded_attention_with_tail if qkv.is_cuda else looped_attention_with_tail
        return attention(qkv, spans, tail, dropout_p)
    if tail is not None:
        return looped_attention_with_short_tail(qkv, spans, tail)
    if not qkv.is_cuda:
        return looped_attention(qkv, spans, bias, dropout_p)
    if qkv.dtype == torch.bfloat16 and qkv.shape[-1] in range(8, 129, 8) and bias is None and _has_flash(qkv.device):
        return flash_attention(qkv, spans, dropout_p)
    return padded_attention(qkv, spans, bias, dropout_p)


def _one_clip(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_p: float) -> Tensor:
    """From three of (heads, length, head width) to (length, heads, head width)."""
    if dropout_p or query.requires_grad:
        # The fused CPU kernel has no dropout, and its backward pass in bfloat16 is several times slower.
        scores = query * query.shape[-1] ** -0.5 @ key.mT
        output = dropout((scores if bias is None else scores + bias).softmax(-1), dropout_p) @ value
    else:
        output = scaled_dot_product_attention(query[None], key[None], value[None], bias)[0]
    return output.transpose(0, 1)


def looped_attention(qkv: Tensor, spans: Spans, bias: GatedBias | None, dropout_p: float) -> Tensor:
    lengths = spans.sizes.tolist()
    gates = bias.gates.split(lengths) if bias else ()
    outputs = []
    for index, clip in enumerate(qkv.split(lengths)):
        query, key, value = (part.transpose(0, 1) for part in clip.unbind(1))
        clip_bias = gates[index].T[:, :, None] * bias.table[:, : len(clip), : len(clip)] if bias else None
        outputs.append(_one_clip(query, key, value, clip_bias, dropout_p))
    return torch.cat(outputs)


def looped_attention_with_tail(qkv: Tensor, spans: Spans, tail: Tensor, dropout_p: float) -> Tensor:
    """Each clip's keys and values replace the first rows of `tail`."""
    clips = [clip.permute(1, 2, 0, 3) for clip in qkv.split(spans.sizes.tolist())]  # (3, heads, length, head width)
    window, outputs = tail.to(qkv.dtype, copy=True), {}
    # Shortest first, so that each clip overwrites the one before, and a single copy of the tail serves them all.
    for index, clip in sorted(enumerate(clips), key=lambda entry: entry[1].shape[2]):
        window = window.clone() if qkv.requires_grad else window
        window[:, :, : clip.shape[2]] = clip[1:]
        outputs[index] = _one_clip(clip[0], window[0], window[1], None, dropout_p)
        window = window.detach()
    return torch.cat([outputs[index] for index in range(len(clips))])


def looped_attention_with_short_tail(qkv: Tensor, spans: Spans, tail: ShortTail) -> Tensor:
    outputs = []
    for clip in qkv.split(spans.sizes.tolist()):
        clip = clip.permute(1, 2, 0, 3)
        (key, value), bias = tail.window(clip[1:])
        # On so few keys this is faster than the fused kernel. Each new shape takes time and memory to compile.
        query = pad(clip[0], (0, 0, 0, -(clip.shape[2] + NEAR) % STEP))
        weights = torch.baddbmm(bias, query, key.mT, alpha=key.shape[-1] ** -0.5).softmax(-1)
        outputs.append((weights @ value)[:, : clip.shape[2]].transpose(0, 1))
    return torch.cat(outputs)


def _pad(frames: Tensor, rows: Tensor, spans: Spans) -> Tensor:
    """From (frames, ...) to (clips, longest, ...), given each frame's row among those clips × longest."""
    padded = frames.new_zeros(len(spans) * spans.longest, *frames.shape[1:])
    return padded.index_copy(0, rows, frames).unflatten(0, (len(spans), spans.longest))


def _unpad(output: Tensor, rows: Tensor) -> Tensor:
    """From (clips, heads, longest, head width) to (frames, heads, head width)."""
    return output.transpose(1, 2).flatten(0, 1).index_select(0, rows)


def padded_attention(qkv: Tensor, spans: Spans, bias: GatedBias | None, dropout_p: float) -> Tensor:
    """Only attention sees the padding, and not the far larger linear layers."""
    rows = spans.clip_index * spans.longest + spans.position

    def padded(frames: Tensor) -> Tensor:
        return _pad(frames, rows, spans).transpose(1, 2)

    def mask() -> Tensor:
        real = (torch.arange(spans.longest, device=qkv.device) < spans.sizes[:, None])[:, None, None]
        if not bias:
            return real
        gates = padded(bias.gates)[..., None].to(qkv.dtype).contiguous()
        return (gates * bias.table.to(qkv.dtype).contiguous()).masked_fill_(~real, -torch.inf)

    builders: list[Builder] = [*(partial(padded, part) for part in qkv.unbind(1)), mask]
    attention = partial(scaled_dot_product_attention, dropout_p=dropout_p)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):  # cuDNN would plan anew for each length
        if spans.lengths is None:  # a batch of fixed shape is mostly padding here, and every layer would keep it
            return _unpad(call_rebuilding(attention, builders), rows)
        return _unpad(attention(*(build() for build in builders)), rows)


def padded_attention_with_tail(qkv: Tensor, spans: Spans, tail: Tensor, dropout_p: float) -> Tensor:
    """Every clip has a whole window of keys, so none is masked."""
    clips, window = len(spans), tail.shape[2]
    rows = spans.clip_index * spans.longest + spans.position
    query = _pad(qkv[:, 0], rows, spans).transpose(1, 2)
    windows = tail.to(qkv.dtype).permute(2, 0, 1, 3).repeat(clips, 1, 1, 1)
    # Only the padding clips in a batch of fixed shape can be longer than a window.
    windows.index_copy_(0, spans.clip_index * window + spans.position.clamp_max(window - 1), qkv[:, 1:])
    key, value = windows.unflatten(0, (clips, window)).transpose(1, 3).unbind(2)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return _unpad(scaled_dot_product_attention(query, key, value, None, dropout_p), rows)


def flash_attention(qkv: Tensor, spans: Spans, dropout_p: float) -> Tensor:
    """FlashAttention's variable-length kernel, which needs no padding."""
    # A private operator, because its public wrapper `torch.nn.attention.varlen.varlen_attn` has no dropout.
    bounds = (spans.starts, spans.starts, spans.longest, spans.longest)
    return torch.ops.aten._flash_attention_forward(*qkv.unbind(1), *bounds, dropout_p, False, False)[0]


@cache
def _has_flash(device: torch.device) -> bool:
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device) >= (8, 0)
