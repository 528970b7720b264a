"""The checks of `novadist doctor`. Its workers start as a run's do, so they meet the same faults."""

import os
import socket
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from novadist import __version__
from novadist.environment import environment
from novadist.errors import NovadistError
from novadist.runtime.cluster import cluster_nodes, connected, worker_nodes
from novadist.runtime.network import GLOO, NCCL
from novadist.runtime.preflight import check_nodes, in_job_copy
from novadist.runtime.resources import Node, WorkerResources, allocate, cluster_address
from novadist.runtime.restarts import classifying_errors
from novadist.storage.lock import lock_folder
from novadist.storage.paths import AnyPath, remove
from novadist.text import counted
from novadist.training.config import Config
from novadist.training.options import ClusterOptions

if TYPE_CHECKING:
    from novadist.collectives import Collectives

# Of the gradient's norm. Rounding in float32 comes to under 1e-6, and one lost clip among a thousand to over 1e-3.
TOLERANCE = 1e-4


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAULT"]
    check: str
    text: str


class Worker(NamedTuple):
    """What a worker knows of itself."""

    node: str
    device: str
    interface: str
    software: str


def _software() -> str:
    return ", ".join(
        [f"novadist {__version__}", *(f"{name} {version(name)}" for name in ("torch", "ray", "deepspeed"))]
    )


def check_storage(chosen: AnyPath | None) -> Finding:
    """The current folder is only a guess at where runs will go, so its trouble is no fault."""
    folder = chosen or Path.cwd()
    if in_job_copy(folder):
        text = "This job's folder is a temporary copy. Name a shared one, as run.dir=DIR."
        return Finding("FAULT" if chosen else "note", "storage", text)
    trial = folder / f".doctor-{uuid.uuid4().hex}"
    try:
        with lock_folder(trial, f"{folder} cannot be locked."):
            check_nodes(trial, [])
    except (NovadistError, OSError) as error:
        hint = "" if chosen else "\nTo try another folder, pass run.dir=DIR."
        return Finding("FAULT" if chosen else "note", "storage", f"{folder}: {error}{hint}")
    finally:
        with suppress(NovadistError, OSError):
            remove(trial)
    return Finding("ok", "storage", f"{folder} can be locked, and written from {counted(len(worker_nodes()), 'node')}")


def _describe(ranks: "Collectives") -> Worker:
    import psutil
    import ray
    import torch

    from novadist.gpu_faults import describe_gpu, driver_version

    gpu = ranks.device.type == "cuda"
    device = f"{describe_gpu(ranks.device)}, driver {driver_version()}, CUDA {torch.version.cuda}" if gpu else "the CPU"
    variable = NCCL if gpu else GLOO
    chosen = os.environ.get(variable, "").lstrip("=")
    link = psutil.net_if_stats().get(chosen)
    interface = f"{chosen} ({variable})" + (f", {link.speed:,} Mbit/s" if link and link.speed else "")
    node = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
    return Worker(node, device, interface if chosen else f"{variable} is not set", _software())


def judge_workers(workers: list[Worker]) -> Iterator[Finding]:
    installs = {_software(): "the command"} | {worker.software: worker.node for worker in workers}
    if len(installs) == 1:
        yield Finding("ok", "software", _software())
    else:
        listed = "\n".join(f"{node} has {software}" for software, node in installs.items())
        yield Finding("FAULT", "software", f"Install the same versions on every node.\n{listed}")
    for (node, device), count in Counter((worker.node, worker.device) for worker in workers).items():
        yield Finding("ok", "devices", f"{node}: {counted(count, 'worker')} on {device}")
    for node, interface in dict.fromkeys((worker.node, worker.interface) for worker in workers):
        yield Finding("ok", "network", f"{node}: {interface}")


def check_collectives(ranks: "Collectives", config: Config) -> list[Finding]:
    """Every rank must call this, and all get the same verdicts."""
    from novadist.runtime.self_test import all_reduce_speed, gradient_error

    workers = counted(ranks.size, "worker")
    if ranks.size == 1:
        reduced = Finding("note", "all-reduce", "Not tried, with one worker.")
    elif speed := all_reduce_speed(ranks):
        reduced = Finding("ok", "all-reduce", f"{speed / 1e9:.3g} GB/s of bus bandwidth among {workers}")
    else:
        reduced = Finding("FAULT", "all-reduce", "The sums are wrong. On GPUs, try NCCL_P2P_DISABLE=1.")
    error = gradient_error(ranks, config.zero)
    text = f"ZeRO-{config.zero.stage} on {workers} differs from plain PyTorch on one by {error:.1e} of the norm"
    return [reduced, Finding("ok" if error <= TOLERANCE else "FAULT", "gradients", text)]


def _on_worker(config: Config) -> tuple[list[Worker], list[Finding]]:
    import ray.train.torch
    import torch.distributed as dist

    from novadist.collectives import Collectives

    ranks = Collectives(dist.get_rank(), dist.get_world_size(), ray.train.torch.get_device())
    with classifying_errors(ranks.rank):
        workers = [_describe(ranks)] * ranks.size
        dist.all_gather_object(workers, workers[0])
        return workers, check_collectives(ranks, config)


def layout(cluster: ClusterOptions, nodes: list[Node]) -> tuple[int, WorkerResources]:
    """A worker on each GPU or, with none, on each node. CPUs get at least two, where there are two cores."""
    resources = WorkerResources(cluster.cores or 1, allocate(cluster, nodes, "the cluster").gpu)
    if "workers" in cluster.model_fields_set:
        return cluster.workers, resources
    room = resources.workers_on(nodes)
    return room if resources.gpu else min(room, max(2, sum(node.cores > 0 for node in nodes))), resources


def diagnose(config: Config) -> Iterator[Finding]:
    """Starts or joins a Ray cluster. A worker that cannot start ends the checks, since the others need them all."""
    from novadist.runtime.ray_train import run_once

    patience = "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"
    with connected(cluster_address(config.cluster)), environment({patience: os.environ.get(patience, "60")}):
        yield check_storage(config.run.dir)
        try:
            workers, findings = run_once(
                partial(_on_worker, config), config.cluster, *layout(config.cluster, cluster_nodes())
            )
        except NovadistError as error:
            yield Finding("FAULT", "workers", str(error))
        else:
            yield from judge_workers(workers)
            yield from findings
