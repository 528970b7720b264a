"""A finished run's metrics, broken down for reports."""

from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from novadist.data.clips import Clips
from novadist.evaluation.summary import Snapshot, logits_of
from novadist.model.options import ModelOptions
from novadist.training.job import Job

HEADLINES = {"ua": "UA", "wa": "WA", "macro_f1": "Macro-F1"}
LAST_STEPS = 10


def codebook_use(metrics: list[dict[str, Any]], options: ModelOptions) -> float | None:
    """The fraction of the codewords that a batch uses, over the last steps."""
    if options.fusion == "continuous":
        return None
    return fmean(row["codes_in_use"] for row in metrics[-LAST_STEPS:]) / options.codebook_size


class Point(NamedTuple):
    """One trial in the sensitivity charts of one key."""

    value: Any
    """Of the key."""
    metrics: dict[str, float | None]
    """By the title of the chart that shows each."""
    series: str
    finished: bool
    """False for a trial that was stopped early. It is drawn hollow."""
    tooltip: str


def varied(points_by_key: dict[str, list[Point]]) -> dict[str, list[Point]]:
    """Only the keys that took several values."""
    return {key: points for key, points in points_by_key.items() if len({str(point.value) for point in points}) > 1}


class Predictions(NamedTuple):
    """One model's predictions for the labelled clips of one dataset."""

    job: Job
    position: int
    clips: Clips
    snapshot: Snapshot

    def _counts(self, group: np.ndarray) -> np.ndarray:
        classes = len(self.job.classes)
        predicted = logits_of(self.snapshot, self.position, self.clips).argmax(1)
        counts = np.zeros((group.max() + 1, classes, classes), dtype=np.int32)
        np.add.at(counts, (group, self.clips.label, predicted), 1)
        return counts

    def counts_by(self, column: str) -> dict[str | None, np.ndarray]:
        """A confusion matrix for each speaker or language. None stands for the clips that have none."""
        names = self.job.datasets[self.position].index[column].take(self.clips.row)
        distinct = names.unique()
        return dict(zip(distinct.to_pylist(), self._counts(pc.index_in(names, distinct).to_numpy()), strict=True))

    def resampling_units(self) -> tuple[str, np.ndarray]:
        """What can be resampled, and its confusion matrices: speakers, or clips if there are not two known ones."""
        speakers = self.counts_by("speaker")
        if len(speakers.keys() - {None}) > 1:
            return "speakers", np.stack(list(speakers.values()))
        return "clips", self._counts(np.arange(len(self.clips)))
