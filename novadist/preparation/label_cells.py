"""Reduce each label cell to one class or none. A cell may hold a name, votes, scores by class or a one-hot vector."""

import ast
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, Literal

from novadist.data.index import UNKNOWN
from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label, is_known_emotion
from novadist.preparation.sources.records import Record
from novadist.text import counted, tally

NAME_KEYS = ("label", "labels", "emotion", "emotions", "emo", "class", "category", "primary", "name", "choices")
SCORE_KEYS = ("score", "scores", "prob", "probability", "confidence", "weight", "count", "votes")
# Numbers under these keys are not scores of classes.
NOT_CLASSES = re.compile(r"valence|arousal|activation|dominance|intensity|val|aro|act|dom|v|a|d|id|start|end")
LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;'"]+)""")
NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
RATING = re.compile(rf"(?:{NUMBER.pattern}) ?(?:%|/ ?\d+)?")
INTEGER = re.compile(r"(-?\d+)(?:[.,]0*)?")
# More whole numbers than any emotion corpus has classes.
MAX_NUMBERED_CLASSES = 30

Classes = tuple[str, ...] | Literal["all"] | None
Scores = list[tuple[str, float]]


def class_name(text: str) -> str:
    """The canonical label. pandas writes class 3 as 3.0 when a column has a gap."""
    label = canonical_label(text)
    return whole[1] if (whole := INTEGER.fullmatch(label)) else label


