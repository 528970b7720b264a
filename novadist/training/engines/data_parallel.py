"""The engine of several GPUs that each hold the whole of a small model, and replay it as CUDA graphs."""

import torch
import torch.distributed as dist
from torch import Tensor

from novadist.collectives import Collectives
from novadist.training.engines.cuda_graphs import CudaGraphEngine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions

# In values. The optimiser's kernels are slower on tensors that do not start on such a boundary.
ALIGNMENT = 16


class DataParallelEngine(CudaGraphEngine):
    """One all-reduce sums the gradients. It is outside the graphs, so each rank may capture when it likes."""

    def __init__(self, learner: Learner, options: TrainOptions, ranks: Collectives) -> None:
        super().__init__(learner, options)
        sizes = [parameter.numel() + -parameter.numel() % ALIGNMENT for parameter in self.parameters]
        self._gradients = self.parameters[0].new_zeros(sum(sizes))
        for parameter, part in zip(self.parameters, self._gradients.split(sizes), strict=True):
            ranks.broadcast(parameter)  # each rank has initialised it with its own rounding
            parameter.grad = part.as_strided(parameter.shape, torch.empty_like(parameter).stride())

    def backward(self, loss: Tensor, last: bool = True) -> None:
        super().backward(loss, last)
        if last:
            dist.all_reduce(self._gradients)
