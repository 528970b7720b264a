import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from torch.nn.functional import one_hot
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.geometry import Euclidean, PoincareBall, frechet_means
from tests.ranks import on_ranks

CURVATURE = 0.7
BALL = PoincareBall(CURVATURE)
LABELS = torch.arange(3).repeat_interleave(10)  # sorted, so that ranks lack classes


def scattered():
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(3, 4, generator=random)
    return BALL.exp0(BALL.bound(centres[LABELS] + torch.randn(30, 4, generator=random)).double())


def minimised(points):
    """The textbook distance, handed to a general optimiser."""

    def spread(mean):
        gaps = (1 - CURVATURE * mean @ mean) * (1 - CURVATURE * (points**2).sum(1))
        if gaps.min() <= 0:
            return np.inf
        return (np.arccosh(1 + 2 * CURVATURE * ((points - mean) ** 2).sum(1) / gaps) ** 2).sum()

    return minimize(
        spread, np.zeros(4), method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-13, "maxfev": 9000}
    ).x


def means_on_one_rank(ranks):
    def refuse(*arguments):
        raise AssertionError("embeddings were gathered")

    torch.distributed.all_gather = refuse
    mine = torch.arange(30).chunk(ranks.size)[ranks.rank]
    return frechet_means(BALL, scattered()[mine], one_hot(LABELS[mine], 3), ranks)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_distributed_means_minimise_the_sum_of_squared_distances(size):
    expected = torch.from_numpy(np.stack([minimised(scattered()[label == LABELS].numpy()) for label in range(3)]))
    found = on_ranks(size, means_on_one_rank)
    assert all(torch.equal(means, found[0]) for means in found)
    assert_close(found[0], expected, atol=1e-6, rtol=0)


def test_the_euclidean_mean_is_the_weighted_average():
    points, weights = scattered(), torch.rand(30, 2, dtype=torch.float64)
    assert_close(frechet_means(Euclidean(), points, weights, Collectives()), (weights / weights.sum(0)).T @ points)


def test_one_point_is_its_own_mean_and_no_point_gives_the_origin():
    point = scattered()[:1]
    means = frechet_means(BALL, point, torch.tensor([[1, 0]]), Collectives())
    assert_close(means, torch.cat([point, torch.zeros_like(point)]))
