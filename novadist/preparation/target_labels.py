"""The labels that a user gives to a few target clips, in all rounds together."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from novadist.data.clips import UNLABELLED, Clips
from novadist.data.dataset import Dataset
from novadist.data.signatures import Signatures
from novadist.errors import NovadistError
from novadist.preparation.earlier_answers import inherited_answers
from novadist.preparation.label_files import Answer, read_answers
from novadist.preparation.label_matching import MOST, Match, TargetIndex, settle
from novadist.preparation.label_names import MIN_LABELS, NONE_OF_THESE, meanings, new_names
from novadist.text import counted, printable

ROWS_SHOWN = 3


class TargetLabels(NamedTuple):
    label: np.ndarray
    """The class of each target clip, or UNLABELLED."""
    other_answers: dict[int, str]
    """By the clip's number: "none of these", or a name that is no class, though a later round may make it one."""
    notes: list[str]


class Round(NamedTuple):
    """What a file's new rows say, or those that it carries along."""

    labels: dict[int, str]
    unused: list[str]
    assumed: list[str]


def new_classes(files: Sequence[Path], classes: list[str]) -> list[str]:
    """The classes that only the files have, each for two clips or more. A near spelling of another is refused."""
    counts = new_names([read_answers(file) for file in files], classes)
    return sorted(name for name, count in counts.items() if count >= MIN_LABELS)


def _refuse_faults(rows: list[tuple[Answer, Match]]) -> None:
    first: dict[int, Answer] = {}
    for answer, match in rows:
        # A recording with no voice in it may well be gone from the dataset.
        if match.is_fault and answer.label != NONE_OF_THESE:
            raise NovadistError(f"{answer.location} {match.remark}.")
        for clip in (clip for clip, share in match.shares.items() if share > MOST):
            if (other := first.setdefault(clip, answer)).label != answer.label:
                raise NovadistError(
                    f"{answer.location} gives {answer.span.path or answer.clip} a second, different label: "
                    f"{other.location} says {other.label}. Keep one."
                )


def _round(rows: list[tuple[Answer, Match]]) -> Round:
    found = Round(settle((answer.label, match.shares) for answer, match in rows), [], [])
    for answer, match in rows:
        if any(found.labels.get(clip) == answer.label for clip in match.shares):
            found.assumed.extend([f"{answer.location} {match.remark}"] if match.remark else [])
        elif match.shares:
            found.unused.append(f"{answer.location} covers too little of a clip, or shares it with another label")
        else:
            found.unused.append(f"{answer.location} {match.remark}")
    return found


def _listed(heading: str, remarks: list[str]) -> list[str]:
    more = f"; and {len(remarks) - ROWS_SHOWN:,} more" if len(remarks) > ROWS_SHOWN else ""
    return [f"{heading}: {'; '.join(remarks[:ROWS_SHOWN])}{more}."] if remarks else []


def _read(files: Sequence[Path], classes: list[str]) -> tuple[list[list[Answer]], list[str]]:
    """Each file's answers, with labels as the run spells them, and a note for each name that is too rare."""
    written = [read_answers(file) for file in files]
    together = [answer for answers in written for answer in answers]
    meaning, notes = meanings(together, classes), []
    for name, count in new_names(written, classes).items():
        first = next(answer for answer in together if meaning[answer.label] == name)
        said = f"{first.location} has the label {first.label!r}, and the classes are {', '.join(classes)}."
        if count >= MIN_LABELS:
            raise NovadistError(f"{said} Use one of them, or leave the cell empty.")
        notes.append(f"{said} A new class takes {MIN_LABELS} clips, so for now this counts as {NONE_OF_THESE}.")
    read = [[a._replace(label=meaning[a.label]) for a in answers if meaning[a.label]] for answers in written]
    for file, answers in zip(files, read, strict=True):
        if all(answer.is_earlier for answer in answers):
            but = ", but for those of earlier rounds" if answers else ""
            raise NovadistError(f"{file} has no labels yet{but}. Fill in its `label` column.")
    if notes and not any(answer.label in classes for answers in read for answer in answers):
        raise NovadistError(f"{notes[0]} That leaves no label to learn from.")
    return read, notes


def _from_files(files: Sequence[Path], index: TargetIndex, classes: list[str]) -> tuple[dict[int, str], list[str]]:
    """A new answer replaces one that is carried along, and a later file's replaces an earlier file's."""
    (read, notes), earlier, new = _read(files, classes), [], []
    for answers in read:
        rows = list(zip(answers, index.match(answers), strict=True))
        _refuse_faults(new_rows := [row for row in rows if not row[0].is_earlier])
        earlier.append(_round([row for row in rows if row[0].is_earlier]))
        new.append(_round(new_rows))
    unused = [remark for each in new + earlier for remark in each.unused]
    if not any(each.labels for each in new):
        raise NovadistError(*_listed("No label in data.labels fits a clip of data.target", unused))
    notes += _listed(f"Left out {counted(len(unused), 'label')}", unused)
    notes += _listed("The recordings seem to have moved", [remark for each in new + earlier for remark in each.assumed])

    labels: dict[int, str] = {}
    for file, each in zip(files, new, strict=True):
        if changed := sum(labels.get(clip, label) != label for clip, label in each.labels.items()):
            notes.append(f"{file} replaces the label that a file before it gives to {counted(changed, 'clip')}.")
        labels |= each.labels
    return {clip: label for each in earlier for clip, label in each.labels.items()} | labels, notes


def read_target_labels(
    files: Sequence[Path],
    datasets: list[Dataset],
    target: Clips,
    classes: list[str],
    inherited: Sequence[Signatures] = (),
) -> TargetLabels:
    """The answers in `files`, over those that the run's starting model was given, which are `inherited`."""
    answers: dict[int, str] = {}
    for position in np.unique(target.dataset) if inherited else ():
        numbers = np.flatnonzero(target.dataset == position)
        found = inherited_answers(inherited, datasets[position], target.row[numbers])
        answers |= {int(numbers[at]): answer for at, answer in found.items()}
    notes = [f"The starting model brings the answers for {counted(len(answers), 'clip')}."] if answers else []
    if files:
        given, about_files = _from_files(files, TargetIndex(datasets, target), classes)
        answers, notes = answers | given, notes + about_files

    label, number_of = np.full(len(target), UNLABELLED, np.int32), {name: n for n, name in enumerate(classes)}
    label[list(answers)] = [number_of.get(answer, UNLABELLED) for answer in answers.values()]
    others = {clip: answer for clip, answer in sorted(answers.items()) if answer not in number_of}
    return TargetLabels(label, others, list(map(printable, notes)))
