"""Whisper's encoder. It was trained on windows of 30 s, and its frames attend to the silent rest of the window.

That rest hardly depends on the clip. So only the clip's own frames are computed, and they attend to stored keys and
values in place of the rest.
"""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad
from torchaudio.functional import melscale_fbanks

from novadist.encoders.convolution import convolution
from novadist.encoders.dropout import Dropout
from novadist.encoders.options import EncoderSpec
from novadist.encoders.packing import Spans
from novadist.encoders.transformer import Block, BlockConfig, Transformer

RATE, WINDOW, HOP = 16_000, 400, 160
# The spectrum's window and the two convolutions look less far than this past a clip's end.
LOOKAHEAD = 5 * HOP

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


@cache
def _mel_matrices(bands: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """From a window's samples to the real and imaginary parts of its spectrum, and from their squares to the bands."""
    spectrum = torch.fft.rfft(torch.hann_window(WINDOW, dtype=torch.float64).diag())
    filters = melscale_fbanks(WINDOW // 2 + 1, 0, RATE / 2, bands, RATE, "slaney", "slaney")
    return torch.cat([spectrum.real, spectrum.imag], dim=1).float().to(device), filters.repeat(2, 1).to(device)


def _log_mel(waveforms: Sequence[Tensor], steps: Spans, bands: int) -> Tensor:
    """All clips' steps (steps, bands), on their device. By matrix products: a GPU would plan an FFT for each length."""
    device = steps.sizes.device
    padded = [pad(waveform[None], (WINDOW // 2, WINDOW // 2), "reflect")[0] for waveform in waveforms]
    starts = Spans.of(list(map(len, padded)), device).starts[steps.clip_index] + HOP * steps.position
    windows = torch.cat(padded).to(device, non_blocking=True).unfold(0, WINDOW, 1)[starts]
    to_spectrum, to_bands = _mel_matrices(bands, device)
    with torch.autocast(device.type, enabled=False):
        level = ((windows @ to_spectrum).square() @ to_bands).clamp_min(1e-10).log10()
    peaks = level.new_full((len(steps),), -10).scatter_reduce(0, steps.clip_index, level.amax(1), "amax")
    return (level.maximum(peaks[steps.clip_index, None] - 8) + 4) / 4


def _frame_count(samples: int) -> int:
    return (samples // HOP + 1) // 2


class FrontEnd(nn.Module):
    """Runs on all clips end to end, with the zeros between them that each convolution's padding would give."""

    def __init__(self, bands: int, width: int, positions: int, silent_tail: bool) -> None:
        super().__init__()
        self.silent_tail = silent_tail
        self.conv1 = nn.Conv1d(bands, width, 3)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2)
        self.positions = nn.Parameter(torch.empty(positions, width))

    def forward(self, waveforms: Sequence[Tensor]) -> Tensor:
        """From waveforms (samples,) to packed frames (frames, width)."""
        device = self.positions.device
        output = Spans.of([_frame_count(len(waveform)) for waveform in waveforms], device)
        if self.silent_tail:
            window = 2 * HOP * len(self.positions)
            waveforms = [pad(waveform, (0, min(LOOKAHEAD, window - len(waveform)))) for waveform in waveforms]
        lengths = [len(waveform) // HOP for waveform in waveforms]
        # Each clip takes a multiple of 16 rows, so that it meets the same arithmetic wherever it lies, in few shapes.
        steps, spans = Spans.of(lengths, device), Spans.of([length // 16 * 16 + 16 for length in lengths], device)
        in_clip = (spans.position > 0) & (spans.position <= steps.sizes[spans.clip_index])
        mel = _log_mel(waveforms, steps, self.conv1.in_channels)
        rows = spans.starts[steps.clip_index] + steps.position + 2
        frames = mel.new_zeros(spans.frames + 2, mel.shape[1]).index_copy(0, rows, mel)
        frames = gelu(convolution(self.conv1)(frames)) * in_clip[:, None]
        frames = gelu(convolution(self.conv2)(pad(frames, (0, 0, 0, 1))))
        return frames[spans.starts[output.clip_index] // 2 + output.position] + self.positions[output.position]


def reference_voice() -> Tensor:
    """Two synthetic syllables (samples,)."""
    time = torch.arange(RATE // 2, dtype=torch.float64) / RATE
    phase, harmonic = 2 * torch.pi * (190 * time - 70 * time**2), torch.arange(1, 33)[:, None]
    formants = 0.05 + sum(1 / (1 + ((150 * harmonic - peak) / 110) ** 2) for peak in (600, 1400, 2500))
    breath = 0.02 * torch.sin(1e9 * time**2)  # noise that no random generator's version can change
    voice = ((formants / harmonic**0.5 * torch.sin(harmonic * phase)).sum(0) + breath) * torch.sin(4 * torch.pi * time)
    return (voice / (2 * voice.abs().max())).float()


def reference_window(spec: EncoderSpec) -> Tensor:
    """That voice, then silence, which has other keys and values after a voice than alone."""
    voice = reference_voice()
    return pad(voice, (0, 2 * HOP * spec.config["max_source_positions"] - len(voice)))


class Stem(nn.Module):
    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)

    def forward(self, frames: Tensor, spans: Spans) -> Tensor:
        return self.dropout(frames)


def front_end(spec: EncoderSpec) -> nn.Module:
    return FrontEnd(spec.config["num_mel_bins"], spec.width, spec.config["max_source_positions"], spec.silent_tail)


def transformer(spec: EncoderSpec) -> Transformer:
    config = spec.config
    block_config = BlockConfig(
        width=spec.width,
        heads=config["encoder_attention_heads"],
        inner_width=config["encoder_ffn_dim"],
        activation=config["activation_function"],
        norm_first=True,
        norm_epsilon=1e-5,
        dropout=config["dropout"],
        attention_dropout=config["attention_dropout"],
        inner_dropout=config["activation_dropout"],
        tail_frames=config["max_source_positions"] * spec.silent_tail,
    )
    blocks = [Block(block_config) for _ in range(spec.layers[-1])]
    last_norm = block_config.norm() if spec.reaches_last_layer else None
    return Transformer(Stem(block_config.dropout), blocks, spec.layers, last_norm)


def frame_count(spec: EncoderSpec, samples: int) -> int:
    return _frame_count(samples)


def frame_width(spec: EncoderSpec) -> int:
    return spec.width
