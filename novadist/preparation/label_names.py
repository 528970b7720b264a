"""What each word in a labels file means: a class, no class, no answer, or a slip of the keyboard."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import chain

from novadist.data.index import is_placeholder
from novadist.errors import NovadistError
from novadist.preparation.label_files import Answer
from novadist.preparation.labels import CANONICAL, canonical_label
from novadist.text import printable

NONE_OF_THESE = "none of these"
# Unless they are the source's classes. Some are `predict`'s own answers, so they must never become new ones.
NO_CLASS = frozenset({NONE_OF_THESE, "none", "none of them", "none of the above", "other", "non-speech", "silence"})
NO_ANSWER = frozenset({"unsure", "not sure", "skip", "skipped", "can't tell", "don't know"})
# One label may be a slip, and with one there is no telling whether a class was learned.
MIN_LABELS = 2
MAX_NEW_NAMES, MAX_NAME_LENGTH = 100, 60


def meanings(answers: Iterable[Answer], classes: list[str]) -> dict[str, str]:
    """For each label as written: one of `classes`, a new name, `NONE_OF_THESE`, or "" for no answer."""
    known = {canonical_label(printable(name)): name for name in classes} | {name: name for name in classes}
    found = {}
    for label in {answer.label for answer in answers}:
        word = canonical_label(label)
        if label in known or word in known:
            found[label] = known.get(label) or known[word]
        elif word in NO_CLASS:
            found[label] = NONE_OF_THESE
        else:
            found[label] = "" if word in NO_ANSWER or is_placeholder(word) else word
    return found


def _is_near(one: str, other: str) -> bool:
    """Whether a letter is missing, added, wrong or out of place. Long words may have two such slips."""
    shorter, longer = sorted((len(one), len(other)))
    if re.sub(r"\d", "", one) == re.sub(r"\d", "", other) and one[-1].isdigit() and other[-1].isdigit():
        return False  # numbered classes
    if longer < 4:  # mad is not sad
        return longer == 3 and sorted(one) == sorted(other)
    shared = sum(block.size for block in SequenceMatcher(None, one, other).get_matching_blocks())
    return longer - shared <= (2 if shorter >= 7 else 1)


def _check_name(name: str, answer: Answer, classes: list[str], commoner: list[str]) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise NovadistError(
            f"{answer.location} has a label over {MAX_NAME_LENGTH} characters. Put remarks in another column."
        )
    said = f"{answer.location} has the label {answer.label!r}"
    if name.isdecimal():
        raise NovadistError(f"{said}. Write the name of its class, such as {classes[0]}.")
    parts = re.split(r"\s*[,;|/+]\s*| and | or ", name)
    if len(parts) > 1 and all(canonical_label(part) in classes for part in parts):
        raise NovadistError(f"{said}, and a clip has one class. Keep the one that fits best.")
    spellings = {word: meant for word, meant in CANONICAL.items() if len(word) > 3 or word == "sad"}
    words = {canonical_label(each): each for each in [*classes, NONE_OF_THESE, *commoner]} | spellings
    if name not in CANONICAL and (near := [meant for word, meant in words.items() if word and _is_near(name, word)]):
        raise NovadistError(
            f"{said}. Did you mean {near[0]}? Correct it or, if it is a class of its own, list it with the others "
            "in data.classes."
        )


def _clip_counts(answers: Iterable[Answer], meaning: dict[str, str]) -> Counter[str]:
    return Counter(name for name, _ in {(meaning[answer.label], answer.clip or answer.span) for answer in answers})


def new_names(files: list[list[Answer]], classes: list[str]) -> Counter[str]:
    """How many clips have each name that is not among `classes`. Refuses those that look like mistakes."""
    meaning, old = meanings(chain(*files), classes), {*classes, NONE_OF_THESE, ""}
    files = [[answer for answer in answers if meaning[answer.label] not in old] for answers in files]
    new = [(meaning[answer.label], answer) for answer in chain(*files)]
    # A round's file repeats the answers of the one before, which may be given too.
    counts = _clip_counts((answer for _, answer in new if not answer.is_earlier), meaning)
    for answers in files:
        counts |= _clip_counts(answers, meaning)
    if len(counts) > MAX_NEW_NAMES:
        raise NovadistError(
            f"The labels have {len(counts):,} names besides {', '.join(classes)}, and the limit is {MAX_NEW_NAMES}. "
            f"The first is in {new[0][1].location}. Does the `label` column hold something else?"
        )
    for name, answer in dict(reversed(new)).items():
        _check_name(name, answer, classes, [other for other in counts if counts[other] > counts[name]])
    return counts
