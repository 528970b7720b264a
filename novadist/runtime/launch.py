"""From a config to a finished run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TextIO

from novadist.errors import NovadistError, explaining_disk_errors
from novadist.progress import Listener, progress_bars
from novadist.reports.results import update_results
from novadist.runtime.cluster import cluster_nodes, connected
from novadist.runtime.driver import fit
from novadist.runtime.logs import notices_to, redirect_output, say
from novadist.runtime.preflight import check_submission, local_device
from novadist.runtime.resources import Node, allocate, cluster_address, this_machine
from novadist.runtime.scaling import with_workers
from novadist.storage.files import atomic, read_description
from novadist.threads import sharing_cores
from novadist.training.config import Config
from novadist.training.job import Job, plan_job
from novadist.training.run_folder import VERSION, claim, is_finished
from novadist.training.stopping import Stopped, StopRequest, stop_on_signals, stoppable

log = logging.getLogger(__name__)


@explaining_disk_errors()
def check(config: Config) -> Job:
    """Refuse a run that cannot work, before anything starts or is written."""
    check_submission(config)
    if cluster_address(config.cluster) is not None:
        return plan_job(config)
    allocate(config.cluster, [this_machine()], "this machine")
    return with_workers(plan_job(config), [this_machine()])


@contextmanager
def terminal_output(terminal: TextIO, repeats: bool = True) -> Iterator[Listener]:
    """Progress bars, with novadist's notices above them. Without `repeats`, each notice is shown once."""
    show = partial(say, terminal=terminal)
    with notices_to(show if repeats else cache(show)), progress_bars(terminal) as listener:
        yield listener


def _in_process(job: Job, stop: StopRequest) -> None:
    from novadist.collectives import Collectives
    from novadist.training import trainer

    device = local_device(allocate(job.config.cluster, [this_machine()], "this machine"))
    with (
        sharing_cores(job.config.cluster.cores),
        terminal_output(sys.stderr) as listener,
        stoppable(stop),
    ):
        trainer.train(job, Collectives(device=device), listener=listener)


def _settle_workers(job: Job, nodes: list[Node]) -> Job:
    """A cluster's GPUs are known only once it is joined, after the run's config was written."""
    if (settled := with_workers(job, nodes)) is not job:
        with atomic(job.folder / "config.yaml") as draft:
            draft.write_text(settled.config.as_yaml(), encoding="utf-8")
    return settled


def _under_ray(job: Job, stop: StopRequest) -> None:
    address, file = cluster_address(job.config.cluster), job.folder / "logs" / "train.log"
    with redirect_output(file) as terminal, terminal_output(terminal) as listener, connected(address):
        nodes = cluster_nodes()
        job = _settle_workers(job, nodes)
        resources = allocate(job.config.cluster, nodes, "the cluster")
        if resources.gpu and (gpus := sum(node.gpus for node in nodes)) > 1:
            log.info("Using %d of %d GPUs. cluster.workers sets another number.", job.config.cluster.workers, gpus)
        try:
            fit(job, resources, listener, stop)
        except Stopped:
            raise
        except NovadistError as error:
            raise NovadistError(f"{error}\nThe log is {file}") from error


@explaining_disk_errors()
def launch(job: Job, stop: StopRequest | None = None) -> dict[str, Any]:
    """Run or continue `job`, and return its summary. A finished run is only scored again.

    Raises `Stopped`, after a checkpoint, once `stop` is set. On the main thread, Ctrl-C, SIGTERM and SIGHUP set it.
    """
    stop = stop or StopRequest()
    in_process = job.config.cluster.launcher == "inprocess"
    with claim(job), stop_on_signals(stop):
        if not is_finished(job.folder):
            (_in_process if in_process else _under_ray)(job, stop)
        with sharing_cores(job.config.cluster.cores if in_process else None):
            update_results(job)
    return read_description(job.folder, "summary", VERSION)
