import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from novadist.adaptation import votes
from novadist.adaptation.arousal import arousal_levels, vocal_effort
from novadist.adaptation.options import AdaptOptions
from novadist.adaptation.shares import given_shares
from novadist.adaptation.transport import sinkhorn
from novadist.errors import NovadistError


def clustered(counts, seed=0, cost_noise=1.0):
    """Clips whose classes show clearly in their features, and only faintly in their costs."""
    random = torch.Generator().manual_seed(seed)
    truth = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    features = 0.5 * torch.randn(len(counts), 200, generator=random)[truth] + torch.randn(
        len(truth), 200, generator=random
    )
    cost = cost_noise * torch.randn(len(truth), len(counts), generator=random) - torch.eye(len(counts))[truth]
    return cost.double(), (features - features.mean(0)).double(), truth


def voted(cost, features, given=None, shares=None, effort=None, **options):
    given = torch.full((len(cost),), -1) if given is None else given
    voters = votes.Voters(cost, features, given, torch.zeros(len(cost)).double() if effort is None else effort)
    arousal = arousal_levels(["anger", "sadness", "disgust", "unheard of"][: cost.shape[1]])
    return votes.voted_labels(voters, arousal, shares, AdaptOptions(**options))[0]


def accuracy(scores, truth):
    return float((scores.argmax(1) == truth).double().mean())


def test_a_vote_is_a_ridge_regression_without_the_clip_and_its_neighbours():
    _, features, truth = clustered([20, 20, 20])
    found, answers = votes.vote_matrix(features) @ truth.double(), truth.double().numpy()
    unit = torch.nn.functional.normalize(features)
    for clip in (0, 31, 59):
        others = (unit @ unit[clip]).argsort(descending=True)[votes.NEIGHBOURS + 1 :].numpy()
        ridge = Ridge(votes.RIDGE * 60, fit_intercept=False).fit(features.numpy()[others], answers[others])
        assert found[clip] == pytest.approx(ridge.predict(features.numpy()[[clip]])[0])


@pytest.mark.parametrize("counts", [[60, 60, 60, 60], [150, 70, 35, 15], [80, 80, 80, 0]])
def test_votes_mend_weak_costs_without_being_told_the_shares(counts):
    cost, features, truth = clustered(counts)
    assert accuracy(-cost, truth) < 0.62
    assert accuracy(voted(cost, features), truth) > 0.85
    assert accuracy(voted(cost, features, vote_weight=0), truth) < 0.7


def test_a_few_labels_overrule_costs_that_point_the_wrong_way():
    cost, features, truth = clustered([60, 60, 60])
    given = torch.where(torch.arange(180) % 12 == 0, truth, -1)
    assert accuracy(voted(cost.roll(1, 1), features), truth) < 0.1
    assert accuracy(voted(cost.roll(1, 1), features, given), truth) > 0.9


def test_vocal_effort_puts_swapped_clusters_right():
    cost, features, truth = clustered([60, 60, 60])
    swapped = 0.6 * cost[:, [1, 0, 2]] + 0.4 * cost
    effort = torch.tensor([1.0, -1, 0]).double()[truth] + 0.7 * torch.randn(
        180, generator=torch.Generator().manual_seed(0)
    )
    assert accuracy(voted(swapped, features, effort=effort, arousal_weight=0), truth) < 0.4
    assert accuracy(voted(swapped, features, effort=effort), truth) > 0.9


@given(gain=st.floats(0.01, 1), ratio=st.floats(0.1, 10))
def test_vocal_effort_is_the_log_ratio_of_the_bands(gain, ratio):
    seconds = np.arange(8000) / 16_000
    audio = gain * (np.sin(2 * np.pi * 250 * seconds) + ratio * np.sin(2 * np.pi * 2000 * seconds))
    assert vocal_effort(np.concatenate([audio, np.zeros(4000)])) == pytest.approx(2 * np.log(ratio), abs=0.01)


def test_strict_transport_meets_given_shares():
    cost, features, _ = clustered([60, 60, 60])
    shares = torch.tensor([0.6, 0.3, 0.1], dtype=torch.float64)
    assert_close(voted(cost, features, shares=shares, strictness=1, iterations=2000).mean(0), shares, atol=1e-3, rtol=0)


@given(clips=st.integers(1, 12), scale=st.sampled_from([0.0, 1.0, 1e4]), strictness=st.sampled_from([0, 0.5, 1]))
def test_any_target_gets_probabilities(clips, scale, strictness):
    cost, features, _ = clustered([clips, 0, 0])
    assert_close(voted(scale * cost, scale * features, strictness=strictness).sum(1), torch.ones(clips).double())


def test_relaxed_transport_minimises_its_objective():
    cost, shares, epsilon, strictness = np.random.default_rng(0).random((6, 3)), np.array([0.7, 0.2, 0.1]), 0.3, 0.6

    def objective(free):
        plan = softmax(free.reshape(6, 3), axis=1) / 6
        penalty = epsilon * strictness / (1 - strictness) * rel_entr(plan.sum(0), shares).sum()
        return (plan * cost).sum() + epsilon * rel_entr(plan, shares / 6).sum() + penalty

    best = softmax(minimize(objective, np.zeros(18), tol=1e-12).x.reshape(6, 3), axis=1) / 6
    found = sinkhorn(torch.from_numpy(cost), torch.from_numpy(shares), epsilon, 200, strictness)
    assert_close(found, torch.from_numpy(best), atol=1e-4, rtol=0)


@given(sizes=st.lists(st.integers(1, 7000), min_size=1, max_size=3), seed=st.integers(0, 9))
def test_groups_hold_every_clip_once_and_never_mix_corpora(sizes, seed):
    corpus = np.repeat(np.arange(len(sizes)), sizes)
    groups = votes.voting_groups(corpus, seed)
    assert np.array_equal(np.sort(np.concatenate(groups)), np.arange(len(corpus)))
    assert all(len(set(corpus[group])) == 1 and len(group) <= votes.GROUP for group in groups)


def test_given_shares_fill_in_and_refuse():
    classes = ["anger", "happy", "neutral"]
    assert given_shares({"Neutral": 0.6}, classes).tolist() == pytest.approx([0.2, 0.2, 0.6])
    assert given_shares({"angry": 10, "happy": 30, "neutral": 60}, classes).tolist() == pytest.approx([0.1, 0.3, 0.6])
    for shares, message in (({"awe": 0.1}, "names awe"), ({"neutral": 60}, "more than 1")):
        with pytest.raises(NovadistError, match=message):
            given_shares(shares, classes)
