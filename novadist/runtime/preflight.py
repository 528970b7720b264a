"""Mistakes that only a cluster can make, caught before training. Runs and sweeps share these checks."""

import os
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING

from novadist.errors import NovadistError
from novadist.runtime.cluster import on_node, private_folder, worker_nodes
from novadist.runtime.environment import restore_home
from novadist.starter import STARTER
from novadist.storage.paths import AnyPath, entries, is_local, remove

if TYPE_CHECKING:
    from novadist.training.config import Config
    from novadist.training.job import Job

_SHARED = "an absolute path on a disk that all nodes mount, or an s3:// address"


def _in_job_copy(path: AnyPath | None) -> bool:
    """Whether it lies in the copy of --working-dir that Ray makes for a job, and deletes after it."""
    return is_local(path) and "/runtime_resources/working_dir_files/" in path.as_posix()


def check_submission(config: "Config") -> None:
    """What can be wrong under `ray job submit`. Needs no connection."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and not config.data.source and config.run.dir is None:
        raise NovadistError(
            "This job names no data and no folder. Add them to its command:\n"
            "  data.source=/shared/bursts data.target=/shared/speech run.dir=/shared/runs/first\n"
            "Or put them in a YAML file that the cluster can read, and name it with --config FILE or NOVADIST_CONFIG:\n"
            """  ray job submit --runtime-env-json '{"env_vars": {"NOVADIST_CONFIG": "/shared/first.yaml"}}' -- ..."""
        )
    if _in_job_copy(config.run.dir):
        raise NovadistError(
            "run.dir lies in this job's temporary copy of --working-dir, which Ray deletes, so the run would be lost. "
            f"Make it {_SHARED}."
        )
    for key, paths in {"data.source": config.data.source, "data.target": config.data.target}.items():
        for path in paths:
            if _in_job_copy(path) and not path.exists():
                raise NovadistError(
                    f"{key}: {path.name} is not in this job's copy of --working-dir, which leaves out all that git "
                    f"ignores. Make it {_SHARED}."
                )


def _probe_node(marker: AnyPath, datasets: dict[AnyPath, str], encoders: set[str], models: set[AnyPath]) -> str | None:
    """Runs on each node. It imports no torch, to be quick."""
    restore_home()
    from novadist.data.dataset import Dataset
    from novadist.encoders.hub import checkpoint_folder

    try:
        if not marker.exists():
            return f"does not share run.dir with the node that runs the command. Make it {_SHARED}."
        for path, fingerprint in datasets.items():
            if not path.exists():
                return f"cannot see the dataset {path}. Copy it there, or use {_SHARED}."
            if Dataset(path).fingerprint != fingerprint:
                return f"has other clips in {path} than the node that runs the command. Copy the dataset again."
        if missing := [model for model in models if not model.exists()]:
            return f"cannot see train.start_from={missing[0]}. Copy it there, or use {_SHARED}."
        for name in encoders:
            checkpoint_folder(name)  # a download happens here, once, while no worker waits for it
    except (NovadistError, OSError) as error:
        return f"is not ready: {error}"
    return None


def check_nodes(folder: AnyPath, jobs: Sequence["Job"]) -> None:
    """Every node that could get a worker must see `folder` and the jobs' data and encoders. Needs a connection."""
    if private_folder():
        return
    import ray

    datasets = {dataset.path: dataset.fingerprint for job in jobs for dataset in job.datasets}
    starts = [job.config.train.start_from for job in jobs]
    encoders = {job.config.encoder.name for job, start in zip(jobs, starts, strict=True) if start in (None, STARTER)}
    models = {start for start in starts if start and not isinstance(start, str)}
    nodes = worker_nodes()
    for entry in list(entries(folder)):
        if entry.name.startswith(".probe-"):  # of a driver that was killed
            remove(entry)
    marker = folder / f".probe-{uuid.uuid4().hex}"  # a new name, which neither a copy nor NFS's cache knows
    marker.write_bytes(b"")
    try:
        probe = ray.remote(max_retries=0)(_probe_node)
        needs = (marker, datasets, encoders, models)
        answers = [probe.options(**on_node(node["NodeID"])).remote(*needs) for node in nodes]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                problem = ray.get(answer)
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                reason = str(error).strip().splitlines()[-1]
                problem = f"cannot run novadist ({reason}). Install the same version on every node."
            except ray.exceptions.RayError:
                continue  # the node has just been lost, and will get no worker
            if problem:
                raise NovadistError(f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) {problem}")
    finally:
        remove(marker)
