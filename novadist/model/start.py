"""A head that begins as the source's ridge classifier, in place of random numbers."""

import torch
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.model.head import Head

RIDGE = 2.0
# The root-mean-square norm of the source's clips along the discriminant axes, and the logits' scale.
RADIUS = 0.3
SHARPNESS = 2.0
# What is left of the random projection, so that the other axes can learn.
REST = 0.01
# Codewords start short, so that tokens disturb that classifier little until they have been trained.
CODEWORDS = 0.15


@torch.no_grad()
def start_from_ridge(head: Head, features: Tensor, membership: Tensor, ranks: Collectives) -> None:
    """Lay the first classes − 1 axes along the ridge discriminants, and pass them through to the classifier.

    `features` (clips, width) are this rank's standardised clips, and `membership` (clips, classes) their
    weights, which are zero outside a clip's class. All classes count alike. The axes are scaled so that
    nearness to a class's prototype ranks the classes as the regression does.
    """
    features, classes = features.double(), membership.shape[1]
    membership = membership.double() / ranks.sum(membership.double().sum(0))
    weight = membership.sum(1) / classes
    centre = ranks.sum(weight @ features)
    features = features - centre
    means = ranks.sum(features.T @ membership)
    covariance = ranks.sum((features.T * weight) @ features)
    identity = torch.eye(len(covariance), dtype=torch.float64, device=features.device)
    ridge = torch.linalg.solve(covariance + RIDGE * identity, means)

    count = min(classes - 1, head.bottleneck.in_features, head.bottleneck.out_features)
    values, vectors = (found[..., -count:] for found in torch.linalg.eigh(means.T @ ridge))
    # An eigenvector's sign is arbitrary, and rounding that depends on the number of workers could turn it.
    vectors = vectors * (torch.arange(1, classes + 1, device=vectors.device).double().sqrt() @ vectors).sign()
    axes = ridge @ vectors * values.clamp_min(1e-12).rsqrt()
    axes *= RADIUS / (axes * (covariance @ axes)).sum().clamp_min(1e-12).sqrt()

    head.projection.weight *= REST
    head.projection.weight[:count] = axes.T
    head.projection.bias.copy_(-head.projection.weight @ centre.float())
    if head.codebook is not None:
        head.codebook.words.mul_(CODEWORDS)
    nn.init.eye_(head.bottleneck.weight)
    for parameter in (head.bottleneck.bias, head.classifier.weight, head.classifier.bias):
        parameter.zero_()
    head.classifier.weight[:, :count] = SHARPNESS * means.T @ axes / RADIUS**2
