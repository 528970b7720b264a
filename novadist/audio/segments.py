"""From decoded audio to a model's input, in training and prediction alike: mono, 16 kHz, trimmed, 16-bit clips."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import soxr

from novadist.audio.blocks import SAMPLE_RATE, AudioError, Block
from novadist.audio.decoding import Source, decode

MIN_SAMPLES = SAMPLE_RATE // 10
SEGMENT_SECONDS = 20.0
FULL_SCALE = 2**15
FRAME = SAMPLE_RATE // 50
TRIM_DB, MARGIN_FRAMES = 35, 3
# One 16-bit step, 90 dB under full scale. Dither stays under it, and the faintest real voices above.
SILENT_POWER = FULL_SCALE**-2.0
# Sound is background if it is inaudible, or else quiet and steady.
INAUDIBLE_DB, QUIET_DB, STEADY_DB = -72, -40, 6


class SilentAudio(AudioError):
    """Audio that is readable, and holds no sound."""


class Segment(NamedTuple):
    """A clip, and where in its recording it lies, in seconds."""

    start: float
    end: float
    audio: np.ndarray


def read_segments(
    source: Source,
    start: float = 0.0,
    end: float | None = None,
    longest: float = SEGMENT_SECONDS,
    channel: int | None = None,
) -> Iterator[Segment]:
    """The clips that `prepare` stores for a file, in bounded memory. Silent stretches give none.

    Damage late in a long file is raised after the segments before it have been yielded.
    """
    silent = True
    for segment in split(decode(source, start, end, channel), start, longest):
        if len(segment.audio):
            silent = False
            yield segment
    if silent:
        raise SilentAudio("silent")


def load_clip(source: Source) -> np.ndarray:
    """A whole file as one float32 clip, however long."""
    (segment,) = read_segments(source, longest=math.inf)
    return segment.audio


def split(blocks: Iterable[Block], start: float, longest: float) -> Iterator[Segment]:
    """Segments of up to `longest` seconds, then an empty one that marks where the audio ends."""
    position = 0
    for chunk in _cut_at_pauses(resample(blocks), longest * SAMPLE_RATE):
        if len(chunk) < MIN_SAMPLES:
            length = f"{1000 * len(chunk) // SAMPLE_RATE} ms; the least is {1000 * MIN_SAMPLES // SAMPLE_RATE} ms"
            raise AudioError(f"too short ({length})" if len(chunk) else "a header with no audio")
        if segment := trimmed(chunk, start, position):
            yield segment
        position += len(chunk)
    yield Segment(start + position / SAMPLE_RATE, start + position / SAMPLE_RATE, np.empty(0, np.float32))


def trimmed(audio: np.ndarray, start: float, position: int, shortest: int = MIN_SAMPLES) -> Segment | None:
    """The clip in `audio`, which lies `position` samples after `start` seconds. None if it is silent."""
    if span := _trim(audio, shortest):
        first, last = (start + (position + edge) / SAMPLE_RATE for edge in span)
        return Segment(first, last, _quantise(audio[slice(*span)]))
    return None


def resample(blocks: Iterable[Block], mix: bool = True) -> Iterator[np.ndarray]:
    """Chunks at 16 kHz: mono, or (samples, channels) if they are not to `mix`."""
    # A stream's rate may change midway.
    for (rate, channels), group in groupby(
        blocks, key=lambda block: (block.rate, 1 if mix else block.samples.shape[1])
    ):
        stream = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, channels)
        for samples, _ in group:
            # NaN fails this comparison too. Floats scaled like 32-bit integers pass, and are scaled down later.
            if not np.abs(samples).max(initial=0) <= 2**32:
                raise AudioError("NaN or infinite samples")
            chunk = _downmix(samples) if mix else samples
            yield stream.resample_chunk(chunk) if stream else chunk
        if stream:
            yield stream.resample_chunk(chunk[:0], last=True)


def _downmix(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels. One of opposite polarity is inverted first, or it would cancel the rest."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    channels = np.ascontiguousarray(samples.T)
    energy = np.einsum("cn,cn->c", channels, channels).astype(np.float64)
    reference = np.argmax(energy >= energy.max() / 4)
    opposite = np.einsum("cn,n->c", channels, channels[reference]) < -0.5 * np.sqrt(energy * energy[reference])
    return np.einsum("cn,c->n", channels, np.where(opposite, -1, 1).astype(np.float32)) / len(channels)


def _cut_at_pauses(chunks: Iterable[np.ndarray], longest: float) -> Iterator[np.ndarray]:
    """Chunks of at most `longest` samples that join up to the whole. There is always one, if only an empty one."""
    buffer, buffered = [np.empty(0, np.float32)], 0
    for chunk in chunks:
        buffer.append(chunk)
        buffered += len(chunk)
        while buffered > longest:
            audio = np.concatenate(buffer)
            # The quietest fifth of a second past the middle, but not so late that only a scrap is left.
            first, last = int(0.5 * longest) // FRAME, int(0.9 * longest) // FRAME
            power = np.convolve(_frame_power(audio[first * FRAME : last * FRAME]), np.ones(10), "valid")
            cut = (first + int(power.argmin()) + 5) * FRAME
            yield audio[:cut]
            buffer, buffered = [audio[cut:]], buffered - cut
    yield np.concatenate(buffer)


def _frame_power(audio: np.ndarray) -> np.ndarray:
    """The variance of each whole 20 ms frame. A constant offset is not sound."""
    frames = audio[: len(audio) // FRAME * FRAME].reshape(-1, FRAME)
    centred = frames - np.einsum("fn->f", frames)[:, None] / FRAME
    return np.einsum("fn,fn->f", centred, centred) / FRAME


def _trim(audio: np.ndarray, shortest: int) -> tuple[int, int] | None:
    """The span left without the quiet edges, at least `shortest` samples long. None if all is silent."""
    power = _frame_power(audio)
    if power[1:-1].max() < SILENT_POWER:  # resampling turns a constant offset into a click at each end
        return None
    loud = np.flatnonzero(power > power.max() * 10 ** (-TRIM_DB / 10))
    first = max(0, int(loud[0] - MARGIN_FRAMES) * FRAME)
    last = min(len(audio), max(int(loud[-1] + 1 + MARGIN_FRAMES) * FRAME, first + shortest))
    return min(first, last - shortest), last


def _quantise(audio: np.ndarray) -> np.ndarray:
    """Rounded to 16 bits. Loudness says something about emotion, so only a clip above full scale is turned down."""
    steps = audio * np.float32(FULL_SCALE / max(1.0, float(np.abs(audio).max())))
    return np.minimum(np.rint(steps), FULL_SCALE - 1).astype(np.int16) * np.float32(1 / FULL_SCALE)
