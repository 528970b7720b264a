"""A finished run's metrics, broken down for reports."""

from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from novadist.data.clips import Clips, speaker_numbers
from novadist.evaluation.metrics import counts_by, resampling_units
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

    @property
    def _predicted(self) -> np.ndarray:
        return logits_of(self.snapshot, self.position, self.clips).argmax(1)

    def counts_by(self, column: str) -> dict[str | None, np.ndarray]:
        """A confusion matrix for each speaker or language. None stands for the clips that have none."""
        names = self.job.datasets[self.position].index[column].take(self.clips.row)
        distinct = names.unique()
        group = pc.index_in(names, distinct).to_numpy()
        counts = counts_by(group, self.clips.label, self._predicted, len(self.job.classes))
        return dict(zip(distinct.to_pylist(), counts, strict=True))

    def resampling_units(self) -> tuple[str, np.ndarray]:
        speakers = speaker_numbers(self.job.datasets[self.position])[self.clips.row]
        return resampling_units(self.clips.label, self._predicted, speakers, len(self.job.classes))
