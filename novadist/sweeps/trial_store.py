"""The folder of a sweep or study: claiming it, and the record of its trials."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from novadist.errors import NovadistError
from novadist.evaluation.summary import Results
from novadist.progress import Listener, Progress, ignore
from novadist.reports.results import update_scores
from novadist.storage.files import read_description, remove_drafts, write_description
from novadist.storage.paths import AnyPath, remove
from novadist.sweeps.experiment import Experiment
from novadist.sweeps.trial import Trial, run_folder, summary_fields, trial_folder
from novadist.sweeps.worker import Task
from novadist.training.job import Job
from novadist.training.run_folder import claim_folder

log = logging.getLogger(__name__)

VERSION = 1


@contextmanager
def claim_experiment(experiment: Experiment) -> Iterator[None]:
    with claim_folder(experiment.folder, experiment.kind, VERSION, experiment.identity()):
        remove_drafts(experiment.folder)
        yield


def write_trial(folder: AnyPath, trial: Trial) -> None:
    write_description(trial_folder(folder, trial.number), "trial", VERSION, trial.model_dump(mode="json"))


def update_trial(experiment: Experiment, trial: Trial) -> tuple[Trial, Job, Results]:
    """Score a finished trial on today's labels, and bring its record and its run up to date."""
    job = experiment.job(trial)
    results = update_scores(job)
    # The score that it was ranked by stays, so that the choice of model does.
    if (updated := trial.model_copy(update=summary_fields(results.summary) | {"score": trial.score})) != trial:
        write_trial(experiment.folder, updated)
    return updated, job, results


def read_trials(folder: AnyPath) -> list[Trial]:
    """All that were ever started, in order: a trial's record is written before it starts."""
    trials: list[Trial] = []
    while ((path := trial_folder(folder, len(trials))) / "trial.json").exists():
        try:
            trials.append(Trial.model_validate(read_description(path, "trial", VERSION)))
        except ValidationError as error:
            raise NovadistError(f"{path / 'trial.json'} is damaged. Delete it to run that trial again.") from error
    return trials


class TrialStore:
    """Starts and ends an experiment's trials. Each change is written at once, and is all that a later start needs."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.trials = experiment, read_trials(experiment.folder)
        self._listener: Listener = ignore
        self._to_resume = deque(trial for trial in self.trials if not trial.is_over)
        self._start_times: dict[int, float] = {}
        self._ended = {trial.number for trial in self.trials if trial.is_over}
        self._without_checkpoints: set[int] = set()

    @property
    def has_trials_left(self) -> bool:
        return bool(self._to_resume) or len(self.trials) < self.experiment.count

    @property
    def is_complete(self) -> bool:
        """Whether nothing is left to do. Once the best model is saved, failed trials are not tried again."""
        best = self.experiment.chosen(self.trials)
        if best is None or len(self.trials) < self.experiment.count:
            return not self.has_trials_left
        folders = (self.experiment.folder, run_folder(self.experiment.folder, best.number))
        return any((folder / "model" / "model.json").exists() for folder in folders)

    def report_to(self, listener: Listener) -> None:
        self._listener = listener
        if self._ended:
            log.info("Continuing: %d of %d trials are done already.", len(self._ended), self.experiment.count)

    def show_progress(self, of_task: Progress | None = None) -> None:
        note = f"{of_task.stage} {of_task.done}/{of_task.total}" if of_task else ""
        self._listener(Progress("trials", len(self._ended), self.experiment.count, note))

    def start_next(self) -> Task | None:
        """An interrupted or failed trial, or else a new one. None once all have been started."""
        while self.has_trials_left:
            if self._to_resume:
                trial = self._to_resume.popleft()
            else:
                trial = Trial(number=len(self.trials), values=self.experiment.next_values(self.trials))
                self.trials.append(trial)
            self._update(trial.number, {"state": "started", "error": None})
            self._start_times[trial.number] = time.monotonic()
            try:
                job = self.experiment.job(trial)
                return Task(job.config, job.encoder, trial.number, self.experiment.asha.rung_at_step(job.steps))
            except NovadistError as error:
                self.end(trial.number, {"state": "failed", "error": str(error)})
        return None

    def passes_rung(self, task: Task, step: int, score: float) -> bool:
        """Record a trial's score at a rung, and end the trial if ASHA stops it there."""
        trial, rung = self.trials[task.trial], task.rungs[step]
        fields = {"checks": trial.checks | {rung: score}, "step": step, "score": score}
        earlier = [other.checks[rung] for other in self.trials if rung in other.checks]
        # A trial that resumes from an older checkpoint meets the rungs that it has passed again.
        if rung in trial.checks or self.experiment.asha.passes(score, earlier):
            self._update(trial.number, fields)
            return True
        self.end(trial.number, fields | {"state": "stopped"})
        return False

    def end(self, number: int, outcome: dict[str, Any]) -> None:
        """`outcome` has the fields of `Trial` that change, and always a state."""
        trial = self._update(number, outcome | {"seconds": round(time.monotonic() - self._start_times[number], 2)})
        self._ended.add(number)
        values = ", ".join(f"{key}={value}" for key, value in trial.values.items() if value is not None)
        result = trial.error or f"label-free score {trial.score:.3f} at step {trial.step}"
        log.info("Trial %d %s (%s): %s", number, trial.state, values, result)
        self.show_progress()
        if trial.state == "finished":
            self.delete_checkpoints(states=("finished",))  # a stopped trial's workers may still be writing one

    def best_model_task(self) -> Task | None:
        if best := self.experiment.chosen(self.trials):
            job = self.experiment.job(best)
            return Task(job.config, job.encoder, best.number, saves_model=True)
        return None

    def delete_checkpoints(self, states: tuple[str, ...] = ("finished", "stopped")) -> None:
        """They can be gigabytes, and only those of the best trial so far can still be needed."""
        best = self.experiment.chosen(self.trials)
        for trial in self.trials:
            if trial.state in states and trial is not best and trial.number not in self._without_checkpoints:
                remove(run_folder(self.experiment.folder, trial.number) / "checkpoints")
                self._without_checkpoints.add(trial.number)

    def _update(self, number: int, fields: dict[str, Any]) -> Trial:
        self.trials[number] = self.trials[number].model_copy(update=fields)
        write_trial(self.experiment.folder, self.trials[number])
        return self.trials[number]
