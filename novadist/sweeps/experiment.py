"""What a sweep and a study have in common: numbered trials, each an ordinary training job, and a YAML file."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from novadist.encoders.pretrained import describe
from novadist.errors import NovadistError
from novadist.storage.paths import AnyPath
from novadist.sweeps.trial import Trial, run_folder
from novadist.sweeps.worker import Task
from novadist.training.config import RECIPES, Config, flatten, parse_overrides, read_recipe, read_yaml
from novadist.training.job import Job, plan_job

MAX_TRIALS = 2000


class Asha(NamedTuple):
    """Asynchronous successive halving. A trial's length counts as reduction ** rungs, whatever its steps."""

    reduction: int = 2
    rungs: int = 0

    def rung_at_step(self, steps: int) -> dict[int, int]:
        """The rung at each step that has one. A very short trial goes without its lowest rungs."""
        rungs = (self.reduction**k for k in range(self.rungs))
        return {step: rung for rung in rungs if (step := steps * rung // self.reduction**self.rungs)}

    def passes(self, score: float, earlier: Sequence[float]) -> bool:
        """The rule of Tune's `ASHAScheduler`, which can get the scores of an earlier start only from a pickle."""
        return not (earlier and score < np.nanpercentile(earlier, (1 - 1 / self.reduction) * 100))


class Experiment(ABC):
    kind: ClassVar[str]
    asha = Asha()

    def __init__(self, base: Config, count: int, parallel: int | None) -> None:
        if count > MAX_TRIALS:
            raise NovadistError(f"This {self.kind} has {count:,} trials, and the most is {MAX_TRIALS:,}.")
        self.base, self.count, self.parallel = base, count, parallel
        self._describe = functools.cache(describe)  # it hashes the encoder's weights

    @property
    def folder(self) -> AnyPath:
        if self.base.run.dir is None:
            raise NovadistError(f"A {self.kind} needs run.dir=DIR, a new folder for its trials and results.")
        return self.base.run.dir

    @abstractmethod
    def next_values(self, trials: Sequence[Trial]) -> dict[str, Any]:
        """For the trial that follows `trials`."""

    @abstractmethod
    def config(self, values: dict[str, Any]) -> Config:
        """Of the trial with these values."""

    @abstractmethod
    def probed_configs(self) -> list[Config]:
        """Enough of the trials' configs to meet every encoder, dataset and layout."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must stay the same for a second start to continue the first."""

    def feature_combinations(self) -> list[dict[str, Any]]:
        """Values, beyond the probes', whose features several trials may share."""
        return []

    def chosen(self, trials: Iterable[Trial]) -> Trial | None:
        """The trial whose model is wanted, if any is."""
        return None

    def plan(self, config: Config) -> Job:
        return plan_job(config, self._describe)

    def job(self, trial: Trial) -> Job:
        return self.plan(self.config(trial.values).changed({"run.dir": str(run_folder(self.folder, trial.number))}))

    @functools.cached_property
    def probes(self) -> list[Job]:
        """Raises what can be known to be wrong before any trial, naming all encoders that cannot be had at once."""
        jobs, problems, failed = [], [], set()
        for config in self.probed_configs():
            try:
                if config.encoder not in failed:
                    jobs.append(self.plan(config))
            except NovadistError as error:
                problems.append(str(error))
                failed.add(config.encoder)
        if problems:
            raise NovadistError("\n".join(dict.fromkeys(problems)) + "\nNo trial was started.")
        return jobs

    @property
    def workers_per_trial(self) -> int:
        return max(job.config.cluster.workers for job in self.probes)

    def feature_tasks(self) -> list[Task]:
        """One for each set of features to cache first. Trials that began together would each compute them."""
        jobs = list(self.probes)
        for values in self.feature_combinations():
            with suppress(NovadistError):  # such a trial fails by itself, and the others go on
                jobs.append(self.plan(self.config(values)))
        distinct: dict[str, Task] = {}
        for job in jobs:
            config, audio = job.config, [dataset.fingerprint + dataset.augmentation for dataset in job.datasets]
            encoder = [job.encoder.with_dropout(0.0), config.encoder.freeze, config.train.precision]
            distinct.setdefault(repr([encoder, audio, config.data.max_seconds]), Task(config, job.encoder))
        return list(distinct.values())


class Settings(NamedTuple):
    """What a file or a command line sets: training keys, and the sections of a sweep or study."""

    training: dict[str, Any]
    sections: dict[str, dict[str, Any]]


def shipped(kind: str) -> list[str]:
    """The names in configs/sweeps or configs/studies."""
    return sorted(path.stem for path in (RECIPES / kind).glob("*.yaml"))


def find_file(kind: str, name: str, other_names: Sequence[str] = ()) -> Path:
    path = RECIPES / kind / f"{name}.yaml" if name in shipped(kind) else Path(name).expanduser()
    if not path.is_file():
        names = ", ".join(dict.fromkeys([*shipped(kind), *other_names]))
        raise NovadistError(f"The config {name} is neither a file nor one of: {names}.")
    return path


def _split(content: Mapping[str, Any], names: Sequence[str]) -> Settings:
    """A section's entries may be nested under its name, or have it in front with a dot."""
    training, sections = {}, {name: dict[str, Any]() for name in names}
    for key, value in content.items():
        name, dot, rest = str(key).partition(".")
        if name not in sections:
            training[key] = value
            continue
        entries = {rest: value} if dot else value or {}
        if not isinstance(entries, dict):
            raise NovadistError(f"`{name}` must hold indented `key: value` lines.")
        if twice := sections[name].keys() & entries.keys():
            raise NovadistError(f"The key {name}.{twice.pop()} is given twice.")
        sections[name] |= entries
    return Settings(training, sections)


def with_recipe(settings: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys of the recipe that `settings` extends, if any, and those that it sets itself."""
    own = dict(settings)
    recipe = own.pop("extends", None)
    return read_recipe(str(recipe), folder) if recipe else {}, flatten(own)


def read_settings(path: Path, overrides: Sequence[str], names: Sequence[str]) -> tuple[Settings, Settings]:
    """The file's settings, and the command line's."""
    return _split(read_yaml(path), names), _split(parse_overrides(overrides), names)


def without_nulls(section: Mapping[str, Any]) -> dict[str, Any]:
    """A null in a section brings back the key's default."""
    return {k: v for k, v in section.items() if not (isinstance(v, str) and re.fullmatch(r"(?i)|~|null", v))}
