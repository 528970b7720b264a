"""What a sweep and a study have in common: numbered trials, each an ordinary training job."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from novadist.encoders.pretrained import describe
from novadist.errors import NovadistError
from novadist.storage.paths import AnyPath
from novadist.sweeps.trial import Trial, run_folder
from novadist.training.config import Config
from novadist.training.job import Job, plan_job

MAX_TRIALS = 2000


class Halving(NamedTuple):
    """ASHA's schedule. A trial's length counts as reduction ** rungs, whatever its steps."""

    reduction: int = 2
    rungs: int = 0

    def checks(self, steps: int) -> dict[int, int]:
        """The rung at each step that has one. A very short trial goes without its lowest rungs."""
        rungs = (self.reduction**k for k in range(self.rungs))
        return {step: rung for rung in rungs if (step := steps * rung // self.reduction**self.rungs)}


class Experiment(ABC):
    kind: ClassVar[str]
    halving = Halving()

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
