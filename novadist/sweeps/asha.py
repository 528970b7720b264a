"""Ray Tune's ASHA, with the memory of a sweep's earlier starts."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from novadist.sweeps.experiment import Halving
from novadist.sweeps.trial import Trial


class Scheduler(ASHAScheduler):
    """Its clock is the rung, so that trials of different lengths meet at the same share of their schedules."""

    def __init__(self, halving: Halving, earlier: Iterable[Trial]) -> None:
        super().__init__(
            time_attr="rung",
            metric="score",
            mode="max",
            max_t=halving.reduction**halving.rungs,
            reduction_factor=halving.reduction,
            stop_last_trials=False,
        )
        for trial in earlier:
            for rung, score in trial.checks.items():
                self.goes_on(trial.number, rung, score)

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """The newest. Given the oldest, Tune hands it a free process and kills the one that was starting for it,
        so that trials shorter than a process's start would all run in one."""
        return next((trial for trial in reversed(tune_controller.get_trials()) if trial.status == "PENDING"), None)

    def goes_on(self, number: int, rung: int, score: float) -> bool:
        """The verdict on a trial that Tune is not running."""
        stand_in = SimpleNamespace(trial_id=f"trial-{number}")
        self.on_trial_add(None, stand_in)
        return bool(self.on_trial_result(None, stand_in, {"rung": rung, "score": score}) == self.CONTINUE)
