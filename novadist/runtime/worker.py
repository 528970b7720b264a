"""What each of Ray Train's workers runs."""

import os
from functools import partial
from typing import Any

from novadist.progress import ignore
from novadist.runtime.cluster import REAL_HOME


def work(given: dict[str, Any]) -> None:
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]
    # DeepSpeed picks its accelerator on import, and would take a GPU that the run declined.
    os.environ["DS_ACCELERATOR"] = "cuda" if given["share"].gpu else "cpu"

    import ray.train.torch
    import torch

    from novadist.collectives import Collectives
    from novadist.runtime.zero import ZeroEngine
    from novadist.training.loop import train

    context, job = ray.train.get_context(), given["job"]
    torch.set_num_threads(given["share"].cores)
    ranks = Collectives(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
    engine = partial(ZeroEngine, stage=job.config.zero.stage, ranks=ranks)
    train(job, ranks, engine, given["progress"].write if ranks.leads else ignore)
