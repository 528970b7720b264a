"""Training a job on a Ray cluster: `fit` is the driver's part, and `_train_on_worker` each worker's."""

import logging
import threading
import time
from typing import Any

from novadist.collectives import Collectives
from novadist.errors import NovadistError, explaining_disk_errors
from novadist.progress import Listener
from novadist.runtime.cluster import cluster_nodes
from novadist.runtime.environment import restore_home
from novadist.runtime.logs import notices_to
from novadist.runtime.preflight import check_nodes
from novadist.runtime.resources import WorkerResources
from novadist.runtime.restarts import NodesChanged, RestartCounter, WorkersLost, classifying_errors
from novadist.threads import sharing_cores
from novadist.training.job import Job
from novadist.training.stopping import Stopped, announcing_stop, stoppable

log = logging.getLogger(__name__)


def _train_on_worker(job: Job, resources: WorkerResources, relay: Any) -> None:
    restore_home()  # before any library that finds its cache on import
    import ray.train.torch

    from novadist.runtime.reporting import Reporter, follow_reports
    from novadist.training import trainer
    from novadist.training.checkpoint_manager import steps_observed_by

    logging.getLogger().setLevel(logging.WARNING)  # or Ray copies each report into the run's log
    context = ray.train.get_context()
    ranks = Collectives(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
    with classifying_errors(ranks.rank), explaining_disk_errors(), sharing_cores(resources.cores):
        if not ranks.is_main:
            follow_reports()
            trainer.train(job, ranks)
            return
        with (
            Reporter(relay) as reporter,
            notices_to(reporter.send),
            steps_observed_by(reporter.record_step),
            stoppable(reporter.stop),
        ):
            trainer.train(job, ranks, listener=reporter.send)


def _available_workers(job: Job, resources: WorkerResources, stop: threading.Event) -> int:
    """All of the job's if the cluster holds them, now or soon. Else as many as it does hold."""
    cluster = job.config.cluster
    deadline = time.monotonic() + cluster.wait_seconds
    if resources.workers_on(cluster_nodes()) < cluster.workers:
        log.warning("A node is gone. Waiting up to %g s for another.", cluster.wait_seconds)
    while (capacity := resources.workers_on(cluster_nodes())) < cluster.workers and time.monotonic() < deadline:
        if stop.wait(1):
            break
    if not capacity:
        raise NovadistError("No node is left that can hold a worker. The same command continues on a new cluster.")
    if capacity < cluster.workers:
        log.warning("Going on with %d of %d workers.", capacity, cluster.workers)
    return min(capacity, cluster.workers)


def _warn_if_busy(workers: int, resources: WorkerResources) -> None:
    import ray

    free = ray.available_resources()
    if free.get("CPU", 0) < workers * resources.cores or free.get("GPU", 0) < workers * resources.gpu:
        log.warning("Other jobs hold the cores or GPUs that this run needs. Waiting for them.")


def fit(job: Job, resources: WorkerResources, listener: Listener, stop: threading.Event | None = None) -> None:
    """Train to the end on the connected cluster. Any thread may call this, and any may set `stop`."""
    from novadist.runtime.ray_train import run_workers

    stop = stop or threading.Event()
    restarts = RestartCounter(job.folder, job.config.cluster.restarts)
    _warn_if_busy(job.config.cluster.workers, resources)
    # Ray Train restarts lost workers itself. This loop repeats only when the nodes change, or Ray fails.
    while not stop.is_set():
        check_nodes(job.folder, [job])
        workers = _available_workers(job, resources, stop)
        if stop.is_set():
            break
        try:
            with announcing_stop(stop):
                return run_workers(_train_on_worker, job, workers, resources, restarts, listener, stop)
        except NodesChanged as change:
            restarts = change.restarts
        except WorkersLost as cause:
            if not stop.is_set():
                log.warning(restarts.add(cause))
    raise Stopped("Stopped, with no new checkpoint.")
