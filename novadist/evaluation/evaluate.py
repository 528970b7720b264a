"""A saved model's scores on a labelled dataset."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from novadist.data.clips import clips_of
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.evaluation.metrics import calibration_error, scores
from novadist.evaluation.scored_sets import find_scorable, heldout_name
from novadist.inference.cached import StoredClip
from novadist.inference.recogniser import ClipOutput, Recogniser
from novadist.progress import Listener, Progress, ignore
from novadist.text import printable


def evaluate(model: Recogniser, dataset: Dataset, split: str = "all", listener: Listener = ignore) -> dict[str, Any]:
    """Each clip of `split` with one of the model's classes counts once, unless training saw its label."""
    scorable = find_scorable([dataset], 0, split, model.classes, model.labelled_audio)
    clips, name = scorable.clips, dataset.path.name + ("" if split == "all" else f" ({split} split)")
    notes = [printable(note) for note in scorable.leakage_notes(name) + scorable.class_notes(name, model.classes)]
    if not len(clips):
        where = "" if split == "all" else f" in its {split} split"
        raise NovadistError(
            " ".join(notes)
            or f"{dataset.path} has no clips{where} labelled {', '.join(model.classes)}, so there is nothing to score. "
            "Use `novadist predict` for unlabelled audio."
        )
    part = {"all": "all clips", "train": "train split"}.get(split) or heldout_name(dataset, clips.row, scorable.leaked)
    probabilities = np.stack([output.probabilities for output in predict_rows(model, dataset, clips.row, listener)])
    predicted = probabilities.argmax(1)
    return scores(clips.label, predicted, model.classes) | {
        "calibration_error": calibration_error(probabilities, clips.label),
        "classes": model.classes,
        "part": part,
        **scorable.counts(),
        "clips_left_out": len(clips_of([dataset], 0, split)) - len(clips),
        "notes": notes,
    }


def predict_rows(model: Recogniser, dataset: Dataset, rows: np.ndarray, listener: Listener) -> Iterator[ClipOutput]:
    clips = enumerate((StoredClip(dataset, row) for row in rows.tolist()), start=1)
    listener(Progress("predicting", 0, len(rows)))
    for done, output in model.stream(clips, model.domain(fingerprint=dataset.fingerprint)):
        listener(Progress("predicting", done, len(rows)))
        yield output
