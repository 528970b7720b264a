"""The values that a sweep may give each key."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import model_validator

from novadist.errors import NovadistError
from novadist.options import Options
from novadist.training.config import Config, check_key, checked

MAX_CHOICES = 1000
# These change what is scored or where trials run, so trials that differ in them could not be compared.
_FIXED = ("run.", "cluster.", "data.target", "data.classes", "data.labels", "data.supervised", "data.cache_")


class Range(Options):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_ordered(self) -> "Range":
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("low must be below high, and above 0 with log")
        return self


@dataclass(frozen=True)
class Axis:
    values: list[Any]
    """The choices, or the two ends of a range."""
    is_range: bool = False
    log: bool = False

    @property
    def size(self) -> float:
        if not self.is_range:
            return len(self.values)
        return self.values[1] - self.values[0] + 1 if isinstance(self.values[0], int) else math.inf

    def __str__(self) -> str:
        return f"{self.values[0]} to {self.values[1]}{' (log)' * self.log}" if self.is_range else str(self.values)


Space = dict[str, Axis]


def dotted(section: Mapping[str, Any]) -> dict[str, Any]:
    """`model: {curvature: ...}` as `model.curvature: ...`."""
    pairs = []
    for key, value in section.items():
        nests = key in Config.model_fields and key != "seed" and isinstance(value, dict)
        pairs += [(f"{key}.{name}", entry) for name, entry in value.items()] if nests else [(key, value)]
    if len(dict(pairs)) < len(pairs):
        raise NovadistError("The space names one key twice.")
    return dict(pairs)


def _axis(key: str, given: Any, base: Config) -> Axis:
    def typed(value: Any) -> Any:
        return base.changed({key: value}).flat()[key]

    check_key(key)
    if key.startswith(_FIXED) and key != "cluster.workers":
        raise NovadistError(f"{key} cannot be swept: all trials of a sweep must share it.")
    if isinstance(given, dict):
        try:
            span = checked(Range, given)
        except NovadistError as error:
            raise NovadistError(f"The range of {key} must be like {{low: 0.1, high: 2, log: true}}. {error}") from error
        ends = [typed(span.low), typed(span.high)]
        if not all(type(end) in (int, float) for end in ends):
            raise NovadistError(f"{key} is not a number, so it takes a list of choices and not a range.")
        return Axis(ends, is_range=True, log=span.log)
    choices = given if isinstance(given, list) else [given]
    if not 1 <= len(choices) <= MAX_CHOICES:
        raise NovadistError(f"{key} has {len(choices):,} choices in the space. Give from 1 to {MAX_CHOICES:,}.")
    values = [typed(choice) for choice in choices]
    if len(set(map(repr, values))) < len(values):
        raise NovadistError(f"The choices of {key} hold one value twice: {values}.")
    return Axis(values)


def read_space(section: Mapping[str, Any], base: Config) -> Space:
    """Each value passes the validator of training configs, which also gives it its type."""
    return {key: _axis(key, given, base) for key, given in section.items()}


def size_of(space: Space) -> float:
    return math.prod(axis.size for axis in space.values())


def corners(space: Space) -> list[dict[str, Any]]:
    """The first values of all keys, then each other value in turn: enough to meet every encoder and every limit."""
    first = {key: axis.values[0] for key, axis in space.items()}
    return [first] + [first | {key: value} for key, axis in space.items() for value in axis.values[1:]]
