"""Dividing an evaluation pass among the ranks."""

import numpy as np


def pass_shares(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches. All ranks get as many batches, so a last one may be empty."""
    return np.array_split(np.arange(rank, clips, ranks), -(-clips // (batch_size * ranks)))
