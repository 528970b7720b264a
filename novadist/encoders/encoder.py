"""An encoder of any family: a frozen front end, then a transformer."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from novadist.encoders.convolution import channels_last
from novadist.encoders.families import family
from novadist.encoders.int8 import NARROWEST, int8_available, quantise
from novadist.encoders.options import EncoderSpec
from novadist.encoders.packing import Spans, pack, partition, pool
from novadist.encoders.transformer import Transformer
from novadist.threads import side_by_side

# With more teams, or under five seconds of audio for each, reading the weights would take longer than using them.
MOST_TEAMS, TEAM_SAMPLES = 4, 80_000


def native_precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def uses_int8(precision: str, spec: EncoderSpec, device: torch.device) -> bool:
    """Whether this encoder, if frozen, multiplies in eight bits here."""
    return precision == "auto" and device.type == "cpu" and int8_available() and spec.width >= NARROWEST


def _autocast(precision: torch.dtype, device: torch.device) -> torch.autocast:
    # Here and not around the engine: DeepSpeed's own casting would take the head out of float32 too.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16)


def _shares(samples: np.ndarray) -> list[np.ndarray]:
    """The clips for each team of threads, if they divide evenly. Between eight-bit products, operations are short."""
    for teams in range(MOST_TEAMS, 1, -1):
        if torch.get_num_threads() % teams == 0 and samples.sum() >= teams * TEAM_SAMPLES:
            shares = partition(samples, teams)
            if max(samples[share].sum() for share in shares) <= 1.1 * samples.sum() / teams:
                return shares
    return []


class Backbone(nn.Module):
    """The part of an encoder that can be trained: the transformer, and the combining and pooling of its layers."""

    def __init__(self, transformer: Transformer, spec: EncoderSpec, precision: torch.dtype) -> None:
        super().__init__()
        self.transformer = transformer
        self.spec, self.precision = spec, precision

    def forward(self, frames: Tensor, spans: Spans) -> tuple[Tensor, Spans]:
        """From the front end's frames (frames, front end's width) to the head's (pooled frames, output width)."""
        with _autocast(self.precision, frames.device):
            layers = self.transformer(frames, spans)
        # One at a time, so that a CPU reuses their memory.
        scaled = (rms_norm(layer.float(), layer.shape[1:]) if self.spec.normalise else layer for layer in layers)
        if self.spec.combine == "mean":
            frames = sum(scaled, start=next(scaled).float()) / len(layers)
        else:
            frames = torch.cat(list(scaled), dim=1)
        frames, spans = pool(frames, spans, self.spec.pool_frames)
        return frames.to(self.precision), spans


class Encoder(nn.Module):
    """Built without weights; `load_state_dict(weights, assign=True)` gives it some."""

    def __init__(self, spec: EncoderSpec, precision: torch.dtype) -> None:
        super().__init__()
        self.spec, self.precision, self.int8 = spec, precision, False
        with torch.device("meta"):
            self.front_end = family(spec.family).front_end(spec).requires_grad_(False)
            # Named `context` because stored models and checkpoints name its tensors so.
            self.context = Backbone(family(spec.family).transformer(spec), spec, precision)

    def shorten_tails(self) -> None:
        """While the weights are in float32, so that every machine and an export find the same clusters."""
        if self.spec.silent_tail:
            self.context.transformer.shorten_tails(self.front_end([family(self.spec.family).reference_voice()]))

    def prepare_for_inference(self, int8: bool = False) -> None:
        """Cast and lay out the weights once, as each call would otherwise do again. They cannot be saved after it.

        With `int8` the blocks multiply in eight bits, and attend to a short tail.
        """
        self.requires_grad_(False)
        self.int8 = int8
        if int8:
            self.shorten_tails()
            quantise(self, self.precision)
        for layer in self.modules():
            # The convolution on the raw waveform stays in float32, since its norm is folded into it in float64.
            if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv1d) and layer.in_channels > 1):
                layer.to(self.precision)
                layer.weight.data = channels_last(layer.weight)
            elif layer is not self and callable(fix := getattr(layer, "prepare_for_inference", None)):
                fix(int8)

    @torch.no_grad()
    def front(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
        """The front end's packed frames (frames, width) and their lengths, for 16 kHz waveforms on the host."""
        device = next(self.front_end.parameters()).device
        with _autocast(self.precision, device):
            scaled = [self._scaled(waveform) for waveform in waveforms]
            # A floating-point product may round by its batch's shape, and rounding to eight bits would magnify that.
            frames = torch.cat([self.front_end([clip]) for clip in scaled]) if self.int8 else self.front_end(scaled)
        frame_count = family(self.spec.family).frame_count
        return frames.to(self.precision), [frame_count(self.spec, len(waveform)) for waveform in waveforms]

    def _scaled(self, waveform: Tensor) -> Tensor:
        """In NumPy, since PyTorch would wake all its threads for each clip."""
        samples = waveform.numpy()
        if self.spec.level:
            samples = samples / max(2 * abs(samples).max(), 1e-7)
        if self.spec.standardise_waveform:
            samples = (samples - samples.mean()) / (samples.var() + 1e-7) ** 0.5
        return torch.from_numpy(samples)

    def forward(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
        """Packed frames (frames, spec.output_width), and each clip's number of frames."""
        shares = _shares(np.array(list(map(len, waveforms)))) if self.int8 else []
        if not shares:
            return self._encode(waveforms)
        encoded = side_by_side(lambda share: self._encode([waveforms[index] for index in share]), shares, len(shares))
        clips = [clip for frames, lengths in encoded for clip in frames.split(lengths)]
        return pack([clips[index] for index in np.concatenate(shares).argsort()])

    def _encode(self, waveforms: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
        frames, lengths = self.front(waveforms)
        frames, spans = self.context(frames, Spans.of(lengths, frames.device))
        return frames, spans.lengths
