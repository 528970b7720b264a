"""wav2vec 2.0, which is also the architecture of voc2vec and MMS."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from novadist.encoders.convolution import convolve, convolve_long
from novadist.encoders.dropout import Dropout
from novadist.encoders.packing import Lengths, owners
from novadist.encoders.spec import EncoderSpec
from novadist.encoders.transformer import Block, BlockShape, Transformer, activation

_LAYER, _BLOCK = r"encoder\.layers\.(\d+)\.", r"transformer.blocks.\1."
RENAMES = {
    r"feature_extractor\.conv_layers\.(\d+)\.conv": r"front_end.convolutions.\1",
    r"feature_extractor\.conv_layers\.(\d+)\.layer_norm": r"front_end.norms.\1",
    r"feature_projection\.layer_norm": "transformer.stem.input_norm",
    r"feature_projection\.projection": "transformer.stem.projection",
    r"encoder\.pos_conv_embed\.conv\.parametrizations\.weight\.original0": "transformer.stem.position.magnitude",
    r"encoder\.pos_conv_embed\.conv\.(parametrizations\.weight\.original1|weight)": "transformer.stem.position.weight",
    r"encoder\.pos_conv_embed\.conv": "transformer.stem.position",
    r"encoder\.pos_conv_embed\.batch_norm": "transformer.stem.position.batch_norm",
    r"encoder\.layer_norm": "transformer.stem.output_norm|transformer.last_norm",
    _LAYER + r"attention\.([qkv])_proj": _BLOCK + r"attention.\2",
    _LAYER + r"attention\.out_proj": _BLOCK + "attention.out",
    _LAYER + "layer_norm": _BLOCK + "attention_norm",
    _LAYER + r"feed_forward\.intermediate_dense": _BLOCK + "up",
    _LAYER + r"feed_forward\.output_dense": _BLOCK + "down",
    _LAYER + "final_layer_norm": _BLOCK + "feed_norm",
    _LAYER + r"adapter_layer\.norm": _BLOCK + "adapter.0",
    _LAYER + r"adapter_layer\.linear_1": _BLOCK + "adapter.1",
    _LAYER + r"adapter_layer\.linear_2": _BLOCK + "adapter.3",
}


TILE, TILE_STEP = 64, 4


def _hop_and_reach(kernels: list[int], strides: list[int]) -> tuple[int, int]:
    """The samples from one frame to the next, and those that one frame sees."""
    hop = reach = 1
    for kernel, stride in zip(kernels, strides, strict=True):
        hop, reach = hop * stride, reach + (kernel - 1) * hop
    return hop, reach


class FrontEnd(nn.Module):
    """Runs on one clip at a time, because group norm takes its statistics over time: padding would change them."""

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

    def _folded_first_layer(self, waveform: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer's weight and bias with this clip's group norm in them.

        The layer is linear, so its output's statistics follow from those of its few inputs.
        """
        convolution, norm = cast(nn.Conv1d, self.convolutions[0]), cast(nn.GroupNorm, self.norms[0])
        taps = waveform.double().unfold(0, convolution.kernel_size[0], convolution.stride[0])
        weight, mean = convolution.weight[:, 0].double(), taps.mean(0)
        variance = (weight @ (taps.T @ taps / len(taps) - mean.outer(mean)) * weight).sum(1).clamp_min(0)
        weight = weight * (norm.weight / (variance + norm.eps).sqrt())[:, None]
        return weight.float(), (norm.bias - weight @ mean).float()

    def _tile(self, samples: Tensor, layers: list[tuple[Tensor, Tensor | None]]) -> Tensor:
        frames = samples.unfold(0, self.kernels[0], self.strides[0])
        for index, (weight, bias) in enumerate(layers):
            frames = (
                convolve(frames, weight, bias, self.strides[index])
                if index
                else functional.linear(frames, weight, bias)
            )
            frames = self.activation(frames if self.over_time else self.norms[index](frames))
        return frames

    def forward(self, waveform: Tensor) -> Tensor:
        """In tiles of a few sizes: they fit the CPU's cache, and each new size costs a compilation of its kernels."""
        layers = [(layer.weight, layer.bias) for layer in cast(list[nn.Conv1d], self.convolutions)]
        layers[0] = self._folded_first_layer(waveform) if self.over_time else (layers[0][0][:, 0], layers[0][1])
        hop, reach = _hop_and_reach(self.kernels, self.strides)
        count = (len(waveform) - reach) // hop + 1
        padded, size = functional.pad(waveform, (0, TILE_STEP * hop)), TILE if waveform.device.type == "cpu" else count
        tiles = []
        for start in range(0, count, size):
            frames = min(size, -(-(count - start) // TILE_STEP) * TILE_STEP)
            tiles.append(self._tile(padded[start * hop : (start + frames - 1) * hop + reach], layers))
        return torch.cat(tiles)[:count]


class _StoredBatchNorm(nn.Module):
    """Batch norm by its stored statistics in training too, so that batch mates do not matter."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.running_mean, self.running_var = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def forward(self, frames: Tensor) -> Tensor:
        return functional.batch_norm(frames, self.running_mean, self.running_var, self.weight, self.bias)


class PositionConvolution(nn.Module):
    """One convolution over all clips, with enough zeros between them that none sees another."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, self.kernel = config["hidden_size"], config["num_conv_pos_embeddings"]
        self.groups = config["num_conv_pos_embedding_groups"]
        self.weight = nn.Parameter(torch.empty(width, width // self.groups, self.kernel))
        self.bias = nn.Parameter(torch.empty(width))
        # Some HuBERT checkpoints have a batch norm in place of the weight norm.
        self.batch_norm = _StoredBatchNorm(width) if config.get("conv_pos_batch_norm") else None
        self.magnitude = None if self.batch_norm else nn.Parameter(torch.empty(1, 1, self.kernel))
        self.activation = activation(config["feat_extract_activation"])

    def forward(self, frames: Tensor, lengths: Lengths) -> Tensor:
        weight: Tensor = self.weight
        if self.magnitude is not None:
            weight = weight * (self.magnitude / weight.square().sum((0, 1), keepdim=True).sqrt())
        if self.batch_norm is not None:
            frames = self.batch_norm(frames)
        gap = self.kernel // 2
        places = torch.arange(len(frames), device=frames.device) + gap * owners(lengths, frames.device)
        spaced = frames.new_zeros(len(frames) + gap * (len(lengths) - 1), frames.shape[1]).index_copy(0, places, frames)
        mixed = convolve_long(spaced, weight, self.bias, gap, self.groups)
        return self.activation(mixed.index_select(0, places))


class Stem(nn.Module):
    def __init__(self, config: dict[str, Any], shape: BlockShape) -> None:
        super().__init__()
        inputs = config["conv_dim"][-1]
        normed = config.get("feat_proj_layer_norm", True)
        self.input_norm = nn.LayerNorm(inputs, eps=shape.norm_epsilon) if normed else nn.Identity()
        self.projection = nn.Linear(inputs, shape.width)
        self.input_dropout = Dropout(config["feat_proj_dropout"])
        self.position = PositionConvolution(config)
        self.output_norm = nn.Identity() if shape.norm_first else shape.norm()
        self.dropout = Dropout(shape.dropout)

    def forward(self, frames: Tensor, lengths: Lengths) -> Tensor:
        frames = self.input_dropout(self.projection(self.input_norm(frames)))
        return self.dropout(self.output_norm(frames + self.position(frames, lengths)))


def _language_adapter(config: dict[str, Any]) -> nn.Module | None:
    """The small extra layer in each block of MMS's speech recognisers."""
    width, inner = config["hidden_size"], config.get("adapter_attn_dim")
    if not (inner and config["do_stable_layer_norm"]):
        return None
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))


def front_end(spec: EncoderSpec) -> nn.Module:
    return FrontEnd(spec.config)


def transformer(spec: EncoderSpec) -> Transformer:
    config = spec.config
    shape = BlockShape(
        width=spec.width,
        heads=config["num_attention_heads"],
        inner_width=config["intermediate_size"],
        activation=config["hidden_act"],
        norm_first=config["do_stable_layer_norm"],
        norm_epsilon=config["layer_norm_eps"],
        dropout=config["hidden_dropout"],
        attention_dropout=config["attention_dropout"],
        inner_dropout=config["activation_dropout"],
    )
    blocks = [Block(shape, _language_adapter(config)) for _ in range(spec.layers[-1])]
    last_norm = shape.norm() if shape.norm_first and spec.reaches_last_layer else None
    return Transformer(Stem(config, shape), blocks, spec.layers, last_norm)


def frame_count(spec: EncoderSpec, samples: int) -> int:
    hop, reach = _hop_and_reach(spec.config["conv_kernel"], spec.config["conv_stride"])
    return (samples - reach) // hop + 1


def frame_width(spec: EncoderSpec) -> int:
    return int(spec.config["conv_dim"][-1])


def shortened(depth: int) -> dict[str, Any]:
    return {"num_hidden_layers": depth}
