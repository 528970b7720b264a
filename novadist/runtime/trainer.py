"""A job under Ray Train's `TorchTrainer`."""

import uuid

from novadist.errors import NovadistError
from novadist.progress import Listener
from novadist.runtime.chatter import ProgressFile
from novadist.runtime.resources import Share
from novadist.runtime.worker import work
from novadist.training.job import Job


def _cause(error: Exception) -> str:
    """When one worker fails, the others fail too, in their next collective. Name the first."""
    failures = list(getattr(error, "worker_failures", {}).values()) or [error]
    first = min(failures, key=lambda found: (not isinstance(found, NovadistError | OSError), "gloo" in str(found)))
    if isinstance(first, NovadistError):
        return str(first.args[0])
    return f"A worker failed with {type(first).__name__}: {str(first).strip().splitlines()[0]}"


def fit(job: Job, share: Share, listener: Listener) -> None:
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    logs = job.folder / "logs"
    progress = ProgressFile(logs / "progress.jsonl")
    trainer = TorchTrainer(
        work,
        train_loop_config={"job": job, "share": share, "progress": progress},
        scaling_config=ScalingConfig(
            num_workers=job.config.cluster.workers,
            use_gpu=share.gpu,
            resources_per_worker={"CPU": share.cores} | ({"GPU": 1} if share.gpu else {}),
        ),
        # A name used before would make Ray resume its own record of that run. Our checkpoints do the resuming.
        run_config=RunConfig(name=f"ray-{uuid.uuid4().hex[:8]}", storage_path=str(logs)),
    )
    with progress.relayed_to(listener):
        try:
            trainer.fit()
        except TrainingFailedError as error:
            raise NovadistError(f"{_cause(error)}\nThe log is {logs / 'train.log'}") from error
