"""The convolutions that turn waveforms into frames in wav2vec 2.0 and its relatives."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from novadist.encoders.convolution import convolve, taps_outermost
from novadist.encoders.packing import Spans
from novadist.encoders.transformer import activation

# Frames at a time: what fits a CPU's cache, or keeps a GPU busy. Sizes go up in steps, since in bfloat16 each
# new one costs a CPU a compilation of its kernels.
CPU_TILE, GPU_TILE, TILE_STEP = 64, 2048, 4


def hop_and_reach(kernels: list[int], strides: list[int]) -> tuple[int, int]:
    """The samples from one frame to the next, and those that one frame sees."""
    hop = reach = 1
    for kernel, stride in zip(kernels, strides, strict=True):
        hop, reach = hop * stride, reach + (kernel - 1) * hop
    return hop, reach


class WaveFrontEnd(nn.Module):
    """Runs on all clips end to end. Each starts on a whole hop, and the frames that see two clips are dropped."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        widths, self.kernels, self.strides = config["conv_dim"], config["conv_kernel"], config["conv_stride"]
        self.hop, self.reach = hop_and_reach(self.kernels, self.strides)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(*shape, bias=config["conv_bias"])
            for shape in zip([1, *widths], widths, self.kernels, self.strides, strict=False)
        )
        self.over_time = over_time = config["feat_extract_norm"] == "group"
        self.norms = nn.ModuleList([nn.GroupNorm(widths[0], widths[0])] if over_time else map(nn.LayerNorm, widths))
        self.activation = activation(config["feat_extract_activation"])

    def _taps(self, samples: Tensor) -> Tensor:
        """The first layer's inputs (hops, positions, kernel + 1), with a 1 for its bias."""
        taps = pad(samples.unfold(0, self.kernels[0], self.strides[0]), (0, 1), value=1.0)
        return taps.unflatten(0, (-1, self.hop // self.strides[0]))

    def _moments(self, taps: Tensor, spans: Spans, samples: list[int]) -> Tensor:
        """The mean products (clips, kernel + 1, kernel + 1) of the inputs that lie wholly within each clip."""
        counts = Spans.of([(own - self.kernels[0]) // self.strides[0] + 1 for own in samples], taps.device).sizes
        left = counts[spans.owner] - spans.place * taps.shape[1]
        within = torch.arange(taps.shape[1], device=taps.device) < left[:, None]
        parts = (a.double() * b[..., None] for a, b in zip(taps.split(GPU_TILE), within.split(GPU_TILE), strict=True))
        return spans.sums(torch.cat([part.mT @ part for part in parts])) / counts[:, None, None]

    def _first_layers(self, taps: Tensor, spans: Spans, samples: list[int]) -> Tensor:
        """For each clip, the first layer's matrix (kernel + 1, width), with the clip's own group norm in it.

        That norm takes its statistics over time, so padding would change them. The layer is linear, and so they
        follow from those of its few inputs.
        """
        convolution, norm = cast(nn.Conv1d, self.convolutions[0]), cast(nn.GroupNorm, self.norms[0])
        weight = convolution.weight[:, 0].T
        if not self.over_time:
            bias = torch.zeros_like(weight[0]) if convolution.bias is None else convolution.bias
            return torch.cat([weight, bias[None]]).expand(len(samples), -1, -1)
        moments, weight = self._moments(taps, spans, samples), weight.double()
        mean = moments[:, -1:, :-1]
        variance = ((moments[:, :-1, :-1] - mean.mT @ mean) @ weight * weight).sum(1, keepdim=True).clamp_min(0)
        weights = weight * (norm.weight / (variance + norm.eps).sqrt())
        return torch.cat([weights, norm.bias - mean @ weights], dim=1).float()

    def _tile(self, frames: Tensor, layers: list[tuple[Tensor, Tensor | None]]) -> Tensor:
        """From the first convolution's output to the last layer's."""
        for index, (weight, bias) in enumerate(layers):
            frames = convolve(frames, weight, bias, self.strides[index]) if index else frames
            frames = self.activation(frames if self.over_time else self.norms[index](frames))
        return frames

    def forward(self, waveforms: Sequence[Tensor]) -> Tensor:
        layers = [(taps_outermost(layer.weight), layer.bias) for layer in cast(list[nn.Conv1d], self.convolutions)]
        device, hop, samples = layers[0][0].device, self.hop, list(map(len, waveforms))
        hops, spare = [-(-own // hop) for own in samples], (self.reach - 1) // hop
        hops[-1] += TILE_STEP
        zeros = torch.zeros((TILE_STEP + 1) * hop + self.kernels[0])
        spaced = [
            part for clip, own in zip(waveforms, hops, strict=True) for part in (clip, zeros[: own * hop - len(clip)])
        ]
        taps = self._taps(torch.cat([*spaced, zeros[: self.kernels[0] - self.strides[0]]]).to(device))
        spans, kept = Spans.of(hops, device), Spans.of([(own - self.reach) // hop + 1 for own in samples], device)
        firsts, count = self._first_layers(taps, spans, samples), spans.frames - TILE_STEP - spare
        size, tiles = CPU_TILE if taps.is_cpu else GPU_TILE, []
        for start in range(0, count, size):
            own = slice(start, start + min(size, -(-(count - start) // TILE_STEP) * TILE_STEP) + spare)
            frames = taps[own] @ firsts.index_select(0, spans.owner[own])
            tiles.append(self._tile(frames.flatten(0, 1), layers)[:size])
        return torch.cat(tiles).index_select(0, spans.starts[kept.owner] + kept.place)
