"""The one thing that the default assumes of speech: a raised voice goes with high arousal, in any language.

Bursts do not teach this. A growl is low and a whimper is high, while angry speech is bright and sad speech dull,
so a classifier of bursts can name a target's sad clips angry and its angry clips anything else.
"""

import numpy as np
import torch
from torch import Tensor

# Rough places on the arousal axis. A class that is not listed is not expected to be high or low.
LEVELS = {
    "anger": 1.0,
    **dict.fromkeys(["fear", "happy", "elation", "surprise"], 0.5),
    "neutral": -0.5,
    **dict.fromkeys(["sadness", "boredom", "calm"], -1.0),
}
_RATE, _WINDOW = 16_000, 640
_BANDS_HZ = (80, 500, 4000)


def arousal_levels(classes: list[str]) -> Tensor:
    return torch.tensor([LEVELS.get(name, 0.0) for name in classes], dtype=torch.float64)


def vocal_effort(audio: np.ndarray) -> float:
    """The log ratio of energy above 500 Hz to that below, in the clip's louder half. Gain does not change it."""
    frames = np.lib.stride_tricks.sliding_window_view(audio, _WINDOW)[:: _WINDOW // 2]
    power = np.abs(np.fft.rfft((frames - frames.mean(1, keepdims=True)) * np.hanning(_WINDOW))) ** 2
    low, high, _ = np.add.reduceat(power, [round(edge * _WINDOW / _RATE) for edge in _BANDS_HZ], axis=1).T + 1e-12
    return float(np.log(high / low)[low + high >= np.median(low + high)].mean())
