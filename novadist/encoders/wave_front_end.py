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
        self.convolutions = nn.ModuleList(
            nn.Conv1d(*shape, bias=config["conv_bias"])
            for shape in zip([1, *widths], widths, self.kernels, self.strides, strict=False)
        )
        self.over_time = over_time = config["feat_extract_norm"] == "group"
        self.norms = nn.ModuleList([nn.GroupNorm(widths[0], widths[0])] if over_time else map(nn.LayerNorm, widths))
        self.activation = activation(config["feat_extract_activation"])

    def _taps(self, samples: Tensor) -> Tensor:
        """The first layer's inputs (positions, kernel + 1), with a 1 for its bias."""
        return pad(samples.unfold(0, self.kernels[0], self.strides[0]), (0, 1), value=1.0)

    def _first_layers(self, waveforms: Sequence[Tensor]) -> Tensor:
        """For each clip, the first layer's matrix (kernel + 1, width), with the clip's own group norm in it.

        That norm takes its statistics over time, so padding would change them. The layer is linear, and so they
        follow from those of its few inputs.
        """
        convolution, norm = cast(nn.Conv1d, self.convolutions[0]), cast(nn.GroupNorm, self.norms[0])
        weight = convolution.weight[:, 0].T
        if not self.over_time:
            bias = torch.zeros_like(weight[0]) if convolution.bias is None else convolution.bias
            return torch.cat([weight, bias[None]]).expand(len(waveforms), -1, -1)
        inputs = (self._taps(waveform.double()) for waveform in waveforms)
        moments, weight = torch.stack([taps.T @ taps / len(taps) for taps in inputs]).to(weight.device), weight.double()
        mean = moments[:, -1:, :-1]
        variance = ((moments[:, :-1, :-1] - mean.mT @ mean) @ weight * weight).sum(1, keepdim=True).clamp_min(0)
        weights = weight * (norm.weight / (variance + norm.eps).sqrt())
        return torch.cat([weights, norm.bias - mean @ weights], dim=1).float()

    def _tile(self, samples: Tensor, firsts: Tensor, layers: list[tuple[Tensor, Tensor | None]]) -> Tensor:
        """`firsts` has the first layer's matrix for each hop of the samples."""
        frames = (self._taps(samples).unflatten(0, (len(firsts), -1)) @ firsts).flatten(0, 1)
        for index, (weight, bias) in enumerate(layers):
            frames = convolve(frames, weight, bias, self.strides[index]) if index else frames
            frames = self.activation(frames if self.over_time else self.norms[index](frames))
        return frames

    def forward(self, waveforms: Sequence[Tensor]) -> Tensor:
        layers = [(taps_outermost(layer.weight), layer.bias) for layer in cast(list[nn.Conv1d], self.convolutions)]
        firsts, (hop, reach) = self._first_layers(waveforms), hop_and_reach(self.kernels, self.strides)
        spare = (reach - 1) // hop  # the hops that a clip takes beyond its number of frames
        hops = [(len(waveform) - reach) // hop + 1 + spare for waveform in waveforms]
        spans, count = Spans.of([*hops[:-1], hops[-1] + TILE_STEP], firsts.device), sum(hops) - spare
        clips = [pad(waveform, (0, own * hop - len(waveform))) for waveform, own in zip(waveforms, hops, strict=True)]
        samples = torch.cat([*clips, torch.zeros((TILE_STEP + 1) * hop)]).to(firsts.device)
        size, overhang, tiles = CPU_TILE if samples.is_cpu else GPU_TILE, self.kernels[0] - self.strides[0], []
        for start in range(0, count, size):
            stop = start + min(size, -(-(count - start) // TILE_STEP) * TILE_STEP) + spare
            own = firsts.index_select(0, spans.owner[start:stop])
            tiles.append(self._tile(samples[start * hop : stop * hop + overhang], own, layers)[:size])
        kept = Spans.of([own - spare for own in hops], samples.device)
        return torch.cat(tiles).index_select(0, spans.starts[kept.owner] + kept.place)
