"""A saved model's scores on a labelled dataset."""

from typing import Any

import numpy as np

from novadist.data.clips import clips_of
from novadist.data.dataset import Dataset
from novadist.data.loader import prefetched
from novadist.errors import NovadistError
from novadist.evaluation.leakage import count_heard
from novadist.evaluation.metrics import scores
from novadist.inference.recogniser import Recogniser
from novadist.progress import Listener, Progress, ignore


def evaluate(model: Recogniser, dataset: Dataset, split: str = "all", listener: Listener = ignore) -> dict[str, Any]:
    """Each clip of `split` whose label is one of the model's classes counts once."""
    clips = clips_of([dataset], 0, split, model.classes)
    if not len(clips):
        where = "" if split == "all" else f" in its {split} split"
        raise NovadistError(
            f"{dataset.path} has no clips{where} labelled {', '.join(model.classes)}, so there is nothing to score. "
            "Use `novadist predict` for unlabelled audio."
        )
    predicted = np.zeros(len(clips), dtype=np.int64)
    for position, heard in model.stream(enumerate(prefetched(dataset.read, clips.row.tolist(), ahead=32))):
        predicted[position] = heard.probabilities.argmax()
        listener(Progress("scoring", position + 1, len(clips)))
    return scores(clips.label, predicted, model.classes) | {
        "classes": model.classes,
        "clips_also_in_source": count_heard(dataset, clips.row, model.labelled_audio),
        "clips_left_out": len(clips_of([dataset], 0, split)) - len(clips),
    }
