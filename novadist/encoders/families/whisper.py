"""Whisper's encoder, run on the clip as it is and not on a window padded to 30 seconds."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu
from torchaudio.transforms import MelSpectrogram

from novadist.encoders.dropout import Dropout
from novadist.encoders.packing import Lengths
from novadist.encoders.spec import EncoderSpec
from novadist.encoders.transformer import Block, BlockShape, Transformer

RATE, WINDOW, HOP = 16_000, 400, 160

_LAYER, _BLOCK = r"encoder\.layers\.(\d+)\.", r"transformer.blocks.\1."
RENAMES = {
    r"encoder\.(conv[12])": r"front_end.\1",
    r"encoder\.embed_positions\.weight": "front_end.positions",
    r"encoder\.layer_norm": "transformer.last_norm",
    _LAYER + r"self_attn\.([qkv])_proj": _BLOCK + r"attention.\2",
    _LAYER + r"self_attn\.out_proj": _BLOCK + "attention.out",
    _LAYER + "self_attn_layer_norm": _BLOCK + "attention_norm",
    _LAYER + "fc1": _BLOCK + "up",
    _LAYER + "fc2": _BLOCK + "down",
    _LAYER + "final_layer_norm": _BLOCK + "feed_norm",
}


class FrontEnd(nn.Module):
    def __init__(self, bands: int, width: int, positions: int) -> None:
        super().__init__()
        with torch.device("cpu"):  # its filters are computed, not loaded
            self.mel = MelSpectrogram(RATE, WINDOW, hop_length=HOP, n_mels=bands, norm="slaney", mel_scale="slaney")
        for module in self.mel.children():
            for name, buffer in list(module.named_buffers()):
                module.register_buffer(name, buffer, persistent=False)
        self.conv1 = nn.Conv1d(bands, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.empty(positions, width))

    def forward(self, waveform: Tensor) -> Tensor:
        with torch.autocast(waveform.device.type, enabled=False):
            level = self.mel(waveform)[:, :-1].clamp_min(1e-10).log10()
            level = (level.maximum(level.max() - 8) + 4) / 4
        frames = gelu(self.conv2(gelu(self.conv1(level[None]))))[0].T
        return frames + self.positions[: len(frames)]


class Stem(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, frames: Tensor, lengths: Lengths) -> Tensor:
        return self.dropout(frames)


def front_end(spec: EncoderSpec) -> nn.Module:
    return FrontEnd(spec.config["num_mel_bins"], spec.width, spec.config["max_source_positions"])


def transformer(spec: EncoderSpec) -> Transformer:
    config = spec.config
    shape = BlockShape(
        width=spec.width,
        heads=config["encoder_attention_heads"],
        inner_width=config["encoder_ffn_dim"],
        activation=config["activation_function"],
        norm_first=True,
        norm_epsilon=1e-5,
        dropout=config["dropout"],
        attention_dropout=config["attention_dropout"],
        inner_dropout=config["activation_dropout"],
    )
    blocks = [Block(shape) for _ in range(spec.layers[-1])]
    return Transformer(Stem(shape.dropout), blocks, spec.layers, shape.norm() if spec.reaches_last_layer else None)


def frame_count(spec: EncoderSpec, samples: int) -> int:
    return (samples // HOP + 1) // 2


def frame_width(spec: EncoderSpec) -> int:
    return spec.width


def shortened(depth: int) -> dict[str, Any]:
    return {"encoder_layers": depth, "decoder_layers": 0}
