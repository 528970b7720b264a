"""What a held-out split is worth. Only one of speakers that training never met gives a score on new voices."""

import numpy as np
import pyarrow.compute as pc

from novadist.data.clips import clips_of
from novadist.data.dataset import Dataset


def _speakers(dataset: Dataset, rows: np.ndarray) -> set[str | None]:
    return set(pc.unique(dataset.index["speaker"].take(rows)).to_pylist())


def heldout_name(dataset: Dataset, scored: np.ndarray, seen: np.ndarray) -> str:
    """`scored` are rows of the heldout split, and `seen` those of it whose labels training saw after all."""
    ours = _speakers(dataset, scored)
    theirs = _speakers(dataset, np.concatenate([clips_of([dataset], 0, "train").row, seen]))
    if ours & theirs - {None}:
        voices = "speakers shared with training"
    elif None in ours | theirs:
        voices = "speakers unknown" if ours | theirs == {None} else "some speakers unknown"
    elif not dataset.own_split:
        return "held-out speakers"
    else:
        voices = "held-out speakers"
    return f"{'own test/validation split' if dataset.own_split else 'held-out clips'}, {voices}"
