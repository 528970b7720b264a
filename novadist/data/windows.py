"""Long clips as windows of one length. Training draws one of them, and prediction averages them all."""

import numpy as np

from novadist.data.audio import SAMPLE_RATE


class Windows:
    def __init__(self, max_seconds: float) -> None:
        self.size = round(max_seconds * SAMPLE_RATE)

    def counts(self, samples: np.ndarray) -> np.ndarray:
        return -(-samples // self.size)

    def lengths(self, samples: np.ndarray) -> np.ndarray:
        return np.minimum(samples, self.size)

    def starts(self, samples: int) -> list[int]:
        """The fewest full windows that cover a clip, evenly spaced, so they may overlap."""
        count = -(-samples // self.size)
        return [(samples - self.size) * index // (count - 1) for index in range(count)] if count > 1 else [0]

    def cut(self, audio: np.ndarray) -> list[np.ndarray]:
        return [audio[start : start + self.size] for start in self.starts(len(audio))]
