"""How well a model does on a target, as far as that shows without the target's labels.

Two signs are multiplied, since each alone misleads. Reverse validation asks whether the model's labels on the
target mean the emotions of the source. Steadiness asks whether they hold for both halves of a clip. Neither is
a training loss, and neither depends on the curvature or on the scale of the encoder.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.evaluation.metrics import confusion, headline

RIDGE = 2.0


def _scaled(features: Tensor) -> Tensor:
    centred = features.double() - features.double().mean(0)
    return centred / centred.square().mean(0).sqrt().clamp_min(1e-9)


def reverse_validation(target: Tensor, named: Tensor, source: Tensor, truth: Tensor, classes: int) -> float:
    """UA on the source of a ridge regression fitted to what the model `named` on the target: 0 by chance, 1 at best."""
    target, votes = _scaled(target), one_hot(named, classes).double()
    votes = votes / votes.sum(0).clamp_min(1)
    kernel = target @ target.T / len(target) + RIDGE * torch.eye(len(target), device=target.device)
    scores = _scaled(source) @ (target.T @ torch.linalg.solve(kernel, votes - votes.mean(0)))
    ua = headline(confusion(truth.cpu().numpy(), scores.argmax(1).cpu().numpy(), classes))["ua"]
    return (ua - 1 / classes) / (1 - 1 / classes)


def split_half_agreement(first: np.ndarray, second: np.ndarray, classes: int) -> float:
    """Cohen's κ between the labels of clips' two halves. Naming one class always scores 0."""
    shares = confusion(first, second, classes) / len(first)
    chance = shares.sum(0) @ shares.sum(1)
    return float((shares.trace() - chance) / (1 - chance)) if chance < 1 else 0.0


def combined(reverse: float, steady: float) -> float:
    """Higher is better. Steadiness counts twice, because reverse validation flatters the source's own classifier."""
    return reverse * max(steady, 0.0) ** 2
