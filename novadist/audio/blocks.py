"""What both decoders share: blocks of samples, the limits on their input, and their errors."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from novadist.errors import NovadistError

SAMPLE_RATE = 16_000
"""The rate of every model's input."""
MAX_BYTES = 16 * 2**30
MAX_SECONDS = 12 * 3600
MAX_CHANNELS = 64
MIN_RATE, MAX_RATE = 1_000, 768_000


class AudioError(NovadistError):
    """Audio that cannot be used. The message is the reason, without the path; any figures follow in brackets."""


class UnknownFormat(AudioError):
    """No decoder recognises the file."""


class Block(NamedTuple):
    samples: np.ndarray
    """(frames, channels), float32"""
    rate: int


Decoder = Callable[[], Iterator[Block]]
"""Gives a recording from its beginning, each time that it is called."""


def block_length(rate: int, channels: int) -> int:
    """In frames. It is the same for both decoders, so that the container does not change the result."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"sample rate out of range ({rate:,} Hz; the limits are {MIN_RATE:,} and {MAX_RATE:,})")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"channel count out of range ({channels:,}; the limit is {MAX_CHANNELS})")
    return min(int(30 * rate), 2**22 // channels)


def as_float(samples: np.ndarray) -> np.ndarray:
    """Contiguous float32 samples. Integers are PCM, and are scaled to lie between -1 and 1."""
    if samples.dtype.kind != "f":
        samples = samples / 2.0 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    return np.ascontiguousarray(samples, np.float32)


def check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise AudioError(f"too long (the limit is {MAX_SECONDS // 3600} hours)")


def truncated(found: float, declared: float) -> AudioError:
    if not found:
        return AudioError("a header with no audio")
    return AudioError(f"truncated (holds {int(100 * found / declared)}% of what its header promises)")
