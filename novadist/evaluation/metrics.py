"""Scores of predicted classes against true ones, and the calibration of their probabilities."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

RESAMPLES = 2000
PERMUTATIONS = 10_000
MAX_UNITS_FOR_EXACT_TEST = 12


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts (true class, predicted class)."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def headline(counts: np.ndarray) -> dict[str, float]:
    """WA is accuracy. UA (mean recall) and macro-F1 average over the classes that truly occur."""
    present = counts.sum(1) > 0
    correct, true, predicted = counts.diagonal()[present], counts.sum(1)[present], counts.sum(0)[present]
    return {
        "ua": float((correct / true).mean()),
        "wa": float(correct.sum() / true.sum()),
        "macro_f1": float((2 * correct / (true + predicted)).mean()),
    }


def scores(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    counts = confusion(truth, predicted, len(classes))
    return headline(counts) | {"clips": len(truth), "confusion": counts.tolist()}


def counts_by(group: np.ndarray, truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """A confusion matrix (groups, classes, classes) for each group, which are numbered from 0."""
    counts = np.zeros((group.max() + 1, classes, classes), dtype=np.int32)
    np.add.at(counts, (group, truth, predicted), 1)
    return counts


def resampling_units(
    truth: np.ndarray, predicted: np.ndarray, speakers: np.ndarray, classes: int
) -> tuple[str, np.ndarray]:
    """What can be resampled, and its confusion matrices: speakers, or clips if there are not two known ones (>= 0)."""
    names, first, group = np.unique(speakers, return_index=True, return_inverse=True)
    if (names >= 0).sum() > 1:
        return "speakers", counts_by(group, truth, predicted, classes)[first.argsort()]
    return "clips", counts_by(np.arange(len(truth)), truth, predicted, classes)


def confidence_intervals(counts: np.ndarray) -> dict[str, tuple[float, float]]:
    """The 95% percentile bootstrap interval of each headline score.

    `counts` (units, classes, classes) has a confusion matrix for each unit that is resampled, such as a speaker.
    """
    from scipy.stats import bootstrap

    observed, flat = headline(counts.sum(0)), counts.reshape(len(counts), -1).astype(float)
    if len(counts) == 1:  # which SciPy refuses
        return {name: (score, score) for name, score in observed.items()}

    def resampled_scores(units: np.ndarray) -> list[float]:
        total = np.bincount(units, minlength=len(flat)) @ flat
        return list(headline(total.reshape(counts.shape[1:])).values())

    units = np.arange(len(counts))
    result = bootstrap((units,), resampled_scores, n_resamples=RESAMPLES, batch=20, method="percentile", rng=0)
    low, high = result.confidence_interval
    return {name: (float(low[index]), float(high[index])) for index, name in enumerate(observed)}


def paired_p_value(first: np.ndarray, second: np.ndarray) -> float:
    """Of the difference in UA, by a two-sided permutation test that swaps two systems' predictions unit by unit."""
    true = first.sum((0, 2))
    # UA is a sum over the units, so a swap only flips the sign of that unit's part of the difference.
    gains = (first - second).diagonal(axis1=1, axis2=2)[:, true > 0] @ (1 / true[true > 0])
    observed = abs(gains.sum()) - 1e-12
    if len(gains) <= MAX_UNITS_FOR_EXACT_TEST:
        signs = np.array(list(product((1, -1), repeat=len(gains))))
        return float((abs(signs @ gains) >= observed).mean())
    # Not SciPy's permutation_test: it draws other permutations, which would change the p-values of finished studies.
    random = np.random.default_rng(0)
    as_large = sum(abs(random.choice((1, -1), len(gains)) @ gains) >= observed for _ in range(PERMUTATIONS))
    return float((1 + as_large) / (1 + PERMUTATIONS))


BINS = 10


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits (clips, classes) under which the labels are likeliest.

    The labels are smoothed by one clip's worth, as Platt did, or a few clips that are all correct would give zero.
    """
    targets = (len(labels) * np.eye(logits.shape[1])[labels] + 1 / logits.shape[1]) / (len(labels) + 1)

    def cross_entropy(log_temperature: float) -> float:
        return float(-(targets * log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-4, 4), method="bounded").x))


def temperature_for_accuracy(logits: np.ndarray, accuracy: float) -> float:
    """The divisor of the logits under which the mean confidence is `accuracy`."""

    def gap(log_temperature: float) -> float:
        confidence = softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1).max(1).mean()
        return float(abs(confidence - accuracy))

    return float(np.exp(minimize_scalar(gap, bounds=(-4, 4), method="bounded").x))


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over ten equal bins."""
    confidence, correct = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))
