"""Runs a function on several plain processes, which start much sooner than Ray."""

import multiprocessing
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from novadist.collectives import Collectives

multiprocessing.set_forkserver_preload(["tests.preload"])


def _rank_main(rank, size, folder, gpus, seconds, function, arguments):
    local = rank % gpus if gpus else rank
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(local), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(DS_ACCELERATOR="cuda" if gpus else "cpu", NCCL_SOCKET_IFNAME="lo")
    if gpus:
        torch.cuda.set_device(local)
    os.environ.update(GLOO_SOCKET_IFNAME="lo" if Path("/sys/class/net/lo").exists() else "lo0")
    torch.set_num_threads(1)
    # NCCL wants a GPU for each rank, and gloo lets them share one.
    dist.init_process_group(
        "nccl" if gpus >= size else "gloo", f"file://{folder}/store", timedelta(seconds=seconds), size, rank
    )
    ranks = Collectives(rank, size, torch.device(f"cuda:{local}" if gpus else "cpu"))
    torch.save(function(ranks, *arguments), Path(folder) / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(size, function, *arguments, gpus=0, seconds=120):
    """What `function(collectives, *arguments)` returns on each rank."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            _rank_main,
            (size, folder, gpus, seconds, function, arguments),
            size,
            start_method="spawn" if gpus else "forkserver",
        )
        return [torch.load(Path(folder) / f"{rank}.pt", weights_only=False) for rank in range(size)]
