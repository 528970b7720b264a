"""Telling a room's steady noise from a voice."""

import numpy as np

from novadist.audio.segments import SAMPLE_RATE

_FRAME = SAMPLE_RATE // 20
INAUDIBLE_DB, QUIET_DB = -72, -40
STEADY_DB = 6


def _decibels(frames: np.ndarray) -> np.ndarray:
    return 10 * np.log10(frames.var(axis=1) + 1e-12)


def is_background(audio: np.ndarray) -> bool:
    """Whether a clip is inaudible, or quiet and steady. Quiet alone will not do: some real sobs peak at -60 dB."""
    frames = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME)
    level = _decibels(frames).max()
    if level >= QUIET_DB:
        return False
    # The difference between samples leaves out hum and rumble, whose level swings from frame to frame.
    hiss = _decibels(np.diff(frames))
    steady = len(frames) >= 10 and hiss.max() - np.percentile(hiss, 20) < STEADY_DB
    return bool(steady or level < INAUDIBLE_DB)
