"""Which piece of work comes next, and the bookkeeping when one ends."""

import logging
import time
from collections import deque
from typing import Any

from novadist.errors import NovadistError
from novadist.progress import Listener, Progress
from novadist.storage.paths import remove
from novadist.sweeps.experiment import Experiment
from novadist.sweeps.tasks import Task
from novadist.sweeps.trial import Trial, run_folder
from novadist.sweeps.trial_store import read_trials, write_trial
from novadist.training.job import Job

log = logging.getLogger(__name__)


def has_model(experiment: Experiment, trial: Trial) -> bool:
    places = (experiment.folder, run_folder(experiment.folder, trial.number))
    return any((place / "model" / "model.json").exists() for place in places)


def is_complete(experiment: Experiment, trials: list[Trial]) -> bool:
    """Whether no training is left. Once a model is chosen, failed trials are not tried again."""
    if len(trials) < experiment.count:
        return False
    chosen = experiment.chosen(trials)
    return has_model(experiment, chosen) if chosen else all(trial.is_over for trial in trials)


class Dispatcher:
    """Hands out orders while they fit into `room` workers: encoders first, then trials, then the chosen model."""

    def __init__(self, experiment: Experiment, room: int, listener: Listener) -> None:
        self.experiment, self.room, self.listener = experiment, room, listener
        self.trials = read_trials(experiment.folder)
        self.error: NovadistError | None = None
        """What ends the whole experiment. A trial's own failure does not."""
        self._again = deque(trial for trial in self.trials if not trial.is_over)
        self._waiting: deque[Task] = deque()
        self._running: dict[str, tuple[Task, float]] = {}
        self._readied: set[str] = set()
        self._model_ordered = False
        self._ended = {trial.number for trial in self.trials if trial.is_over}
        self._with_checkpoints = set(self._ended)
        if self._ended:
            log.info("Continuing: %d of %d trials are done already.", len(self._ended), experiment.count)
        for job in experiment.probes if len(self._ended) < experiment.count else ():
            self._ready(job)

    @property
    def is_idle(self) -> bool:
        return not self._running

    def _ready(self, job: Job) -> None:
        """Trials that began together would each compute the features that they share."""
        data, frozen = job.config.data, job.config.encoder.freeze
        heard = [dataset.fingerprint + dataset.treatment for dataset in job.datasets]
        key = repr([job.encoder.with_dropout(0.0), frozen, job.config.train.precision, data.max_seconds, heard])
        if key not in self._readied:
            self._readied.add(key)
            parts = min(self.room, self.experiment.parallel or self.room) if frozen else 1
            self._waiting += [Task("ready", part, job.config, job.encoder, parts) for part in range(parts)]

    def _queue(self, trial: Trial) -> None:
        trial.state, trial.error = "started", None
        write_trial(self.experiment.folder, trial)
        try:
            job = self.experiment.job(trial)
        except NovadistError as error:
            self._record(trial, {"state": "failed", "error": str(error)})
            return
        self._ready(job)
        checks = self.experiment.halving.checks(job.steps)
        self._waiting.append(Task("train", trial.number, job.config, job.encoder, checks=checks))

    def _refill(self) -> None:
        experiment = self.experiment
        while not self._waiting and (self._again or len(self.trials) < experiment.count):
            if not self._again:
                self.trials.append(Trial(number=len(self.trials), values=experiment.next_values(self.trials)))
            self._queue(self._again.popleft() if self._again else self.trials[-1])
        if not (self._waiting or self._running or self._model_ordered) and (chosen := experiment.chosen(self.trials)):
            job, self._model_ordered = experiment.job(chosen), True
            self._waiting.append(Task("model", chosen.number, job.config, job.encoder))

    def next_order(self) -> Task | None:
        """None if nothing can start until something ends or, when idle, if nothing is left."""
        running = [order for order, _ in self._running.values()]
        free = self.room - sum(order.workers for order in running)
        if self.error or not free or len(running) == self.experiment.parallel:
            return None
        # While encoders are readied, only other parts may start: two targets share the source's features.
        parts = {order.number for order in running if order.task == "ready"}
        if parts and not (self._waiting and self._waiting[0].task == "ready" and self._waiting[0].number not in parts):
            return None
        self._refill()
        if not self._waiting or self._waiting[0].workers > free:
            return None
        order = self._waiting.popleft()
        self._running[repr(order)] = (order, time.monotonic())
        return order

    def show(self, note: str = "") -> None:
        self.listener(Progress("trials", len(self._ended), self.experiment.count, note))

    def checked(self, order: Task, step: int, score: float) -> None:
        trial = self.trials[order.number]
        trial.checks, trial.step, trial.score = trial.checks | {order.checks[step]: score}, step, score

    def ended(self, order: Task, outcome: dict[str, Any]) -> None:
        """`outcome` has the fields of `Trial` that change, and always a state."""
        _, started = self._running.pop(repr(order))
        if order.task == "train":
            self._record(self.trials[order.number], outcome | {"seconds": round(time.monotonic() - started, 2)})
        elif outcome["state"] == "failed":
            self.error = NovadistError(outcome["error"])

    def _record(self, trial: Trial, outcome: dict[str, Any]) -> None:
        self.trials[trial.number] = trial = trial.model_copy(update=outcome)
        write_trial(self.experiment.folder, trial)
        self._ended.add(trial.number)
        values = ", ".join(f"{key}={value}" for key, value in trial.values.items() if value is not None)
        told = trial.error or f"label-free score {trial.score:.3f} at step {trial.step}"
        log.info("Trial %d %s (%s): %s", trial.number, trial.state, values, told)
        self.show()
        if trial.state == "finished":
            self._with_checkpoints.add(trial.number)
            self.drop_checkpoints(self._with_checkpoints)

    def drop_checkpoints(self, numbers: set[int]) -> None:
        """They can be gigabytes, and only the leader's can still be needed. It alone stays in `numbers`."""
        leader = self.experiment.chosen(self.trials)
        for number in numbers - ({leader.number} if leader else set()):
            remove(run_folder(self.experiment.folder, number) / "checkpoints")
            numbers.remove(number)
