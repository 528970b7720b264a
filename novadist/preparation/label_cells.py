"""From the text of a source's label cells to one class, or none, for each."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

from novadist.errors import NovadistError
from novadist.preparation.labels import UNKNOWN, canonical_label
from novadist.preparation.sources.records import Record
from novadist.preparation.sources.votes import NUMBER, Scores, label_scores, winners
from novadist.text import counted, tally

Classes = tuple[str, ...] | Literal["all"] | None
RATING = re.compile(rf"(?:{NUMBER.pattern}) ?(?:%|/ ?\d+)?")
WHOLE = re.compile(r"(-?\d+)(?:[.,]0*)?")
# More whole numbers than any emotion corpus has classes.
MOST_NUMBERED_CLASSES = 30


def class_name(text: str) -> str:
    """The canonical label. pandas writes class 3 as 3.0 when a column has a gap."""
    label = canonical_label(text)
    return whole[1] if (whole := WHOLE.fullmatch(label)) else label


def read_labels(
    records: list[Record], classes: Classes, renames: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The class of each label cell, or "", and what the user should be told."""
    counts = Counter(record.label for record in records if record.label)

    def example(text: str) -> str:
        return f"{text[:80]!r} of {next(record.path for record in records if record.label == text)}"

    def scores(text: str) -> Scores:
        try:
            return [(class_name(name), score) for name, score in label_scores(text)]
        except ValueError as error:
            advice = "Give each row one class name, a list of names, or a score for each name."
            raise NovadistError(f"The label {example(text)} is not clear: {error}. {advice}") from error

    named = {*renames, *map(class_name, classes if isinstance(classes, tuple) else ())}
    unknown = _unknown(counts, named)
    labels, tied, voted, present = {}, Counter[str](), 0, Counter[str]()
    for text, count in counts.items():
        found = scores(text)
        present.update({name: count for name, _ in found})
        best = winners([("" if name in unknown else renames.get(name, name), score) for name, score in found])
        labels[text] = best[0] if len(best) == 1 else ""
        tied.update({text: count} if len(best) > 1 else {})
        voted += count * (len(found) > 1 and len(best) == 1)
    if unused := sorted(renames.keys() - present.keys()):
        del present[""]
        raise NovadistError(
            f"--map names {', '.join(unused)}, which no recording has. The labels are: {tally(present, most=40)}."
        )
    if tied and 2 * tied.total() >= counts.total():
        raise NovadistError(
            f"{counted(tied.total(), 'recording')} of {counts.total():,} have several labels that weigh the same, such "
            f"as {example(next(iter(tied)))}. A clip has one class: give each row one label."
        )

    notes = _check_numbers(set(labels.values()) - named - set(renames.values()), classes)
    if voted:
        notes.append(f"For {counted(voted, 'recording')}, the label with the most votes or the top score was taken.")
    if tied:
        notes.append(
            f"Unlabelled, since labels tie: {counted(tied.total(), 'recording')}, such as {example(next(iter(tied)))}."
        )
    if blanks := Counter({name: present[name] for name in unknown if present[name]}):
        notes.append(f"Read as no label: {tally(blanks)}. To make one a class, name it in --classes or --map.")
    if "none" in set(labels.values()) - named:
        notes.append("The label none is taken for a class. If it means no label, add --map none=.")
    return labels, notes


def _unknown(counts: Counter[str], named: set[str]) -> set[str]:
    """The words that mean no label here. `none` is a class where it is spelled as the classes are."""
    words = [text for text in counts if text.isalpha() and canonical_label(text) not in {"", *UNKNOWN}]
    nones = [text for text in counts if text.lower() == "none"]
    is_class = any(all(map(case, nones)) and any(map(case, words)) for case in (str.islower, str.istitle, str.isupper))
    return set(UNKNOWN) - named - ({"none"} if is_class else set())


def _check_numbers(labels: set[str], classes: Classes) -> list[str]:
    """Ratings are not classes, unless the user says so."""
    numbers = sorted(filter(RATING.fullmatch, labels))
    if not numbers or isinstance(classes, tuple):
        return []
    fractions = [number for number in numbers if not WHOLE.fullmatch(number)]
    if classes is None and (fractions or len(numbers) > MOST_NUMBERED_CLASSES):
        raise NovadistError(
            f"The labels are numbers such as {', '.join((fractions or numbers)[:3])}, which look like ratings, and "
            "novadist learns classes. Write class names, or rename the label column to leave the audio unlabelled. "
            "If each number is a class, add --classes all."
        )
    shown = ", ".join(numbers[:MOST_NUMBERED_CLASSES])
    return [f"Labels that are numbers are taken for classes, not ratings: {shown}. --map {numbers[0]}=NAME names one."]
