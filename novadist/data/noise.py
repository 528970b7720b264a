"""A dataset heard through white noise."""

import numpy as np

from novadist.data.dataset import Dataset
from novadist.storage.places import Place


class NoisyDataset(Dataset):
    """A clip's noise is seeded by its checksum, so all runs, seeds and workers hear the same audio."""

    def __init__(self, path: Place, snr: float) -> None:
        super().__init__(path)
        self.snr, self.treatment = snr, f" with white noise at {snr:g} dB"

    def read(self, row: int) -> np.ndarray:
        clean = super().read(row)
        noise = np.random.default_rng(int(self.index["checksum"][int(row)].as_py(), 16)).standard_normal(len(clean))
        gain = np.linalg.norm(clean) / np.linalg.norm(noise) * 10 ** (-self.snr / 20)
        return (clean + gain * noise).astype(np.float32)
