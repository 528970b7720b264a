"""A saved model's scores on a labelled dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from novadist.data.clips import clips_of
from novadist.data.dataset import Dataset
from novadist.data.loader import prefetched
from novadist.errors import NovadistError
from novadist.evaluation.calibration import calibration_error
from novadist.evaluation.leakage import is_marked
from novadist.evaluation.metrics import scores
from novadist.inference.recogniser import Heard, Recogniser
from novadist.progress import Listener, Progress, ignore


def evaluate(model: Recogniser, dataset: Dataset, split: str = "all", listener: Listener = ignore) -> dict[str, Any]:
    """Each clip of `split` whose label is one of the model's classes counts once, but for those given as labelled."""
    clips = clips_of([dataset], 0, split, model.classes)
    clips = clips[~is_marked(dataset, clips.row, model.given_audio)]
    if not len(clips):
        where = "" if split == "all" else f" in its {split} split"
        raise NovadistError(
            f"{dataset.path} has no clips{where} labelled {', '.join(model.classes)}, so there is nothing to score. "
            "Use `novadist predict` for unlabelled audio."
        )
    probabilities = np.stack([heard.probabilities for heard in hear_rows(model, dataset, clips.row, listener)])
    predicted = probabilities.argmax(1)
    return scores(clips.label, predicted, model.classes) | {
        "calibration_error": calibration_error(probabilities, clips.label),
        "classes": model.classes,
        "clips_also_in_source": int(is_marked(dataset, clips.row, model.source_audio).sum()),
        "clips_left_out": len(clips_of([dataset], 0, split)) - len(clips),
    }


def hear_rows(model: Recogniser, dataset: Dataset, rows: np.ndarray, listener: Listener) -> Iterator[Heard]:
    clips = enumerate(prefetched(dataset.read, rows.tolist(), ahead=32), start=1)
    listener(Progress("listening", 0, len(rows)))
    for done, heard in model.stream(clips, model.domain(fingerprint=dataset.fingerprint)):
        listener(Progress("listening", done, len(rows)))
        yield heard
