"""wav2vec 2.0, which is also the architecture of voc2vec and MMS."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from novadist.encoders.convolution import convolve_by_fft, convolve_directly, kernel_spectra
from novadist.encoders.dropout import Dropout
from novadist.encoders.options import EncoderSpec
from novadist.encoders.packing import Spans
from novadist.encoders.transformer import Block, BlockConfig, Transformer, activation
from novadist.encoders.waveform_front_end import WaveformFrontEnd, hop_and_receptive_field

_LAYER, _BLOCK = r"encoder\.layers\.(\d+)\.", r"transformer.blocks.\1."
_POSITION = r"encoder\.pos_conv_embed\.conv\."
RENAMES = {
    r"feature_extractor\.conv_layers\.(\d+)\.conv": r"front_end.convolutions.\1",
    r"feature_extractor\.conv_layers\.(\d+)\.layer_norm": r"front_end.norms.\1",
    r"feature_projection\.layer_norm": "transformer.stem.input_norm",
    r"feature_projection\.projection": "transformer.stem.projection",
    _POSITION + r"(parametrizations\.weight\.original0|weight_g)": "transformer.stem.position.magnitude",
    _POSITION + r"(parametrizations\.weight\.original1|weight_v|weight)": "transformer.stem.position.weight",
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


class _StoredBatchNorm(nn.Module):
    """Batch norm by its stored statistics in training too, so that no clip depends on the rest of its batch."""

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
        self.register_buffer("fixed_spectra", None, persistent=False)
        self.exact = False

    def _weight(self) -> Tensor:
        if self.magnitude is None:
            return self.weight
        return self.weight * (self.magnitude / self.weight.square().sum((0, 1), keepdim=True).sqrt())

    def prepare_for_inference(self, int8: bool) -> None:
        self.weight.data, self.magnitude = self._weight(), None
        # In float64, a clip's place among the FFT's blocks leaves no trace that rounding to eight bits could magnify.
        self.exact = int8
        self.fixed_spectra: Tensor | None = kernel_spectra(self.weight.double() if int8 else self.weight, self.groups)

    def _convolve(self, frames: Tensor) -> Tensor:
        """By FFT. Without it, fine-tuning wav2vec2-base on a CPU takes 13% longer in float32, and 7% in bfloat16."""
        # A forward pass alone gains in float32 only.
        if frames.is_cpu and torch.is_autocast_enabled("cpu") and not (torch.is_grad_enabled() or self.exact):
            return convolve_directly(frames, self._weight(), self.bias, padding=self.kernel // 2, groups=self.groups)
        spectra = kernel_spectra(self._weight(), self.groups) if self.fixed_spectra is None else self.fixed_spectra
        return convolve_by_fft(frames, spectra, self.bias, self.kernel // 2).to(frames.dtype)

    def forward(self, frames: Tensor, spans: Spans) -> Tensor:
        """From (frames, width) to the same shape."""
        if self.batch_norm is not None:
            frames = self.batch_norm(frames)
        gap = self.kernel // 2
        rows = torch.arange(len(frames), device=frames.device) + gap * spans.clip_index
        spaced = frames.new_zeros(len(frames) + gap * (len(spans) - 1), frames.shape[1]).index_copy(0, rows, frames)
        return self.activation(self._convolve(spaced).index_select(0, rows))


class Stem(nn.Module):
    """From the front end's frames (frames, its width) to the first block's input (frames, width)."""

    def __init__(self, config: dict[str, Any], block_config: BlockConfig) -> None:
        super().__init__()
        input_width = config["conv_dim"][-1]
        has_norm = config.get("feat_proj_layer_norm", True)
        self.input_norm = nn.LayerNorm(input_width, eps=block_config.norm_epsilon) if has_norm else nn.Identity()
        self.projection = nn.Linear(input_width, block_config.width)
        self.input_dropout = Dropout(config["feat_proj_dropout"])
        self.position = PositionConvolution(config)
        self.output_norm = nn.Identity() if block_config.norm_first else block_config.norm()
        self.dropout = Dropout(block_config.dropout)

    def forward(self, frames: Tensor, spans: Spans) -> Tensor:
        frames = self.input_dropout(self.projection(self.input_norm(frames)))
        return self.dropout(self.output_norm(frames + self.position(frames, spans)))


def _language_adapter(config: dict[str, Any]) -> nn.Module | None:
    """The small extra layer in each block of MMS's speech recognisers."""
    width, inner = config["hidden_size"], config.get("adapter_attn_dim")
    if not (inner and config["do_stable_layer_norm"]):
        return None
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))


def front_end(spec: EncoderSpec) -> nn.Module:
    return WaveformFrontEnd(spec.config)


def transformer(spec: EncoderSpec) -> Transformer:
    config = spec.config
    block_config = BlockConfig(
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
    blocks = [Block(block_config, _language_adapter(config)) for _ in range(spec.layers[-1])]
    last_norm = block_config.norm() if block_config.norm_first and spec.reaches_last_layer else None
    return Transformer(Stem(config, block_config), blocks, spec.layers, last_norm)


def frame_count(spec: EncoderSpec, samples: int) -> int:
    hop, receptive_field = hop_and_receptive_field(spec.config["conv_kernel"], spec.config["conv_stride"])
    return (samples - receptive_field) // hop + 1


def frame_width(spec: EncoderSpec) -> int:
    return int(spec.config["conv_dim"][-1])
