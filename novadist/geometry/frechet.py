"""Fréchet means of points that are spread over the ranks."""

import torch
from torch import Tensor

from novadist.collectives import Collectives
from novadist.geometry.base import Geometry

MAX_ITERATIONS = 200
TOLERANCE = 1e-9


@torch.no_grad()
def frechet_means(geometry: Geometry, points: Tensor, membership: Tensor, ranks: Collectives) -> Tensor:
    """For each class, the float64 point (classes, d) with the least weighted sum of squared distances.

    `points` (n, d) and their weights `membership` (n, classes) are this rank's, and never leave it: each
    iteration all-reduces classes × (d + 1) sums. A class with no weight on any rank gets the origin.
    """
    rows, classes = membership.nonzero(as_tuple=True)
    points, weights = points.double()[rows], membership.double()[rows, classes, None]
    means = points.new_zeros(membership.shape[1], points.shape[1])
    for _ in range(MAX_ITERATIONS):
        terms = weights * geometry.mean_terms(points, means[classes])
        sums = terms.new_zeros(len(means), terms.shape[1]).index_add_(0, classes, terms)
        previous, means = means, geometry.mean_from_sum(ranks.sum(sums))
        # The means come from all-reduced sums alone, so all ranks stop in the same iteration.
        if geometry.squared_distance(means, previous).max() < TOLERANCE**2:
            break
    return means
