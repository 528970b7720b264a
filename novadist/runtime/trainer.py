"""A job on a Ray cluster: started again when workers are lost, and never when the job itself is at fault."""

import logging
import threading
import time

from novadist.collectives import Collectives
from novadist.errors import NovadistError
from novadist.progress import Listener
from novadist.runtime.cluster import cluster_nodes
from novadist.runtime.preflight import check_nodes
from novadist.runtime.resources import Share
from novadist.training.checkpoints import Checkpoints
from novadist.training.job import Job
from novadist.training.stopping import Stopped

log = logging.getLogger(__name__)


def _workers_to_be_had(job: Job, share: Share, stop: threading.Event) -> int:
    """All of the job's if the cluster holds them, now or soon. Else as many as it does hold."""
    cluster = job.config.cluster
    deadline = time.monotonic() + cluster.wait_seconds
    if share.workers_on(cluster_nodes()) < cluster.workers:
        log.warning("A node is gone. Waiting up to %g s for another.", cluster.wait_seconds)
    while (room := share.workers_on(cluster_nodes())) < cluster.workers and time.monotonic() < deadline:
        if stop.wait(1):
            break
    if not room:
        raise NovadistError("No node is left that can hold a worker. The same command continues on a new cluster.")
    if room < cluster.workers:
        log.warning("Going on with %d of %d workers.", room, cluster.workers)
    return min(room, cluster.workers)


def _say_if_busy(workers: int, share: Share) -> None:
    import ray

    free = ray.available_resources()
    if free.get("CPU", 0) < workers * share.cores or free.get("GPU", 0) < workers * share.gpu:
        log.warning("Other jobs hold the cores or GPUs that this run needs. Waiting for them.")


def fit(job: Job, share: Share, listener: Listener, stop: threading.Event | None = None) -> None:
    """Train to the end on the connected cluster. Any thread may call this, and any may set `stop`."""
    from novadist.runtime.attempt import WorkersLost, attempt

    stop = stop or threading.Event()
    checkpoints = Checkpoints(job.folder, job.config.run.keep_checkpoints, Collectives())
    reached, restarts = checkpoints.steps()[-1:], 0
    _say_if_busy(job.config.cluster.workers, share)
    while not stop.is_set():
        check_nodes(job.folder, [job])  # each time: a node may be new, and one that is lost shows here
        workers = _workers_to_be_had(job, share, stop)
        if stop.is_set():
            break
        try:
            return attempt(job, workers, share, listener, stop)
        except WorkersLost as lost:
            newest = checkpoints.steps()[-1:]
            reached, restarts = newest, 1 + (restarts if newest == reached else 0)
            if stop.is_set():
                break
            if restarts > job.config.cluster.restarts:
                raise NovadistError(
                    f"{lost} No restart is left (cluster.restarts={job.config.cluster.restarts}). If memory is short, "
                    "raise train.accumulate or zero.stage. The same command continues from the last checkpoint."
                ) from lost
            log.warning("%s Starting the workers again.", lost)
    raise Stopped("Stopped, with no new checkpoint.")
