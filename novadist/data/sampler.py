"""Which clips make each step's batch, and which worker takes each. Both are pure functions of seed and step."""

from dataclasses import replace

import numpy as np

from novadist.data.clips import Clips, Windows


class BatchSampler:
    """Endless batches from shuffled epochs over some clips. `name` keeps the streams of one seed apart.

    Batches are never grouped by length: length goes with emotion, and Sinkhorn assumes a fair draw.
    """

    def __init__(self, clips: Clips, batch_size: int, windows: Windows, seed: int, name: int) -> None:
        self.clips, self.windows, self.key = clips, windows, (seed, name)
        self.batch_size = min(batch_size, len(clips))
        self.steps_per_epoch = -(-len(clips) // batch_size)
        self._shuffled = (-1, np.zeros(0, dtype=np.int64))

    def _random(self, purpose: int, count: int) -> np.random.Generator:
        return np.random.default_rng([*self.key, purpose, count])

    def batch(self, step: int) -> Clips:
        if not self.batch_size:
            return self.clips
        epoch, position = divmod(step, self.steps_per_epoch)
        shuffled = self._shuffled
        if shuffled[0] != epoch:
            shuffled = self._shuffled = (epoch, self._random(0, epoch).permutation(len(self.clips)))
        # An epoch's last batch is filled up from its first, so that every batch has one size and no clip twice.
        chosen = self.clips[shuffled[1].take(position * self.batch_size + np.arange(self.batch_size), mode="wrap")]
        window = self._random(1, step).integers(self.windows.counts(chosen.samples))
        return replace(chosen, window=window)


def sample(clips: Clips, groups: np.ndarray, most: int, seed: int) -> Clips:
    """Up to `most` clips of each group, drawn at random and kept in order."""
    shuffled = np.random.default_rng([seed, 2]).permutation(len(clips))
    chosen = [shuffled[groups[shuffled] == group][:most] for group in np.unique(groups)]
    return clips[np.sort(np.concatenate([shuffled[:0], *chosen]))]
