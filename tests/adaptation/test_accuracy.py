import numpy as np
import pytest
import torch
from scipy.special import expit, ndtri
from scipy.stats import binomtest
from sklearn.linear_model import Ridge

from novadist.adaptation.accuracy import ANSWERED, confidence_ranks, estimate_rate
from novadist.adaptation.label_propagation import RIDGE, ridge_fit
from novadist.evaluation.suggest import later_round


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (20, 25), (25, 25), (45, 50)])
def test_on_a_fair_sample_where_confidence_tells_nothing_the_interval_is_the_binomial_one(right, count):
    found = []
    for seed in range(5):
        ranks = np.random.default_rng(seed).permutation((np.arange(count) + 0.5) / count)
        found.append(estimate_rate(np.arange(count) < right, ranks, slope=0)[1:3])
    assert np.median(found, axis=0) == pytest.approx(binomtest(right, count).proportion_ci(), abs=0.05)


@pytest.mark.parametrize(("intercept", "slope"), [(0, 0.3), (1.5, 1.2), (3, 2)])
def test_asking_about_unsure_clips_does_not_bias_the_estimate(intercept, slope):
    random, ranks = np.random.default_rng(0), (np.arange(1000) + 0.5) / 1000
    chance, found, plain = expit(intercept + slope * ndtri(ranks)), [], []
    for _ in range(40):
        asked = np.append(random.choice(1000, 33), random.choice(40, 17))
        right = random.random(50) < chance[asked]
        found.append(estimate_rate(right, ranks[asked]))
        plain.append(right.mean())
    assert np.mean([rate.low <= chance.mean() <= rate.high for rate in found]) >= 0.9
    assert np.mean([rate.value for rate in found]) == pytest.approx(chance.mean(), abs=0.03)
    assert np.mean(plain) < chance.mean() - 0.03
    surest_half = np.mean([rate.by_share[ANSWERED.index(0.5)] for rate in found])
    assert surest_half == pytest.approx(chance[500:].mean(), abs=0.04)


def test_ranks_stay_inside_the_unit_interval_and_share_ties():
    assert confidence_ranks(np.array([-9, 1, 9]), np.array([1, 1, 1])).tolist() == [0.125, 0.5, 0.875]
    assert confidence_ranks(np.array([3.0]), np.zeros(0)).tolist() == [0.5]


def test_the_heads_scores_are_a_ridge_regression():
    features, labels = (
        torch.randn(30, width, generator=torch.Generator().manual_seed(width)).double() for width in (50, 3)
    )
    assert ridge_fit(features)(labels).numpy() == pytest.approx(
        Ridge(30 * RIDGE).fit(features, labels).predict(features)
    )


def test_a_later_round_is_a_third_at_random_and_else_the_closest_calls():
    first = np.array([0.99, 0.5, 0.9, 0.52, 0.8, 0.47, 0.1, 0.6, 0.55])
    assert later_round(np.stack([first, 1 - first], axis=1), 6).tolist() == [0, 1, 3, 5, 8, 7]
