"""From a config to a finished run."""

from typing import Any

from novadist.files import read_description
from novadist.progress import progress_bars
from novadist.runtime.chatter import output_to
from novadist.runtime.cluster import cluster_nodes, connected
from novadist.runtime.resources import Share, cluster_address, share_out, this_machine
from novadist.runtime.trainer import fit
from novadist.training.config import Config
from novadist.training.job import Job, plan_job
from novadist.training.run_folder import VERSION, claim, is_finished


def check(config: Config) -> Job:
    """Refuse a run that cannot work, before anything starts or is written."""
    if cluster_address(config.cluster) is None:
        share_out(config.cluster, [this_machine()], "this machine")
    return plan_job(config)


def _in_process(job: Job, share: Share) -> None:
    import torch

    from novadist.collectives import Collectives
    from novadist.training.loop import train

    with progress_bars() as listener:
        train(job, Collectives(device=torch.device("cuda" if share.gpu else "cpu")), listener=listener)


def _under_ray(job: Job) -> None:
    cluster = job.config.cluster
    with (
        output_to(job.folder / "logs" / "train.log") as terminal,
        progress_bars(terminal) as listener,
        connected(cluster_address(cluster)),
    ):
        fit(job, share_out(cluster, cluster_nodes(), "the cluster"), listener)


def launch(job: Job) -> dict[str, Any]:
    """Run or continue `job`, and return its summary. A finished run is left as it is."""
    with claim(job):
        if is_finished(job.folder):
            pass
        elif job.config.cluster.launcher == "inprocess":
            _in_process(job, share_out(job.config.cluster, [this_machine()], "this machine"))
        else:
            _under_ray(job)
    return read_description(job.folder, "summary", VERSION)
