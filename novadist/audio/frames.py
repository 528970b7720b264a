"""Audio at 16 kHz as frames of 32 ms, which is the grain of voice detection. Frame i starts at sample i * HOP."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from novadist.audio.blocks import SAMPLE_RATE

HOP = 512
FRAME_RATE = SAMPLE_RATE / HOP
CHUNK_FRAMES = 1024


def frames_in(seconds: float) -> int:
    return round(seconds * FRAME_RATE)


def with_context(chunks: Iterable[np.ndarray], context: int) -> Iterator[tuple[np.ndarray, slice]]:
    """Overlapping pieces of whole frames, each with the frames that it answers for. Time is the first axis.

    Those have `context` frames on either side, except at the ends of the audio. How it came in chunks does not matter.
    """
    buffer: list[np.ndarray] = []
    before = 0
    for chunk in chunks:
        buffer.append(chunk)
        while sum(map(len, buffer)) >= (length := (before + CHUNK_FRAMES + context) * HOP):
            audio = buffer[0] if len(buffer) == 1 else np.concatenate(buffer)
            yield audio[:length], slice(before, before + CHUNK_FRAMES)
            buffer, before = [audio[length - 2 * context * HOP :]], context
    if sum(map(len, buffer)):
        audio = np.concatenate(buffer)
        padding = [(0, -len(audio) % HOP)] + [(0, 0)] * (audio.ndim - 1)
        yield np.pad(audio, padding, "edge"), slice(before, None)


def power_spectra(audio: np.ndarray, window: int, hop: int) -> np.ndarray:
    """(len(audio) // hop, window // 2 + 1). The bins of one spectrum add up to about the mean square there."""
    windows = sliding_window_view(np.pad(audio, (window - hop) // 2), window)[::hop]
    taper = np.hanning(window).astype(np.float32)
    spectra = np.fft.rfft(windows * (taper * np.float32((2 / window / np.sum(taper**2)) ** 0.5)))
    return spectra.real**2 + spectra.imag**2


def decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-12)


def around(values: np.ndarray, reach: int) -> np.ndarray:
    """A view with a new last axis: the values up to `reach` places away along the old last one."""
    padding = [(0, 0)] * (values.ndim - 1) + [(reach, reach)]
    return sliding_window_view(np.pad(values, padding, "edge"), 2 * reach + 1, axis=-1)


def runs(mask: np.ndarray, bridge: int = 0) -> list[tuple[int, int]]:
    """The start and end of each run of true frames. Gaps shorter than `bridge` do not end one."""
    starts, ends = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    real = starts[1:] - ends[:-1] >= bridge
    return list(
        zip(
            [*starts[:1].tolist(), *starts[1:][real].tolist()],
            [*ends[:-1][real].tolist(), *ends[-1:].tolist()],
            strict=True,
        )
    )
