"""Mistakes that only a cluster can make, caught before training. Runs and sweeps share these checks."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from novadist.errors import NovadistError
from novadist.runtime.cluster import on_node, private_folder, worker_nodes
from novadist.runtime.environment import restore_home
from novadist.runtime.resources import WorkerResources
from novadist.starter import STARTER
from novadist.storage.paths import AnyPath, entries, is_local, remove
from novadist.storage.s3 import StoreError, endpoint

if TYPE_CHECKING:
    import torch

    from novadist.training.config import Config
    from novadist.training.job import Job

_SHARED = "an absolute path on a disk that all nodes mount, or an s3:// address"
GPU_PROBE_SECONDS = 120


def in_job_copy(path: AnyPath | None) -> bool:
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
    if in_job_copy(config.run.dir):
        raise NovadistError(
            "run.dir lies in this job's temporary copy of --working-dir, which Ray deletes, so the run would be lost. "
            f"Make it {_SHARED}."
        )
    for key, paths in {"data.source": config.data.source, "data.target": config.data.target}.items():
        for path in paths:
            if in_job_copy(path) and not path.exists():
                raise NovadistError(
                    f"{key}: {path.name} is not in this job's copy of --working-dir, which leaves out all that git "
                    f"ignores. Make it {_SHARED}."
                )


def local_device(resources: WorkerResources) -> "torch.device":
    """The device of a worker that has no peers. A GPU is tried first."""
    import torch

    from novadist.gpu_faults import check_gpu

    if not resources.gpu:
        return torch.device("cpu")
    check_gpu(torch.device("cuda"))
    return torch.device("cuda")


def _aws_names() -> set[str]:
    """Only the names of these variables ever leave a process."""
    return {name for name, value in os.environ.items() if name.startswith("AWS_") and value}


def _probe_node(
    marker: AnyPath,
    datasets: dict[AnyPath, str],
    encoders: set[str],
    models: set[AnyPath],
    caches: set[AnyPath],
    aws_names: set[str],
) -> str | None:
    """Runs on each node. It imports no torch, to be quick."""
    restore_home()
    from novadist.data.dataset import Dataset
    from novadist.encoders.hub import checkpoint_folder

    lacking = ", ".join(sorted(aws_names - _aws_names()))
    advice = f"lacks {lacking}, which the command has and never passes on. Set them on each node before Ray starts."
    uses_s3 = not all(map(is_local, [marker, *datasets, *models, *caches]))
    if uses_s3 and not endpoint() and aws_names & {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"}:
        return advice  # before it asks Amazon for a bucket that lies elsewhere
    try:
        if not marker.exists():
            return f"does not share run.dir with the node that runs the command. Make it {_SHARED}."
        marker.write_bytes(b"")
        for path, fingerprint in datasets.items():
            if not path.exists():
                return f"cannot see the dataset {path}. Copy it there, or use {_SHARED}."
            if Dataset(path).fingerprint != fingerprint:
                return f"has other clips in {path} than the node that runs the command. Copy the dataset again."
        if missing := [model for model in models if not model.exists()]:
            return f"cannot see train.start_from={missing[0]}. Copy it there, or use {_SHARED}."
        for cache in caches:
            cache.exists()  # it need not, but the store must answer
        for name in encoders:
            checkpoint_folder(name)  # a download happens here, once, while no worker waits for it
    except (NovadistError, OSError) as error:
        return f"is not ready: {error}" + f"\nThe node {advice}" * bool(lacking and isinstance(error, StoreError))
    return None


def _ask(nodes: Iterable[dict[str, Any]], probe: Callable[[], str | None], wait: float | None, **options: Any) -> None:
    """Raise the first problem that `probe` finds on a node. Nodes that take over `wait` seconds are passed over."""
    import ray

    task = ray.remote(max_retries=0, **options)(lambda: probe())
    asked = {task.options(**on_node(node["NodeID"])).remote(): node for node in nodes}
    late = ray.wait(list(asked), num_returns=len(asked), timeout=wait)[1] if wait else []
    for answer in late:
        ray.cancel(answer)
        del asked[answer]
    for answer, node in asked.items():
        try:
            problem = ray.get(answer)
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            reason = str(error).strip().splitlines()[-1]
            problem = f"cannot run novadist ({reason}). Install the same version on every node."
        except ray.exceptions.RayError:
            continue  # the node has just been lost, and will get no worker
        if problem:
            raise NovadistError(f"The node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) {problem}")


def check_nodes(folder: AnyPath, jobs: Sequence["Job"]) -> None:
    """Every node that could get a worker must write `folder` and see the jobs' data. Needs a connection."""
    if private_folder():
        return
    datasets = {dataset.path: dataset.fingerprint for job in jobs for dataset in job.datasets}
    starts = [job.config.train.start_from for job in jobs]
    encoders = {job.config.encoder.name for job, start in zip(jobs, starts, strict=True) if start in (None, STARTER)}
    models = {start for start in starts if start and not isinstance(start, str)}
    caches: set[AnyPath] = {store for job in jobs if (store := job.config.data.cache_store)}
    for entry in list(entries(folder)):
        if entry.name.startswith(".probe-"):  # of a driver that was killed
            remove(entry)
    marker = folder / f".probe-{uuid.uuid4().hex}"  # a new name, which neither a copy nor NFS's cache knows
    marker.write_bytes(b"")
    try:
        _ask(worker_nodes(), partial(_probe_node, marker, datasets, encoders, models, caches, _aws_names()), None)
    finally:
        remove(marker)


def _probe_gpu() -> str | None:
    try:
        local_device(WorkerResources(1, gpu=True))
    except NovadistError as error:
        return f"cannot use its GPU. {error}"
    return None


def check_gpus() -> None:
    """Try one free GPU on each node, for work that is not under Ray Train, whose workers try their own."""
    nodes = [node for node in worker_nodes() if node["Resources"].get("GPU")]
    _ask(nodes, _probe_gpu, GPU_PROBE_SECONDS, num_gpus=1, max_calls=1)  # its process ends, and frees the GPU
