import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix, f1_score

from novadist.reports.uncertainty import intervals, paired_p


def speakers(seed, count, skill):
    """Each speaker's true and named classes. Speakers differ in skill, as real ones do."""
    truth_random, random = np.random.default_rng(0), np.random.default_rng(seed)
    found = []
    for _ in range(count):
        truth = np.concatenate([np.arange(3), truth_random.choice(3, 12, p=[0.6, 0.3, 0.1])])
        found.append((truth, np.where(random.random(15) < random.uniform(0, 2 * skill), truth, random.choice(3, 15))))
    return found


def counts_of(answers):
    return np.stack([confusion_matrix(truth, named, labels=range(3)) for truth, named in answers])


def scored(metric, answers, which):
    return metric(*np.concatenate([answers[index] for index in which], axis=1))


@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("ua", balanced_accuracy_score),
        ("wa", accuracy_score),
        ("macro_f1", lambda truth, named: f1_score(truth, named, average="macro")),
    ],
)
def test_intervals_agree_with_scipy_resampling_speakers(name, metric):
    answers = speakers(1, 20, 0.5)
    expected = stats.bootstrap(
        (np.arange(20),), lambda which: scored(metric, answers, which), n_resamples=600, method="percentile", rng=0
    )
    assert intervals(counts_of(answers))[name] == pytest.approx(tuple(expected.confidence_interval), abs=0.012)


def scipy_p(first, second, resamples):
    both = counts_of(first + second)

    def ua(which):
        total = both[which].sum(0)
        return (total.diagonal() / total.sum(1)).mean()

    places = np.arange(len(both)).reshape(2, -1)
    settings = {"permutation_type": "samples", "n_resamples": resamples, "rng": 0}
    return stats.permutation_test(places, lambda ours, theirs: ua(ours) - ua(theirs), **settings).pvalue


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 8), st.floats(0.05, 0.5))
def test_the_paired_test_is_scipys_exact_permutation_test(seed, count, skill):
    first, second = speakers(seed, count, 0.5), speakers(seed + 1, count, skill)
    assert paired_p(counts_of(first), counts_of(second)) == pytest.approx(scipy_p(first, second, np.inf))


def test_with_many_speakers_the_paired_test_is_sampled():
    first, second = speakers(1, 30, 0.5), speakers(2, 30, 0.3)
    expected = scipy_p(first, second, 5000)
    assert 0.01 < expected < 0.9
    assert paired_p(counts_of(first), counts_of(second)) == pytest.approx(expected, abs=0.03)
    assert paired_p(counts_of(first), counts_of(first)) == 1
