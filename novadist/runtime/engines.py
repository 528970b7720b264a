"""The choice of engine. Every launcher trains through `train_here`, so that a setting means the same in each."""

from contextlib import ExitStack
from functools import partial

from novadist.collectives import Collectives
from novadist.progress import Listener, ignore
from novadist.runtime.environment import environment
from novadist.training import trainer as loop
from novadist.training.engines.cuda_graphs import lone_engine
from novadist.training.job import Job


def train_here(job: Job, ranks: Collectives, listener: Listener = ignore) -> None:
    """Do this worker's part of `job` in the calling process."""
    if ranks.size == 1 and not job.config.zero.offload:
        loop.train(job, ranks, lone_engine, listener)  # with nothing to split, DeepSpeed would only cost time
        return
    with ExitStack() as stack:
        # DeepSpeed picks its accelerator on import, and would take a GPU that the run declined.
        stack.enter_context(environment({"DS_ACCELERATOR": ranks.device.type}))
        from novadist.training.engines.zero import ZeroEngine, process_group

        stack.enter_context(process_group(ranks))
        loop.train(job, ranks, partial(ZeroEngine, zero=job.config.zero, ranks=ranks), listener)
