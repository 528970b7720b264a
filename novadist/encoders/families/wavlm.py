"""WavLM: wav2vec 2.0 with a gated bias for relative position in its attention."""

import math

import torch
from torch import Tensor, nn

from novadist.encoders.families import wav2vec2
from novadist.encoders.families.wav2vec2 import frame_count, frame_width, front_end
from novadist.encoders.options import EncoderSpec
from novadist.encoders.transformer import Attention, Transformer

__all__ = ["RENAMES", "frame_count", "frame_width", "front_end", "transformer"]

_ATTENTION = r"encoder\.layers\.(\d+)\.attention\."
RENAMES = {
    _ATTENTION + r"rel_attn_embed\.weight": "transformer.position_bias.table",
    _ATTENTION + "gru_rel_pos_const": r"transformer.blocks.\1.attention.gate.scale",
    _ATTENTION + "gru_rel_pos_linear": r"transformer.blocks.\1.attention.gate.linear",
    **wav2vec2.RENAMES,
}


class PositionBias(nn.Module):
    """A learned bias (heads, length, length) for each offset: exact when near, in logarithmic buckets when far."""

    def __init__(self, buckets: int, max_distance: int, heads: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(buckets, heads))
        self.per_side, self.max_distance = buckets // 2, max_distance

    def forward(self, length: int) -> Tensor:
        offsets = torch.arange(1 - length, length, device=self.table.device)
        distance, exact = offsets.abs(), self.per_side // 2
        log_distance = (distance.clamp_min(exact) / exact).log() / math.log(self.max_distance / exact)
        far = (exact + log_distance * (self.per_side - exact)).long().clamp_max(self.per_side - 1)
        buckets = torch.where(distance < exact, distance, far) + (offsets > 0) * self.per_side
        return self.table[buckets].T.unfold(1, length, 1).flip(1)


class Gate(nn.Module):
    """From frames (frames, width) to each frame's scale (frames, heads) for the position bias."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width // heads, 8)
        self.scale = nn.Parameter(torch.empty(1, heads, 1, 1))
        self.heads = heads

    def forward(self, frames: Tensor) -> Tensor:
        scores = self.linear(frames.unflatten(1, (self.heads, -1))).unflatten(2, (2, 4)).sum(3)
        first, second = scores.sigmoid().unbind(2)
        return first * (second * self.scale.flatten() - 1) + 2


def transformer(spec: EncoderSpec) -> Transformer:
    model, heads = wav2vec2.transformer(spec), spec.config["num_attention_heads"]
    model.position_bias = PositionBias(spec.config["num_buckets"], spec.config["max_bucket_distance"], heads)
    for attention in [module for module in model.modules() if isinstance(module, Attention)]:
        attention.gate = Gate(spec.width, heads)
    return model
