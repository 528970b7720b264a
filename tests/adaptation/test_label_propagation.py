import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from novadist.adaptation import label_propagation
from novadist.adaptation.mixture import Mixture, given_shares
from novadist.adaptation.options import AdaptOptions
from novadist.adaptation.transport import sinkhorn
from novadist.errors import NovadistError
from novadist.model.statistics import class_axes


def clustered(counts, seed=0, noise=1.0, nearness=1.0, offset=0.0):
    """Clips whose classes show clearly in their features, and only faintly on the source's axes."""
    random = torch.Generator().manual_seed(seed)
    truth = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    means = torch.eye(len(counts)).double() - 1 / len(counts)
    means = means @ class_axes(means)
    features = 0.5 * torch.randn(len(counts), 200, generator=random)[truth]
    features += torch.randn(len(truth), 200, generator=random)
    points = means[truth] + noise * torch.randn(len(truth), len(counts) - 1, generator=random) + offset
    return Mixture(points, means, nearness), (features - features.mean(0)).double(), truth


def propagated(mixture, features, shares=None, **options):
    return label_propagation.LabelPropagation.of(mixture, features, shares, AdaptOptions(**options)).unsupervised()


def accuracy(scores, truth):
    return float((scores.argmax(1) == truth).double().mean())


def nearest(mixture):
    return -torch.cdist(mixture.points, mixture.means)


def test_a_vote_is_a_ridge_regression_without_the_clip_and_its_neighbours():
    _, features, truth = clustered([20, 20, 20])
    found, answers = label_propagation.propagation_matrix(features) @ truth.double(), truth.double().numpy()
    unit = torch.nn.functional.normalize(features)
    for clip in (0, 31, 59):
        others = (unit @ unit[clip]).argsort(descending=True)[label_propagation.NEIGHBOURS + 1 :].numpy()
        ridge = Ridge(label_propagation.RIDGE * 60, fit_intercept=False).fit(features.numpy()[others], answers[others])
        assert found[clip] == pytest.approx(ridge.predict(features.numpy()[[clip]])[0])


@pytest.mark.parametrize("counts", [[60, 60, 60, 60], [150, 70, 35, 15], [80, 80, 80, 0]])
def test_votes_mend_weak_costs_without_being_told_the_shares(counts):
    mixture, features, truth = clustered(counts)
    assert accuracy(nearest(mixture), truth) < 0.62
    assert accuracy(propagated(mixture, features), truth) > 0.85
    assert accuracy(propagated(mixture, features, vote_weight=0), truth) < 0.7


def test_a_class_that_dominates_is_not_taken_for_an_offset():
    mixture, features, truth = clustered([600, 60, 60, 60], noise=0.45)
    centred = mixture._replace(points=mixture.points - mixture.points.mean(0))
    assert accuracy(nearest(centred), truth) < 0.6
    assert mixture.estimate_shares().tolist() == pytest.approx([10 / 13, *[1 / 13] * 3], abs=0.08)
    assert accuracy(propagated(mixture, features), truth) > 0.95


def test_far_from_the_source_an_offset_is_not_taken_for_a_class():
    mixture, features, truth = clustered([60] * 4, noise=0.6, nearness=0.4, offset=2.0)
    assert accuracy(nearest(mixture), truth) < 0.5
    assert accuracy(propagated(mixture, features), truth) > 0.95


def test_one_emotion_is_not_split_along_its_speakers():
    mixture, _, truth = clustered([240, 0, 0, 0], noise=0.45)
    voices, features, _ = clustered([60] * 4, seed=1, noise=0.0)
    mixture = mixture._replace(points=mixture.points + 0.2 * voices.points)
    assert accuracy(propagated(mixture, features), truth) >= accuracy(nearest(mixture), truth)


def test_the_centre_makes_the_nearest_mean_the_likeliest_class():
    mixture, _, _ = clustered([90, 40, 20, 50], offset=0.3)
    mixture = mixture._replace(means=mixture.means * torch.tensor([1.0, 2.0, 0.5]))
    shares = mixture.estimate_shares()
    moved = mixture._replace(points=mixture.points - mixture.centre(shares))
    assert nearest(moved).argmax(1).equal(mixture.log_likelihoods(shares).argmax(1))


@pytest.mark.parametrize("one_emotion_each", [False, True])
def test_speakers_are_centred_only_if_they_show_several_emotions(one_emotion_each):
    mixture, features, truth = clustered([80] * 3, noise=0.5)
    speaker, random = (
        np.arange(240) // 20 if one_emotion_each else np.arange(240) % 12,
        torch.Generator().manual_seed(1),
    )
    voices = [scale * torch.randn(12, width, generator=random)[speaker] for scale, width in ((0.2, 2), (0.4, 200))]
    mixture, features = mixture._replace(points=mixture.points + voices[0]), features + voices[1]
    propagation, labels = label_propagation.solve(mixture, features, speaker, False, None, AdaptOptions())
    assert propagation.mixture.points.equal(mixture.points) == one_emotion_each
    assert accuracy(labels, truth) > 0.9
    forced = label_propagation.solve(mixture, features, speaker, True, None, AdaptOptions())[1]
    assert (accuracy(forced, truth) < 0.6) == one_emotion_each


