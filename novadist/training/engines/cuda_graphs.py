"""The engine of one GPU. A step is a thousand small kernels, and launching them takes longer than running them.

So batches are padded to a few shapes, and the forward and backward passes of each shape are captured as CUDA graphs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from novadist.cuda_graph import Replayed
from novadist.encoders.packing import Spans, pooled_length
from novadist.model.head import DIFFERENTIABLE_OUTPUTS, ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions


class Shape(NamedTuple):
    frames: int
    clips: int
    longest: int


def _rounded_up(count: int, sizes_per_octave: int, min_step: int) -> int:
    step = max(min_step, 2 ** (count.bit_length() - 1) // sizes_per_octave)
    return -(-count // step) * step


def pad_batch(batch: ModelInput) -> tuple[ModelInput, Shape]:
    """The batch with at least one more clip. Of a large batch, at most an eighth is padding."""
    clips = _rounded_up(len(batch.lengths) + 1 + len(batch.lengths) // 16, 8, 4)
    more_clips = clips - len(batch.lengths)
    frames = _rounded_up(len(batch.frames) + more_clips, 8, 128)
    more_frames = frames - len(batch.frames)
    lengths = [*batch.lengths, *((more_frames + number) // more_clips for number in range(more_clips))]
    noise = None if batch.noise is None else pad(batch.noise, (0, 0, 0, more_clips))
    padded = ModelInput(pad(batch.frames, (0, 0, 0, more_frames)), lengths, pad(batch.domains, (0, more_clips)), noise)
    return padded, Shape(frames, clips, _rounded_up(max(lengths), 2, 128))


def static_spans(batch: ModelInput, shape: Shape) -> Spans:
    """Spans that serve any batch of this shape, once its lengths are copied into their `sizes`."""
    return Spans(Spans.of(batch.lengths, batch.frames.device).sizes, shape.frames, shape.longest, None)


def unpad_output(output: ModelOutput, clips: int, frames: int) -> ModelOutput:
    """`frames` counts those that the head saw of the first `clips`."""
    rows = {"codes": frames, "at_rim": frames, "alpha": 1}
    return ModelOutput(*(part[: rows.get(name, clips)] for name, part in output._asdict().items()))


# A larger batch keeps a GPU busy by itself.
MAX_FRAMES = 16_384
MAX_GRAPHS = 128
# Graphs keep their activations apart from other memory, so they are captured only where there is room to spare.
MAX_MEMORY_FRACTION = 0.4


def _differentiable(output: ModelOutput) -> list[Tensor]:
    return [part for name in DIFFERENTIABLE_OUTPUTS if (part := getattr(output, name)).requires_grad]


class CapturedPasses:
    """One shape's passes. The backward pass adds to the parameters' gradients, which must stay where they are."""

    def __init__(self, learner: Learner, batch: ModelInput, shape: Shape, pool: Any) -> None:
        self.batch, self.spans = batch, static_spans(batch, shape)
        # New leaves, since autograd ties a parameter's own node to the stream of its last ordinary step.
        leaves = {}
        for name, parameter in learner.named_parameters():
            leaves[name] = parameter.detach().requires_grad_()
            leaves[name].grad = parameter.grad
        arguments = (batch.frames, replace(self.spans), batch.domains, batch.noise)
        self.forward_pass, self.backward_pass = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # The reader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(self.forward_pass, pool, capture_error_mode="thread_local"):
            output = torch.func.functional_call(learner, leaves, arguments)
        self.gradients = [torch.zeros_like(part) for part in _differentiable(output)]
        if self.gradients:
            with torch.cuda.graph(self.backward_pass, pool, capture_error_mode="thread_local"):
                torch.autograd.backward(_differentiable(output), self.gradients)
        self.output = ModelOutput(*(part.detach().requires_grad_(part.requires_grad) for part in output))

    def forward(self, batch: ModelInput) -> ModelOutput:
        self.spans.sizes.copy_(torch.tensor(batch.lengths), non_blocking=True)
        for static, new in zip(self.batch, batch, strict=True):
            if isinstance(static, Tensor) and isinstance(new, Tensor):
                static.copy_(new)
        self.forward_pass.replay()
        # Copies, since all graphs work in the same memory.
        return ModelOutput(*(part.clone() for part in self.output))

    def backward(self, loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, _differentiable(self.output), materialize_grads=True)
        for static, gradient in zip(self.gradients, gradients, strict=True):
            static.copy_(gradient)
        self.backward_pass.replay()


class CudaGraphEngine(Engine):
    """A shape runs eagerly at first, which warms its kernels up, and is captured when it comes again."""

    runs_ahead = True

    def _start(self) -> None:
        super()._start()
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        self.warmed_up: set[object] = set()
        self.graphs: dict[object, CapturedPasses] = {}
        self._pool: Any = None
        self._pool_frames = 0
        self._active: CapturedPasses | None = None
        self._replayed: list[Replayed] = []

    def replayed(self, function: Callable[..., Sequence[Tensor]]) -> Replayed:
        self._replayed.append(Replayed(function))
        return self._replayed[-1]

    def _clear_gradients(self) -> None:
        self.optimiser.zero_grad(set_to_none=False)

    def _may_capture(self, device: torch.device) -> bool:
        room = MAX_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
        return len(self.graphs) < MAX_GRAPHS and torch.cuda.max_memory_allocated(device) < room

    def _graphs_for(self, batch: ModelInput, shape: Shape) -> CapturedPasses | None:
        key = (shape, self.learner.training, torch.is_grad_enabled(), batch.noise is None)
        if key not in self.graphs and key in self.warmed_up and self._may_capture(batch.frames.device):
            if self._pool is None or (torch.is_grad_enabled() and shape.frames > self._pool_frames):
                # Smaller shapes fit in a larger one's memory, but not the other way round.
                self.graphs, self._pool = {}, torch.cuda.graph_pool_handle()
                self._pool_frames = shape.frames if torch.is_grad_enabled() else 0
                for function in self._replayed:
                    function.graphs.clear()  # all graphs share cuBLAS's workspace, which may go with any of them
            self.graphs[key] = CapturedPasses(self.learner, batch, shape, self._pool)
        self.warmed_up.add(key)
        return self.graphs.get(key)

    def forward(self, batch: ModelInput) -> ModelOutput:
        self._active = None
        if len(batch.frames) > MAX_FRAMES:
            return super().forward(batch)
        padded, shape = pad_batch(batch)
        self._active = self._graphs_for(padded, shape)
        if self._active:
            output = self._active.forward(padded)
        else:
            output = self.learner(padded.frames, static_spans(padded, shape), padded.domains, padded.noise)
        size = self.learner.context.spec.pool_frames if self.learner.context else 1
        return unpad_output(output, len(batch.lengths), sum(pooled_length(n, size) for n in batch.lengths))

    def backward(self, loss: Tensor, last: bool = True) -> None:
        if self._active:
            self._active.backward(loss)
        else:
            super().backward(loss, last)


def single_worker_engine(learner: Learner, options: TrainOptions) -> Engine:
    """For a run of one worker. Recomputing activations reads the random state, which a CUDA graph cannot."""
    use_graphs = learner.head.classifier.weight.is_cuda and not options.activation_checkpointing
    return (CudaGraphEngine if use_graphs else Engine)(learner, options)
