"""Sets of clips from several datasets, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.dataset import Dataset


class Windows:
    """How clips over `max_seconds` are cut into windows of that length."""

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


UNLABELLED = -1


@dataclass(frozen=True)
class Clips:
    """Clips from a run's datasets. Each array has one entry for each clip."""

    dataset: np.ndarray
    """The position of the clip's dataset among the run's."""
    row: np.ndarray
    samples: np.ndarray
    label: np.ndarray
    window: np.ndarray
    """Which of the clip's windows is meant."""
    number: np.ndarray
    """The clip's position in the set that `numbered` was called on."""

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray | slice) -> "Clips":
        return Clips(*(getattr(self, field.name)[which] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence["Clips"]) -> "Clips":
        nothing = np.zeros(0, dtype=np.int32)
        return Clips(*(np.concatenate([nothing, *(getattr(p, field.name) for p in parts)]) for field in fields(Clips)))

    def numbered(self) -> "Clips":
        return replace(self, number=np.arange(len(self), dtype=np.int32))

    def every_window(self, windows: Windows) -> "Clips":
        """Each clip once for each of its windows."""
        counts = windows.counts(self.samples)
        owner = np.repeat(np.arange(len(self)), counts)
        return replace(self[owner], window=np.arange(len(owner)) - (counts.cumsum() - counts)[owner])


def clips_of(datasets: list[Dataset], position: int, split: str, classes: list[str] | None = None) -> Clips:
    """One dataset's clips in `split`. Given `classes`, only those labelled with one of them; else all, unlabelled."""
    dataset = datasets[position]
    keep = np.ones(len(dataset), dtype=bool) if split == "all" else dataset.is_heldout == (split == "heldout")
    labels = np.full(len(dataset), UNLABELLED, dtype=np.int32)
    if classes is not None:
        found = pc.index_in(dataset.index["label"].cast(pa.string()), pa.array(classes, pa.string()))
        labels = found.fill_null(UNLABELLED).to_numpy()
        keep = keep & (labels != UNLABELLED)
    rows = np.flatnonzero(keep).astype(np.int32)
    samples = dataset.samples[rows].astype(np.int64)
    return Clips(np.full_like(rows, position), rows, samples, labels[rows], 0 * rows, 0 * rows)


def default_target_split(dataset: Dataset) -> str:
    """A user's own test clips are not adapted to, even unlabelled, unless the dataset has nothing else."""
    return "train" if dataset.own_split and len(clips_of([dataset], 0, "train")) else "all"


def speaker_numbers(dataset: Dataset) -> np.ndarray:
    """A number for each clip's speaker, or -1 where that is unknown."""
    names = dataset.index["speaker"]
    return pc.index_in(names, names.drop_null().unique()).fill_null(-1).to_numpy()
