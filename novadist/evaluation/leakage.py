"""Noticing that a scored clip is one whose label training saw."""

import numpy as np

from novadist.data.clips import Clips
from novadist.data.dataset import Dataset


def _marks(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    checksums = dataset.index["checksum"].take(rows).to_pylist()
    return np.array([int(checksum[:15], 16) for checksum in checksums], dtype=np.int64)


def audio_marks(datasets: list[Dataset], clips: Clips) -> np.ndarray:
    """Sixty bits of each clip's checksum: few enough to store in a model, and enough never to coincide."""
    return np.unique(np.concatenate([_marks(d, clips.row[clips.dataset == i]) for i, d in enumerate(datasets)]))


def is_marked(dataset: Dataset, rows: np.ndarray, marks: np.ndarray) -> np.ndarray:
    return np.isin(_marks(dataset, rows), marks) if len(marks) else np.zeros(len(rows), dtype=bool)
