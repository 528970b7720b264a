"""Keeping out of a score the clips whose labels training saw, and saying what was kept out."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from novadist.data.clips import Clips, clips_of
from novadist.data.dataset import Dataset
from novadist.data.signatures import Signatures
from novadist.inference.saved import LabelledAudio
from novadist.text import counted, tally


def is_marked(dataset: Dataset, rows: np.ndarray, marks: list[Signatures]) -> np.ndarray:
    found = np.zeros(len(rows), dtype=bool)
    for each in marks:
        found[~found] = each.find(dataset, rows[~found])
    return found


class Scorable(NamedTuple):
    """The labelled clips of one split of a dataset, by whether they can be scored."""

    clips: Clips
    in_source: np.ndarray
    """Rows whose audio was in the source of this model, or of one that it started from."""
    given: np.ndarray
    """Likewise for `data.labels`."""
    other_labels: Counter[str]
    """Clips of classes that the model lacks."""

    @property
    def seen(self) -> np.ndarray:
        return np.concatenate([self.in_source, self.given])

    def counts(self) -> dict[str, int]:
        return {
            "clips_also_in_source": len(self.in_source),
            "clips_given": len(self.given),
            "clips_of_other_classes": self.other_labels.total(),
        }

    def leakage_notes(self, name: str) -> list[str]:
        ways = {"as source clips": len(self.in_source), "in data.labels": len(self.given)}
        how = " and ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        if not how:
            return []
        if not len(self.clips):
            return [f"There is no honest score for {name}: training saw the labels of all its clips, {how}."]
        return [f"The score of {name} leaves out {counted(len(self.seen), 'clip')} whose labels training saw: {how}."]

    def class_notes(self, name: str, classes: list[str]) -> list[str]:
        others, notes = self.other_labels, []
        advice = "To score a label as one of those, prepare the dataset again with --map OLD=NEW."
        if others and not len(self.clips) + len(self.seen):
            return [
                f"There is no score for {name}: its labels ({tally(others)}) share no class with the source "
                f"({', '.join(classes)}). {advice}"
            ]
        if others:
            notes.append(
                f"The score of {name} leaves out {counted(others.total(), 'clip')} whose labels ({tally(others)}) "
                f"are not among the source's classes ({', '.join(classes)}). {advice}"
            )
        present = set(np.unique(self.clips.label).tolist())
        if present and (absent := [label for number, label in enumerate(classes) if number not in present]):
            notes.append(
                f"The score of {name} covers {len(present)} of the {len(classes)} classes: it has no clip labelled "
                f"{', '.join(absent)}."
            )
        return notes


def scorable(datasets: list[Dataset], position: int, split: str, classes: list[str], known: LabelledAudio) -> Scorable:
    dataset, clips = datasets[position], clips_of(datasets, position, split, classes)
    given = is_marked(dataset, clips.row, known.given)
    in_source = ~given
    in_source[~given] = is_marked(dataset, clips.row[~given], known.source)
    labels = pc.value_counts(dataset.index["label"].take(clips_of(datasets, position, split).row)).to_pylist()
    others = Counter({each["values"]: each["counts"] for each in labels if each["values"] not in (None, *classes)})
    return Scorable(clips[~given & ~in_source], clips.row[in_source], clips.row[given], others)
