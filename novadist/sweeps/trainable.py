"""A trainable for a Ray Tune `Tuner` of the user's own, with any searcher and scheduler."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ray
from ray import tune

from novadist.encoders.hub import resolve_name
from novadist.errors import NovadistError
from novadist.progress import Progress
from novadist.runtime.resources import WorkerResources
from novadist.storage.files import read_description
from novadist.sweeps.space import check_can_be_swept
from novadist.sweeps.trial import summary_fields
from novadist.sweeps.worker import single_process
from novadist.threads import sharing_cores
from novadist.training import trainer
from novadist.training.config import Config, flatten, load_config
from novadist.training.job import plan_job
from novadist.training.run_folder import VERSION, claim, is_finished


def _report(progress: Progress) -> None:
    if progress.score is not None:
        tune.report({"score": progress.score, "step": progress.done})


def _check(config: Config) -> None:
    if not (config.data.target and config.run.dir) or config.data.supervised:
        raise NovadistError(
            "The trainable needs data.target and run.dir, and no data.supervised: it scores the unlabelled target."
        )
    if config.cluster.workers > 1:
        raise NovadistError("The trainable runs each trial on one worker. For cluster.workers, use `novadist tune`.")


def make_trainable(
    settings: Mapping[str, Any], config: str | Path = "default"
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function that trains the recipe `config` with `settings` and a trial's values, in `run.dir`/TRIAL_ID.

    It reports the label-free `score` and its `step` every `train.judge_every` steps. Its last result has the score of
    the model that it kept, and that model's folder as `model`. No result depends on the target's labels.
    """
    base = load_config(str(config), values=flatten(settings))
    _check(base)
    if Path(base.encoder.name).is_dir():  # Tune runs each trial in another working directory
        base = base.changed({"encoder.name": resolve_name(base.encoder.name)})

    def train_trial(values: dict[str, Any]) -> dict[str, Any]:
        values = flatten(values)
        for key in values:
            check_can_be_swept(key)
        context = tune.get_context()
        job = plan_job(base.changed(values | {"run.dir": f"{base.run.dir}/{context.get_trial_id()}"}))
        _check(job.config)
        cores = int(context.get_trial_resources().head_cpus)
        resources = WorkerResources(max(1, cores), gpu=bool(ray.get_gpu_ids()))
        with claim(job), sharing_cores(resources.cores):
            if not is_finished(job.folder):
                trainer.train(job, single_process(resources), listener=_report)
        fields = summary_fields(read_description(job.folder, "summary", VERSION))
        return {"score": fields["score"], "step": fields["step"], "model": str(job.folder / "model")}

    return train_trial
