"""The engine of one GPU. A step is a thousand small kernels, and launching them takes longer than running them.

So the network's forward and backward passes are recorded as CUDA graphs, once for each shape of batch, and replayed.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from novadist.encoders.packing import Spans, pooled_length
from novadist.model.head import LEARNING, ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.learner import Learner
from novadist.training.options import TrainOptions


class Shape(NamedTuple):
    frames: int
    clips: int
    longest: int


def _rounded_up(count: int, sizes_per_octave: int, least_step: int) -> int:
    step = max(least_step, 2 ** (count.bit_length() - 1) // sizes_per_octave)
    return -(-count // step) * step


def filled(given: ModelInput) -> tuple[ModelInput, Shape]:
    """The batch with at least one more clip. Of a large batch, at most an eighth is filler."""
    clips = _rounded_up(len(given.lengths) + 1 + len(given.lengths) // 16, 8, 4)
    more_clips = clips - len(given.lengths)
    frames = _rounded_up(len(given.frames) + more_clips, 8, 128)
    more_frames = frames - len(given.frames)
    lengths = [*given.lengths, *((more_frames + number) // more_clips for number in range(more_clips))]
    noise = None if given.noise is None else pad(given.noise, (0, 0, 0, more_clips))
    whole = ModelInput(pad(given.frames, (0, 0, 0, more_frames)), lengths, pad(given.domains, (0, more_clips)), noise)
    return whole, Shape(frames, clips, _rounded_up(max(lengths), 2, 128))


def fixed_spans(given: ModelInput, shape: Shape) -> Spans:
    """Spans that serve any batch of this shape, once its lengths are copied into their `sizes`."""
    return Spans(Spans.of(given.lengths, given.frames.device).sizes, shape.frames, shape.longest, None)


def without_filler(reading: ModelOutput, clips: int, frames: int) -> ModelOutput:
    """`frames` counts those that the head saw of the first `clips`."""
    rows = {"codes": frames, "at_rim": frames, "alpha": 1}
    return ModelOutput(*(part[: rows.get(name, clips)] for name, part in reading._asdict().items()))


# A larger batch keeps a GPU busy by itself.
MOST_FRAMES = 16_384
MOST_RECORDINGS = 128
# Recordings keep their activations apart from other memory, so they are made only where there is room to spare.
MOST_MEMORY_SHARE = 0.4


def _learning(reading: ModelOutput) -> list[Tensor]:
    return [part for name in LEARNING if (part := getattr(reading, name)).requires_grad]


class Recording:
    """One shape's passes. The backward pass adds to the parameters' gradients, which must stay where they are."""

    def __init__(self, learner: Learner, given: ModelInput, shape: Shape, pool: Any) -> None:
        self.given, self.spans = given, fixed_spans(given, shape)
        # New leaves, since autograd ties a parameter's own node to the stream of its last ordinary step.
        leaves = {}
        for name, parameter in learner.named_parameters():
            leaves[name] = parameter.detach().requires_grad_()
            leaves[name].grad = parameter.grad
        arguments = (given.frames, replace(self.spans), given.domains, given.noise)
        self.forward_pass, self.backward_pass = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # The reader's thread goes on pinning memory meanwhile.
        with torch.cuda.graph(self.forward_pass, pool, capture_error_mode="thread_local"):
            reading = torch.func.functional_call(learner, leaves, arguments)
        self.slopes = [torch.zeros_like(part) for part in _learning(reading)]
        if self.slopes:
            with torch.cuda.graph(self.backward_pass, pool, capture_error_mode="thread_local"):
                torch.autograd.backward(_learning(reading), self.slopes)
        self.reading = ModelOutput(*(part.detach().requires_grad_(part.requires_grad) for part in reading))

    def forward(self, given: ModelInput) -> ModelOutput:
        self.spans.sizes.copy_(torch.tensor(given.lengths), non_blocking=True)
        for fixed, new in zip(self.given, given, strict=True):
            if isinstance(fixed, Tensor) and isinstance(new, Tensor):
                fixed.copy_(new)
        self.forward_pass.replay()
        # Copies, since all recordings work in the same memory.
        return ModelOutput(*(part.clone() for part in self.reading))

    def backward(self, loss: Tensor) -> None:
        slopes = torch.autograd.grad(loss, _learning(self.reading), materialize_grads=True)
        for fixed, slope in zip(self.slopes, slopes, strict=True):
            fixed.copy_(slope)
        self.backward_pass.replay()


class ReplayingEngine(Engine):
    """A shape runs in the ordinary way at first, which warms its kernels up, and is recorded when it comes again."""

    def _start(self) -> None:
        super()._start()
        for parameter in self.parameters:
            parameter.grad = torch.zeros_like(parameter)
        self.seen: set[object] = set()
        self.recordings: dict[object, Recording] = {}
        self._pool: Any = None
        self._pool_frames = 0
        self._replayed: Recording | None = None

    def _clear_gradients(self) -> None:
        self.optimiser.zero_grad(set_to_none=False)

    def _may_record(self, device: torch.device) -> bool:
        room = MOST_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory
        return len(self.recordings) < MOST_RECORDINGS and torch.cuda.max_memory_allocated(device) < room

    def _recording(self, given: ModelInput, shape: Shape) -> Recording | None:
        key = (shape, self.learner.training, torch.is_grad_enabled(), given.noise is None)
        if key not in self.recordings and key in self.seen and self._may_record(given.frames.device):
            if self._pool is None or (torch.is_grad_enabled() and shape.frames > self._pool_frames):
                # Smaller shapes fit in a larger one's memory, but not the other way round.
                self.recordings, self._pool = {}, torch.cuda.graph_pool_handle()
                self._pool_frames = shape.frames if torch.is_grad_enabled() else 0
            self.recordings[key] = Recording(self.learner, given, shape, self._pool)
        self.seen.add(key)
        return self.recordings.get(key)

    def forward(self, given: ModelInput) -> ModelOutput:
        self._replayed = None
        if len(given.frames) > MOST_FRAMES:
            return super().forward(given)
        whole, shape = filled(given)
        self._replayed = self._recording(whole, shape)
        if self._replayed:
            reading = self._replayed.forward(whole)
        else:
            reading = self.learner(whole.frames, fixed_spans(whole, shape), whole.domains, whole.noise)
        size = self.learner.context.spec.pool_frames if self.learner.context else 1
        return without_filler(reading, len(given.lengths), sum(pooled_length(n, size) for n in given.lengths))

    def backward(self, loss: Tensor, last: bool = True) -> None:
        if self._replayed:
            self._replayed.backward(loss)
        else:
            super().backward(loss, last)


def lone_engine(learner: Learner, options: TrainOptions) -> Engine:
    """For a run of one worker. Recomputing activations reads the random state, which a recording cannot."""
    replays = learner.head.classifier.weight.is_cuda and not options.activation_checkpointing
    return (ReplayingEngine if replays else Engine)(learner, options)
