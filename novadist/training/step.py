"""One step's forward and backward passes, in one piece or in several."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from novadist.model.head import Reading
from novadist.training.engine import Engine
from novadist.training.inputs import Frames

# The parts of a reading that carry gradients. Each has a row for each clip.
_LEARNING = ("logits", "pooled", "quantisation_error")
Loss = Callable[[Reading], tuple[Tensor, dict[str, Any]]]


def seed_torch(*key: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


def _forward_each(engine: Engine, frames: Frames, pieces: list[int], key: tuple[int, ...]) -> Iterator[Reading]:
    """Dropout depends on `key` and the piece alone, so a second call repeats the first."""
    clip = frame = 0
    for number, count in enumerate(pieces):
        lengths = frames.lengths[clip : clip + count]
        seed_torch(*key, number)
        yield engine.forward(frames.frames[frame : frame + sum(lengths)], lengths)
        clip, frame = clip + count, frame + sum(lengths)


def find_gradients(
    engine: Engine, frames: Frames, pieces: list[int], loss_of: Loss, key: tuple[int, ...]
) -> dict[str, Any]:
    """Leave the gradient of the loss in the engine, and return the loss's figures.

    `pieces` are the numbers of clips that may be in memory together. Sinkhorn must see the whole batch, so with
    several pieces the loss is taken on a first pass that keeps no activations, and a second pass takes the
    loss's gradient back through each piece.
    """
    engine.learner.train()
    if len(pieces) == 1:
        loss, figures = loss_of(next(_forward_each(engine, frames, pieces, key)))
        engine.backward(loss)
        return figures

    with torch.no_grad():
        whole = Reading(*map(torch.cat, zip(*_forward_each(engine, frames, pieces, key), strict=True)))
    outputs = [getattr(whole, name).requires_grad_() for name in _LEARNING]
    loss, figures = loss_of(whole)
    slopes = [slope.split(pieces) for slope in torch.autograd.grad(loss, outputs, materialize_grads=True)]
    for number, reading in enumerate(_forward_each(engine, frames, pieces, key)):
        shares = [(getattr(reading, name) * slope[number]).sum() for name, slope in zip(_LEARNING, slopes, strict=True)]
        engine.backward(torch.stack(shares).sum(), last=number + 1 == len(pieces))
    return figures