def test_a_small_target_stays_near_the_sources_classifier():
    losses = []
    for seed in range(20):
        mixture, _, truth = clustered([8] * 4, seed, noise=0.45)
        unrelated = clustered([16, 16], seed + 100)[1]  # two clusters that are no emotions
        losses.append(accuracy(nearest(mixture), truth) - accuracy(propagated(mixture, unrelated.roll(4, 0)), truth))
    assert np.mean(losses) < 0.02


def test_a_speakers_few_clips_keep_most_of_their_emotion():
    features, speaker = torch.tensor([[1.0], [1.0], [-1.0], [-1.0]]), np.array([0, 0, 1, -1])
    assert label_propagation.centre_speakers(features, speaker)[:, 0].tolist() == pytest.approx([0.6, 0.6, -0.75, -1])


def test_labels_of_one_class_alone_do_not_take_over():
    mixture, features, truth = clustered([80] * 3, noise=0.7)
    propagation = label_propagation.LabelPropagation.of(mixture, features, None, AdaptOptions())
    labels, given = propagation.unsupervised(), torch.where(torch.arange(240) < 10, truth, -1)
    assert accuracy(propagation.corrected(labels, given), truth) >= accuracy(labels, truth) - 0.01 > 0.8


def test_a_few_labels_overrule_a_source_that_points_the_wrong_way():
    mixture, features, truth = clustered([60, 60, 60])
    propagation = label_propagation.LabelPropagation.of(
        mixture._replace(means=mixture.means.roll(1, 0)), features, None, AdaptOptions()
    )
    assert accuracy(labels := propagation.unsupervised(), truth) < 0.1
    assert accuracy(propagation.corrected(labels, torch.where(torch.arange(180) % 12 == 0, truth, -1)), truth) > 0.9


@pytest.mark.parametrize("count", [5, 10, 25])
def test_labels_do_not_spread_along_sentences_that_all_speakers_read(count):
    mixture, features, truth = clustered([100] * 3, noise=0.7)
    sentence = torch.arange(300) % 25
    features += torch.randn(25, 200, generator=torch.Generator().manual_seed(1))[sentence]
    propagation = label_propagation.LabelPropagation.of(mixture, features, None, AdaptOptions())
    asked = torch.arange(count) + 100 * (torch.arange(count) % 3)  # one clip of each sentence
    given = torch.full_like(truth, -1).index_copy(0, asked, truth[asked])
    labels = propagation.unsupervised()
    assert accuracy(propagation.corrected(labels, given), truth) >= accuracy(labels, truth) - 0.01 > 0.8


def test_the_expected_accuracy_falls_as_the_classes_overlap():
    found = []
    for noise in (0.2, 0.5, 1.5):
        mixture, features, _ = clustered([60] * 4, noise=noise)
        found.append(label_propagation.expected_accuracy(mixture, propagated(mixture, features)))
    assert 1 >= found[0] > found[1] > found[2] > 0.25


def test_strict_transport_meets_given_shares():
    mixture, features, _ = clustered([60, 60, 60])
    shares = torch.tensor([0.6, 0.3, 0.1], dtype=torch.float64)
    assert_close(
        propagated(mixture, features, shares, strictness=1, iterations=2000).mean(0), shares, atol=1e-3, rtol=0
    )


@given(clips=st.integers(1, 12), scale=st.sampled_from([0.0, 1.0, 1e4]), strictness=st.sampled_from([None, 0, 0.5, 1]))
def test_any_target_gets_probabilities(clips, scale, strictness):
    mixture, features, _ = clustered([clips, 0, 0])
    shares = None if strictness is None else torch.full((3,), 1 / 3).double()
    labels = propagated(
        mixture._replace(points=scale * mixture.points), scale * features, shares, strictness=strictness or 0
    )
    assert_close(labels.sum(1), torch.ones(clips).double())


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
    groups = label_propagation.propagation_groups(corpus, seed)
    assert np.array_equal(np.sort(np.concatenate(groups)), np.arange(len(corpus)))
    assert all(len(set(corpus[group])) == 1 and len(group) <= label_propagation.GROUP for group in groups)


def test_given_shares_fill_in_and_refuse():
    classes = ["anger", "happy", "neutral"]
    assert given_shares({"Neutral": 0.6}, classes).tolist() == pytest.approx([0.2, 0.2, 0.6])
    assert given_shares({"angry": 10, "happy": 30, "neutral": 60}, classes).tolist() == pytest.approx([0.1, 0.3, 0.6])
    for shares, message in (({"awe": 0.1}, "names awe"), ({"neutral": 60}, "more than 1")):
        with pytest.raises(NovadistError, match=message):
            given_shares(shares, classes)
