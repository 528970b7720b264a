"""The pieces of work that a sweep hands out, and the doing of one. Nothing here knows where it runs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.encoders.spec import EncoderSpec
from novadist.progress import Listener
from novadist.reports.scores import codebook_use
from novadist.storage.files import read_description
from novadist.sweeps.trial import findings
from novadist.training.config import Config
from novadist.training.inputs import Inputs
from novadist.training.job import Job, plan_job
from novadist.training.run_folder import VERSION, claim, read_metrics


@dataclass(frozen=True, repr=False)
class Task:
    """Small enough to travel with every message: the job is planned again where it runs."""

    task: Literal["ready", "train", "model"]
    """Load an encoder and cache a part of its features, train a trial, or write a finished trial's model."""
    number: int
    """Of the trial, or of the part."""
    config: Config
    encoder: EncoderSpec
    parts: int = 1
    checks: dict[int, int] = field(default_factory=dict)
    """ASHA's rung at each step that has one."""

    def __repr__(self) -> str:
        return f"{self.task}-{self.number}"

    @property
    def workers(self) -> int:
        # Any layout reads a checkpoint, so one process writes the model, unless it may not fit there.
        large = self.config.zero.stage == 3 or self.config.zero.offload
        split = self.task == "train" or (self.task == "model" and large)
        return self.config.cluster.workers if split else 1

    @property
    def is_distributed(self) -> bool:
        """One worker needs no Ray Train: it is the process that got the order."""
        return self.workers > 1


def _findings(job: Job) -> dict[str, Any]:
    summary = read_description(job.folder, "summary", VERSION)
    return findings(summary) | {"codebook_use": codebook_use(read_metrics(job.folder), job.config.model)}


def perform(order: Task, alone: Collectives, listener: Listener, train: Callable[[Job], None]) -> dict[str, Any]:
    """Returns the fields of `Trial` that a finished trial fills in."""
    job = plan_job(order.config, lambda _: order.encoder)
    job = replace(job, saves_model=order.task == "model", judged_steps=tuple(order.checks))
    if order.task == "ready":
        inputs = Inputs(job, alone)
        inputs.fill_cache(Clips.join([job.source, job.target, job.watched]), listener, order.number, order.parts)
        if not (inputs.frozen and inputs.caches) and order.number == 0:
            inputs.load_encoder()  # damaged weights must show before the first trial
        return {}
    with claim(job):
        if job.saves_model or not (job.folder / "summary.json").exists():
            train(job)
    return _findings(job)