def read_labels(
    records: list[Record], classes: Classes, renames: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The class of each distinct label cell, which is empty for no label, and notes for the user."""
    counts = Counter(record.label for record in records if record.label)

    def example(text: str) -> str:
        return f"{text[:80]!r} of {next(record.path for record in records if record.label == text)}"

    def scores(text: str) -> Scores:
        try:
            return [(class_name(name), score) for name, score in _parse_scores(text)]
        except ValueError as error:
            advice = "Give each row one class name, a list of names, or a score for each name."
            raise NovadistError(f"The label {example(text)} is not clear: {error}. {advice}") from error

    # A word that the user gave in --map or --classes is a class, whatever it looks like.
    explicit = {*renames, *map(class_name, classes if isinstance(classes, tuple) else ())}
    unknown = _no_label_words(counts, explicit)
    labels, voted = {}, 0
    tied, present = Counter[str](), Counter[str]()
    for text, count in counts.items():
        found = scores(text)
        present.update({name: count for name, _ in found})
        best = _top_labels([("" if name in unknown else renames.get(name, name), score) for name, score in found])
        labels[text] = best[0] if len(best) == 1 else ""
        if len(best) > 1:
            tied[text] = count
        elif best and len(found) > 1:
            voted += count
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

    notes = _check_numbers(set(labels.values()) - explicit - set(renames.values()), classes)
    if voted:
        notes.append(f"For {counted(voted, 'recording')}, the label with the most votes or the top score was taken.")
    if tied:
        notes.append(
            f"Unlabelled, since labels tie: {counted(tied.total(), 'recording')}, such as {example(next(iter(tied)))}."
        )
    if blanks := Counter({name: present[name] for name in unknown if present[name]}):
        notes.append(f"Read as no label: {tally(blanks)}. To make one a class, name it in --classes or --map.")
    if "none" in set(labels.values()) - explicit:
        notes.append("The label none is taken for a class. If it means no label, add --map none=.")
    return labels, notes


def _no_label_words(counts: Counter[str], explicit: set[str]) -> set[str]:
    """The words that mean no label here. `none` is a class where it is spelled as the classes are."""
    words = [text for text in counts if text.isalpha() and canonical_label(text) not in {"", *UNKNOWN}]
    nones = [text for text in counts if text.lower() == "none"]
    is_class = any(all(map(case, nones)) and any(map(case, words)) for case in (str.islower, str.istitle, str.isupper))
    return set(UNKNOWN) - explicit - ({"none"} if is_class else set())


def _check_numbers(labels: set[str], classes: Classes) -> list[str]:
    """Refuse numbers that look like ratings, unless --classes is given. Returns notes."""
    numbers = sorted(filter(RATING.fullmatch, labels))
    if not numbers or isinstance(classes, tuple):
        return []
    fractions = [number for number in numbers if not INTEGER.fullmatch(number)]
    if classes is None and (fractions or len(numbers) > MAX_NUMBERED_CLASSES):
        raise NovadistError(
            f"The labels are numbers such as {', '.join((fractions or numbers)[:3])}, which look like ratings, and "
            "novadist learns classes. Write class names, or rename the label column to leave the audio unlabelled. "
            "If each number is a class, add --classes all."
        )
    shown = ", ".join(numbers[:MAX_NUMBERED_CLASSES])
    return [f"Labels that are numbers are taken for classes, not ratings: {shown}. --map {numbers[0]}=NAME names one."]


def _parse_scores(text: str) -> Scores:
    """The labels in a cell, each with its votes or score. Raises ValueError, with the reason, if it is not clear."""
    if text[0] + text[-1] in ("[]", "{}", "()"):
        try:
            return _scores(_parse_literal(text))
        except (SyntaxError, TypeError, RecursionError, MemoryError, OverflowError) as error:  # literal_eval's
            raise ValueError("it cannot be read as a list or a dict") from error
    names = [name for name in re.split(r"\s*[,;|/+]\s*", text) if name]
    return [(name, 1.0) for name in (names if names and all(map(is_known_emotion, names)) else [text])]


def _top_labels(scores: Scores) -> list[str]:
    """The labels with the highest total: one, unless there is a tie or no label."""
    totals: dict[str, float] = defaultdict(float)
    for name, score in scores:
        totals[name] += score
    best = max(totals.values(), default=0.0)
    return [name for name, total in totals.items() if math.isclose(total, best)] if any(totals.values()) else []


def _parse_literal(text: str) -> Any:
    """From JSON, or from a list or dict as Python, NumPy or a person writes it."""
    try:
        return json.loads(text)
    except ValueError:
        inside = text[1:-1]
    if re.search(r"[:\[({]", inside):
        try:
            return ast.literal_eval(text)
        except ValueError as error:
            raise SyntaxError from error
    # NumPy writes no commas, and Python would join ['a' 'b'] into one word.
    if all(map(NUMBER.fullmatch, numbers := inside.replace(",", " ").split())):
        return list(map(_number, numbers))
    return [
        item
        for groups in LIST_ITEM.findall(inside)
        if groups[2].strip() != "None" and (item := "".join(groups).strip())
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _number(value: str | float) -> float:
    return float(value.replace("−", "-").replace(",", ".") if isinstance(value, str) else value)


def _scores(value: Any) -> Scores:
    """The labels and scores in a parsed cell, at any depth."""
    if isinstance(value, dict):
        return _dict_scores({str(key).lower(): item for key, item in value.items() if item is not None})
    if not isinstance(value, list | tuple):
        return [] if value is None or not canonical_label(str(value)) else [(str(value), 1.0)]
    if len(value) == 2 and isinstance(value[0], str) and _is_number(value[1]):  # a pair, as in a Parquet map
        return _dict_scores({value[0].lower(): value[1]})
    if len(value) > 1 and all(map(_is_number, value)):
        if min(value) < 0 or not (math.isclose(sum(value), 1, abs_tol=0.02) or not any(value)):
            raise ValueError("its numbers could be classes, counts of votes or ratings")
        return [(str(number), score) for number, score in enumerate(value)]
    return [score for item in value for score in _scores(item)]


def _dict_scores(cell: dict[str, Any]) -> Scores:
    """From `{"label": "sad", "score": 0.8}`, `{"sad": 0.8, "fear": 0.2}` or `{"ann": "sad", "bob": "sad"}`."""
    if key := next((key for key in NAME_KEYS if key in cell), None):
        names, weights = cell[key], next((cell[key] for key in SCORE_KEYS if key in cell), 1.0)
        if isinstance(names, list) and isinstance(weights, list) and len(names) == len(weights):
            return [(str(name), float(weight)) for name, weight in zip(names, weights, strict=True)]
        return [(name, score * (weights if _is_number(weights) else 1)) for name, score in _scores(names)]
    if all(_is_number(score) or NUMBER.fullmatch(str(score)) for score in cell.values()):
        if other := next((key for key in cell if NOT_CLASSES.fullmatch(key) or key in SCORE_KEYS), None):
            raise ValueError(f"{other} is not a class")
        scores = [(name, _number(score)) for name, score in cell.items()]
        return [(name, score) for name, score in scores if not math.isnan(score)]
    if all(isinstance(vote, str) for vote in cell.values()) and any(map(is_known_emotion, cell.values())):
        return _scores(list(cell.values()))
    raise ValueError("it has neither a `label` nor a number for each class")
