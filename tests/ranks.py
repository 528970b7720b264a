"""Runs a function on several gloo processes, which start much sooner than Ray."""

import multiprocessing
import os
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from novadist.collectives import Collectives

multiprocessing.set_forkserver_preload(["tests.preload"])


def _rank_main(rank, size, folder, function, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(GLOO_SOCKET_IFNAME="lo" if Path("/sys/class/net/lo").exists() else "lo0")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=120), size, rank)
    torch.save(function(Collectives(rank, size), *arguments), Path(folder) / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


def on_ranks(size, function, *arguments):
    """What `function(collectives, *arguments)` returns on each rank."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(
            _rank_main, (size, folder, function, arguments), size, start_method="forkserver"
        )
        return [torch.load(Path(folder) / f"{rank}.pt", weights_only=False) for rank in range(size)]
