"""Stand-ins for the modules whose packed batches, tiles and FFTs cannot be traced. They take one clip."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, pad

from novadist.encoders.families import whisper
from novadist.encoders.families.wav2vec2 import PositionConvolution
from novadist.encoders.families.wavlm import PositionBias
from novadist.encoders.packing import Spans
from novadist.encoders.transformer import Attention
from novadist.encoders.waveform_front_end import WaveformFrontEnd
from novadist.inference.exporting.blocks import SelfAttention


def _windows(rows: Tensor, taps: int, stride: int) -> Tensor:
    """From (time, channels) to (time / stride, taps × channels)."""
    starts = torch.arange((rows.shape[0] - taps) // stride + 1) * stride
    return rows.index_select(0, (starts[:, None] + torch.arange(taps)).flatten()).reshape(-1, taps * rows.shape[1])


class Convolution(nn.Module):
    """On frames (time, channels), as a linear layer, which can then take 8-bit weights like any other."""

    def __init__(self, original: nn.Conv1d) -> None:
        super().__init__()
        self.taps, self.stride = original.kernel_size[0], original.stride[0]
        self.linear = nn.Linear(self.taps * original.in_channels, original.out_channels, device="meta")
        self.linear.weight = nn.Parameter(original.weight.mT.flatten(1))
        self.linear.register_parameter("bias", cast(nn.Parameter | None, original.bias))

    def forward(self, frames: Tensor) -> Tensor:
        return self.linear(_windows(frames, self.taps, self.stride))


class Waveform(nn.Module):
    def __init__(self, original: WaveformFrontEnd) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(map(Convolution, cast(list[nn.Conv1d], original.convolutions)))
        self.norms, self.group_norm, self.activation = original.norms, original.group_norm, original.activation

    def forward(self, waveform: Tensor) -> Tensor:
        frames = waveform[:, None]
        for index, convolution in enumerate(self.convolutions):
            frames = convolution(frames)
            if not self.group_norm:
                frames = self.norms[index](frames)
            elif index == 0:
                norm, frames = cast(nn.GroupNorm, self.norms[0]), frames - frames.mean(0)
                frames = frames * (norm.weight * ((frames * frames).mean(0) + norm.eps).rsqrt()) + norm.bias
            frames = self.activation(frames)
        return frames


class Whisper(nn.Module):
    def __init__(self, original: whisper.FrontEnd, longest: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = Convolution(original.conv1), Convolution(original.conv2)
        self.lookahead = whisper.LOOKAHEAD * original.silent_tail
        self.window = 2 * whisper.HOP * len(original.positions)
        self.positions = nn.Buffer(original.positions.data[:longest].clone())
        self.to_spectrum, self.to_bands = whisper._mel_matrices(original.conv1.in_channels, torch.device("cpu"))

    def forward(self, waveform: Tensor) -> Tensor:
        positions = torch.arange(whisper._frame_count(waveform.shape[0]))
        waveform = pad(waveform, (0, cast(int, torch.sym_min(self.lookahead, self.window - waveform.shape[0]))))
        waveform = pad(waveform[None], (whisper.WINDOW // 2, whisper.WINDOW // 2), "reflect")[0]
        steps = _windows(waveform[:, None], whisper.WINDOW, whisper.HOP)[:-1]
        level = ((steps @ self.to_spectrum).square() @ self.to_bands).clamp_min(1e-10).log10()
        frames = (level.maximum(level.max() - 8) + 4) / 4
        for convolution in self.conv1, self.conv2:
            frames = gelu(convolution(pad(frames, (0, 0, 1, 1))))
        return frames.index_select(0, positions) + self.positions.index_select(0, positions)


class Position(nn.Module):
    def __init__(self, original: PositionConvolution) -> None:
        super().__init__()
        self.weight, self.bias, self.groups = nn.Buffer(original._weight()), original.bias, original.groups
        self.batch_norm, self.activation = original.batch_norm or nn.Identity(), original.activation

    def forward(self, frames: Tensor, spans: Spans) -> Tensor:
        taps = self.weight.shape[2]
        padded = pad(self.batch_norm(frames).T[None], (taps // 2, (taps - 1) // 2))
        return self.activation(conv1d(padded, self.weight, self.bias, groups=self.groups)[0].T)


class RelativeBias(nn.Module):
    def __init__(self, original: PositionBias, longest: int) -> None:
        super().__init__()
        table = original(longest)
        self.by_offset = nn.Buffer(torch.cat([table[:, 1:, 0].flip(1), table[:, 0]], 1))

    def forward(self, length: int) -> Tensor:
        position = torch.arange(length)
        offsets = position - position[:, None] + self.by_offset.shape[1] // 2
        return self.by_offset.index_select(1, offsets.flatten()).reshape(-1, length, length)


def replace_modules(model: nn.Module, longest: int) -> None:
    """`longest` is the most frames that a clip may have."""
    for name, module in model.named_children():
        match module:
            case WaveformFrontEnd():
                setattr(model, name, Waveform(module))
            case whisper.FrontEnd():
                setattr(model, name, Whisper(module, longest))
            case PositionConvolution():
                setattr(model, name, Position(module))
            case PositionBias():
                setattr(model, name, RelativeBias(module, longest))
            case Attention():
                setattr(model, name, SelfAttention(module, longest))
            case _:
                replace_modules(module, longest)
