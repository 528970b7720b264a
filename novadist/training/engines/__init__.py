"""Engines turn losses into new weights: plain PyTorch, CUDA graphs on one GPU, or DeepSpeed's ZeRO."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from novadist.collectives import Collectives
from novadist.environment import environment
from novadist.training.engines.cuda_graphs import single_worker_engine
from novadist.training.engines.plain import Engine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions, ZeroOptions

EngineFactory = Callable[[Learner, TrainOptions], Engine]


def select_engine(zero: ZeroOptions, ranks: Collectives) -> AbstractContextManager[EngineFactory]:
    """What makes this worker's engine, which works inside the block."""
    if ranks.size == 1 and not zero.offload:
        return nullcontext(single_worker_engine)  # with nothing to split, DeepSpeed would only cost time
    return zero_engine(zero, ranks)


@contextmanager
def zero_engine(zero: ZeroOptions, ranks: Collectives) -> Iterator[EngineFactory]:
    # DeepSpeed picks its accelerator on import, and would take a GPU that the run declined.
    settings = {"DS_ACCELERATOR": ranks.device.type}
    if ranks.device.index is not None:
        # It moves the model to the GPU of this number. Ray's local ranks need not follow the order of its GPUs.
        settings["LOCAL_RANK"] = str(ranks.device.index)
    with environment(settings):
        from novadist.training.engines.zero import ZeroEngine, process_group

        with process_group(ranks):
            yield partial(ZeroEngine, zero=zero, ranks=ranks)
