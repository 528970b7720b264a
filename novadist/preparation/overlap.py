"""The same audio in two places. Clips are the same when their stored samples are."""

import numpy as np
import pyarrow.compute as pc

from novadist.data.dataset import Dataset


def shared_clips(a: Dataset, b: Dataset) -> np.ndarray:
    """The rows of `b` whose audio is also in `a`."""
    return np.flatnonzero(pc.is_in(b.index["checksum"], value_set=pc.unique(a.index["checksum"])).to_numpy())
