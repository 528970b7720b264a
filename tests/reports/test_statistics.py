import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix, f1_score

from novadist.evaluation.metrics import confidence_intervals, paired_p_value


def simulated(seed, count, skill):
    """Each speaker's true and predicted classes. Speakers differ in skill, as real ones do."""
    truth_random, random = np.random.default_rng(0), np.random.default_rng(seed)
    found = []
    for _ in range(count):
        truth = np.concatenate([np.arange(3), truth_random.choice(3, 12, p=[0.6, 0.3, 0.1])])
        found.append((truth, np.where(random.random(15) < random.uniform(0, 2 * skill), truth, random.choice(3, 15))))
    return found


def counts_of(speakers):
    return np.stack([confusion_matrix(truth, predicted, labels=range(3)) for truth, predicted in speakers])


def scored(metric, speakers, which):
    return metric(*np.concatenate([speakers[index] for index in which], axis=1))


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("ua", balanced_accuracy_score),
        ("wa", accuracy_score),
        ("macro_f1", lambda truth, predicted: f1_score(truth, predicted, average="macro")),
    ],
)
def test_intervals_agree_with_resampling_speakers_by_hand(name, metric):
    speakers = simulated(1, 20, 0.5)
    scores = [scored(metric, speakers, which) for which in np.random.default_rng(0).integers(20, size=(600, 20))]
    expected = tuple(np.percentile(scores, [2.5, 97.5]))
    assert confidence_intervals(counts_of(speakers))[name] == pytest.approx(expected, abs=0.012)


def test_one_clip_has_an_interval_of_no_width():
    assert confidence_intervals(np.array([[[1, 0], [0, 0]]]))["ua"] == (1, 1)


def scipy_p(first, second, resamples):
    both = counts_of(first + second)

    def ua(which):
        total = both[which].sum(0)
        return (total.diagonal() / total.sum(1)).mean()

    indices = np.arange(len(both)).reshape(2, -1)
    settings = {"permutation_type": "samples", "n_resamples": resamples, "rng": 0}
    return stats.permutation_test(indices, lambda ours, theirs: ua(ours) - ua(theirs), **settings).pvalue


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 8), st.floats(0.05, 0.5))
def test_the_paired_test_is_scipys_exact_permutation_test(seed, count, skill):
    first, second = simulated(seed, count, 0.5), simulated(seed + 1, count, skill)
    assert paired_p_value(counts_of(first), counts_of(second)) == pytest.approx(scipy_p(first, second, np.inf))


def test_with_many_speakers_the_paired_test_is_sampled():
    first, second = simulated(1, 30, 0.5), simulated(2, 30, 0.3)
    expected = scipy_p(first, second, 5000)
    assert 0.01 < expected < 0.9
    assert paired_p_value(counts_of(first), counts_of(second)) == pytest.approx(expected, abs=0.03)
    assert paired_p_value(counts_of(first), counts_of(first)) == 1
