"""The folder of a sweep or study: claiming it, and the record of its trials."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

from novadist.errors import NovadistError
from novadist.reports.results import update_scores
from novadist.storage.files import read_description, remove_drafts, write_description
from novadist.storage.paths import AnyPath
from novadist.sweeps.experiment import Experiment
from novadist.sweeps.trial import Trial, findings, trial_folder
from novadist.training.job import Job
from novadist.training.run_folder import claim_folder
from novadist.training.summary import Results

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
    if (updated := trial.model_copy(update=findings(results.summary) | {"score": trial.score})) != trial:
        write_trial(experiment.folder, updated)
    return updated, job, results


def read_trials(folder: AnyPath) -> list[Trial]:
    """All that were ever started, in order: a trial's record is written before it starts."""
    trials: list[Trial] = []
    while ((place := trial_folder(folder, len(trials))) / "trial.json").exists():
        try:
            trials.append(Trial.model_validate(read_description(place, "trial", VERSION)))
        except ValidationError as error:
            raise NovadistError(f"{place / 'trial.json'} is damaged. Delete it to run that trial again.") from error
    return trials
