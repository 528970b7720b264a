"""Whether the workers that a run asks for can be had. Ray would wait for them for ever."""

import os
from dataclasses import dataclass

from novadist.errors import NovadistError
from novadist.training.layout import ClusterOptions


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int


@dataclass(frozen=True)
class Share:
    """What each worker gets."""

    cores: int
    gpu: bool


def cluster_address(options: ClusterOptions) -> str | None:
    address = options.address or os.environ.get("RAY_ADDRESS")
    return None if address == "local" or options.launcher == "inprocess" else address or None


def this_machine() -> Node:
    import torch

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Node(cores, torch.cuda.device_count())


def share_out(options: ClusterOptions, nodes: list[Node], place: str) -> Share:
    """The most cores for each worker with which all of them still fit on the nodes."""
    gpus = sum(node.gpus for node in nodes)
    gpu = options.device == "cuda" or (options.device == "auto" and gpus > 0)
    if gpu and options.workers > gpus:
        raise NovadistError(
            f"cluster.workers={options.workers} needs a GPU each, but {place} has {gpus}. "
            "Use fewer workers, or cluster.device=cpu."
        )
    for cores in range(max(node.cores for node in nodes), 0, -1):
        if sum(min(node.cores // cores, node.gpus if gpu else node.cores) for node in nodes) >= options.workers:
            return Share(cores, gpu)
    raise NovadistError(
        f"cluster.workers={options.workers} needs a core each, but {place} has {sum(n.cores for n in nodes)}."
    )
