"""How Ray Train's workers form their process group: each tries its GPU first, and then all try a collective."""

import logging
import os
import socket
import uuid
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, get_device
from ray.train.torch.config import _TorchBackend

from novadist.errors import NovadistError
from novadist.gpu_faults import check_gpu
from novadist.runtime.environment import restore_home
from novadist.runtime.network import ADVICE, GLOO, NCCL, check_interface, choose_interfaces
from novadist.runtime.restarts import gist

# NCCL connects in its first collective, and the group's own timeout does not cover that.
CONNECT_SECONDS = 300
log = logging.getLogger(__name__)


def _prepare() -> None:
    restore_home()
    choose_interfaces(ray.util.get_node_ip_address())
    if (device := get_device()).type == "cuda":
        check_gpu(device)
    check_interface(NCCL if device.type == "cuda" else GLOO)


def _try_collective() -> None:
    try:
        count = torch.ones(1, device=get_device())
        dist.all_reduce(count)
        count.item()
    except RuntimeError as error:
        raise NovadistError(f"The workers cannot reach each other: {gist(error)}\n{ADVICE}") from error


def _problem_of(check: Callable[[], None]) -> tuple[str, str] | None:
    """Returned and not raised, so that Ray reports a worker that was lost meanwhile, and not what that did to this."""
    try:
        check()
    except NovadistError as error:
        return f"{socket.gethostname()} ({ray.util.get_node_ip_address()})", str(error)
    return None


def _check_all(worker_group: Any, check: Callable[[], None], seconds: float | None = None) -> None:
    answers = ray.get(worker_group.execute_async(_problem_of, check), timeout=seconds)
    if problems := sorted(set(filter(None, answers))):
        node, problem = problems[0]
        others = sorted({other for other, _ in problems} - {node})
        raise NovadistError(f"On {node}: {problem}" + f"\nIt also fails on {', '.join(others)}." * bool(others))


class _CheckedBackend(_TorchBackend):
    def join(self, worker_group: Any, config: TorchConfig) -> None:
        super().on_start(worker_group, config)

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        _check_all(worker_group, _prepare)  # first, since NCCL takes an old driver for a machine with no GPU
        self.join(worker_group, backend_config)
        if len(worker_group) > 1:
            seconds = min(CONNECT_SECONDS, max(60, backend_config.timeout_s))
            try:
                _check_all(worker_group, _try_collective, seconds)
            except ray.exceptions.GetTimeoutError:
                raise NovadistError(f"The workers did not reach each other in {seconds} s.\n{ADVICE}") from None


class TcpRendezvous(TorchConfig):
    """For a cluster, whose workers meet as Ray Train's usually do."""

    backend_cls = _CheckedBackend


def _join_through_file(file: Path, config: TorchConfig) -> None:
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")  # as in Ray's own backend: a timeout ends the worker
    log.info("Worker %d of %d joins the process group.", rank, size)
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, f"file://{file}", timeout, world_size=size, rank=rank)


class _FileBackend(_CheckedBackend):
    def join(self, worker_group: Any, config: TorchConfig) -> None:
        worker_group.execute(_join_through_file, Path(config.init_method, uuid.uuid4().hex), config)

    def on_shutdown(self, worker_group: Any, backend_config: TorchConfig) -> None:
        """Ray would wait for workers that are stuck in a collective, and here they all end with their Ray."""


class FileRendezvous(TorchConfig):
    """For a private Ray, whose workers meet through a new file in the folder that `init_method` names.

    PyTorch's TCP store listens on every interface with no token, and asks the DNS server for its peers' names.
    """

    backend_cls = _FileBackend
