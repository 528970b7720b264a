"""Which clips a score counts, what it leaves out, and what it may be called. No label from training is scored."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from novadist.data.clips import Clips, clips_of
from novadist.data.dataset import Dataset
from novadist.data.signatures import Signatures
from novadist.inference.saved import LabelledAudio
from novadist.text import counted, printable, tally


def is_among(dataset: Dataset, rows: np.ndarray, audio: list[Signatures]) -> np.ndarray:
    """Whether the audio of each of the dataset's `rows` has one of these signatures."""
    found = np.zeros(len(rows), dtype=bool)
    for signatures in audio:
        found[~found] = signatures.find(dataset, rows[~found])
    return found


class Scorable(NamedTuple):
    """The labelled clips of one split of a dataset, by whether they can be scored."""

    clips: Clips
    in_source: np.ndarray
    """Rows whose audio was in the source of this model, or of one that it started from."""
    in_given_labels: np.ndarray
    """Rows whose audio was in `data.labels` of one of those models."""
    other_labels: Counter[str]
    """Clips of classes that the model lacks."""

    @property
    def leaked(self) -> np.ndarray:
        return np.concatenate([self.in_source, self.in_given_labels])

    def counts(self) -> dict[str, int]:
        return {
            "clips_also_in_source": len(self.in_source),
            "clips_given": len(self.in_given_labels),
            "clips_of_other_classes": self.other_labels.total(),
        }

    def leakage_notes(self, name: str) -> list[str]:
        ways = {"as source clips": len(self.in_source), "in data.labels": len(self.in_given_labels)}
        how = " and ".join(f"{count:,} {way}" for way, count in ways.items() if count)
        if not how:
            return []
        if not len(self.clips):
            return [f"There is no honest score for {name}: training saw the labels of all its clips, {how}."]
        return [f"The score of {name} leaves out {counted(len(self.leaked), 'clip')} whose labels training saw: {how}."]

    def class_notes(self, name: str, classes: list[str]) -> list[str]:
        others, notes = self.other_labels, []
        advice = "To score a label as one of those, prepare the dataset again with --map OLD=NEW."
        if others and not len(self.clips) + len(self.leaked):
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


def find_scorable(
    datasets: list[Dataset], position: int, split: str, classes: list[str], trained_on: LabelledAudio
) -> Scorable:
    dataset, clips = datasets[position], clips_of(datasets, position, split, classes)
    in_given_labels = is_among(dataset, clips.row, trained_on.given)
    in_source = ~in_given_labels
    in_source[~in_given_labels] = is_among(dataset, clips.row[~in_given_labels], trained_on.source)
    labels = dataset.index["label"].take(clips_of(datasets, position, split).row)
    counts = pc.value_counts(labels).to_pylist()
    others = Counter({each["values"]: each["counts"] for each in counts if each["values"] not in (None, *classes)})
    return Scorable(clips[~in_given_labels & ~in_source], clips.row[in_source], clips.row[in_given_labels], others)


def heldout_name(dataset: Dataset, scored: np.ndarray, leaked: np.ndarray) -> str:
    """What to call the `scored` rows of the heldout split, when training saw the labels of its `leaked` rows.

    Only speakers that training never met give a score on new voices.
    """
    trained = np.concatenate([clips_of([dataset], 0, "train").row, leaked])
    in_test, in_training = (set(dataset.index["speaker"].take(rows).unique().to_pylist()) for rows in (scored, trained))
    if in_test & in_training - {None}:
        speakers = "speakers shared with training"
    elif None in in_test | in_training:
        speakers = "speakers unknown" if in_test | in_training == {None} else "some speakers unknown"
    elif not dataset.own_split:
        return "held-out speakers"
    else:
        speakers = "held-out speakers"
    return f"{'own test/validation split' if dataset.own_split else 'held-out clips'}, {speakers}"


class ScoredSet(NamedTuple):
    """The clips behind one of a run's scores."""

    position: int
    name: str
    """The dataset's."""
    side: str
    """`source` or `target`."""
    part: str
    """Which of the dataset's clips these are, in words. Empty for all."""
    headline: bool
    """Whether this is the score that stands for a target, in the head of a report and in sweeps and studies."""
    scorable: Scorable

    @property
    def clips(self) -> Clips:
        return self.scorable.clips

    @property
    def role(self) -> str:
        return f"{self.side}, {self.part}" if self.part else self.side

    @property
    def title(self) -> str:
        return f"{self.name} ({self.role})"

    def notes(self, classes: list[str]) -> list[str]:
        # A source's other classes are those that data.classes chose to leave out.
        about_classes = self.scorable.class_notes(self.title, classes) if self.side == "target" else []
        return [printable(note) for note in self.scorable.leakage_notes(self.title) + about_classes]


def sets_of_dataset(
    datasets: list[Dataset],
    position: int,
    name: str,
    side: str,
    split: str,
    classes: list[str],
    trained_on: LabelledAudio,
) -> list[ScoredSet]:
    """A target is scored on the `split` that the run adapted to. If that is `train`, the heldout split is scored too.

    A source is scored only on its heldout split.
    """
    dataset, sets = datasets[position], []
    if split == "train":
        heldout = find_scorable(datasets, position, "heldout", classes, trained_on)
        part = heldout_name(dataset, heldout.clips.row if len(heldout.clips) else heldout.leaked, heldout.leaked)
        is_test_set = side == "target" and dataset.own_split and len(heldout.clips) > 0
        sets.append(ScoredSet(position, name, side, part, is_test_set, heldout))
    if side == "target":
        adapted = find_scorable(datasets, position, split, classes, trained_on)
        part, headline = "" if split == "all" else f"{split} split", not any(scored.headline for scored in sets)
        sets.insert(0, ScoredSet(position, name, side, part, headline, adapted))
    return sets
