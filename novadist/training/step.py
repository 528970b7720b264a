"""One step's forward and backward passes, in one piece or in several."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from novadist.model.head import LEARNING, ModelInput, ModelOutput
from novadist.training.engines.plain import Engine
from novadist.training.objective import Outcome

Loss = Callable[[ModelOutput], Outcome]


def seed_torch(*key: int) -> None:
    """`torch.manual_seed` would also format a traceback for each kind of device that is not in use."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def _forward_each(engine: Engine, given: ModelInput, pieces: list[int], key: tuple[int, ...]) -> Iterator[ModelOutput]:
    """Dropout depends on `key` and the piece alone, so a second call repeats the first."""
    clip = frame = 0
    for number, count in enumerate(pieces):
        own = slice(clip, clip + count)
        lengths, noise = given.lengths[own], None if given.noise is None else given.noise[own]
        seed_torch(*key, number)
        yield engine.forward(ModelInput(given.frames[frame : frame + sum(lengths)], lengths, given.domains[own], noise))
        clip, frame = clip + count, frame + sum(lengths)


def find_gradients(
    engine: Engine, given: ModelInput, pieces: list[int], loss_of: Loss, key: tuple[int, ...]
) -> Outcome:
    """Leave the gradient of the loss in the engine, and return the loss with its figures.

    `pieces` are the numbers of clips that may be in memory together. Sinkhorn must see the whole batch, so with
    several pieces the loss is taken on a first pass that keeps no activations, and a second pass takes the
    loss's gradient back through each piece.
    """
    if not engine.learner.training:
        engine.learner.train()
    if len(pieces) == 1:
        outcome = loss_of(next(_forward_each(engine, given, pieces, key)))
        engine.backward(outcome.loss)
        return outcome

    with torch.no_grad():
        whole = ModelOutput(*map(torch.cat, zip(*_forward_each(engine, given, pieces, key), strict=True)))
    outputs = [getattr(whole, name).requires_grad_() for name in LEARNING]
    outcome = loss_of(whole)
    slopes = [slope.split(pieces) for slope in torch.autograd.grad(outcome.loss, outputs, materialize_grads=True)]
    for number, reading in enumerate(_forward_each(engine, given, pieces, key)):
        shares = [(getattr(reading, name) * slope[number]).sum() for name, slope in zip(LEARNING, slopes, strict=True)]
        engine.backward(torch.stack(shares).sum(), last=number + 1 == len(pieces))
    return outcome
