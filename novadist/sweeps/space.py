"""The values that a sweep may give each key, and the search among them.

The next values follow from the seed and the trials so far. Tune's searchers would continue only from a pickle, and
draw the same values twice.
"""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from pydantic import model_validator

from novadist.errors import NovadistError
from novadist.options import Options
from novadist.sweeps.trial import Trial
from novadist.training.config import Config, check_key, checked

MAX_CHOICES = 1000
RANDOM_TRIALS_FIRST = 8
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


def check_can_be_swept(key: str) -> None:
    check_key(key)
    if key.startswith(_FIXED) and key != "cluster.workers":
        raise NovadistError(f"{key} cannot be swept: all trials of a sweep must share it.")


def _axis(key: str, entry: Any, base: Config) -> Axis:
    def typed(value: Any) -> Any:
        return base.changed({key: value}).flat()[key]

    check_can_be_swept(key)
    if isinstance(entry, dict):
        try:
            span = checked(Range, entry)
        except NovadistError as error:
            raise NovadistError(f"The range of {key} must be like {{low: 0.1, high: 2, log: true}}. {error}") from error
        ends = [typed(span.low), typed(span.high)]
        if not all(type(end) in (int, float) for end in ends):
            raise NovadistError(f"{key} is not a number, so it takes a list of choices and not a range.")
        return Axis(ends, is_range=True, log=span.log)
    choices = entry if isinstance(entry, list) else [entry]
    if not 1 <= len(choices) <= MAX_CHOICES:
        raise NovadistError(f"{key} has {len(choices):,} choices in the space. Give from 1 to {MAX_CHOICES:,}.")
    values = [typed(choice) for choice in choices]
    if len(set(map(repr, values))) < len(values):
        raise NovadistError(f"The choices of {key} hold one value twice: {values}.")
    return Axis(values)


def read_space(section: Mapping[str, Any], base: Config) -> Space:
    """Each value passes the validator of training configs, which also gives it its type."""
    return {key: _axis(key, entry, base) for key, entry in section.items()}


def size_of(space: Space) -> float:
    return math.prod(axis.size for axis in space.values())


def one_at_a_time(space: Space) -> list[dict[str, Any]]:
    """The first values of all keys, then each other value in turn: enough to meet every encoder and every limit."""
    first = {key: axis.values[0] for key, axis in space.items()}
    return [first] + [first | {key: value} for key, axis in space.items() for value in axis.values[1:]]


def grid(space: Space, seed: int) -> list[dict[str, Any]]:
    """Shuffled, since ASHA is lenient to the first trials, and they would otherwise all share their first keys."""
    points = [dict(zip(space, values, strict=True)) for values in product(*(axis.values for axis in space.values()))]
    random.Random(seed).shuffle(points)
    return points


def draw(space: Space, trials: Sequence[Trial], seed: int, use_tpe: bool) -> dict[str, Any]:
    """Values that none of `trials` has: at random or by Optuna's TPE on their label-free scores."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Choices go by their positions, since Optuna takes no lists or mappings.
    distributions: dict[str, Any] = {
        key: (IntDistribution if isinstance(axis.values[0], int) else FloatDistribution)(*axis.values, log=axis.log)  # type: ignore[misc]
        if axis.is_range
        else CategoricalDistribution(range(len(axis.values)))
        for key, axis in space.items()
    }
    trial_seed = random.Random(f"{seed} {len(trials)}").getrandbits(32)
    random_sampler = optuna.samplers.RandomSampler(trial_seed)
    tpe_sampler = optuna.samplers.TPESampler(seed=trial_seed, n_startup_trials=RANDOM_TRIALS_FIRST)
    study = optuna.create_study(direction="maximize", sampler=tpe_sampler if use_tpe else random_sampler)
    for trial in trials if use_tpe else ():
        if trial.state in ("finished", "stopped"):
            study.add_trial(
                optuna.trial.create_trial(
                    params={k: v if space[k].is_range else space[k].values.index(v) for k, v in trial.values.items()},
                    distributions=distributions,
                    state=TrialState.COMPLETE if trial.state == "finished" else TrialState.PRUNED,
                    value=trial.score,
                    intermediate_values=trial.checks,
                )
            )
    taken = [trial.values for trial in trials]
    while True:
        drawn = study.ask(distributions).params
        values = {key: drawn[key] if axis.is_range else axis.values[drawn[key]] for key, axis in space.items()}
        if values not in taken:
            return values
        study.sampler = random_sampler
