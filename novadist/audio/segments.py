"""The one way from a file or an array to the clips that a model hears: mono, 16 kHz, trimmed, in 16-bit steps."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from novadist.audio.blocks import SAMPLE_RATE, AudioError, Block, as_float, block_frames
from novadist.audio.decoding import decode

__all__ = ["SAMPLE_RATE", "AudioError", "Segment", "SilentAudio", "condition", "load_clip", "read_segments"]

MIN_SAMPLES = SAMPLE_RATE // 10
SEGMENT_SECONDS = 20.0
FULL_SCALE = 2**15
FRAME = SAMPLE_RATE // 50
TRIM_DB, MARGIN_FRAMES = 35, 3
# One 16-bit step, 90 dB under full scale. Dither stays under it, and the faintest real voices above.
SILENT_POWER = FULL_SCALE**-2.0


class SilentAudio(AudioError):
    """Audio that is readable, and holds no sound."""


class Segment(NamedTuple):
    """A clip, and where in its recording it lies, in seconds."""

    start: float
    end: float
    audio: np.ndarray


def load_clip(path: Path) -> np.ndarray:
    """A whole file as one float32 clip, however long."""
    return _whole(decode(Path(path)))


def condition(samples: np.ndarray, rate: int) -> np.ndarray:
    """What `load_clip` gives for a file of these samples, of shape (n,) or (n, channels). Integers are PCM."""
    return _whole(array_blocks(samples, rate))


def array_blocks(samples: np.ndarray, rate: int) -> Iterator[Block]:
    samples = np.asarray(samples)
    is_pcm = samples.dtype.name in ("uint8", "int8", "int16", "int32")
    if samples.ndim not in (1, 2) or not (is_pcm or samples.dtype.kind == "f"):
        expected = "floats or 8-, 16- or 32-bit integers of shape (n,) or (n, channels)"
        raise AudioError(f"not an array of audio ({samples.dtype} of shape {samples.shape}; expected {expected})")
    frames = samples[:, None] if samples.ndim == 1 else samples
    size = block_frames(rate, frames.shape[1])
    return (Block(as_float(frames[first : first + size]), rate) for first in range(0, len(frames), size))


def read_segments(
    path: Path | bytes,
    start: float = 0.0,
    end: float | None = None,
    longest: float = SEGMENT_SECONDS,
    channel: int | None = None,
) -> Iterator[Segment]:
    """The clips that `prepare` stores for a file, in bounded memory. Silent stretches give none.

    Damage late in a long file is raised after the segments before it have been given.
    """
    return _segments(decode(path if isinstance(path, bytes) else Path(path), start, end, channel), start, longest)


def _whole(blocks: Iterable[Block]) -> np.ndarray:
    (segment,) = _segments(blocks, 0.0, math.inf)
    return segment.audio


def _segments(blocks: Iterable[Block], start: float, longest: float) -> Iterator[Segment]:
    heard = False
    for segment in segments_and_end(blocks, start, longest):
        if len(segment.audio):
            heard = True
            yield segment
    if not heard:
        raise SilentAudio("silent")


def segments_and_end(blocks: Iterable[Block], start: float, longest: float) -> Iterator[Segment]:
    """The segments, then an empty one where the audio ends."""
    position = 0
    for piece in _cut_at_pauses(_resampled(blocks), longest * SAMPLE_RATE):
        if len(piece) < MIN_SAMPLES:
            length = f"{1000 * len(piece) // SAMPLE_RATE} ms; the least is {1000 * MIN_SAMPLES // SAMPLE_RATE} ms"
            raise AudioError(f"too short ({length})" if len(piece) else "a header with no audio")
        if span := _sounding_span(piece):
            first, last = (start + (position + edge) / SAMPLE_RATE for edge in span)
            yield Segment(first, last, _rounded(piece[slice(*span)]))
        position += len(piece)
    yield Segment(start + position / SAMPLE_RATE, start + position / SAMPLE_RATE, np.empty(0, np.float32))


def _resampled(blocks: Iterable[Block]) -> Iterator[np.ndarray]:
    for rate, alike in groupby(blocks, key=lambda block: block.rate):  # a stream's rate may change midway
        stream = None if rate == SAMPLE_RATE else soxr.ResampleStream(rate, SAMPLE_RATE, 1)
        for samples, _ in alike:
            # NaN fails this comparison too. Floats scaled like 32-bit integers pass, and are scaled down later.
            if not np.abs(samples).max(initial=0) <= 2**32:
                raise AudioError("NaN or infinite samples")
            mono = _mixed_down(samples)
            yield stream.resample_chunk(mono) if stream else mono
        if stream:
            yield stream.resample_chunk(np.empty(0, np.float32), last=True)


def _mixed_down(samples: np.ndarray) -> np.ndarray:
    """The mean of the channels. One wired in opposite phase is turned over first, or it would cancel the rest."""
    if samples.shape[1] == 1:
        return samples[:, 0]
    channels = np.ascontiguousarray(samples.T)
    energy = np.einsum("cn,cn->c", channels, channels).astype(np.float64)
    lead = np.argmax(energy >= energy.max() / 4)
    opposite = np.einsum("cn,n->c", channels, channels[lead]) < -0.5 * np.sqrt(energy * energy[lead])
    return np.einsum("cn,c->n", channels, np.where(opposite, -1, 1).astype(np.float32)) / len(channels)


def _cut_at_pauses(chunks: Iterable[np.ndarray], longest: float) -> Iterator[np.ndarray]:
    """Pieces of at most `longest` samples that join up to the whole. There is always one, if only an empty one."""
    pending, held = [np.empty(0, np.float32)], 0
    for chunk in chunks:
        pending.append(chunk)
        held += len(chunk)
        while held > longest:
            audio = np.concatenate(pending)
            # The quietest fifth of a second past the middle, but not so late that only a scrap is left.
            first, last = int(0.5 * longest) // FRAME, int(0.9 * longest) // FRAME
            power = np.convolve(_frame_power(audio[first * FRAME : last * FRAME]), np.ones(10), "valid")
            cut = (first + int(power.argmin()) + 5) * FRAME
            yield audio[:cut]
            pending, held = [audio[cut:]], held - cut
    yield np.concatenate(pending)


def _frame_power(audio: np.ndarray) -> np.ndarray:
    """The variance of each whole 20 ms frame. A constant offset is not sound."""
    frames = audio[: len(audio) // FRAME * FRAME].reshape(-1, FRAME)
    centred = frames - np.einsum("fn->f", frames)[:, None] / FRAME
    return np.einsum("fn,fn->f", centred, centred) / FRAME


def _sounding_span(audio: np.ndarray) -> tuple[int, int] | None:
    """The samples left when the quiet edges are trimmed, at least MIN_SAMPLES of them. None if all is silent."""
    power = _frame_power(audio)
    if power[1:-1].max() < SILENT_POWER:  # resampling turns a constant offset into a click at each end
        return None
    loud = np.flatnonzero(power > power.max() * 10 ** (-TRIM_DB / 10))
    first = max(0, int(loud[0] - MARGIN_FRAMES) * FRAME)
    last = min(len(audio), max(int(loud[-1] + 1 + MARGIN_FRAMES) * FRAME, first + MIN_SAMPLES))
    return min(first, last - MIN_SAMPLES), last


def _rounded(audio: np.ndarray) -> np.ndarray:
    """Rounded to 16 bits. Loudness says something about emotion, so only a clip above full scale is turned down."""
    steps = audio * np.float32(FULL_SCALE / max(1.0, float(np.abs(audio).max())))
    return np.minimum(np.rint(steps), FULL_SCALE - 1).astype(np.int16) * np.float32(1 / FULL_SCALE)
