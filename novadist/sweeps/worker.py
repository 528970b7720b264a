"""The work of a sweep or study: caching features and training trials. Nothing here knows where it runs."""

import gc
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from novadist.collectives import Collectives
from novadist.data.clips import Clips
from novadist.encoders.options import EncoderSpec
from novadist.errors import NovadistError, explaining_disk_errors
from novadist.progress import Listener, Progress
from novadist.reports.scores import codebook_use
from novadist.runtime.driver import fit
from novadist.runtime.environment import restore_home
from novadist.runtime.logs import notices_to, say
from novadist.runtime.resources import WorkerResources
from novadist.storage.files import read_description
from novadist.sweeps.trial import summary_fields
from novadist.threads import sharing_cores
from novadist.training import trainer
from novadist.training.config import Config
from novadist.training.inputs import Inputs
from novadist.training.job import Job, plan_job
from novadist.training.run_folder import VERSION, claim, read_metrics
from novadist.training.stopping import Stopped, stoppable

Work = Callable[[WorkerResources, threading.Event, Listener], object]


@dataclass(frozen=True)
class Task:
    """A job without its data, since Tune sends it with every result. The job is planned again where it runs."""

    config: Config = field(repr=False)
    encoder: EncoderSpec = field(repr=False)
    trial: int = 0
    rungs: dict[int, int] = field(default_factory=dict)
    """ASHA's rung at each step that has one."""
    saves_model: bool = False
    """Only the best trial does, from its last checkpoint, once all have ended."""

    @property
    def needs_ray_train(self) -> bool:
        # Any number of workers can read a checkpoint, so one process saves the model, unless it may not fit there.
        large = self.config.zero.stage == 3 or self.config.zero.offload
        return self.config.cluster.workers > 1 and (large or not self.saves_model)

    def job(self) -> Job:
        job = plan_job(self.config, lambda _: self.encoder)
        return replace(job, saves_model=self.saves_model, validation_steps=tuple(self.rungs))


def single_process(resources: WorkerResources) -> Collectives:
    return Collectives(device=torch.device("cuda" if resources.gpu else "cpu"))


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """Any failure becomes a `NovadistError`. An unexpected one prints its traceback, under Ray into the log."""
    try:
        with explaining_disk_errors():
            yield
    except NovadistError:
        raise
    except Exception as error:
        say(traceback.format_exc(), sys.stderr)
        raise NovadistError(f"{type(error).__name__}: {error}") from error


def _free_memory() -> None:
    """The next task in this process needs the memory of this one's encoder."""
    gc.collect()
    torch.cuda.empty_cache()


def _cache_part(job: Job, part: int, parts: int, resources: WorkerResources, listener: Listener) -> None:
    inputs = Inputs(job, single_process(resources))
    inputs.fill_cache(Clips.join([job.source, job.target, job.snapshot_clips]), listener, part, parts)
    if part == 0 and not (inputs.frozen and inputs.caches):
        inputs.load_encoder()  # damaged weights must show before the first trial


def cache_features(
    tasks: Sequence[Task], part: int, parts: int, resources: WorkerResources, stop: threading.Event, listener: Listener
) -> None:
    """Compute one of `parts` disjoint parts of each task's features. Part 0 does all for a fine-tuned encoder."""
    with _explaining_errors(), stoppable(stop):
        for task in tasks:
            frozen = task.config.encoder.freeze
            if (frozen or part == 0) and not stop.is_set():
                _cache_part(task.job(), part, parts if frozen else 1, resources, listener)
                _free_memory()


def train(task: Task, resources: WorkerResources, stop: threading.Event, listener: Listener) -> dict[str, Any]:
    """Train to the end, unless that is done already. Returns the fields of `Trial` that a finished trial has."""
    with _explaining_errors(), stoppable(stop):
        job = task.job()
        with claim(job):
            if task.saves_model or not (job.folder / "summary.json").exists():
                if task.needs_ray_train:
                    fit(job, resources, listener, stop)
                else:
                    trainer.train(job, single_process(resources), listener=listener)
        summary = read_description(job.folder, "summary", VERSION)
        return summary_fields(summary) | {"codebook_use": codebook_use(read_metrics(job.folder), job.config.model)}


def run_remotely(work: Work, resources: WorkerResources, send: Callable[[Progress | str], None]) -> None:
    """The body of a Ray task. It is not in `tuner`, so that its process need not import Tune."""
    restore_home()
    with sharing_cores(resources.cores), notices_to(send):
        work(resources, threading.Event(), send)


def run_trial(
    task: Task,
    resources: WorkerResources,
    stop: threading.Event,
    listener: Listener,
    passes_rung: Callable[[int, float], bool],
) -> dict[str, Any] | None:
    """The trial's outcome, or None if it was stopped early. `passes_rung` gets the step and the score at each rung."""

    def on_progress(progress: Progress) -> None:
        listener(progress)
        if progress.score is None or progress.done not in task.rungs or passes_rung(progress.done, progress.score):
            return
        if not task.needs_ray_train:
            raise Stopped("ASHA stopped this trial.")
        stop.set()  # the workers must end together, after a step

    try:
        return {"state": "finished", **train(task, resources, stop, on_progress)}
    except Stopped:
        return None
    except NovadistError as error:
        return {"state": "failed", "error": str(error)}
    finally:
        if task.config.encoder.freeze:
            torch.cuda.empty_cache()  # collecting garbage would take longer than a short trial
        else:
            _free_memory()
