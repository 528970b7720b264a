"""Validation without labels: how well a model does on a target, as far as that shows without the target's labels.

Two measures are multiplied, since each alone misleads. Reverse validation asks whether the model's predictions on the
target mean the emotions of the source. Split-half agreement asks whether they hold for both halves of a clip. Neither
is a training loss, and neither depends on the curvature or on the scale of the encoder.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.data.clips import Clips
from novadist.data.sampler import sample
from novadist.evaluation.evaluation_pass import EvaluationPass
from novadist.evaluation.metrics import confusion, headline

RIDGE = 2.0
# From the source, and from each target.
VALIDATION_CLIPS = 1024


def _scaled(features: Tensor) -> Tensor:
    centred = features.double() - features.double().mean(0)
    return centred / centred.square().mean(0).sqrt().clamp_min(1e-9)


def reverse_validation(target: Tensor, predicted: Tensor, source: Tensor, truth: Tensor, classes: int) -> float:
    """UA on the source of a ridge regression fitted to the target's `predicted` classes: 0 by chance, 1 at best."""
    target, weights = _scaled(target), one_hot(predicted, classes).double()
    weights = weights / weights.sum(0).clamp_min(1)
    kernel = target @ target.T / len(target) + RIDGE * torch.eye(len(target), device=target.device)
    scores = _scaled(source) @ (target.T @ torch.linalg.solve(kernel, weights - weights.mean(0)))
    ua = headline(confusion(truth.cpu().numpy(), scores.argmax(1).cpu().numpy(), classes))["ua"]
    return (ua - 1 / classes) / (1 - 1 / classes)


def split_half_agreement(first: np.ndarray, second: np.ndarray, classes: int) -> float:
    """Cohen's κ between the labels of clips' two halves. Predicting one class for all scores 0."""
    joint = confusion(first, second, classes) / len(first)
    chance = joint.sum(0) @ joint.sum(1)
    return float((joint.trace() - chance) / (1 - chance)) if chance < 1 else 0.0


def combined(reverse: float, agreement: float) -> float:
    """Higher is better. Agreement counts twice, because reverse validation flatters the source's own classifier."""
    return reverse * max(agreement, 0.0) ** 2


def validation_score(outputs: EvaluationPass, source: Clips | Tensor, target: Clips, classes: int) -> float:
    """The label-free score: the mean over the target datasets, the same on all ranks.

    A run with no source clips passes the class means (classes, width) of the model that it adapts, and points are
    drawn around those. The samples are the same for every seed, so that runs can be compared.
    """
    per_class = max(1, VALIDATION_CLIPS // classes)
    if isinstance(source, Clips):
        output = outputs.gathered(sample(source, source.label, per_class, seed=0), features=True)
        features, truth = output.features, output.labels
    else:
        truth = torch.arange(len(source)).repeat(per_class)
        noise = torch.randn(source[truth].shape, generator=torch.Generator().manual_seed(0))
        features, truth = (source[truth] + noise).to(outputs.ranks.device), truth.to(outputs.ranks.device)

    target, scores = sample(target, target.dataset, VALIDATION_CLIPS, seed=0), []
    for position in np.unique(target.dataset):
        clips = target[target.dataset == position]
        output = outputs.gathered(clips, features=True)
        first, second = (outputs.gathered(clips, half=half).logits.argmax(1).cpu().numpy() for half in (0, 1))
        reverse = reverse_validation(output.features, output.logits.argmax(1), features, truth, classes)
        scores.append(combined(reverse, split_half_agreement(first, second, classes)))
    return float(np.mean(scores))
