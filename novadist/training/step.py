"""The parts of a training step: the forward and backward passes, and the revival of dead codewords."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.model.head import ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.inputs import Batch
from novadist.training.learner import seed_torch
from novadist.training.objective import clip_rows


@dataclass(frozen=True)
class Passes:
    """Through the network, for this rank's part of a batch.

    Sinkhorn must see the whole batch. So with several micro-batches, a first pass that keeps no activations gives
    the outputs, and a second pass takes the loss's gradient back through each micro-batch.
    """

    engine: Engine
    whole: ModelInput
    micro_batches: list[int]
    """The number of clips in each."""
    seed: tuple[int, ...]

    def forward(self) -> ModelOutput:
        if not self.engine.learner.training:
            self.engine.learner.train()
        if len(self.micro_batches) == 1:
            return next(self._outputs())
        with torch.no_grad():
            return ModelOutput(*map(torch.cat, zip(*self._outputs(), strict=True)))

    def backward(self, output: ModelOutput, gradient: Tensor) -> None:
        """From the gradient of `output`'s `clip_rows` to those of the weights, which stay in the engine."""
        outputs = [output] if len(self.micro_batches) == 1 else self._outputs()
        for number, (piece, rows) in enumerate(zip(outputs, gradient.split(self.micro_batches), strict=True), 1):
            self.engine.backward((clip_rows(piece) * rows).sum(), last=number == len(self.micro_batches))

    def _outputs(self) -> Iterator[ModelOutput]:
        """Each micro-batch's. Dropout depends only on the seed and the micro-batch, so a second call repeats it."""
        whole, clip, frame = self.whole, 0, 0
        for number, size in enumerate(self.micro_batches):
            rows = slice(clip, clip + size)
            lengths, noise = whole.lengths[rows], None if whole.noise is None else whole.noise[rows]
            seed_torch(*self.seed, number)
            frames = whole.frames[frame : frame + sum(lengths)]
            yield self.engine.forward(ModelInput(frames, lengths, whole.domains[rows], noise))
            clip, frame = clip + size, frame + len(frames)


class CodeRevival(nn.Module):
    """Every `interval` steps, moves the codewords that no frame has chosen onto frames of the batch."""

    def __init__(self, codebook_size: int, interval: int, ranks: Collectives) -> None:
        super().__init__()
        self.interval, self.ranks = interval, ranks
        self.used = nn.Buffer(torch.zeros(codebook_size, dtype=torch.bool))

    @torch.no_grad()
    def forward(self, step: int, engine: Engine, batch: Batch, output: ModelOutput, code_counts: Tensor) -> int:
        """Returns how many codewords moved."""
        codebook = engine.learner.head.codebook
        if codebook is None or not self.interval:
            return 0
        self.used.logical_or_(code_counts > 0)
        if step % self.interval:
            return 0
        # The global batch's order is random, and the same on any number of workers.
        order = self.ranks.gather(torch.from_numpy(batch.positions))[0].argsort()
        candidates = self.ranks.gather(output.first_frames)[0][order]
        dead = (~self.used).nonzero()[: len(candidates), 0]
        chosen = torch.linspace(0, len(candidates) - 1, len(dead)).long()
        codebook.shifts[dead] = candidates[chosen] - engine.full_tensor(codebook.words)[dead]
        self.used.zero_()
        return len(dead)
