"""The convolutions that turn waveforms into frames in wav2vec 2.0 and its relatives."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from novadist.encoders.convolution import convolution
from novadist.encoders.packing import Spans
from novadist.encoders.transformer import activation

# Frames computed at a time: what fits a CPU's cache, or keeps a GPU busy.
CPU_TILE, GPU_TILE = 64, 2048
# A tile's size is a multiple of this, since in bfloat16 a CPU compiles its kernels for each new size.
TILE_STEP = 4


def hop_and_receptive_field(kernels: list[int], strides: list[int]) -> tuple[int, int]:
    """The samples from one frame to the next, and those that one frame sees."""
    hop = field = 1
    for kernel, stride in zip(kernels, strides, strict=True):
        hop, field = hop * stride, field + (kernel - 1) * hop
    return hop, field


def _first_layer(windows: Tensor, weights: Tensor) -> Tensor:
    """In float32. bfloat16 keeps eight bits of a sample, which moves the features ten times as far as all else."""
    device = windows.device.type
    with torch.autocast(device, enabled=False):
        frames = windows @ weights
    return frames.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else frames


class WaveformFrontEnd(nn.Module):
    """Runs on all clips end to end. Each starts on a whole hop, and the frames that see two clips are dropped."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        widths, self.kernels, self.strides = config["conv_dim"], config["conv_kernel"], config["conv_stride"]
        self.hop, self.receptive_field = hop_and_receptive_field(self.kernels, self.strides)
        self.convolutions = nn.ModuleList(
            nn.Conv1d(*shape, bias=config["conv_bias"])
            for shape in zip([1, *widths], widths, self.kernels, self.strides, strict=False)
        )
        # Either one group norm after the first convolution, or a layer norm after each.
        self.group_norm = config["feat_extract_norm"] == "group"
        self.norms = nn.ModuleList(
            [nn.GroupNorm(widths[0], widths[0])] if self.group_norm else map(nn.LayerNorm, widths)
        )
        self.activation = activation(config["feat_extract_activation"])

    def forward(self, waveforms: Sequence[Tensor]) -> Tensor:
        """From waveforms (samples,) to packed frames (frames, width)."""
        layers = [convolution(layer) for layer in list(self.convolutions)[1:]]
        device, samples = cast(nn.Conv1d, self.convolutions[0]).weight.device, list(map(len, waveforms))
        hop_counts = [-(-length // self.hop) for length in samples]
        hop_counts[-1] += TILE_STEP  # room to round the last tile up
        hops = Spans.of(hop_counts, device)
        windows = self._windows(waveforms, hop_counts, device)
        first_weights = self._first_weights(windows, hops, samples)

        overlap = (self.receptive_field - 1) // self.hop
        total = hops.frames - TILE_STEP - overlap
        tile_size, tiles = CPU_TILE if windows.is_cpu else GPU_TILE, []
        for start in range(0, total, tile_size):
            remaining = -(-(total - start) // TILE_STEP) * TILE_STEP
            tile = slice(start, start + min(tile_size, remaining) + overlap)
            frames = _first_layer(windows[tile], first_weights.index_select(0, hops.clip_index[tile]))
            tiles.append(self._later_layers(frames.flatten(0, 1), layers)[:tile_size])

        output = Spans.of([(length - self.receptive_field) // self.hop + 1 for length in samples], device)
        return torch.cat(tiles).index_select(0, hops.starts[output.clip_index] + output.position)

    def _windows(self, waveforms: Sequence[Tensor], hop_counts: list[int], device: torch.device) -> Tensor:
        """The first convolution's inputs (hops, windows in a hop, kernel + 1), each with a 1 for the bias."""
        kernel, stride = self.kernels[0], self.strides[0]
        zeros, parts = torch.zeros((TILE_STEP + 1) * self.hop + kernel), []
        for waveform, count in zip(waveforms, hop_counts, strict=True):
            parts += [waveform, zeros[: count * self.hop - len(waveform)]]
        joined = torch.cat([*parts, zeros[: kernel - stride]]).to(device)
        return pad(joined.unfold(0, kernel, stride), (0, 1), value=1.0).unflatten(0, (-1, self.hop // stride))

    def _first_weights(self, windows: Tensor, hops: Spans, samples: list[int]) -> Tensor:
        """The first convolution as a matrix for each clip (clips, kernel + 1, width), with its group norm folded in.

        That norm takes its statistics over time, so it must see one clip at a time. The convolution is linear, so
        those statistics follow from the moments of its few inputs.
        """
        first, norm = cast(nn.Conv1d, self.convolutions[0]), cast(nn.GroupNorm, self.norms[0])
        weight = first.weight[:, 0].T
        if not self.group_norm:
            bias = torch.zeros_like(weight[0]) if first.bias is None else first.bias
            return torch.cat([weight, bias[None]]).expand(len(samples), -1, -1)
        moments, weight = self._moments(windows, hops, samples), weight.double()
        mean = moments[:, -1:, :-1]
        # Not `@`: on a GPU, PyTorch 2.14 gives batched outer products to Triton, which needs a C compiler.
        covariance = moments[:, :-1, :-1] - mean.mT * mean
        variance = (covariance @ weight * weight).sum(1, keepdim=True).clamp_min(0)
        scaled = weight * (norm.weight / (variance + norm.eps).sqrt())
        return torch.cat([scaled, norm.bias - mean @ scaled], dim=1).float()

    def _moments(self, windows: Tensor, hops: Spans, samples: list[int]) -> Tensor:
        """The mean outer product (clips, kernel + 1, kernel + 1) of the windows that lie wholly within each clip."""
        device, per_hop = windows.device, windows.shape[1]
        counts = Spans.of([(length - self.kernels[0]) // self.strides[0] + 1 for length in samples], device).sizes
        in_clip = torch.arange(per_hop, device=device) < (counts[hops.clip_index] - hops.position * per_hop)[:, None]
        products = []
        for tile, mask in zip(windows.split(GPU_TILE), in_clip.split(GPU_TILE), strict=True):
            masked = tile.double() * mask[..., None]
            products.append(masked.mT @ masked)
        return hops.sums(torch.cat(products)) / counts[:, None, None]

    def _later_layers(self, frames: Tensor, layers: list[Callable[[Tensor], Tensor]]) -> Tensor:
        """From the first convolution's output (windows, width) to the last layer's (frames, width)."""
        for index in range(len(self.convolutions)):
            if index:
                frames = layers[index - 1](frames)
            frames = self.activation(frames if self.group_norm else self.norms[index](frames))
        return frames
