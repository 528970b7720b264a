"""Telling a room's steady noise from a voice."""

import numpy as np

from novadist.data.audio import SAMPLE_RATE

_FRAME = SAMPLE_RATE // 20
QUIET_DB = -40
STEADY_DB = 6


def is_background(audio: np.ndarray) -> bool:
    """Whether a clip is both quiet and steady. Level alone will not do: some real sobs lie 60 dB under full scale."""
    # The difference between samples leaves out hum and rumble, whose level swings from frame to frame.
    frames = audio[: len(audio) // _FRAME * _FRAME].reshape(-1, _FRAME)
    level, hiss = (10 * np.log10(values.var(axis=1) + 1e-12) for values in (frames, np.diff(frames)))
    return bool(len(frames) >= 10 and level.max() < QUIET_DB and hiss.max() - np.percentile(hiss, 20) < STEADY_DB)
