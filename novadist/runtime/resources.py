"""Each worker's cores and GPU. A request that the nodes cannot hold is refused, since Ray would wait for ever."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from novadist.environment import usable_cores
from novadist.errors import NovadistError

if TYPE_CHECKING:
    from novadist.training.options import ClusterOptions


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int


@dataclass(frozen=True)
class WorkerResources:
    """What each worker gets."""

    cores: int
    gpu: bool

    def workers_on(self, nodes: list[Node]) -> int:
        """How many such workers the nodes hold."""
        return sum(min(node.cores // self.cores, node.gpus if self.gpu else node.cores) for node in nodes)


def cluster_address(options: "ClusterOptions") -> str | None:
    if options.launcher == "inprocess" and options.address not in (None, "local"):
        raise NovadistError(
            f"cluster.launcher=inprocess trains in this process, and not on cluster.address={options.address}. "
            "Set cluster.launcher=ray, or cluster.address=null."
        )
    address = options.address or os.environ.get("RAY_ADDRESS")
    if address and "://" in address and options.launcher == "ray":
        raise NovadistError(
            f"The Ray address starts with {address.partition('://')[0]}://, but training must start on a node of the "
            "cluster. Use `ray job submit -- python -m novadist.train ...`, or pass cluster.address=local to train "
            "on this machine."
        )
    return None if address == "local" or options.launcher == "inprocess" else address or None


def this_machine() -> Node:
    import torch

    return Node(usable_cores(), torch.cuda.device_count())


def allocate(options: "ClusterOptions", nodes: list[Node], where: str) -> WorkerResources:
    """The most cores for each worker with which all of them still fit on the nodes."""
    gpus = sum(node.gpus for node in nodes)
    gpu = options.device == "cuda" or (options.device == "auto" and gpus > 0)
    if gpu and options.workers > gpus:
        raise NovadistError(
            f"cluster.workers={options.workers} needs a GPU each, but {where} has {gpus}. "
            "Use fewer workers, or cluster.device=cpu."
        )
    # The GPUs that this run leaves free are of no use to others without cores.
    most = max(max(1, node.cores // node.gpus) if gpu else node.cores for node in nodes if node.gpus or not gpu)
    for cores in [options.cores] if options.cores else range(most, 0, -1):
        if WorkerResources(cores, gpu).workers_on(nodes) >= options.workers:
            return WorkerResources(cores, gpu)
    each = f"cluster.cores={options.cores}" if options.cores else "a core"
    cores_by_node = " + ".join(str(node.cores) for node in nodes)
    raise NovadistError(f"cluster.workers={options.workers} needs {each} each, but {where} has {cores_by_node}.")
