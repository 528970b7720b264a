"""Telling a speaker's name from what people and programs write when there is none."""

import re
from collections.abc import Set

from novadist.preparation.labels import is_placeholder, plain_keyword

NOBODY = frozenset({"-1", "unknown speaker", "unknown_speaker", "speaker_unknown", "unidentified", "anonymous"})
# Initials, and given names.
SHAPES = (r"[A-Z]{2,3}", r"[a-z]{2}", r"[A-Z]\.[A-Z]\.?", r"[A-Z][a-z]+")


def no_speaker(names: Set[str]) -> set[str]:
    """Those of a source's speakers that mean "not known". `NA` among initials is a person, and `Nan` among names."""
    unknown = {name for name in names if is_placeholder(name) or plain_keyword(name) in NOBODY}
    return unknown - _like_the_others(unknown, names - unknown)


def doubtful_speakers(names: Set[str]) -> set[str]:
    """Those that were taken for people, and could also mean "not known"."""
    return set(filter(is_placeholder, names)) - no_speaker(names)


def _like_the_others(unknown: set[str], others: Set[str]) -> set[str]:
    return {
        name
        for name in unknown
        if others and name.lower().replace(".", "") in ("na", "nan", "nil")
        for shape in SHAPES
        if re.fullmatch(shape, name) and all(re.fullmatch(shape, other) for other in others)
    }
