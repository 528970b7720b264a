"""One start of a job's workers under Ray Train's `TorchTrainer`."""

import logging
import os
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchConfig, TorchTrainer

from novadist.errors import NovadistError
from novadist.progress import Listener
from novadist.runtime.cluster import private_folder
from novadist.runtime.mailbox import INTERVAL, mailbox
from novadist.runtime.one_machine import FileRendezvous, OneMachineTrainer
from novadist.runtime.resources import Share
from novadist.runtime.worker import PeerLost, work
from novadist.storage.paths import scratch
from novadist.training.job import Job
from novadist.training.stopping import Stopped

log = logging.getLogger(__name__)


class WorkersLost(Exception):
    """Workers ended through no fault of the job's."""


def _trainer(job: Job, workers: int, share: Share, box: Any, records: Path) -> TorchTrainer:
    # Ray's 60 s are too few for workers that import PyTorch from a busy or a network disk.
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "600")
    name = uuid.uuid4().hex  # under a name used before, Ray would resume its own record of that run
    group = {"backend": "nccl" if share.gpu else "gloo", "timeout_s": int(60 * job.config.cluster.timeout_minutes)}
    kind, meeting = TorchTrainer, TorchConfig(**group)
    if private := private_folder():
        kind, meeting = OneMachineTrainer, FileRendezvous(init_method=f"file://{private / name}", **group)
    return kind(
        lambda: work(job, share, box),
        torch_config=meeting,
        scaling_config=ScalingConfig(
            num_workers=workers,
            use_gpu=share.gpu,
            resources_per_worker={"CPU": share.cores} | ({"GPU": 1} if share.gpu else {}),
        ),
        run_config=RunConfig(
            name=name,
            storage_path=str(records),
            # Ray would repeat a failure of any kind, and some for ever. `fit` tells them apart.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0, max_preemption_failures=0),
        ),
    )


def _in_thread(trainer: TorchTrainer) -> Future[None]:
    """On the main thread, Ray Train would take over Ctrl-C and exit with status 0."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            trainer.fit()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _cause(error: Exception, workers: int, share: Share) -> Exception:
    """When one worker fails, the others fail too, in their next collective. Name the first."""
    failures: dict[int, Exception] = getattr(error, "worker_failures", {})
    for failure in failures.values():
        if isinstance(failure, NovadistError):
            return (Stopped if isinstance(failure, Stopped) else NovadistError)(failure.args[0])
    if "StartupTimeout" in type(getattr(error, "controller_failure", None)).__name__:
        return NovadistError(
            f"The cluster did not free {workers} × {share.cores} cores{' and a GPU' * share.gpu} in time. "
            "Wait for its other jobs, or lower cluster.workers or cluster.cores."
        )
    if dead := [rank for rank, failure in failures.items() if not isinstance(failure, PeerLost)]:
        memory = "OutOfMemory" in str(failures[dead[0]]) or "low on memory" in str(failures[dead[0]])
        return WorkersLost(f"Worker {dead[0]} {'ran out of memory' if memory else 'was killed, or its node was lost'}.")
    if failures:
        return WorkersLost("A worker was killed, or the workers could not reach each other.")
    cause = getattr(error, "controller_failure", error)
    cause = getattr(cause, "cause", cause)  # a task's error begins with the task's name, in colour
    return WorkersLost(f"Ray failed: {(str(cause).strip() or repr(cause)).splitlines()[0]}")


@contextmanager
def _announcing(stop: threading.Event) -> Iterator[None]:
    """On a thread of its own: if the signal reached Ray's node too, a call to Ray may hang until Ray ends us."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.is_set():
            if stop.wait(INTERVAL):
                log.info("Stopping after this step, with a checkpoint. Ctrl-C now stops without one.")
                log.info("The same command continues from the last checkpoint.")
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()


def attempt(job: Job, workers: int, share: Share, listener: Listener, stop: threading.Event) -> None:
    """Returns when the run is finished. Raises `Stopped`, `WorkersLost` or another `NovadistError`."""
    try:
        with _announcing(stop), mailbox() as box, scratch("ray") as records:
            outcome, ended = _in_thread(_trainer(job, workers, share, box, records)), False
            while not ended:
                ended = bool(wait([outcome], INTERVAL).done)
                for letter in ray.get(box.collect.remote(stop.is_set())):
                    if isinstance(letter, str):
                        log.info(letter)
                    else:
                        listener(letter)
            outcome.result()
    except (TrainingFailedError, ray.exceptions.RayError) as error:
        raise _cause(error, workers, share) from error
