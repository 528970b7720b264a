"""Engines turn losses into new weights: plain PyTorch, CUDA graphs on one GPU or several, or DeepSpeed's ZeRO."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from novadist.collectives import Collectives
from novadist.environment import environment
from novadist.training.engines.cuda_graphs import single_worker_engine
from novadist.training.engines.data_parallel import DataParallelEngine
from novadist.training.engines.plain import Engine
from novadist.training.job import Job
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions, ZeroOptions

EngineFactory = Callable[[Learner, TrainOptions], Engine]

# With their gradients and AdamW's state these take 2.4 GB, of which ZeRO could spare each GPU 1.8 GB at most.
MAX_UNSPLIT_PARAMETERS = 150_000_000


def encoder_parameters(job: Job) -> int:
    """About how many the transformer has, up to the last layer in use."""
    return 12 * job.encoder.width**2 * job.encoder.layers[-1]


def keeps_whole_copies(job: Job) -> bool:
    """Whether several GPUs do without ZeRO: the config asks for no way to save memory, and there is little to save."""
    config = job.config
    asked = "stage" in config.zero.model_fields_set or config.zero.offload or config.train.activation_checkpointing
    return not asked and (config.encoder.freeze or encoder_parameters(job) <= MAX_UNSPLIT_PARAMETERS)


def select_engine(job: Job, ranks: Collectives) -> AbstractContextManager[EngineFactory]:
    """What makes this worker's engine, which works inside the block."""
    zero = job.config.zero
    if ranks.size == 1 and not zero.offload:
        return nullcontext(single_worker_engine)  # with nothing to split, DeepSpeed would only cost time
    if ranks.device.type == "cuda" and keeps_whole_copies(job):
        return nullcontext(partial(DataParallelEngine, ranks=ranks))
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
