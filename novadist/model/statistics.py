"""What a source teaches, in closed form: one map for all corpora, and each class's mean under it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from novadist.collectives import Collectives

# The map whitens a blend of three covariances, each scaled to one trace. Beside that within classes, these are the
# weights of that within clips and of the identity.
WITHIN_CLIPS, SHRINKAGE = 3.0, 3.0


class SourceStatistics(NamedTuple):
    """In float64. A clip's features are (the mean of its frames − its corpus's centre) @ map."""

    centre: Tensor
    """(width,): where a corpus with equal classes lies, as far as the sources tell."""
    map: Tensor
    """(width, width)"""
    means: Tensor
    """(the source's classes, width): their mean features."""
    classes: Tensor
    """Which of those a model names, as integers."""
    activity: Tensor
    """(): the source's `class_activity`."""


def class_axes(means: Tensor) -> Tensor:
    """An orthonormal basis (width, classes − 1) of the directions in which the classes' means differ."""
    axes = torch.linalg.svd(means - means.mean(0), full_matrices=False)[2][: len(means) - 1].T
    # An axis's sign is arbitrary, and rounding that depends on the number of workers could turn it.
    return axes * torch.where(torch.arange(1, len(means) + 1).to(means).sqrt() @ means @ axes < 0, -1, 1)


def class_activity(within_clips: Tensor, matrix: Tensor, means: Tensor) -> Tensor:
    """How much frames vary within a clip along the class axes, relative to the average direction.

    A clip has one emotion, so this does not depend on a corpus's class shares, only on its kind of sound.
    """
    along = matrix @ class_axes(means)
    variances = [(directions * (within_clips @ directions)).sum(0).mean() + 1e-12 for directions in (along, matrix)]
    return variances[0] / variances[1]


def _unit(covariance: Tensor) -> Tensor:
    return covariance / covariance.diagonal().mean().clamp_min(1e-12)


def fit_statistics(
    clips: Tensor,
    labels: Tensor,
    corpus: Tensor,
    seconds: Tensor,
    within_clips: list[Tensor],
    classes: int,
    whiten: bool,
    ranks: Collectives,
) -> tuple[SourceStatistics, Tensor]:
    """The statistics, and each corpus's centre (corpora, width), from this rank's mean frames (clips, width).

    A clip is modelled as its corpus's centre plus its class's mean, so a corpus may lack classes or be skewed.
    What changes within a clip is mostly its words, so those directions are scaled down, as are the directions in
    which the corpora differ. `within_clips` has each corpus's covariance of that kind.
    """
    clips, corpora = clips.double(), len(within_clips)
    # Each class of each corpus counts alike, and its clips by duration: a longer one's mean is less noisy.
    cell = one_hot(corpus * classes + labels, corpora * classes).double()
    weight = seconds.double() / (cell @ ranks.sum(seconds.double() @ cell))
    weight = weight / ranks.sum(weight.sum())
    design = torch.cat([one_hot(labels, classes), one_hot(corpus, corpora)], dim=1).double()
    origin = ranks.sum(weight @ clips)
    normal = torch.linalg.pinv(ranks.sum(design.T * weight @ design), rtol=1e-9, hermitian=True)
    effects = normal @ ranks.sum(design.T * weight @ (clips - origin))
    residuals = clips - origin - design @ effects
    means, centres = (
        effects[:classes] - effects[:classes].mean(0),
        origin + effects[classes:] + effects[:classes].mean(0),
    )

    within_classes = ranks.sum(residuals.T * weight @ residuals)
    words = torch.stack([_unit(covariance) for covariance in within_clips]).mean(0)
    matrix = identity = torch.eye(len(origin)).to(clips)
    if whiten:
        spread = (within_classes.diagonal().mean() + 1e-3 * means.square().mean()).clamp_min(1e-12)
        apart = centres - centres.mean(0)
        blend = spread * _unit(_unit(within_classes) + WITHIN_CLIPS * words + SHRINKAGE * identity) + apart.T @ apart
        values, vectors = torch.linalg.eigh(blend)
        matrix = vectors * values.rsqrt() @ vectors.T
        variance = (matrix * (within_classes @ matrix)).sum(0).mean() + (means @ matrix).square().mean()
        matrix = matrix / variance.sqrt().clamp_min(1e-3)
    means = means @ matrix
    every, activity = torch.arange(classes, device=means.device), class_activity(words, matrix, means)
    return SourceStatistics(centres.mean(0), matrix, means, every, activity), centres
