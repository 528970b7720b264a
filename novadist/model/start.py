"""A head that begins as the source's shrunk linear discriminant, in place of random numbers."""

import torch
from torch import Tensor, nn

from novadist.model.head import Head
from novadist.model.statistics import class_axes

# The root-mean-square norm of the classes' means in the tangent space, and the logits' scale.
RADIUS = 0.25
SHARPNESS = 3.0
# What is left of the random projection, so that the other axes can learn.
REST = 0.01
# Codewords start short, so that tokens disturb that classifier little until they have been trained.
CODEWORDS = 0.15


@torch.no_grad()
def start_from_means(head: Head, means: Tensor, centre: Tensor) -> None:
    """Lay the first classes − 1 axes along those of `means` (classes, width), and name the nearest mean.

    `centre` (width,) is what the head must still take from its input.
    """
    axes = class_axes(means)[:, : min(head.bottleneck.in_features, head.bottleneck.out_features)]
    axes = axes * RADIUS / (means @ axes).square().sum(1).mean().sqrt().clamp_min(1e-12)
    points, count = means @ axes, axes.shape[1]

    head.projection.weight *= REST
    head.projection.weight[:count] = axes.T
    head.projection.bias.copy_(-head.projection.weight @ centre.float())
    if head.codebook is not None:
        head.codebook.words.mul_(CODEWORDS)
    nn.init.eye_(head.bottleneck.weight)
    for parameter in (head.bottleneck.bias, head.classifier.weight):
        parameter.zero_()
    head.classifier.weight[:, :count] = SHARPNESS * points / RADIUS**2
    head.classifier.bias.copy_(-SHARPNESS * points.square().sum(1) / (2 * RADIUS**2))
